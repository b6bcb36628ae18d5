//! The elements of a node's result that a caveat is about.

use abreast_graph::ops::{ArgReduce, Binary, Combine, Quantize, ScatterElements, ScatterNd, TopK};
use abreast_graph::{DataType, Op, Result, Tensor, TensorType, f16};
use abreast_hal::Caveat;

use super::{Marked, marks, spread, union};

/// Marks on `result`, or `None` if the caveat excuses nothing of this operator.
pub(super) fn of(caveat: &Caveat, op: &Op, operands: &[Tensor], result: &Tensor) -> Result<Option<Tensor>> {
    let is_marked: Vec<bool> = match (caveat, op) {
        (Caveat::LosesNan, _) => result.to_wide()?.into_iter().map(f64::is_nan).collect(),
        (Caveat::FiniteOnly, _) => {
            let marked = |value: &Tensor| Ok(Marked { marks: not_finite(value)?, value: value.clone() });
            let operands = operands.iter().map(marked).collect::<Result<Vec<_>>>()?;
            return union(spread::through(op, &operands, result.shape())?, not_finite(result)?).map(Some);
        }
        (Caveat::OrderOfTies, Op::ArgReduce(ArgReduce { axis, .. }) | Op::TopK(TopK { axis, .. })) => {
            tied(&operands[0], *axis, result)?
        }
        (Caveat::OrderOfUpdates, &Op::ScatterElements(ScatterElements { axis, combine: Combine::Replace })) => {
            updated_twice(ScatterElements { axis, combine: Combine::Add }.into(), operands)?
        }
        (Caveat::OrderOfUpdates, Op::ScatterNd(ScatterNd { combine: Combine::Replace })) => {
            updated_twice(ScatterNd { combine: Combine::Add }.into(), operands)?
        }
        (Caveat::CastOutOfRange, Op::Cast(cast)) if cast.to.is_integer() && operands[0].dtype().is_float() => {
            let fits = |(x, cast): (f64, i128)| x.is_finite() && x as i128 == cast;
            operands[0].to_wide()?.into_iter().zip(result.to_wide()?).map(|pair| !fits(pair)).collect()
        }
        (Caveat::RoundingOfTies, Op::Quantize(Quantize { blocks: None, .. })) => {
            let quotients = Op::from(Binary::Div).evaluate(&operands[..2])?.to_wide::<f64>()?;
            let is_tie =
                |quotient: f64| (quotient.abs().fract() - 0.5).abs() <= quotient.abs() * f64::from(f16::EPSILON);
            quotients.into_iter().map(is_tie).collect()
        }
        _ => return Ok(None),
    };
    marks(result.shape(), is_marked).map(Some)
}

fn not_finite(tensor: &Tensor) -> Result<Tensor> {
    marks(tensor.shape(), tensor.to_wide::<f64>()?.into_iter().map(|value| !value.is_finite()))
}

/// For each index along `axis`, whether the element that it names has an equal, or a NaN, in its line.
fn tied(x: &Tensor, axis: usize, indices: &Tensor) -> Result<Vec<bool>> {
    let (_, extent, inner) = x.ty().around(axis);
    let count = indices.shape()[axis];
    // Large integers are told apart only by `i128`, and fractions only by `f64`.
    let values: Vec<(f64, i128)> = x.to_wide()?.into_iter().zip(x.to_wide()?).collect();
    let is_tied = |(position, &index): (usize, &i64)| {
        let start = position / (count * inner) * extent * inner + position % inner;
        let line = || values[start..].iter().step_by(inner).take(extent);
        let chosen = values[start + index as usize * inner];
        line().any(|value| value.0.is_nan()) || line().filter(|&&value| value == chosen).count() > 1
    };
    Ok(indices.as_slice::<i64>()?.iter().enumerate().map(is_tied).collect())
}

/// Counts each element's updates, by scattering ones with `adding`.
fn updated_twice(adding: Op, operands: &[Tensor]) -> Result<Vec<bool>> {
    let zeros = Tensor::zeros(TensorType::new(DataType::I64, operands[0].shape()))?;
    let ones = Tensor::new(operands[2].shape(), vec![1i64; operands[2].elements()])?;
    let counts = adding.evaluate(&[zeros, operands[1].clone(), ones])?;
    Ok(counts.as_slice::<i64>()?.iter().map(|&count| count > 1).collect())
}
