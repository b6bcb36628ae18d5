//! Gathers from large tables that are left in their files.

use std::collections::HashSet;

use abreast_graph::ops::Gather;
use abreast_graph::{Constant, ConstantId, Extent, Graph, Node, Op};

use super::Lowering;
use super::view::{View, row_major};
use crate::kernels::gather::{GatherRows, Lookup, Rows};

/// A smaller table than this is loaded whole.
const LARGE_BYTES: usize = 2 << 20;

/// The constant that another rearranges or casts.
fn stored(constant: &Constant) -> &Constant {
    match constant.recipe() {
        Some((Op::Reshape(_) | Op::Transpose(_) | Op::Cast(_), [operand])) => stored(operand),
        _ => constant,
    }
}

/// The stored constants that are operands of a graph's products.
pub fn multiplied_constants(graph: &Graph) -> HashSet<ConstantId> {
    let products = graph.nodes().iter().filter(|node| matches!(node.op, Op::MatMul(_) | Op::DequantizeMatMul(_)));
    let constants = products.flat_map(|node| &node.inputs).filter_map(|&input| graph.constant(input));
    constants.map(|constant| stored(constant).id()).collect()
}

impl Lowering<'_> {
    /// Gathers rows of a large constant that is in a file. For any other gather it emits nothing.
    pub fn gather_from_file(&mut self, node: &Node, op: &Gather) -> Option<View> {
        let constant = self.graph.constant(node.inputs[0]).filter(|constant| op.axis == 0 && constant.is_in_file())?;
        let ty = Some(constant.ty()).filter(|ty| ty.bytes() >= LARGE_BYTES)?;
        // If there is no room for the table, loading it whole reports that.
        let table = self.host.weights.table(constant, self.tied.contains(&stored(constant).id())).ok()?;
        let (extent, length) = (ty.shape[0].into(), (ty.elements() / ty.shape[0]).into());
        let indices = self.view(node.inputs[1]);
        let (count, indices) = (indices.layout.elements(), self.indices(indices)?);
        let rows = Rows::Repeated { blocks: Extent::ONE, stride: Extent::ZERO };
        let lookup = Lookup { indices, count, indexed: vec![(extent, length)], rows, length };

        let shape = self.graph.dims(node.output);
        let result = self.allocate(ty.dtype, shape, &row_major(shape.len()));
        let (machine, output) = (self.machine, self.place(&result));
        self.emit(move |instance| GatherRows { machine, lookup: lookup.at(instance), table: table.clone(), output });
        Some(result)
    }
}
