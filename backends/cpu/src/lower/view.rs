//! Where a value's elements are, and the copies that put them in another order.

use std::cmp::Reverse;
use std::sync::Arc;

use abreast_graph::{Constant, DataType, Node, Strided, ValueId};

use super::plan::Buffer;
use super::{Lowering, computed_as};
use crate::kernels::Place;
use crate::kernels::copy::{Copies, Piece};
use crate::kernels::elementwise::function::Function;
use crate::weights::Form;

#[derive(Clone, Debug)]
pub struct View {
    pub buffer: usize,
    /// The type in memory.
    pub dtype: DataType,
    pub layout: Strided,
}

/// The axes in their own order, outermost first.
pub fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

/// The order in which `axis` is innermost, and the rest stay as they are in `order`.
pub fn with_innermost(mut order: Vec<usize>, axis: usize) -> Vec<usize> {
    order.retain(|&other| other != axis);
    order.push(axis);
    order
}

/// The layout that is dense when its axes are taken in `order`.
pub fn dense_in(shape: &[usize], order: &[usize]) -> Strided {
    let mut layout = Strided::dense(shape);
    let mut stride = 1;
    for &axis in order.iter().rev() {
        layout.strides[axis] = stride;
        stride *= shape[axis] as isize;
    }
    layout
}

impl View {
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn with(&self, layout: Strided) -> Self {
        Self { layout, ..*self }
    }

    /// The part that starts at `start` along `axis`.
    pub fn narrowed(&self, axis: usize, start: usize, extent: usize) -> Self {
        let mut part = self.clone();
        part.layout.offset = part.layout.offset.wrapping_add_signed(start as isize * part.layout.strides[axis]);
        part.layout.shape[axis] = extent;
        part
    }

    /// Whether some elements are the same one in memory.
    pub fn repeats(&self) -> bool {
        self.shape().iter().zip(&self.layout.strides).any(|(&extent, &stride)| extent > 1 && stride == 0)
    }

    /// Whether neighbours along the last axis are neighbours in memory.
    pub fn has_contiguous_rows(&self) -> bool {
        self.shape().last() == Some(&1) || self.layout.strides.last() == Some(&1)
    }

    /// The axes as they are ordered in memory, outermost first. Those of extent 1 stay in place.
    pub fn order(&self) -> Vec<usize> {
        let mut order = row_major(self.shape().len());
        if !self.repeats() {
            let slots: Vec<usize> = order.iter().copied().filter(|&axis| self.shape()[axis] > 1).collect();
            let mut axes = slots.clone();
            axes.sort_by_key(|&axis| Reverse(self.layout.strides[axis].unsigned_abs()));
            slots.into_iter().zip(axes).for_each(|(slot, axis)| order[slot] = axis);
        }
        order
    }

    pub fn is_dense_in(&self, order: &[usize]) -> bool {
        self.layout.transposed(order).is_contiguous()
    }

    /// For a view that is dense in `order`: the elements outside `axis`, and inside it.
    pub fn around(&self, order: &[usize], axis: usize) -> (usize, usize) {
        let extent = |&axis: &usize| self.shape()[axis];
        let outer = order.iter().take_while(|&&other| other != axis).map(extent).product();
        (outer, order.iter().rev().take_while(|&&other| other != axis).map(extent).product())
    }
}

impl Lowering<'_> {
    /// A value as it is held, which for half precision may still be its own type.
    pub fn stored(&mut self, value: ValueId) -> View {
        if let Some(view) = &self.views[value.index()] {
            return view.clone();
        }
        let graph = self.graph;
        let view = match (graph.constant(value), graph.producer(value)) {
            (Some(constant), _) => Some(self.constant(constant)),
            (_, Some(deferred)) => self.expression(&graph[deferred]),
            (None, None) => None,
        };
        let view = view.expect("only constants and parts of expressions are left for their readers to compute");
        self.views[value.index()].insert(view).clone()
    }

    /// A value in the type that kernels compute with.
    pub fn view(&mut self, value: ValueId) -> View {
        let stored = self.stored(value);
        if computed_as(stored.dtype) == stored.dtype {
            return stored;
        }
        let widened = self.convert(&stored, Function::widen(stored.dtype), DataType::F32, &stored.order());
        self.views[value.index()].insert(widened).clone()
    }

    /// A value that is dense in `order`.
    pub fn view_in(&mut self, value: ValueId, order: &[usize]) -> View {
        let view = self.view(value);
        self.arranged(view, order)
    }

    /// A value that is dense in the order that it already has, and that order.
    pub fn compact(&mut self, value: ValueId) -> (View, Vec<usize>) {
        let order = self.view(value).order();
        (self.view_in(value, &order), order)
    }

    /// Where a value is, dense and row-major.
    pub fn dense_place(&mut self, value: ValueId) -> Place {
        let view = self.view_in(value, &row_major(self.graph.ty(value).rank()));
        self.place(&view)
    }

    pub fn constant(&mut self, constant: &Constant) -> View {
        let (buffer, ty) = (self.weight(constant, Form::Dense).buffer, constant.ty());
        View { buffer, dtype: computed_as(ty.dtype), layout: Strided::dense(&ty.shape) }
    }

    pub fn weight(&mut self, constant: &Constant, form: Form) -> Place {
        let weight = self.host.weights.get(constant, form, self.subnormals);
        let buffer = *self.weight_buffers.entry(Arc::as_ptr(&weight)).or_insert_with(|| {
            self.buffers.push(Buffer::Weight(weight));
            self.buffers.len() - 1
        });
        Place { buffer, byte: 0 }
    }

    /// A new tensor in the arena, dense in `order`.
    pub fn allocate(&mut self, dtype: DataType, shape: &[usize], order: &[usize]) -> View {
        let layout = dense_in(shape, order);
        let buffer = self.add_buffer(Buffer::temporary(layout.elements().saturating_mul(dtype.size())));
        View { buffer, dtype, layout }
    }

    /// Room in the arena for this many 32-bit elements.
    pub fn temporary(&mut self, elements: usize) -> Place {
        let view = self.allocate(DataType::F32, &[elements], &[0]);
        self.place(&view)
    }

    /// The address of a view's first element, for a step of the current unit.
    pub fn place(&mut self, view: &View) -> Place {
        Place { byte: view.layout.offset * view.dtype.size(), ..self.base(view) }
    }

    /// The address from which a view's offset counts, for a step of the current unit.
    pub fn base(&mut self, view: &View) -> Place {
        self.touched.push(view.buffer);
        Place { buffer: view.buffer, byte: 0 }
    }

    /// The same values, dense in `order`.
    pub fn arranged(&mut self, view: View, order: &[usize]) -> View {
        if view.layout.elements() == 0 || view.is_dense_in(order) {
            return view;
        }
        let arranged = self.allocate(view.dtype, view.shape(), order);
        self.copy(&[(view, arranged.clone())]);
        arranged
    }

    /// The same values, dense and row-major in `dtype`, which is their type in the graph.
    pub fn in_own_type(&mut self, view: View, dtype: DataType) -> View {
        let order = row_major(view.shape().len());
        if view.dtype == dtype || view.layout.elements() == 0 {
            return self.arranged(view, &order);
        }
        self.convert(&view, Function::narrow(dtype), dtype, &order)
    }

    /// Copies each first view, broadcast, to the second. All have one type.
    pub fn copy(&mut self, pairs: &[(View, View)]) {
        let mut pieces = Vec::new();
        for (from, to) in pairs.iter().filter(|(_, to)| to.layout.elements() > 0) {
            let strides = from.layout.broadcast_to(to.shape()).strides;
            pieces.push(Piece::new(to.shape(), self.place(from), &strides, self.place(to), &to.layout.strides));
        }
        self.emit(Copies::new(self.machine, pairs[0].0.dtype.size(), pieces));
    }

    /// Reshape, Transpose, Slice and Expand, of which only a Reshape ever needs a copy.
    pub fn rearrange(&mut self, node: &Node) -> Option<View> {
        let mut view = self.stored(node.inputs[0]);
        if view.layout.apply(&node.op).is_none() {
            let order = row_major(view.shape().len());
            view = self.arranged(view, &order);
        }
        Some(view.with(view.layout.apply(&node.op)?))
    }
}
