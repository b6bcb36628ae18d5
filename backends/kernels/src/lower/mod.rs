//! From a graph to a plan, in one pass over the nodes.
//!
//! Each node gives a lazy [`Value`]. One that more than one kernel will need is *settled*, put in memory,
//! at once; any other is settled only when its consumer needs a view.

mod alternative;
mod attention;
mod cache;
mod concat_in_place;
mod conv;
mod conv_transpose;
mod conv_volume;
mod decoding_step;
mod dft;
mod elementwise;
mod gated;
mod glsl_support;
mod group_norm;
mod handover;
mod indexing;
mod layout;
mod packed_product;
mod pool;
mod product;
mod quantized;
mod random;
mod recurrent;
mod rotary;
mod rows;
mod sampling;
mod selection;
mod siblings;
mod support;
mod value;

use std::collections::HashMap;

use abreast_graph::ops::{Quantize, SymbolicOp};
use abreast_graph::{Constant, DataType, Graph, Node, NodeId, Op, Tensor, ValueId, extents};
use abreast_hal::{Error, Result};

pub(crate) use self::alternative::alternative;
use self::attention::RangesKey;
use self::cache::{PendingAppend, PositionsKey};
use self::concat_in_place::Places;
use self::gated::GatedUnits;
use self::packed_product::PackedFusions;
use self::siblings::Siblings;
pub(crate) use self::support::check_support;
use self::value::Value;
use crate::expr::{Expr, Function};
use crate::extents::shapes_agree;
use crate::plan::{Offer, Plan, Program, Storage};
use crate::view::{inverse, row_major};
use crate::{Target, View};

/// The largest constant that is read to see whether it is uniform.
const MAX_INSPECTED: usize = 1 << 16;

pub(crate) fn lower(graph: &Graph, target: &Target, offer: Offer) -> Result<Program> {
    let mut plan = Plan::new(target.clone(), offer);
    let mut edge = |value: ValueId, storage| {
        let ty = graph.symbolic_ty(value);
        View::dense(plan.add_storage(storage), ty.dtype, &ty.shape, &row_major(ty.rank()))
    };
    let mut values = vec![None; graph.value_count()];
    for (index, &input) in graph.inputs().iter().enumerate() {
        values[input.index()] =
            Some(Value::from(&edge(input, Storage::Input { index, bytes: graph.symbolic_ty(input).bytes() })));
    }
    let outputs = graph.outputs().iter().enumerate().map(|(index, &output)| {
        (output, edge(output, Storage::Output { index, bytes: graph.symbolic_ty(output).bytes() }))
    });
    let outputs = outputs.collect();
    let (siblings, places) = (Siblings::find(graph, target), Places::find(graph, &mut plan));
    let mut lowering = Lowering {
        graph,
        plan,
        values,
        outputs,
        gated_units: GatedUnits::find(graph, &siblings),
        siblings,
        places,
        packed_fusions: PackedFusions::find(graph),
        pending_appends: HashMap::new(),
        positions: HashMap::new(),
        ranges: HashMap::new(),
        unmasked_ranges: HashMap::new(),
    };
    let stays_in_one_kernel = elementwise::find_enclosed(graph);
    for (id, node) in graph.nodes().iter().enumerate() {
        let waits = lowering.packed_fusions.absorbs(id) || lowering.gated_units.postpones(id);
        if !graph.symbolic_ty(node.output).is_empty() && !waits {
            for id in lowering.offer_gated_unit(id)? {
                lowering.add(id, stays_in_one_kernel[id])?;
            }
        }
    }
    lowering.plan.finish()
}

struct Lowering<'a> {
    graph: &'a Graph,
    plan: Plan,
    /// By [`ValueId::index`]. Constants are not here.
    values: Vec<Option<Value>>,
    outputs: HashMap<ValueId, View>,
    siblings: Siblings,
    gated_units: GatedUnits,
    places: Places,
    packed_fusions: PackedFusions,
    /// By the attention node that they wait for.
    pending_appends: HashMap<NodeId, Vec<PendingAppend>>,
    positions: HashMap<PositionsKey, View>,
    ranges: HashMap<RangesKey, View>,
    /// By the mask that they were found in.
    unmasked_ranges: HashMap<View, View>,
}

impl Lowering<'_> {
    fn add(&mut self, id: NodeId, stays_in_one_kernel: bool) -> Result<()> {
        let output = self.graph[id].output;
        if self.siblings.contains(id) {
            self.add_sibling(id)?;
        } else if self.values[output.index()].is_none() {
            let operands = self.graph[id].inputs.iter().filter_map(|input| self.values[input.index()].as_ref());
            self.plan.nodes = vec![id];
            self.plan.count_in(operands.flat_map(|value| &value.nodes).copied());
            let mut value = self.lower(id)?;
            if value.expr.as_view().is_none() {
                value.nodes = self.plan.nodes.clone();
            }
            self.values[output.index()] = Some(value);
        }
        let is_shared = self.graph.sole_consumer(output).is_none() && !stays_in_one_kernel;
        if is_shared {
            self.plan.nodes = vec![id];
            if self.graph.is_output(output) || self.store_narrow(output)?.is_none() {
                self.settle(output, self.outputs.get(&output).cloned())?;
            }
        }
        Ok(())
    }

    fn lower(&mut self, id: NodeId) -> Result<Value> {
        let node = &self.graph[id];
        match node.symbolic_op().as_deref() {
            Some(SymbolicOp::Reshape(op)) => return self.reshape(node, &op.shape),
            Some(SymbolicOp::Expand(op)) => {
                return Ok(self.repeated(node.inputs[0], &op.shape)?.broadcast_to(&op.shape).into());
            }
            Some(SymbolicOp::Slice(op)) => return Ok(self.partly_read(node.inputs[0])?.sliced(op).into()),
            Some(SymbolicOp::Pad(op)) => return self.pad(node, op),
            Some(SymbolicOp::Random(op)) => return self.random(node, op),
            _ => {}
        }
        if let Some(operands) = quantized::Operands::of(self.graph, node) {
            return self.quantized_product(&[operands]);
        }
        match &node.op {
            _ if self.packed_fusions.is_gated(id) => self.packed_product(id),
            Op::Unary(unary) => self.elementwise(node, Function::Unary(*unary)),
            Op::Binary(binary) => self.elementwise(node, Function::Binary(*binary)),
            Op::Where(_) => self.elementwise(node, Function::Where),
            Op::Cast(cast) => self.elementwise(node, Function::Cast(*cast)),
            &Op::Quantize(Quantize { to, saturate, .. }) => self.elementwise(node, Function::Quantize { to, saturate }),
            Op::Dequantize(_) => self.elementwise(node, Function::Dequantize),
            Op::Transpose(op) => self.transpose(node, &op.perm),
            Op::Concat(op) => self.concat(node, op.axis),
            Op::Gather(op) => self.gather(id, op.axis),
            Op::GatherElements(_) | Op::GatherNd(_) => self.gather_elements(id),
            Op::ScatterElements(op) => self.scatter(id, op.combine),
            Op::ScatterNd(op) => self.scatter(id, op.combine),
            Op::Reduce(op) => self.reduce(node, op),
            Op::ArgReduce(op) => self.arg_reduce(node, op),
            Op::TopK(op) => self.top_k(node, op),
            Op::Cumulative(op) => self.cumulative(node, op),
            Op::Softmax(op) => self.softmax(node, op),
            Op::LayerNorm(op) => self.layer_norm(node, op),
            Op::GroupNorm(op) => self.group_norm(node, *op),
            Op::MatMul(op) => self.matmul(node, op),
            Op::DequantizeMatMul(_) => self.packed_product(id),
            Op::Attention(op) => self.attention(id, &(*op).into()),
            Op::MaskedAttention(op) => self.attention(id, op),
            Op::RotaryEmbedding(op) => self.rotary(node, op),
            Op::CacheAppend(op) => self.cache_append(id, op),
            Op::Conv(op) => self.conv(node, op),
            Op::ConvTranspose(op) => self.conv_transpose(node, op),
            Op::Pool(op) => self.pool(node, op),
            Op::Resample(op) => self.resample(node, op),
            Op::Recurrent(op) => self.recurrent(node, op),
            Op::Dft(op) => self.dft(node, op),
            Op::Stft(op) => self.stft(node, op),
            Op::GridSample(op) => self.grid_sample(node, *op),
            Op::RoiAlign(op) => self.roi_align(id, *op),
            Op::NonZero(_) => self.non_zero(node),
            Op::NonMaxSuppression(op) => self.suppression(node, op),
            other => Err(Error::Unsupported(other.name().into())),
        }
    }

    /// A value as it stands.
    fn value(&mut self, id: ValueId) -> Result<Value> {
        let Some(constant) = self.graph.constant(id) else {
            return self.values[id.index()]
                .clone()
                .ok_or_else(|| Error::InvalidArgument("a node is out of order".into()));
        };
        Ok(self.constant(constant)?.into())
    }

    /// What a constant only repeats is not stored, and one number is a parameter rather than a buffer.
    fn constant(&mut self, constant: &Constant) -> Result<Expr> {
        let ty = constant.ty();
        if let Some((Op::Expand(_), [repeated])) = constant.recipe() {
            return Ok(self.constant(repeated)?.broadcast_to(&extents(&ty.shape)));
        }
        // Exporters build masks that are true throughout, which would make a key mask a square one.
        if ty.elements() == 1 || (ty.dtype == DataType::Bool && (1..=MAX_INSPECTED).contains(&ty.elements())) {
            let tensor = constant.tensor()?;
            if ty.elements() == 1 || tensor.bytes().windows(2).all(|pair| pair[0] == pair[1]) {
                return Ok(scalar(&tensor)?.broadcast_to(&extents(&ty.shape)));
            }
        }
        Ok(Expr::load(&self.plan.constant(constant)))
    }

    /// A value as an expression that any kernel can evaluate.
    fn expr(&mut self, id: ValueId) -> Result<Expr> {
        match self.value(id)? {
            Value { producer: None, expr, .. } => Ok(expr),
            _ => self.stored(id),
        }
    }

    /// A value as an expression whose elements may each be evaluated several times, or not at all.
    fn cheap(&mut self, id: ValueId) -> Result<Expr> {
        let expr = self.partly_read(id)?;
        if expr.is_cheap() { Ok(expr) } else { Ok(Expr::load(&self.view(id)?)) }
    }

    /// A value as an expression whose elements need not all be evaluated: every index must be checked.
    fn partly_read(&mut self, id: ValueId) -> Result<Expr> {
        let expr = self.expr(id)?;
        if expr.has_checks() { Ok(Expr::load(&self.view(id)?)) } else { Ok(expr) }
    }

    /// A value in memory.
    fn view(&mut self, id: ValueId) -> Result<View> {
        match self.graph.constant(id) {
            Some(constant) => Ok(self.plan.constant(constant)),
            None => self.settle(id, None),
        }
    }

    /// Puts a value in memory, at `destination` if there is one.
    fn settle(&mut self, id: ValueId, destination: Option<View>) -> Result<View> {
        let value = self.value(id)?;
        if let Some(view) = value.expr.as_view()
            && destination.as_ref().is_none_or(|destination| *destination == view)
        {
            return Ok(view);
        }
        let in_output = || self.place_in_output(id).filter(|place| shapes_agree(&place.shape, &value.expr.shape));
        let destination = destination.or_else(in_output).or_else(|| self.places.of(id));
        let mut current = self.plan.nodes.clone();
        if !value.nodes.is_empty() {
            current.retain(|node| value.nodes.binary_search(node).is_err());
            self.plan.nodes = value.nodes.clone();
        }
        let view = value.compute(&mut self.plan, destination)?;
        self.plan.nodes = current;
        self.values[id.index()] = Some(Value::from(&view));
        Ok(view)
    }

    /// Where a value lies in a graph's output, if only reshapes and transposes lead from it to one.
    fn place_in_output(&self, mut id: ValueId) -> Option<View> {
        let mut path = Vec::new();
        while !self.graph.is_output(id) {
            let node = &self.graph[self.graph.sole_consumer(id)?];
            matches!(node.op, Op::Reshape(_) | Op::Transpose(_)).then(|| path.push(node))?;
            id = node.output;
        }
        path.iter().rev().try_fold(self.outputs.get(&id)?.clone(), |view, node| match &node.op {
            Op::Transpose(transpose) => Some(view.transposed(&inverse(&transpose.perm))),
            _ => view.reshaped(self.graph.dims(node.inputs[0])),
        })
    }

    /// Whether only casts and resampling lie between a value and one of the graph's outputs, which are row-major.
    fn leads_to_output(&self, id: ValueId) -> bool {
        let next = self.graph.sole_consumer(id).map(|consumer| &self.graph[consumer]);
        let next = next.filter(|node| matches!(node.op, Op::Cast(_) | Op::Resample(_)));
        self.graph.is_output(id) || next.is_some_and(|node| self.leads_to_output(node.output))
    }

    /// Where a node that can't be lazy writes its result: the graph's output, or a temporary in `order`.
    fn destination(&mut self, node: &Node, order: &[usize]) -> View {
        let ty = self.graph.symbolic_ty(node.output);
        self.outputs.get(&node.output).cloned().unwrap_or_else(|| self.plan.scratch(ty.dtype, &ty.shape, order))
    }
}

/// A tensor's first element.
fn scalar(tensor: &Tensor) -> Result<Expr> {
    Ok(match tensor.dtype().is_float() {
        true => Expr::number(tensor.dtype(), tensor.to_wide::<f64>()?[0]),
        false => Expr::integer(tensor.dtype(), tensor.to_wide::<i128>()?[0]),
    })
}
