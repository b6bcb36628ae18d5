//! From a graph to a program: choosing kernels, layouts and fusions, one node after another.

mod conv;
mod elementwise;
mod epilogue;
mod indexing;
mod matmul;
mod plan;
mod quantized;
mod rows;
mod scatter;
mod view;

use std::collections::HashMap;
use std::sync::Arc;

use abreast_graph::ops::{Combine, ScatterElements, ScatterNd};
use abreast_graph::{DataType, Graph, Node, NodeId, Op, Strided, interrupt};
use abreast_hal::Result;

use self::plan::Buffer;
use self::view::{View, row_major};
use crate::device::Host;
use crate::graph::{Program, Step};
use crate::kernels::reference::{Operand, Reference};
use crate::kernels::{Kernel, Machine};
use crate::memory::Pages;
use crate::subnormals::Subnormals;
use crate::weights::Weight;

/// Compiles a graph, and prepares the weights that no live executable has prepared already.
pub fn lower(graph: &Graph, host: &Host, subnormals: Subnormals) -> Result<Program> {
    check_size(graph, host)?;
    let mut lowering = Lowering {
        graph,
        host,
        machine: host.machine,
        subnormals,
        views: vec![None; graph.value_count()],
        deferred: elementwise::deferred_nodes(graph),
        absorbed: vec![false; graph.nodes().len()],
        delivered: vec![false; graph.outputs().len()],
        buffers: Vec::new(),
        weight_buffers: HashMap::new(),
        steps: Vec::new(),
        touched: Vec::new(),
        working_for: Vec::new(),
    };
    lowering.bind_inputs();
    for id in 0..graph.nodes().len() {
        interrupt::check_at(id)?;
        if !lowering.deferred[id] && !lowering.absorbed[id] {
            lowering.as_one_unit(id, |lowering| lowering.node(id));
        }
    }
    for (index, &output) in graph.outputs().iter().enumerate() {
        if let Some(producer) = graph.producer(output).filter(|_| !lowering.delivered[index]) {
            lowering.as_one_unit(producer, |lowering| lowering.deliver(output, graph.inputs().len() + index));
        }
    }
    lowering.finish()
}

/// Refuses a graph with a result that the host could never hold, before making tables in proportion to it.
fn check_size(graph: &Graph, host: &Host) -> Result<()> {
    const SURELY_FITS: usize = 1 << 30;
    let computed = graph.nodes().iter().filter(|node| !is_view(&node.op));
    match computed.map(|node| graph.ty(node.output).bytes()).max() {
        Some(bytes) if bytes > SURELY_FITS => Pages::new(bytes, &host.meter).map(drop),
        _ => Ok(()),
    }
}

struct Lowering<'a> {
    graph: &'a Graph,
    host: &'a Host,
    machine: Machine,
    subnormals: Subnormals,
    /// Where each value is, once it has been computed.
    views: Vec<Option<View>>,
    /// For each node, whether it is left to be part of a later elementwise expression.
    deferred: Vec<bool>,
    /// For each node, whether an earlier node's epilogue does its work.
    absorbed: Vec<bool>,
    /// For each output, whether its node has written it straight to its argument.
    delivered: Vec<bool>,
    buffers: Vec<Buffer>,
    weight_buffers: HashMap<*const Weight, usize>,
    steps: Vec<Step>,
    /// The buffers that the current unit's steps use.
    touched: Vec<usize>,
    /// The nodes whose work the current unit does, the main one first.
    working_for: Vec<NodeId>,
}

impl Lowering<'_> {
    /// Emits the steps for one node and all that fuses with it. Every buffer that any of them uses
    /// stays live until the last, so the code that emits them need not track lifetimes.
    fn as_one_unit(&mut self, node: NodeId, emit: impl FnOnce(&mut Self)) {
        let first = self.steps.len();
        self.working_for = vec![node];
        emit(self);
        let last = self.steps.len().saturating_sub(1);
        for buffer in std::mem::take(&mut self.touched) {
            self.buffers[buffer].extend_life(first, last);
        }
    }

    fn emit(&mut self, kernel: impl Kernel + 'static) {
        let nodes = self.working_for.iter().map(|&node| &self.graph[node]);
        let mut sources: Vec<_> = nodes.flat_map(|node| node.origin.sources.iter().cloned()).collect();
        sources.dedup_by(|a, b| Arc::ptr_eq(a, b));
        let op = self.graph[self.working_for[0]].op.name();
        self.steps.push(Step { tasks: kernel.tasks(), kernel: Box::new(kernel), op, sources });
    }

    fn node(&mut self, id: NodeId) {
        let node = &self.graph[id];
        if self.graph.ty(node.output).elements() == 0 {
            return;
        }
        let has_empty_operand = node.inputs.iter().any(|&input| self.graph.ty(input).elements() == 0);
        if (has_empty_operand && !replaces(&node.op)) || self.natively(node).is_none() {
            self.on_the_reference(node);
        }
    }

    /// Emits the node's own kernels. If there are none for it, it emits nothing and gives `None`.
    fn natively(&mut self, node: &Node) -> Option<()> {
        let dtype = computed_as(self.graph.ty(*node.inputs.first()?).dtype);
        let (is_f32, is_i32) = (dtype == DataType::F32, dtype == DataType::I32);
        let result = match &node.op {
            Op::Unary(_) | Op::Binary(_) | Op::Where(_) | Op::Cast(_) => self.expression(node)?,
            op if is_view(op) => self.rearrange(node)?,
            Op::Concat(op) => self.concat(node, op.axis),
            Op::Pad(op) => self.pad(node, op),
            Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) => self.gather(node)?,
            op if replaces(op) => self.scatter(node)?,
            Op::MatMulInteger(_) => self.matmul_integer(node)?,
            Op::MatMul(op) if is_f32 || is_i32 => self.matmul(node, op),
            Op::Conv(op) if is_f32 || is_i32 => self.conv(node, op)?,
            _ if !is_f32 => return None,
            Op::Resample(op) => self.resample(node, op),
            Op::Reduce(op) => self.reduce(node, op)?,
            Op::Softmax(op) => self.softmax(node, op),
            Op::LayerNorm(op) => self.layer_norm(node, op),
            Op::Attention(op) => self.attention(node, op),
            Op::ConvTranspose(op) => self.conv_transpose(node, op)?,
            Op::Pool(op) => self.pool(node, op)?,
            _ => return None,
        };
        self.views[node.output.index()] = Some(result);
        Some(())
    }

    fn on_the_reference(&mut self, node: &Node) {
        let mut operands = Vec::new();
        for &input in &node.inputs {
            let ty = self.graph.ty(input);
            let view = self.view(input);
            let view = self.in_own_type(view, ty.dtype);
            operands.push(Operand { place: self.place(&view), ty: ty.clone() });
        }
        let ty = self.graph.ty(node.output);
        let result = self.allocate(ty.dtype, &ty.shape, &row_major(ty.rank()));
        let output = self.place(&result);
        self.emit(Reference { op: node.op.clone(), operands, output });
        self.views[node.output.index()] = Some(result);
    }

    fn bind_inputs(&mut self) {
        for (index, &input) in self.graph.inputs().iter().enumerate() {
            let ty = self.graph.ty(input);
            let buffer = self.add_buffer(Buffer::Argument(index));
            self.views[input.index()] = Some(View { buffer, dtype: ty.dtype, layout: Strided::dense(&ty.shape) });
        }
    }
}

fn replaces(op: &Op) -> bool {
    matches!(
        op,
        Op::ScatterElements(ScatterElements { combine: Combine::Replace, .. })
            | Op::ScatterNd(ScatterNd { combine: Combine::Replace })
    )
}

fn is_view(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Expand(_))
}

/// The type in which kernels hold values of `dtype`.
pub fn computed_as(dtype: DataType) -> DataType {
    match dtype {
        DataType::F16 | DataType::BF16 => DataType::F32,
        other => other,
    }
}
