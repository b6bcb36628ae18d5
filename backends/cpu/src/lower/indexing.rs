//! Concatenation, padding, gathers and resampling.

use abreast_graph::ops::{self, Pad, PadMode};
use abreast_graph::{DataType, Node, Op, Strided, Tensor};

use super::Lowering;
use super::view::{View, row_major};
use crate::kernels::Place;
use crate::kernels::elementwise::function::Function;
use crate::kernels::gather::{Gather, Lookup, Resample, Rows};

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
        let (data_shape, shape) = (&self.graph.ty(node.inputs[0]).shape, &self.graph.ty(node.output).shape);
        let (order, indices) = (row_major(data_shape.len()), self.view(node.inputs[1]));
        let lookup = match node.op {
            Op::Gather(op) => {
                let indices = self.indices(indices)?;
                let data = self.view_in(node.inputs[0], &order);
                let result = self.allocate(data.dtype, shape, &row_major(shape.len()));
                self.gather_along(&data, &order, op.axis, indices, &result);
                return Some(result);
            }
            Op::GatherElements(op) => self.lookup_by_elements(data_shape, indices, op.axis)?,
            Op::GatherNd(op) => self.lookup_by_tuples(data_shape, indices, op.batch_axes)?,
            _ => return None,
        };
        let data = self.view_in(node.inputs[0], &order);
        let result = self.allocate(data.dtype, shape, &row_major(shape.len()));
        let (element_size, data, output) = (data.dtype.size(), self.place(&data), self.place(&result));
        self.emit(Gather { machine: self.machine, lookup, data, element_size, output });
        Some(result)
    }

    /// What GatherElements reads of dense data of this shape.
    pub fn lookup_by_elements(&mut self, shape: &[usize], indices: View, axis: usize) -> Option<Lookup> {
        let axes = extents_and_strides(shape);
        let placed = |other: usize| (indices.shape()[other], if other == axis { 0 } else { axes[other].1 });
        let (rows, count) = (Rows::Placed((0..shape.len()).map(placed).collect()), indices.layout.elements());
        Some(Lookup { indices: self.indices(indices)?, count, indexed: vec![axes[axis]], rows, length: 1 })
    }

    /// What GatherND reads of dense data of this shape.
    pub fn lookup_by_tuples(&mut self, shape: &[usize], indices: View, batch: usize) -> Option<Lookup> {
        let axes = extents_and_strides(shape);
        let (&depth, tuples) = indices.shape().split_last()?;
        let end = batch + depth;
        let rows = Rows::Placed([&axes[..batch], &[(tuples[batch..].iter().product(), 0)]].concat());
        let (count, length) = (tuples.iter().product(), shape[end..].iter().product());
        Some(Lookup { indices: self.indices(indices)?, count, indexed: axes[batch..end].to_vec(), rows, length })
    }

    /// Indices as dense `i64`.
    fn indices(&mut self, view: View) -> Option<Place> {
        let order = row_major(view.shape().len());
        let dense = match view.dtype {
            DataType::I64 => self.arranged(view, &order),
            other => self.convert(&view, Function::cast(other, DataType::I64)?, DataType::I64, &order),
        };
        Some(self.place(&dense))
    }

    /// Takes whole slices along `axis` of `data`, which is dense in `order`.
    fn gather_along(&mut self, data: &View, order: &[usize], axis: usize, indices: Place, result: &View) {
        let ((blocks, length), extent) = (data.around(order, axis), data.shape()[axis]);
        let lookup = Lookup {
            indices,
            count: result.layout.elements() / blocks / length,
            indexed: vec![(extent, length)],
            rows: Rows::Repeated { blocks, stride: extent * length },
            length,
        };
        let (element_size, data, output) = (data.dtype.size(), self.place(data), self.place(result));
        self.emit(Gather { machine: self.machine, lookup, data, element_size, output });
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

/// Those of each axis of a dense tensor.
fn extents_and_strides(shape: &[usize]) -> Vec<(usize, usize)> {
    shape.iter().zip(Strided::dense(shape).strides).map(|(&extent, stride)| (extent, stride as usize)).collect()
}
