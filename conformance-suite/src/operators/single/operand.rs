//! An operand's shape, and how its elements are drawn in any type.

use abreast_graph::{DataType, Result, Tensor, TensorType};
use fastrand::Rng;

/// How many values [`Fill::Edges`] has. An operand of this many rows and columns holds every pair.
pub(super) const EDGES: usize = 17;

const FLOAT_EDGES: [f64; EDGES] = {
    let (nan, inf) = (f64::NAN, f64::INFINITY);
    [nan, inf, -inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 1.5, 2.5, -2.5, 2.0, 3.0, -20.0, 100.0, -100.0]
};

/// What an operand's elements are.
#[derive(Clone, Copy)]
pub(super) enum Fill {
    /// Floats near zero, or small integers.
    Modest,
    /// Evenly from the first bound to the second, as far as the type reaches.
    Within(f64, f64),
    /// Whole numbers from so few that many are equal.
    Ties,
    /// −1, 0 and 1, which quantising leaves as they are.
    Signs,
    /// Numbers of either sign whose product stays in range, and never becomes zero.
    Factors,
    /// Weights for a sum of this many products, scaled so that it keeps its operand's size.
    Weights(usize),
    /// Integers from all their type's range.
    WholeRange,
    /// The values at which functions have special cases, in turn, each repeated so many times.
    Edges(usize),
    /// These values, in turn.
    Cycle(&'static [f64]),
}

#[derive(Clone)]
pub(super) struct Operand {
    shape: Vec<usize>,
    /// If it is not the case's own type.
    dtype: Option<DataType>,
    fill: Fill,
    planted: &'static [f64],
}

impl Operand {
    /// An operand of the case's type, with modest values.
    pub(super) fn of(shape: &[usize]) -> Self {
        Self { shape: shape.into(), dtype: None, fill: Fill::Modest, planted: &[] }
    }

    /// Indices into an axis of this extent, negative ones too.
    pub(super) fn indices(shape: &[usize], extent: usize) -> Self {
        Self::of(shape).typed(DataType::I64).filled(Fill::Within(-(extent as f64), extent as f64 - 1.0))
    }

    pub(super) fn typed(self, dtype: DataType) -> Self {
        Self { dtype: Some(dtype), ..self }
    }

    pub(super) fn filled(self, fill: Fill) -> Self {
        Self { fill, ..self }
    }

    /// Puts these values in a few places: the first element, the last, and some in between.
    pub(super) fn planting(self, planted: &'static [f64]) -> Self {
        Self { planted, ..self }
    }

    pub(super) fn ty(&self, dtype: DataType) -> TensorType {
        TensorType::new(self.dtype.unwrap_or(dtype), self.shape.clone())
    }

    pub(super) fn draw(&self, dtype: DataType, random: &mut Rng) -> Result<Tensor> {
        let ty = self.ty(dtype);
        let count = ty.elements();
        if let Some(range) = ty.dtype.integer_range() {
            let values: Vec<i128> = (0..count).map(|at| self.fill.integer(at, ty.dtype, range, random)).collect();
            return Tensor::from_wide(ty, &values);
        }
        let mut values: Vec<f64> = (0..count).map(|at| self.fill.float(at, random)).collect();
        // Two are neighbours, so that both infinities meet in one sum.
        let places = [0, count - 1, count * 2 / 5, count * 2 / 5 + 1];
        for (place, &value) in places.into_iter().zip(self.planted.iter().cycle()) {
            values[place % count] = value;
        }
        Tensor::from_wide(ty, &values)
    }
}

impl Fill {
    fn float(self, position: usize, random: &mut Rng) -> f64 {
        let sign = if random.bool() { 1.0 } else { -1.0 };
        let mut within = |low: f64, high: f64| low + (high - low) * random.f64();
        match self {
            Self::Modest | Self::WholeRange => within(-2.0, 2.0),
            Self::Within(low, high) => within(low, high),
            Self::Ties => within(-2.0, 3.0).floor(),
            Self::Signs => within(-1.0, 2.0).floor(),
            Self::Factors => sign * within(0.8, 1.25),
            Self::Weights(terms) => sign * within(0.0, (3.0 / terms as f64).sqrt()),
            Self::Edges(repeats) => FLOAT_EDGES[position / repeats % EDGES],
            Self::Cycle(values) => values[position % values.len()],
        }
    }

    fn integer(self, position: usize, dtype: DataType, (least, greatest): (i128, i128), random: &mut Rng) -> i128 {
        let mut within = |low: i128, high: i128| random.i128(low.max(least)..=high.min(greatest));
        match self {
            Self::Modest => within(-11, 11),
            Self::Within(low, high) => within(low.ceil() as i128, high.floor() as i128),
            Self::Ties | Self::Weights(_) => within(-2, 2),
            Self::Signs => within(-1, 1),
            // One in eight is three, so that a product of dozens fits in 32 bits.
            Self::Factors => (within(-1, 1) | 1) * if random.u8(..8) == 0 { 3 } else { 1 },
            Self::WholeRange => within(least, greatest),
            Self::Edges(repeats) => {
                let (bits, half) = (dtype.bits() as i128, greatest / 2);
                let near_zero = [0, 1, -1, 2, -2, 3, 7, -7];
                let widths = [bits - 1, bits, bits + 1];
                let limits = [least, least + 1, half, half + 1, greatest - 1, greatest];
                [&near_zero[..], &widths, &limits].concat()[position / repeats % EDGES]
            }
            Self::Cycle(values) => values[position % values.len()] as i128,
        }
    }
}
