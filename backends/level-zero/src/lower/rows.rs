//! Reductions, normalisations, matrix products and attention.

use abreast_graph::DataType::{Bool, F16, I32, I64};
use abreast_graph::TensorType;
use abreast_graph::ops::{Attention, Binary, Cumulative, LayerNorm, MatMul, Reduction, Softmax};
use abreast_hal::Result;

use super::Lowering;
use crate::ir::{Kind, Port};

/// What a mask is raised to: low enough to hide any score, and high enough that adding one can't overflow `f16`.
const LEAST_MASK: f64 = -32768.0;
/// A row of masks is raised by no more than this, so that the least finite mask still swamps its scores.
const LEAST_SHIFT: f64 = -16384.0;

impl Lowering<'_> {
    pub(super) fn reduce(&mut self, x: Port, kind: Reduction, axes: &[usize]) -> Port {
        let layer = match (kind, self.net.dtype(x)) {
            (Reduction::Max, Bool) => "ReduceLogicalOr",
            (Reduction::Min, Bool) => "ReduceLogicalAnd",
            (Reduction::Sum, _) => "ReduceSum",
            (Reduction::Mean, _) => "ReduceMean",
            (Reduction::Max, _) => "ReduceMax",
            (Reduction::Min, _) => "ReduceMin",
            (Reduction::Product, _) => "ReduceProd",
        };
        let mut shape = self.net.shape(x);
        axes.iter().for_each(|&axis| shape[axis] = 1);
        let axes = self.net.integers(axes);
        self.net.add(Kind(layer, 1), r#"keep_dims="true""#, &[x, axes], &shape)
    }

    /// The indices of the `count` most extreme elements.
    pub(super) fn top_k(&mut self, x: Port, axis: usize, count: usize, greatest: bool) -> Port {
        let mut shape = self.net.shape(x);
        shape[axis] = count;
        let mode = if greatest { "max" } else { "min" };
        let attributes = format!(r#"axis="{axis}" mode="{mode}" sort="value" index_element_type="i32" stable="true""#);
        let inputs = [x, self.net.scalar(I64, count as f64)];
        let outputs = [F16, I32].map(|dtype| TensorType::new(dtype, shape.clone()));
        self.net.add_with_outputs(Kind("TopK", 11), &attributes, &inputs, outputs.into())
    }

    pub(super) fn running_sum(&mut self, x: Port, running: &Cumulative) -> Port {
        let attributes = format!(r#"exclusive="{}" reverse="{}""#, running.exclusive, running.reverse);
        let axis = self.net.scalar(I64, running.axis as f64);
        self.net.map(Kind("CumSum", 3), &attributes, &[x, axis])
    }

    pub(super) fn softmax(&mut self, x: Port, softmax: &Softmax) -> Port {
        let kind = if softmax.log { Kind("LogSoftmax", 5) } else { Kind("SoftMax", 1) };
        self.net.map(kind, &format!(r#"axis="{}""#, softmax.axis), &[x])
    }

    /// One layer does the normalising: as separate layers, its squares would overflow `f16`.
    pub(super) fn layer_norm(&mut self, operands: &[Port], norm: &LayerNorm) -> Result<Port> {
        let shape = self.net.shape(operands[0]);
        let (rows, length) = (shape[..norm.axis].iter().product(), shape[norm.axis..].iter().product::<usize>());
        let flat = [self.net.reshape(operands[0], &[1, rows, length]), self.net.integers(&[2])];
        let epsilon = norm.epsilon.max(f32::MIN_POSITIVE);
        let normal = if norm.rms {
            let attributes = format!(r#"eps="{:e}" eps_mode="add""#, epsilon * length as f32);
            let unit = self.net.map(Kind("NormalizeL2", 1), &attributes, &flat);
            self.with_number(Binary::Mul, unit, (length as f64).sqrt())?
        } else {
            let attributes = format!(r#"eps="{epsilon:e}" normalize_variance="true" eps_mode="INSIDE_SQRT""#);
            self.net.map(Kind("MVN", 6), &attributes, &flat)
        };
        operands[1..].iter().zip([Binary::Mul, Binary::Add]).try_fold(normal, |x, (&parameter, op)| {
            let parameter = self.net.reshape(parameter, &[1, 1, length]);
            self.binary(op, x, parameter)
        })
    }

    pub(super) fn matmul(&mut self, a: Port, b: Port, product: MatMul, shape: &[usize]) -> Port {
        let attributes = format!(r#"transpose_a="{}" transpose_b="{}""#, product.transpose_a, product.transpose_b);
        let kind = Kind("MatMul", 1);
        let stored = self.net.shape(b);
        let (b_batch, matrix) = stored.split_at(stored.len() - 2);
        if b_batch.iter().all(|&extent| extent == 1) {
            // The compiler knows a dense layer by its weights' two axes.
            let weights = self.net.reshape(b, matrix);
            return self.net.add(kind, &attributes, &[a, weights], shape);
        }
        let (batch, result) = shape.split_at(b_batch.len());
        if b_batch == batch && self.net.shape(a).starts_with(batch) {
            return self.net.add(kind, &attributes, &[a, b], shape);
        }
        // Meteor Lake's compiler fails on batches that broadcast, even in a layer before, unless they have one axis.
        let count = [batch.iter().product()];
        let operands = [a, b].map(|x| {
            let matrix = self.net.shape(x).split_off(batch.len());
            let repeated = self.expand(x, &[batch, &matrix].concat());
            self.net.reshape(repeated, &[&count, &matrix[..]].concat())
        });
        self.net.add(kind, &attributes, &operands, &[&count, result].concat())
    }

    /// Spelled out, which every compiler takes and the newer ones fuse again.
    pub(super) fn attention(&mut self, operands: &[Port], attention: &Attention) -> Result<Port> {
        let (q_shape, v_shape) = (self.net.shape(operands[0]), self.net.shape(operands[2]));
        let (batch, queries, heads) = (q_shape[0], q_shape[1], q_shape[2]);
        let (keys, groups, width) = (v_shape[1], v_shape[2], v_shape[3]);
        // Heads that share keys and values become more rows of one matrix.
        let rows = heads / groups * queries;
        // Scaling comes first, so that the scores stay in range.
        let q = self.with_number(Binary::Mul, operands[0], attention.scale.into())?;
        let [q, k, v] = [q, operands[1], operands[2]].map(|x| self.transpose(x, &[0, 2, 1, 3]));
        let q = self.net.reshape(q, &[batch, groups, rows, q_shape[3]]);
        let scores = self.matmul(q, k, MatMul { transpose_a: false, transpose_b: true }, &[batch, groups, rows, keys]);
        let mut scores = self.net.reshape(scores, &[batch, heads, queries, keys]);
        if let Some(&mask) = operands.get(3) {
            // A row whose keys are all masked by −10000 would lose its scores to rounding. Softmax ignores a shift.
            let greatest = self.reduce(mask, Reduction::Max, &[3]);
            let shift = self.clamp(greatest, LEAST_SHIFT, 0.0);
            let mask = self.binary(Binary::Sub, mask, shift)?;
            let mask = self.clamp(mask, LEAST_MASK, f64::INFINITY);
            scores = self.binary(Binary::Add, scores, mask)?;
        }
        let weights = self.softmax(scores, &Softmax { axis: 3, log: false });
        let weights = self.net.reshape(weights, &[batch, groups, rows, keys]);
        let result = self.matmul(weights, v, MatMul::default(), &[batch, groups, rows, width]);
        let mut result = self.net.reshape(result, &[batch, heads, queries, width]);
        // A row is NaN where its mask is all −∞, which is found without relying on the NPU's NaN.
        if let Some(&mask) = operands.get(3).filter(|_| attention.zero_nan_rows) {
            let is_finite = self.with_number(Binary::GreaterOrEqual, mask, F16.finite_range().0)?;
            let is_finite = self.net.convert(is_finite, F16);
            let sees_a_key = self.reduce(is_finite, Reduction::Max, &[3]);
            result = self.binary(Binary::Mul, result, sees_a_key)?;
        }
        Ok(self.transpose(result, &[0, 2, 1, 3]))
    }
}
