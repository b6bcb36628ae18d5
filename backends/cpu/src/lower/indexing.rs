//! Concatenation, padding, gathers and resampling.

use abreast_graph::ops::{self, Pad, PadMode};
use abreast_graph::{DataType, Node, Op, Strided, Tensor, ValueId};

use super::Lowering;
use super::view::{View, row_major};
use crate::kernels::Place;
use crate::kernels::elementwise::function::Function;
use crate::kernels::gather::{Gather, Resample, Rows};

impl Lowering<'_> {
    pub fn concat(&mut self, node: &Node, axis: usize) -> View {
        let parts: Vec<View> = node.inputs.iter().map(|&input| self.view(input)).collect();
        let order = parts.iter().map(View::order).max().unwrap_or_default();
        let result = self.allocate(parts[0].dtype, &self.graph.ty(node.output).shape, &order);
        let mut start = 0;
        let with_target = |part: View| {
            let target = result.narrowed(axis, start, part.shape()[axis]);
            start += part.shape()[axis];
            (part, target)
        };
        self.copy(&parts.into_iter().map(with_target).collect::<Vec<_>>());
        result
    }

    pub fn pad(&mut self, node: &Node, op: &Pad) -> View {
        if op.mode == PadMode::Constant {
            let (view, value) = (self.view(node.inputs[0]), self.view(node.inputs[1]));
            return self.surrounded(&view, &value, &op.before, &op.after, &view.order());
        }
        let (mut view, order) = self.compact(node.inputs[0]);
        for axis in (0..order.len()).filter(|&axis| op.before[axis] + op.after[axis] > 0) {
            let extent = view.shape()[axis];
            let positions = -(op.before[axis] as isize)..(extent + op.after[axis]) as isize;
            let sources = positions.filter_map(|position| op.mode.source(position, extent));
            let indices = self.constant(&Tensor::vector(sources.map(|source| source as i64).collect()).into());
            let mut shape = view.shape().to_vec();
            shape[axis] = indices.shape()[0];
            let result = self.allocate(view.dtype, &shape, &order);
            let indices = self.place(&indices);
            self.gather_along(&view, &order, axis, indices, &result);
            view = result;
        }
        view
    }

    /// `view` with `value` around it, dense in `order`.
    pub fn surrounded(
        &mut self,
        view: &View,
        value: &View,
        before: &[usize],
        after: &[usize],
        order: &[usize],
    ) -> View {
        let shape: Vec<usize> = (0..order.len()).map(|axis| before[axis] + view.shape()[axis] + after[axis]).collect();
        let result = self.allocate(view.dtype, &shape, order);
        let (mut inside, mut pairs) = (result.clone(), Vec::new());
        for &axis in order {
            let extent = view.shape()[axis];
            pairs.push((value.clone(), inside.narrowed(axis, 0, before[axis])));
            pairs.push((value.clone(), inside.narrowed(axis, before[axis] + extent, after[axis])));
            inside = inside.narrowed(axis, before[axis], extent);
        }
        pairs.push((view.clone(), inside));
        self.copy(&pairs);
        result
    }

    pub fn gather(&mut self, node: &Node) -> Option<View> {
        let (data_shape, index_shape) = (&self.graph.ty(node.inputs[0]).shape, &self.graph.ty(node.inputs[1]).shape);
        let (order, shape) = (row_major(data_shape.len()), &self.graph.ty(node.output).shape);
        let indices = self.indices(node.inputs[1])?;
        let data = self.view_in(node.inputs[0], &order);
        let result = self.allocate(data.dtype, shape, &row_major(shape.len()));

        let strides = Strided::dense(data_shape).strides;
        let axis_of = |axis: usize| (data_shape[axis], strides[axis] as usize);
        let (indexed, placed, length): (Vec<_>, Vec<_>, _) = match node.op {
            Op::Gather(op) => {
                self.gather_along(&data, &order, op.axis, indices, &result);
                return Some(result);
            }
            Op::GatherElements(op) => {
                let placed = |axis| (index_shape[axis], if axis == op.axis { 0 } else { axis_of(axis).1 });
                (vec![axis_of(op.axis)], order.iter().copied().map(placed).collect(), 1)
            }
            Op::GatherNd(op) => {
                let (&depth, rows) = index_shape.split_last()?;
                let (batch, end) = (op.batch_axes, op.batch_axes + depth);
                let placed = (0..batch).map(axis_of).chain([(rows[batch..].iter().product(), 0)]);
                ((batch..end).map(axis_of).collect(), placed.collect(), data_shape[end..].iter().product())
            }
            _ => return None,
        };
        let (count, rows) = (result.layout.elements() / length, Rows::Placed(placed));
        let (element_size, data, output) = (data.dtype.size(), self.place(&data), self.place(&result));
        self.emit(Gather { machine: self.machine, data, element_size, indices, count, indexed, rows, length, output });
        Some(result)
    }

    /// Indices as dense `i64`.
    fn indices(&mut self, value: ValueId) -> Option<Place> {
        let view = self.view(value);
        if view.dtype == DataType::I64 {
            return Some(self.dense_place(value));
        }
        let widen = Function::cast(view.dtype, DataType::I64)?;
        let widened = self.convert(&view, widen, DataType::I64, &row_major(view.shape().len()));
        Some(self.place(&widened))
    }

    /// Takes whole slices along `axis` of `data`, which is dense in `order`.
    fn gather_along(&mut self, data: &View, order: &[usize], axis: usize, indices: Place, result: &View) {
        let ((blocks, length), extent) = (data.around(order, axis), data.shape()[axis]);
        let kernel = Gather {
            machine: self.machine,
            data: self.place(data),
            element_size: data.dtype.size(),
            indices,
            count: result.layout.elements() / blocks / length,
            indexed: vec![(extent, length)],
            rows: Rows::Repeated { blocks, stride: extent * length },
            length,
            output: self.place(result),
        };
        self.emit(kernel);
    }

    pub fn resample(&mut self, node: &Node, op: &ops::Resample) -> View {
        let (input, order) = self.compact(node.inputs[0]);
        let result = self.allocate(DataType::F32, &self.graph.ty(node.output).shape, &order);
        let (outer, inner) = input.around(&order, op.axis);
        let kernel = Resample {
            machine: self.machine,
            input: self.place(&input),
            output: self.place(&result),
            outer,
            extent: input.shape()[op.axis],
            inner,
            taps: op.taps,
            indices: op.indices.clone(),
            weights: op.weights.clone(),
        };
        self.emit(kernel);
        result
    }
}
