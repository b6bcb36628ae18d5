//! One network for many batch sizes.
//!
//! A device sees only concrete shapes. But if every node treats the first axis as so many independent
//! items, the network can leave that axis open, and the graphs of all batch sizes come out as the same bytes.

use abreast_graph::onnx::ExportedModel;
use abreast_graph::{Graph, Node, Op};

use super::Signature;
use crate::options::Batches;

/// Whether the graph's first axis can be left open over this range, or why not.
pub fn check(graph: &Graph, batches: Batches) -> Result<(), String> {
    let used = graph.inputs().iter().filter(|&&input| !graph.consumers(input).is_empty());
    let sizes: Vec<_> = used.map(|&input| graph.ty(input).shape.first().copied()).collect();
    let size = sizes.first().copied().flatten().filter(|size| sizes.iter().all(|other| *other == Some(*size)));
    let size = size.ok_or("the inputs differ in their first axis")?;
    if !batches.contains(size) {
        return Err(format!("{size} is outside {batches}"));
    }
    match graph.nodes().iter().find(|node| !keeps_items_apart(graph, node, size)) {
        Some(node) => Err(format!("node {node} depends on the size of the first axis")),
        None => Ok(()),
    }
}

/// Given that the first axis of each computed operand grows with the batch, whether the result's does too.
fn keeps_items_apart(graph: &Graph, node: &Node, size: usize) -> bool {
    let output = &graph.ty(node.output).shape;
    let Some(&rows) = output.first().filter(|&&rows| rows > 0 && rows.is_multiple_of(size)) else { return false };
    let shape = |operand: usize| &graph.ty(node.inputs[operand]).shape;
    let is_fixed = |operand: usize| graph.constant(node.inputs[operand]).is_some();
    let is_batched = |operand| !is_fixed(operand) && shape(operand).len() == output.len() && shape(operand)[0] == rows;
    let is_shared = |operand| is_fixed(operand) && (shape(operand).len() < output.len() || shape(operand)[0] == 1);
    let operands = || 0..node.inputs.len();
    let broadcasts = operands().any(is_batched) && operands().all(|operand| is_batched(operand) || is_shared(operand));
    let has_fixed_parameters = is_batched(0) && operands().skip(1).all(is_fixed);
    let along = |axis: usize| axis != 0 && has_fixed_parameters;
    match &node.op {
        Op::Unary(_) | Op::Binary(_) | Op::Where(_) | Op::Cast(_) | Op::Expand(_) => broadcasts,
        Op::Reshape(_) => !is_fixed(0),
        Op::Conv(_) | Op::ConvTranspose(_) | Op::Pool(_) => has_fixed_parameters,
        Op::MatMul(product) if output.len() == 2 => has_fixed_parameters && !product.transpose_a,
        Op::MatMul(_) => broadcasts,
        Op::Transpose(transpose) => transpose.perm[0] == 0 && is_batched(0),
        Op::Slice(slice) => slice.steps[0] == 1 && is_batched(0),
        Op::Pad(_) => has_fixed_parameters,
        Op::Concat(concat) => concat.axis != 0 && operands().all(is_batched),
        Op::Gather(gather) if gather.axis == 0 => is_fixed(0) && !is_fixed(1),
        Op::Gather(_) => !is_fixed(0) && is_fixed(1),
        Op::Reduce(reduce) => along(reduce.axes[0]),
        Op::ArgReduce(search) => along(search.axis),
        Op::Cumulative(running) => along(running.axis),
        Op::TopK(top) => along(top.axis),
        Op::Softmax(softmax) => along(softmax.axis),
        Op::LayerNorm(norm) => along(norm.axis),
        _ => false,
    }
}

/// Takes the batch size out of a network whose graph has passed [`check`]. Its flags keep their shape.
pub(super) fn open(model: &mut ExportedModel, signature: &Signature) {
    let results = signature.outputs.len() - usize::from(!signature.checked.is_empty());
    for argument in signature.inputs.iter().chain(&signature.outputs[..results]) {
        model.open_first_axis(&argument.name);
    }
    model.change_operands("Reshape", 1, |shape| shape[0] = -1);
    model.change_operands("Expand", 1, |shape| shape[0] = 1);
    model.change_operands("Slice", 2, |ends| ends[0] = i32::MAX.into());
}
