//! Group normalisation.

use super::lanes::map;
use super::{Binary, LayerNorm, Operator, check_float, check_same_dtype, operands};
use crate::builder::Builder;
use crate::error::{Result, ensure};
use crate::graph::ValueId;
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::{DataType, Tensor, TensorType};

/// `(x [N, C, ...], scale [C], bias [C])`: normalises each item's groups of channels as [`LayerNorm`] does a row, and
/// then scales and shifts each channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GroupNorm {
    /// How many groups the channels form. Instance normalisation has one for each channel.
    pub groups: usize,
    /// Added to the variance.
    pub epsilon: f32,
}

impl GroupNorm {
    /// What it does to `[N, groups, ...]`.
    fn of_each_group(self) -> LayerNorm {
        LayerNorm { axis: 2, epsilon: self.epsilon, rms: false }
    }
}

impl Operator for GroupNorm {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x, scale, bias] = operands(inputs)?;
        check_float(x)?;
        check_same_dtype(inputs)?;
        let divides = x.rank() >= 2 && self.groups > 0 && x.shape[1].is_multiple_of(self.groups);
        ensure!(divides, "{x} doesn't divide into {} groups", self.groups);
        ensure!(
            scale.shape[..] == x.shape[1..2] && scale == bias,
            "{x} doesn't have the channels of {scale} and {bias}"
        );
        Ok(x.clone())
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let (batch, channels, plane) = output.around(1);
        let groups = inputs[0].reshape([batch, self.groups, channels / self.groups * plane])?;
        let normal = self
            .of_each_group()
            .evaluate(std::slice::from_ref(&groups), TensorType::new(DataType::F64, groups.shape()))?;
        let mut by_channel = vec![1; output.rank() - 1];
        by_channel[0] = channels;
        let operands = [
            normal.reshape(output.shape.clone())?,
            inputs[1].reshape(by_channel.clone())?,
            inputs[2].reshape(by_channel)?,
        ];
        map(&operands, output, |[normal, scale, bias]: [f64; 3]| normal * scale + bias)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let shape = b.dims(inputs[0]);
        let grouped = match shape.len() > 2 && shape[1].is_always(self.groups) {
            true => shape.clone(),
            false => vec![shape[0], self.groups.into(), shape[1..].iter().product::<Extent>() / self.groups],
        };
        let groups = b.reshape_to(inputs[0], &grouped)?;
        let normal = b.add(self.of_each_group(), &[groups])?;
        let mut result = b.reshape_to(normal, &shape)?;
        for (op, &parameter) in [Binary::Mul, Binary::Add].into_iter().zip(&inputs[1..]) {
            let parameter = b.along(parameter, 1, shape.len())?;
            result = b.add(op, &[result, parameter])?;
        }
        Ok(Some(result))
    }
}
