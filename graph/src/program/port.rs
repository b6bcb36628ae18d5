//! What a model declares of its inputs and outputs, and the check of a run's inputs against it.

use std::fmt;

use super::{Program, Value};
use crate::error::{Result, ensure};
use crate::tensor::DataType;

/// The declared extent of one axis.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dim {
    /// Always this.
    Fixed(usize),
    /// Any, but the same wherever this name appears among the inputs.
    Symbol(String),
    /// Any.
    Any,
}

impl Dim {
    /// The extent, if it is always the same.
    pub fn fixed(&self) -> Option<usize> {
        if let Self::Fixed(extent) = self { Some(*extent) } else { None }
    }
}

/// A model's input or output, as the model declares it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// The element type, if declared.
    pub dtype: Option<DataType>,
    /// The axes, if declared.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is a sequence of such tensors.
    pub sequence: bool,
    /// Whether it may be absent.
    pub optional: bool,
}

impl Port {
    fn check(&self, value: &Value) -> Result<()> {
        let kind_fits = match value {
            Value::Tensor(_) => !self.sequence,
            Value::Sequence(_) => self.sequence,
            Value::Absent => self.optional,
        };
        ensure!(kind_fits, "the model takes input {self}, but was given {}", value.kind());
        for tensor in value.tensors() {
            let fault =
                |problem: &str| format!("the model takes input {self}, but was given {}: {problem}", tensor.ty());
            if let Some(dtype) = self.dtype {
                ensure!(dtype == tensor.dtype(), "{}", fault(&format!("convert it to {dtype}")));
            }
            // Exporters declare one shape for a sequence whose items differ.
            let Some(dims) = self.shape.as_ref().filter(|_| !self.sequence) else { continue };
            ensure!(dims.len() == tensor.shape().len(), "{}", fault(&format!("it must have {} axes", dims.len())));
            for (axis, (dim, &extent)) in dims.iter().zip(tensor.shape()).enumerate() {
                let fits = dim.fixed().is_none_or(|fixed| fixed == extent);
                ensure!(fits, "{}", fault(&format!("axis {axis} must be {dim}")));
            }
        }
        Ok(())
    }
}

impl Program {
    /// Checks inputs, in the order of [`inputs`](Self::inputs), against what the model declares:
    /// kind, element type, rank, fixed extents, and extents that share a symbol.
    pub fn check_inputs(&self, values: &[Value]) -> Result<()> {
        ensure!(
            values.len() == self.inputs.len(),
            "the model takes {} inputs, not {}",
            self.inputs.len(),
            values.len()
        );
        let mut symbols: Vec<(&str, usize, &str)> = Vec::new();
        for (port, value) in self.inputs.iter().zip(values) {
            port.check(value)?;
            let (Some(dims), Value::Tensor(tensor)) = (&port.shape, value) else { continue };
            for (dim, &extent) in dims.iter().zip(tensor.shape()) {
                let Dim::Symbol(symbol) = dim else { continue };
                match symbols.iter().find(|(known, ..)| known == symbol) {
                    Some((_, first, owner)) => {
                        ensure!(
                            *first == extent,
                            "dimension {symbol:?} is {first} in input {owner:?} but {extent} in input {:?}: they must be equal",
                            port.name
                        );
                    }
                    None => symbols.push((symbol, extent, &port.name)),
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(extent) => extent.fmt(f),
            Self::Symbol(symbol) => symbol.escape_debug().fmt(f),
            Self::Any => f.write_str("?"),
        }
    }
}

/// As in `"ids" (int64[batch, 128])`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let optional = if self.optional { "optional " } else { "" };
        let sequence = if self.sequence { "sequence of " } else { "" };
        write!(f, "{:?} ({optional}{sequence}{}", self.name, self.dtype.map_or("any type", DataType::name))?;
        if let Some(dims) = &self.shape {
            write!(f, "[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))?;
        }
        f.write_str(")")
    }
}
