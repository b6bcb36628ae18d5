//! What a model takes and returns.

use crate::error::{Result, invalid};
use crate::tensor::{Tensor, TensorType};

/// A model's input or output: nearly always a tensor.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// One tensor.
    Tensor(Tensor),
    /// A list of tensors of one element type.
    Sequence(Vec<Tensor>),
    /// An optional that holds nothing. One that holds something is that thing.
    Absent,
}

impl Value {
    /// The tensor that this must be.
    pub fn tensor(&self) -> Result<&Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => Err(invalid!("a tensor is needed, not {}", other.kind())),
        }
    }

    /// Like [`tensor`](Self::tensor), by value.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(tensor),
            other => other.tensor().cloned(),
        }
    }

    /// The sequence that this must be.
    pub fn sequence(&self) -> Result<&[Tensor]> {
        match self {
            Self::Sequence(items) => Ok(items),
            other => Err(invalid!("a sequence is needed, not {}", other.kind())),
        }
    }

    /// Every tensor in it.
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Tensor(tensor) => std::slice::from_ref(tensor),
            Self::Sequence(items) => items,
            Self::Absent => &[],
        }
    }

    /// Its type, if it is one tensor.
    pub fn tensor_type(&self) -> Option<&TensorType> {
        if let Self::Tensor(tensor) = self { Some(tensor.ty()) } else { None }
    }

    /// A clone that is safe to keep: see [`Tensor::unlent`].
    pub fn unlent(&self) -> Result<Self> {
        Ok(match self {
            Self::Tensor(tensor) => Self::Tensor(tensor.unlent()?),
            Self::Sequence(items) => Self::Sequence(items.iter().map(Tensor::unlent).collect::<Result<_>>()?),
            Self::Absent => Self::Absent,
        })
    }

    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Tensor(_) => "a tensor",
            Self::Sequence(_) => "a sequence",
            Self::Absent => "an empty optional",
        }
    }
}

impl From<Tensor> for Value {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor)
    }
}
