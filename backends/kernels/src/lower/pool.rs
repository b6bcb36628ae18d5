//! Pooling, as a reduction over a view of the windows.

use abreast_graph::ops::{Binary, Pool, PoolKind, Unary, Window};
use abreast_graph::{DataType, Node, Tensor};
use abreast_hal::Result;

use super::{Lowering, Value};
use crate::expr::{Address, Expr, Function};
use crate::kernels::{self, Rows};
use crate::view::{dense_strides, row_major};

impl Lowering<'_> {
    pub(super) fn pool(&mut self, node: &Node, op: &Pool) -> Result<Value> {
        let x = Expr::load(&self.view(node.inputs[0])?);
        let (dtype, shape, order) = (x.dtype(), &self.graph.ty(node.output).shape, x.natural_order());
        let takes_max = matches!(op.kind, PoolKind::Max | PoolKind::MaxIndex);
        let (binary, padding) = if takes_max { (Binary::Max, f64::NEG_INFINITY) } else { (Binary::Add, 0.0) };
        let windows = x.windows(&op.window, &shape[2..], &Expr::number(dtype, padding));
        let mut total = Expr::argument(dtype, shape);
        if let PoolKind::Average { count_padding } = op.kind {
            total = total.binary(Binary::Div, &self.divisors(&op.window, &x, shape, count_padding)?);
        }
        let pooled = reduction(binary, windows.clone(), total, &order);
        if op.kind != PoolKind::MaxIndex {
            return Ok(pooled);
        }
        let maxima = Expr::load(&pooled.compute(&mut self.plan, None)?).followed_by(shape.len() - 2);
        let mut is_greatest = windows.binary(Binary::Equal, &maxima);
        if dtype.is_float() {
            is_greatest = is_greatest.binary(Binary::Or, &Expr::apply(Function::Unary(Unary::IsNan), &[&windows]));
        }
        Ok(first_position(&op.window, &x.shape, shape, &is_greatest, &order))
    }

    /// How many taps count at each position of the result.
    fn divisors(&mut self, window: &Window, x: &Expr, shape: &[usize], count_padding: bool) -> Result<Expr> {
        let (mut uniform, mut tables) = (1.0, Vec::new());
        for (axis, &extent) in x.shape[2..].iter().enumerate() {
            let (before, after) = (window.pads_before[axis], window.pads_after[axis]);
            let counted = if count_padding { 0..before + extent + after } else { before..before + extent };
            let count = |at: usize| {
                let taps_below = |end: usize| {
                    end.saturating_sub(at * window.strides[axis])
                        .div_ceil(window.dilations[axis])
                        .min(window.kernel[axis])
                };
                (taps_below(counted.end) - taps_below(counted.start)) as f32
            };
            let counts: Vec<f32> = (0..shape[2 + axis]).map(count).collect();
            if counts.iter().all(|&count| count == counts[0]) {
                uniform *= f64::from(counts[0]);
            } else {
                tables.push(Expr::load(&self.plan.table(Tensor::vector(counts))).followed_by(shape.len() - 3 - axis));
            }
        }
        let uniform = Expr::number(x.dtype(), uniform);
        // Only `f64` is computed in another type than the tables' own.
        let widened = |table: &Expr| if x.dtype() == DataType::F64 { table.cast(DataType::F64) } else { table.clone() };
        Ok(tables.iter().fold(uniform, |product, table| widened(table).binary(Binary::Mul, &product)))
    }
}

/// Reduces the trailing axes of `windows`; `result` is an expression in each total.
fn reduction(binary: Binary, windows: Expr, result: Expr, order: &[usize]) -> Value {
    let rows = Rows::of_windows(windows, order);
    Value::produced(result.dtype(), &result.shape.clone(), order, move |plan, epilogue, output| {
        kernels::reduce(plan, "pool", binary, &rows, &epilogue.after(&result), output);
        Ok(())
    })
}

/// For each window, the first position in its plane at which `chosen` holds, or -1.
fn first_position(window: &Window, input: &[usize], shape: &[usize], chosen: &Expr, order: &[usize]) -> Value {
    let mut strides = dense_strides(input, &row_major(input.len()));
    strides[..2].fill(0);
    let nowhere = Expr::integer(DataType::I32, i32::MAX.into());
    let positions = Expr::position(input, Address::new(0, strides)).windows(window, &shape[2..], &nowhere);
    let candidates = Expr::apply(Function::Where, &[chosen, &positions, &nowhere]);
    let first = Expr::argument(DataType::I32, shape);
    let operands = [&first.binary(Binary::Equal, &nowhere), &Expr::integer(DataType::I32, -1), &first];
    reduction(Binary::Min, candidates, Expr::apply(Function::Where, &operands).cast(DataType::I64), order)
}
