//! How far a result is from the reference's, and how far it may be.

use abreast_graph::{DataType, Graph, NodeId, Op, Result, Tensor};

/// Values beyond this are masks or infinities in disguise, and say nothing about the others' size.
const HUGE: f64 = 1e4;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Distance {
    pub absolute: f64,
    /// The most that an element differs, over its own size plus that of a typical one.
    pub relative: f64,
    /// The root mean square of those ratios.
    pub typical: f64,
}

impl Distance {
    /// Integers must match, and so must NaN and the infinities.
    pub fn between(actual: &Tensor, expected: &Tensor) -> Result<Self> {
        if actual == expected {
            return Ok(Self::default());
        }
        if !expected.dtype().is_float() {
            let pairs = actual.to_wide::<i128>()?.into_iter().zip(expected.to_wide::<i128>()?);
            let absolute = pairs.map(|(actual, expected)| actual.abs_diff(expected)).max().unwrap_or(0) as f64;
            let relative = if absolute > 0.0 { 1.0 } else { 0.0 };
            return Ok(Self { absolute, relative, typical: relative });
        }
        let (low, high) = actual.dtype().finite_range();
        let (actual, expected) = (actual.to_wide::<f64>()?, expected.to_wide::<f64>()?);
        let typical = typical_size(&expected);
        let (mut distance, mut squares, count) = (Self::default(), 0.0, expected.len() as f64);
        for (actual, expected) in actual.into_iter().zip(expected) {
            // Half precision saturates a mask on purpose.
            let saturated = actual.abs() == high && expected.abs() > 1e30 && actual == expected.clamp(low, high);
            if actual == expected || actual.is_nan() && expected.is_nan() || saturated {
                continue;
            }
            let absolute =
                Some((actual - expected).abs()).filter(|difference| difference.is_finite()).unwrap_or(f64::MAX);
            let relative = if absolute == f64::MAX { absolute } else { absolute / (expected.abs() + typical) };
            distance = distance.max(Self { absolute, relative, typical: 0.0 });
            squares += relative * relative;
        }
        Ok(Self { typical: (squares / count).sqrt(), ..distance })
    }

    pub fn max(self, other: Self) -> Self {
        Self {
            absolute: self.absolute.max(other.absolute),
            relative: self.relative.max(other.relative),
            typical: self.typical.max(other.typical),
        }
    }
}

/// The root mean square, or 1 if all are zero.
fn typical_size(values: &[f64]) -> f64 {
    let mean_square = |limit: f64| {
        let squares = values.iter().filter(|value| value.abs() < limit).map(|value| value * value);
        let (sum, count) = squares.fold((0.0, 0.0), |(sum, count), square| (sum + square, count + 1.0));
        Some(sum / count).filter(|mean: &f64| mean.is_normal())
    };
    mean_square(HUGE).or_else(|| mean_square(1e30)).map_or(1.0, f64::sqrt)
}

/// One step of the coarsest type that some nodes compute in.
pub(super) fn rounding_step(graph: &Graph, nodes: impl IntoIterator<Item = NodeId>) -> f64 {
    let step = |dtype| match dtype {
        DataType::BF16 => 2f64.powi(-7),
        DataType::F16 => 2f64.powi(-10),
        // A device that has only `f16` may compute these in it.
        DataType::F32 if graph.allows_half() => 2f64.powi(-10),
        DataType::F32 => 2f64.powi(-23),
        _ => f64::EPSILON,
    };
    let of_node = |node: NodeId| {
        let values = graph[node].inputs.iter().chain([&graph[node].output]);
        let in_8_bits = matches!(graph[node].op, Op::DequantizeMatMul(op) if op.allows_8_bit_activations);
        values.map(|&value| step(graph.ty(value).dtype)).fold(if in_8_bits { 2f64.powi(-7) } else { 0.0 }, f64::max)
    };
    nodes.into_iter().map(of_node).fold(f64::EPSILON, f64::max)
}

/// What one node may differ by. Long sums, and fast transforms, lose tens of steps in the types they
/// accumulate in; the half types accumulate in `f32`, and lose only a few.
pub(super) fn node_tolerance(step: f64) -> f64 {
    if step > 1e-4 { 8.0 * step } else { 800.0 * step }
}

/// What a whole graph may differ by.
pub(super) fn graph_tolerance(step: f64) -> f64 {
    5.0 * node_tolerance(step)
}
