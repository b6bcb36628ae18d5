//! Conversion between element types.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::lanes::map;
use super::{Operator, operands};
use crate::error::Result;
use crate::symbolic::SymbolicType;
use crate::tensor::{DataType, Tensor, TensorType};

/// Converts each element.
///
/// To a float, values round to nearest, ties to even. From a float to an integer they round toward
/// zero and saturate, and NaN gives zero. Between integers they wrap. To `Bool`, all but zero is true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cast {
    /// The result's element type.
    pub to: DataType,
    /// Between floats: whether a finite value too large for `to` becomes its greatest finite value
    /// rather than an infinity. Infinities stay.
    pub saturate: bool,
}

impl Operator for Cast {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        Ok(SymbolicType::new(self.to, &x.shape))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let from = inputs[0].dtype();
        if !from.is_float() {
            return map(inputs, output, |[x]: [i128; 1]| x);
        }
        if (from, self.to) == (DataType::F32, DataType::F16) {
            return self.halve(inputs[0].as_slice()?, output);
        }
        if (from, self.to) == (DataType::F32, DataType::BF16) && !self.saturate {
            let singles = inputs[0].as_slice()?;
            return Tensor::build(output, |bytes| {
                bytemuck::cast_slice_mut::<_, bf16>(bytes).convert_from_f32_slice(singles);
                Ok(())
            });
        }
        let (least, greatest) = self.to.finite_range();
        let saturate = self.saturate && self.to.is_float();
        map(inputs, output, |[x]: [f64; 1]| if saturate && x.is_finite() { x.clamp(least, greatest) } else { x })
    }
}

impl Cast {
    /// The conversion that every weight goes through in half precision, with the processor's help.
    fn halve(&self, singles: &[f32], output: TensorType) -> Result<Tensor> {
        Tensor::build(output, |bytes| {
            let halves: &mut [f16] = bytemuck::cast_slice_mut(bytes);
            halves.convert_from_f32_slice(singles);
            if self.saturate {
                for (half, single) in halves.iter_mut().zip(singles) {
                    if half.is_infinite() && single.is_finite() {
                        *half = f16::MAX.copysign(*half);
                    }
                }
            }
            Ok(())
        })
    }
}
