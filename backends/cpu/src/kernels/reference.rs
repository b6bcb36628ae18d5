//! The long tail: one operator on its reference evaluation. Unlike the other kernels, it allocates.

use std::slice;

use abreast_graph::{Op, Result, Tensor, TensorType};

use super::{Frame, Kernel, Outcome, Place};

/// A dense tensor, in its own element type.
pub struct Operand {
    pub place: Place,
    pub ty: TensorType,
}

pub struct Reference {
    pub op: Op,
    pub operands: Vec<Operand>,
    /// Dense, of the type that the operator gives.
    pub output: Place,
}

impl Kernel for Reference {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn tasks(&self) -> usize {
        1
    }

    unsafe fn run(&self, frame: &Frame, _: usize, _: *mut u8) -> Outcome {
        let tensor = |Operand { place, ty }: &Operand| {
            // SAFETY: the place holds a tensor of this type.
            Tensor::from_bytes(ty.clone(), unsafe { slice::from_raw_parts(frame.read(*place), ty.bytes()) })
        };
        let operands = self.operands.iter().map(tensor).collect::<Result<Vec<_>>>()?;
        let result = self.op.evaluate(&operands)?;
        let bytes = result.bytes();
        // SAFETY: the output was sized by the same shape rule.
        unsafe { frame.write::<u8>(self.output).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(())
    }
}
