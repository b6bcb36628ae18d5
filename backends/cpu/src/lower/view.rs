//! Where a value's elements are, and the copies that put them in another order.

use std::cmp::Reverse;
use std::sync::Arc;

use abreast_graph::{Constant, DataType, Extent, Instance, Node, Strided, ValueId, extents};

use super::Lowering;
use super::buffer::Buffer;
use crate::kernels::copy::{Copies, Piece};
use crate::kernels::elementwise::function::Function;
use crate::kernels::{Place, computed_as};
use crate::weights::Form;

#[derive(Clone, Debug)]
pub struct View {
    pub buffer: usize,
    /// The type in memory.
    pub dtype: DataType,
    pub layout: Strided<Extent>,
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

/// Whether an operand has the whole of the shape that it is broadcast to. It records no guard that broadcasting didn't.
pub fn fills(operand: &[Extent], shape: &[Extent]) -> bool {
    let is_same = |(&own, &full): (&Extent, &Extent)| own.is_always(full) || (!own.is_always(1) && own == full);
    operand.len() == shape.len() && operand.iter().zip(shape).all(is_same)
}

impl View {
    pub fn shape(&self) -> &[Extent] {
        &self.layout.shape
    }

    pub fn with(&self, layout: Strided<Extent>) -> Self {
        Self { layout, ..*self }
    }

    /// The part that starts at `start` along `axis`.
    pub fn narrowed(&self, axis: usize, start: Extent, extent: Extent) -> Self {
        self.with(self.layout.narrowed(axis, start, extent))
    }

    fn is_empty(&self) -> bool {
        self.shape().contains(&Extent::ZERO)
    }

    /// The axes that may be longer than 1.
    pub fn long_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.shape().len()).filter(|&axis| !self.shape()[axis].is_always(1))
    }

    /// Whether some elements may be the same one in memory.
    pub fn repeats(&self) -> bool {
        self.long_axes().any(|axis| self.layout.strides[axis].is_always(0))
    }

    /// Whether neighbours along the last axis are always neighbours in memory.
    pub fn has_contiguous_rows(&self) -> bool {
        [self.shape(), &self.layout.strides].iter().any(|numbers| numbers.last().is_some_and(|last| last.is_always(1)))
    }

    /// The axes as they are ordered in memory, outermost first. Those of extent 1 stay in place.
    pub fn order(&self) -> Vec<usize> {
        let mut order = row_major(self.shape().len());
        if self.repeats() {
            return order;
        }
        // Any order gives the right result, so the example's will do. Where it has equal strides, because a symbolic
        // extent is 1 there, the outer axis is the one whose stride is a multiple of the other's.
        let (strides, example) = (&self.layout.strides, Instance::example());
        let size = |axis: usize| example.signed(strides[axis]).unsigned_abs();
        let is_outside = |axis: usize, other: usize| {
            other != axis && size(other) == size(axis) && strides[axis].is_always_multiple_of(strides[other])
        };
        let key = |axis: usize| (size(axis), self.long_axes().filter(|&other| is_outside(axis, other)).count());
        let mut axes: Vec<_> = self.long_axes().map(|axis| (Reverse(key(axis)), axis)).collect();
        axes.sort_unstable();
        self.long_axes().zip(axes).for_each(|(slot, (_, axis))| order[slot] = axis);
        order
    }

    /// For a view that is dense in `order`: the elements outside `axis`, and inside it.
    pub fn around(&self, order: &[usize], axis: usize) -> (Extent, Extent) {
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
        let view = self.view_in(value, &row_major(self.graph.rank(value)));
        self.place(&view)
    }

    pub fn constant(&mut self, constant: &Constant) -> View {
        let (buffer, ty) = (self.weight(constant, Form::Dense).buffer, constant.ty());
        View { buffer, dtype: computed_as(ty.dtype), layout: Strided::dense(&extents(&ty.shape)) }
    }

    pub fn weight(&mut self, constant: &Constant, form: Form) -> Place {
        self.weight_of(constant, Vec::new(), form)
    }

    /// A weight whose form is made from several constants.
    pub fn weight_of(&mut self, constant: &Constant, parameters: Vec<Constant>, form: Form) -> Place {
        let weight = self.host.weights.get(constant, parameters, form);
        let buffer = *self.weight_buffers.entry(Arc::as_ptr(&weight)).or_insert_with(|| {
            self.buffers.push(Buffer::Weight(self.weights.len()));
            self.weights.push(weight);
            self.buffers.len() - 1
        });
        Place { buffer, byte: 0 }
    }

    /// A new tensor in the arena, dense in `order`.
    pub fn allocate(&mut self, dtype: DataType, shape: &[Extent], order: &[usize]) -> View {
        let layout = Strided::dense_in(shape, order);
        let buffer = self.add_buffer(Buffer::temporary(layout.elements() * dtype.size()));
        View { buffer, dtype, layout }
    }

    /// Room in the arena for this many 32-bit elements.
    pub fn temporary(&mut self, elements: Extent) -> Place {
        let view = self.allocate(DataType::F32, &[elements], &[0]);
        self.place(&view)
    }

    /// The address of a view's first element, for a step of the current unit.
    pub fn place(&mut self, view: &View) -> Place {
        let base = self.base(view);
        self.advanced(base, view.layout.offset * view.dtype.size())
    }

    /// The address from which a view's offset counts, for a step of the current unit.
    pub fn base(&mut self, view: &View) -> Place {
        self.touched.push(view.buffer);
        Place { buffer: view.buffer, byte: 0 }
    }

    /// The same values, dense in `order`.
    pub fn arranged(&mut self, view: View, order: &[usize]) -> View {
        if view.layout.is_dense_in(order) || view.is_empty() {
            return view;
        }
        let arranged = self.allocate(view.dtype, view.shape(), order);
        self.copy(&[(view, arranged.clone())]);
        arranged
    }

    pub fn with_contiguous_rows(&mut self, view: View) -> View {
        let order = row_major(view.shape().len());
        if view.has_contiguous_rows() { view } else { self.arranged(view, &order) }
    }

    /// The same values, dense and row-major in `dtype`, which is their type in the graph.
    pub fn in_own_type(&mut self, view: View, dtype: DataType) -> View {
        let order = row_major(view.shape().len());
        if view.dtype == dtype || view.is_empty() {
            return self.arranged(view, &order);
        }
        self.convert(&view, Function::narrow(dtype), dtype, &order)
    }

    /// Copies each first view, broadcast, to the second. All have one type.
    pub fn copy(&mut self, pairs: &[(View, View)]) {
        let mut boxes = Vec::with_capacity(pairs.len());
        for (from, to) in pairs.iter().filter(|(_, to)| !to.shape().iter().any(|extent| extent.is_always(0))) {
            boxes.push(((self.place(from), from.layout.broadcast_to(to.shape())), (self.place(to), to.layout.clone())));
        }
        let (machine, element_size) = (self.machine, pairs[0].0.dtype.size());
        self.emit(move |instance| {
            let pieces = boxes.iter().filter_map(|(from, to)| Piece::new(instance, from, to));
            Copies::new(machine, element_size, pieces.collect())
        });
    }

    /// Reshape, Transpose, Slice and Expand, of which only a Reshape ever needs a copy.
    pub fn rearrange(&mut self, node: &Node) -> Option<View> {
        let view = self.stored(node.inputs[0]);
        if let Some(layout) = view.layout.after(node) {
            return Some(view.with(layout));
        }
        let mut order = row_major(view.shape().len());
        // An image that is upsampled by repeating its pixels keeps its channels last.
        let innermost = view.long_axes().find(|&axis| view.layout.strides[axis].is_always(1));
        if let Some(axis) = innermost.filter(|&axis| axis == 1 && view.repeats()) {
            let channels_last = with_innermost(order.clone(), axis);
            if Strided::dense_in(view.shape(), &channels_last).after(node).is_some() {
                order = channels_last;
            }
        }
        let copy = self.allocate(view.dtype, view.shape(), &order);
        self.copy(&[(view, copy.clone())]);
        Some(copy.with(copy.layout.after(node)?))
    }
}
