//! Rotary position embedding.

use super::lanes::broadcast;
use super::{Binary, Operator, Slice, SymbolicOp, check_float, check_same_dtype, operands};
use crate::builder::Builder;
use crate::error::{Result, ensure, invalid};
use crate::graph::ValueId;
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::{Tensor, TensorType, broadcasts_to};

/// `(x [B, S, H, D], cosines [B, S, P], sines [B, S, P])`: turns `P` pairs of each head's leading features.
///
/// A pair `(u, v)` becomes `(u cos − v sin, u sin + v cos)`, and the features past `2 P` stay as they are. The two
/// tables have one shape, in which `B` and `S` may be 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RotaryEmbedding {
    /// Whether pair `p` is features `2 p` and `2 p + 1`, rather than `p` and `P + p`.
    pub interleaved: bool,
}

impl Operator for RotaryEmbedding {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x, cosines, sines] = operands(inputs)?;
        check_float(x)?;
        check_same_dtype(inputs)?;
        let (&[batch, tokens, _, depth], &[items, positions, pairs]) = (&x.shape[..], &cosines.shape[..]) else {
            return Err(invalid!("a rotary embedding takes four axes and tables of three, not {x} and {cosines}"));
        };
        let fits = broadcasts_to(&[items, positions], &[batch, tokens]) && pairs * 2 <= depth && cosines == sines;
        ensure!(fits, "cosines {cosines} and sines {sines} don't suit {x}");
        Ok(x.clone())
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let (heads, depth, pairs) = (output.shape[2], output.shape[3], inputs[1].shape()[2]);
        let table = |table| broadcast(table, &[output.shape[0], output.shape[1], pairs])?.to_wide::<f64>();
        let (mut values, cosines, sines) = (inputs[0].to_wide::<f64>()?, table(&inputs[1])?, table(&inputs[2])?);
        for (row, features) in values.chunks_exact_mut(depth).enumerate() {
            for pair in 0..pairs {
                let (first, second) = if self.interleaved { (2 * pair, 2 * pair + 1) } else { (pair, pairs + pair) };
                let (u, v, angle) = (features[first], features[second], row / heads * pairs + pair);
                features[first] = u * cosines[angle] - v * sines[angle];
                features[second] = u * sines[angle] + v * cosines[angle];
            }
        }
        Tensor::from_wide(output, &values)
    }

    fn decompose(&self, b: &mut Builder, inputs: &[ValueId]) -> Result<Option<ValueId>> {
        let (x, cosine, sine) = (inputs[0], b.unsqueeze(inputs[1], 2)?, b.unsqueeze(inputs[2], 2)?);
        let ([batch, tokens, heads, depth], pairs) = (b.dims_of_rank(x)?, b.dim(cosine, 3));
        let (second_start, step, pair_axis) = if self.interleaved { (Extent::ONE, 2, 4) } else { (pairs, 1, 3) };
        let mut every_pair = |start: Extent| {
            let mut slice = Slice::whole(&[batch, tokens, heads, pairs]);
            (slice.starts[3], slice.steps[3]) = (start, step);
            b.add_symbolic(SymbolicOp::Slice(slice), &[x])
        };
        let (first, second) = (every_pair(Extent::ZERO)?, every_pair(second_start)?);
        let mut combined = |op, first_factor, second_factor| {
            let terms = [b.add(Binary::Mul, &[first, first_factor])?, b.add(Binary::Mul, &[second, second_factor])?];
            let total = b.add(op, &terms)?;
            b.unsqueeze(total, pair_axis)
        };
        let halves = [combined(Binary::Sub, cosine, sine)?, combined(Binary::Add, sine, cosine)?];
        let halves = b.concat(&halves, pair_axis)?;
        let turned = b.reshape_to(halves, &[batch, tokens, heads, pairs * 2])?;
        if depth == pairs * 2 {
            return Ok(Some(turned));
        }
        let rest = b.narrow(x, 3, pairs * 2, depth - pairs * 2)?;
        b.concat(&[turned, rest], 3).map(Some)
    }
}
