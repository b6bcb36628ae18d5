//! Scatters that replace elements, and writes to a KV cache.

use abreast_graph::ops::CacheAppend;
use abreast_graph::{Extent, Node, Op, Strided};

use super::Lowering;
use super::buffer::Buffer;
use super::matmul::leading;
use super::view::{View, row_major};
use crate::kernels::gather::Lookup;
use crate::kernels::scatter::{Append, CopyUnlessAliased, Scatter};

impl Lowering<'_> {
    pub fn scatter(&mut self, node: &Node) -> Option<View> {
        let has_updates = !self.is_empty(node.inputs[2]);
        let lookup = if has_updates { Some(self.scatter_lookup(node)?) } else { None };
        let result = self.data_to_update(node);
        if let Some(lookup) = lookup {
            let updates = self.stored(node.inputs[2]);
            let updates = self.in_own_type(updates, result.dtype);
            let (updates, output, element_size) = (self.place(&updates), self.place(&result), result.dtype.size());
            self.emit(move |instance| Scatter { lookup: lookup.at(instance), element_size, updates, output });
        }
        Some(result)
    }

    pub fn cache_append(&mut self, node: &Node, op: &CacheAppend) -> Option<View> {
        if self.is_empty(node.inputs[1]) {
            return Some(self.data_to_update(node));
        }
        let starts = self.view(node.inputs[2]);
        let (start_count, starts) = (starts.layout.elements(), self.indices(starts)?);
        let (result, mut new) = (self.data_to_update(node), self.stored(node.inputs[1]));
        let (shape, strides) = (new.shape()[op.axis + 1..].to_vec(), new.layout.strides[op.axis + 1..].to_vec());
        let slice = Strided { offset: Extent::ZERO, shape, strides };
        if new.dtype != result.dtype || !slice.is_contiguous() {
            new = self.in_own_type(new, result.dtype);
        }
        let (machine, element_size, wraps) = (self.machine, result.dtype.size(), op.wraps);
        let (layout, capacity, slice) = (leading(&new.layout, op.axis + 1), result.shape()[op.axis], slice.elements());
        let (new, cache) = (self.place(&new), self.place(&result));
        self.emit(move |instance| Append {
            machine,
            new,
            layout: layout.at(instance),
            element_size,
            slice_bytes: instance.size(slice) * element_size,
            starts,
            start_count: instance.size(start_count),
            cache,
            capacity: instance.size(capacity),
            wraps,
        });
        Some(result)
    }

    /// The node's result before it is updated, dense. It has the tensor's own type, so a cache in `f16` is never widened.
    fn data_to_update(&mut self, node: &Node) -> View {
        let (graph, ty) = (self.graph, self.graph.symbolic_ty(node.output));
        let data = self.stored(node.inputs[0]);
        let data = self.in_own_type(data, ty.dtype);
        // A cache that has just been lengthened is a copy already.
        let is_fresh =
            graph.producer(node.inputs[0]).is_some_and(|id| matches!(graph[id].op, Op::Pad(_) | Op::Concat(_)));
        if is_fresh
            && graph.sole_consumer(node.inputs[0]).is_some()
            && matches!(self.buffers[data.buffer], Buffer::Temporary { .. })
        {
            return data;
        }
        let result = match graph.outputs().iter().position(|&output| output == node.output) {
            Some(index) => {
                self.delivered[index] = true;
                let buffer = self.add_buffer(Buffer::Argument(graph.inputs().len() + index));
                View { buffer, dtype: ty.dtype, layout: Strided::dense(&ty.shape) }
            }
            None => self.allocate(ty.dtype, &ty.shape, &row_major(ty.rank())),
        };
        let (machine, bytes, data, output) = (self.machine, ty.bytes(), self.place(&data), self.place(&result));
        self.emit(move |instance| CopyUnlessAliased { machine, data, output, bytes: instance.size(bytes) });
        result
    }

    fn scatter_lookup(&mut self, node: &Node) -> Option<Lookup<Extent>> {
        let shape = self.graph.dims(node.inputs[0]);
        let mut indices = self.view(node.inputs[1]);
        let Op::ScatterElements(op) = node.op else { return self.lookup_by_tuples(shape, indices, 0) };
        // Where the indices only repeat along whole innermost axes, one index moves a run of elements.
        let mut length = Extent::ONE;
        for axis in (op.axis + 1..shape.len()).rev() {
            let repeats = shape[axis].is_always(1) || indices.layout.strides[axis].is_always(0);
            if !repeats || !indices.shape()[axis].is_always(shape[axis]) {
                break;
            }
            length *= shape[axis];
            indices = indices.narrowed(axis, Extent::ZERO, Extent::ONE);
        }
        Some(Lookup { length, ..self.lookup_by_elements(shape, indices, op.axis)? })
    }
}
