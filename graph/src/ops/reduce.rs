//! Reductions, running totals and ranking.

use std::cmp::Ordering;

use super::lanes::{Number, map_lines};
use super::{Operator, check_axis, operands};
use crate::error::{Result, ensure};
use crate::symbolic::{Extent, Size, SymbolicType};
use crate::tensor::{DataType, Strided, Tensor, TensorType};

/// What a [`Reduce`] computes. Only `Max` and `Min` take `Bool`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs, reason = "the plain variants are the functions of those names")]
pub enum Reduction {
    Sum,
    /// Integers round toward zero.
    Mean,
    /// NaN if any element is.
    Max,
    /// NaN if any element is.
    Min,
    Product,
}

kinds!(Reduction: Sum = "ReduceSum" Mean = "ReduceMean" Max = "ReduceMax" Min = "ReduceMin" Product = "ReduceProd");

impl Reduction {
    /// The result for `values`, before a mean is divided. `range` holds what `Max` and `Min` of nothing are.
    fn fold<N: Number>(self, values: &[N], range: (N, N)) -> N {
        let values = values.iter().copied();
        match self {
            Self::Sum | Self::Mean => values.fold(N::default(), N::plus),
            Self::Product => values.fold(N::ONE, N::times),
            Self::Max => values.fold(range.0, N::greater),
            Self::Min => values.fold(range.1, N::lesser),
        }
    }
}

/// Reduces some axes, each of which stays with extent 1.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reduce {
    /// What to compute.
    pub kind: Reduction,
    /// The axes to reduce: at least one, in ascending order.
    pub axes: Vec<usize>,
}

impl Operator for Reduce {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        let ordered = !self.axes.is_empty() && self.axes.is_sorted_by(|a, b| a < b);
        ensure!(ordered, "the axes to reduce must ascend, but they are {:?}", self.axes);
        let accepted = x.dtype != DataType::Bool || matches!(self.kind, Reduction::Max | Reduction::Min);
        ensure!(accepted, "{} is not defined on bool", self.kind.name());
        let mut output = x.clone();
        for &axis in &self.axes {
            check_axis(axis, x)?;
            output.shape[axis] = Extent::ONE;
        }
        Ok(output)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let x = &inputs[0];
        let kept = (0..output.rank()).filter(|axis| !self.axes.contains(axis));
        let perm: Vec<usize> = kept.chain(self.axes.iter().copied()).collect();
        let count = x.elements() / output.elements();
        let rows = Strided::dense(x.shape()).transposed(&perm).read(x)?.reshape([output.elements(), count])?;
        let divisor = if self.kind == Reduction::Mean { count } else { 1 };
        match output.dtype.integer_range() {
            Some(range) => map_lines(&rows, 1, output, |row, result| {
                result[0] = self.kind.fold(row, range) / divisor.max(1) as i128;
            }),
            None => map_lines(&rows, 1, output, |row, result| {
                result[0] = self.kind.fold(row, (f64::NEG_INFINITY, f64::INFINITY)) / divisor as f64;
            }),
        }
    }
}

/// The `I64` index of the greatest or least element along an axis, which stays with extent 1.
/// A NaN wins over any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ArgReduce {
    /// The axis to search.
    pub axis: usize,
    /// Whether to find the greatest element, rather than the least.
    pub greatest: bool,
    /// Whether the last of equal elements wins, rather than the first.
    pub last: bool,
}

impl ArgReduce {
    fn search<N: Number>(&self, line: &[N], result: &mut [i128]) {
        let mut best = 0;
        for (index, &value) in line.iter().enumerate() {
            let order = match (value.is_nan(), line[best].is_nan()) {
                (false, false) if self.greatest => nan_last(value, line[best]),
                (false, false) => nan_last(line[best], value),
                (this, other) => this.cmp(&other),
            };
            if order.is_gt() || (order.is_eq() && self.last) {
                best = index;
            }
        }
        result[0] = best as i128;
    }
}

impl Operator for ArgReduce {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        indices_along(inputs, self.axis, 1)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        match inputs[0].dtype().is_float() {
            true => map_lines(&inputs[0], self.axis, output, |line, result| self.search::<f64>(line, result)),
            false => map_lines(&inputs[0], self.axis, output, |line, result| self.search::<i128>(line, result)),
        }
    }
}

/// The `I64` indices of the greatest or least elements along an axis, the most extreme first.
/// Of equal elements the earlier comes first, and NaN is greater than any number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopK<S: Size = usize> {
    /// The axis to rank.
    pub axis: usize,
    /// How many indices to give.
    pub count: S,
    /// Whether to find the greatest elements, rather than the least.
    pub greatest: bool,
}

impl TopK {
    fn rank<N: Number>(&self, line: &[N], result: &mut [i128]) {
        let mut order: Vec<usize> = (0..line.len()).collect();
        match self.greatest {
            true => order.sort_by(|&a, &b| nan_last(line[b], line[a])),
            false => order.sort_by(|&a, &b| nan_last(line[a], line[b])),
        }
        for (slot, index) in result.iter_mut().zip(order) {
            *slot = index as i128;
        }
    }
}

impl Operator for TopK {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        indices_along(inputs, self.axis, self.count)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        match inputs[0].dtype().is_float() {
            true => map_lines(&inputs[0], self.axis, output, |line, result| self.rank::<f64>(line, result)),
            false => map_lines(&inputs[0], self.axis, output, |line, result| self.rank::<i128>(line, result)),
        }
    }
}

pub(super) fn indices_along(inputs: &[&SymbolicType], axis: usize, count: impl Size) -> Result<SymbolicType> {
    let [x] = operands(inputs)?;
    check_axis(axis, x)?;
    let count = count.extent();
    ensure!(x.shape[axis] >= count, "axis {axis} of {x} has fewer than {count} elements");
    let mut shape = x.shape.clone();
    shape[axis] = count;
    Ok(SymbolicType::new(DataType::I64, &shape))
}

fn nan_last<N: Number>(a: N, b: N) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}

/// Running sums or products along an axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cumulative {
    /// The axis to run along.
    pub axis: usize,
    /// Whether to multiply, rather than add.
    pub product: bool,
    /// Whether each total leaves out its own element.
    pub exclusive: bool,
    /// Whether to run from the end.
    pub reverse: bool,
}

impl Cumulative {
    fn run<N: Number>(&self, line: &[N], totals: &mut [N]) {
        let mut total = if self.product { N::ONE } else { N::default() };
        for step in 0..line.len() {
            let index = if self.reverse { line.len() - 1 - step } else { step };
            let next = if self.product { total.times(line[index]) } else { total.plus(line[index]) };
            totals[index] = if self.exclusive { total } else { next };
            total = next;
        }
    }
}

impl Operator for Cumulative {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x] = operands(inputs)?;
        check_axis(self.axis, x)?;
        ensure!(x.dtype != DataType::Bool, "a running total is not defined on bool");
        Ok(x.clone())
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        match output.dtype.is_float() {
            true => map_lines(&inputs[0], self.axis, output, |line, totals| self.run::<f64>(line, totals)),
            false => map_lines(&inputs[0], self.axis, output, |line, totals| self.run::<i128>(line, totals)),
        }
    }
}
