//! Scatters that replace elements, as a write to a KV cache does.

use abreast_graph::{Extent, Node, Op, Strided};

use super::Lowering;
use super::buffer::Buffer;
use super::view::{View, row_major};
use crate::kernels::gather::Lookup;
use crate::kernels::scatter::{CopyUnlessAliased, Scatter};

impl Lowering<'_> {
    /// It works in the tensor's own type, so that a cache in `f16` is never widened.
    pub fn scatter(&mut self, node: &Node) -> Option<View> {
        let ty = self.graph.symbolic_ty(node.output);
        let has_updates = !self.is_empty(node.inputs[2]);
        let lookup = if has_updates { Some(self.scatter_lookup(node)?) } else { None };
        let data = self.stored(node.inputs[0]);
        let data = self.in_own_type(data, ty.dtype);
        let result = match self.graph.outputs().iter().position(|&output| output == node.output) {
            Some(index) => {
                self.delivered[index] = true;
                let buffer = self.add_buffer(Buffer::Argument(self.graph.inputs().len() + index));
                View { buffer, dtype: ty.dtype, layout: Strided::dense(&ty.shape) }
            }
            None => self.allocate(ty.dtype, &ty.shape, &row_major(ty.rank())),
        };
        let (data, output) = (self.place(&data), self.place(&result));
        let (machine, bytes, element_size) = (self.machine, ty.bytes(), ty.dtype.size());
        self.emit(move |instance| CopyUnlessAliased { machine, data, output, bytes: instance.size(bytes) });
        if let Some(lookup) = lookup {
            let updates = self.stored(node.inputs[2]);
            let updates = self.in_own_type(updates, ty.dtype);
            let updates = self.place(&updates);
            self.emit(move |instance| Scatter { lookup: lookup.at(instance), element_size, updates, output });
        }
        Some(result)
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
