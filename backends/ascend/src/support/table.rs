//! What can be written for `atc` with its meaning intact, and what the NPU can't promise of it.
//!
//! The parser passes over attributes that it doesn't know, so no later check would catch those.

use abreast_graph::DataType::{Bool, F16, F32, I32, I64};
use abreast_graph::ops::{Binary, Combine, Pad, PadMode, Pool, PoolKind, Reduction, Unary};
use abreast_graph::{Graph, Node, Op};
use abreast_hal::Caveat;

use crate::network::{Bounds, counts_its_overhang, covering};
use crate::sys;

const MAX_RANK: usize = 8;

/// Nothing, or the reason for declining.
type Answer = Result<(), String>;

fn provided(condition: bool, otherwise: &str) -> Answer {
    condition.then_some(()).ok_or_else(|| otherwise.into())
}

/// Whether the parser has no such operator. Finding it again among its parts is for the fusion passes.
pub fn is_composite(op: &Op) -> bool {
    match op {
        Op::Unary(op) => matches!(op, Unary::Gelu | Unary::GeluTanh | Unary::Silu),
        Op::LayerNorm(norm) => norm.rms,
        _ => matches!(op, Op::Attention(_) | Op::Resample(_)),
    }
}

pub fn check(graph: &Graph, node: &Node) -> Answer {
    for ty in node.inputs.iter().chain([&node.output]).map(|&value| graph.ty(value)) {
        provided(sys::data_type(ty.dtype).is_some(), &format!("no {}", ty.dtype))?;
        provided(ty.elements() > 0, "no empty operands")?;
        provided(ty.shape.iter().all(|&extent| i32::try_from(extent).is_ok()), "no axes of 2³¹ elements or more")?;
        provided(ty.rank() <= MAX_RANK, &format!("no tensors of over {MAX_RANK} axes"))?;
    }
    // They might form a partition by themselves, and a model must have an input.
    provided(node.inputs.iter().any(|&value| graph.constant(value).is_none()), "no nodes of constants alone")?;
    provided(has_type(graph, node), &format!("no {} of {}", node.op.name(), graph.ty(data_operand(node)).dtype))?;
    if let Some((bounds, indices)) = Bounds::of(graph, node).zip(node.inputs.get(1).and_then(|&at| graph.constant(at)))
    {
        bounds.resolve(indices).map_err(|error| error.to_string())?;
    }
    match &node.op {
        Op::Conv(_) | Op::ConvTranspose(_) | Op::Pool(_) if graph.ty(node.output).rank() > 5 => {
            Err("no windows of over three axes".into())
        }
        Op::Pool(pool) => check_pool(graph, node, pool),
        Op::Pad(pad) => check_pad(&graph.ty(node.inputs[0]).shape, pad),
        Op::ArgReduce(search) => provided(!search.last, "no choice of the last among equals"),
        Op::Cumulative(running) => provided(!running.product, "no running products"),
        Op::GatherNd(gather) => provided(gather.batch_axes == 0, "no GatherND with batch axes"),
        Op::ScatterElements(scatter) => provided(scatter.combine == Combine::Replace, "no scatters that combine"),
        Op::ScatterNd(scatter) => provided(scatter.combine == Combine::Replace, "no scatters that combine"),
        _ => Ok(()),
    }
}

/// The operand whose element type decides the kernel.
pub fn data_operand(node: &Node) -> abreast_graph::ValueId {
    node.inputs[usize::from(matches!(node.op, Op::Where(_)))]
}

fn has_type(graph: &Graph, node: &Node) -> bool {
    use Binary::{Add, And, Div, Equal, Greater, GreaterOrEqual, Less, LessOrEqual, Max, Min, Mul, Or, Pow, Sub, Xor};
    let dtype = graph.ty(data_operand(node)).dtype;
    let (is_float, is_wide_number) = (dtype.is_float(), matches!(dtype, F16 | F32 | I32 | I64));
    match &node.op {
        Op::Reshape(_) | Op::Transpose(_) | Op::Expand(_) | Op::Slice(_) | Op::Concat(_) | Op::Cast(_) => true,
        Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) | Op::ScatterElements(_) | Op::ScatterNd(_) => true,
        Op::Pad(_) => dtype != Bool,
        Op::Unary(Unary::Not) | Op::Binary(And | Or | Xor) => dtype == Bool,
        Op::Unary(Unary::Abs | Unary::Neg | Unary::Sign) | Op::Where(_) | Op::Cumulative(_) => is_wide_number,
        Op::Binary(Equal) => true,
        Op::Binary(Add | Sub | Mul | Max | Min | Less | LessOrEqual | Greater | GreaterOrEqual) => dtype != Bool,
        // Nothing says how the kernels round a quotient of integers, or what they make of a zero.
        Op::Binary(Div | Pow) => is_float && graph.ty(node.inputs[1]).dtype == dtype,
        Op::Reduce(reduce) => {
            is_float || dtype == Bool || (dtype == I32 && matches!(reduce.kind, Reduction::Max | Reduction::Min))
        }
        Op::Unary(_) | Op::ArgReduce(_) | Op::TopK(_) | Op::Softmax(_) | Op::LayerNorm(_) => is_float,
        Op::MatMul(_) | Op::Conv(_) | Op::ConvTranspose(_) | Op::Pool(_) => is_float,
        _ => false,
    }
}

fn check_pool(graph: &Graph, node: &Node, pool: &Pool) -> Answer {
    let window = covering(graph, node, pool);
    provided(pool.kind != PoolKind::MaxIndex, "no pools that give indices")?;
    provided(window.dilations.iter().all(|&dilation| dilation == 1), "no dilated pools")?;
    provided(!counts_its_overhang(pool, &window), "no mean that counts its padding and overhangs it")?;
    let mut pads =
        [&window.pads_before, &window.pads_after].into_iter().flat_map(|pads| pads.iter().zip(&window.kernel));
    provided(pads.all(|(pad, taps)| pad < taps), "no padding as wide as the window")
}

fn check_pad(shape: &[usize], pad: &Pad) -> Answer {
    let mut widths = [&pad.before, &pad.after].into_iter().flat_map(|widths| widths.iter().zip(shape));
    provided(pad.mode != PadMode::Wrap, "no padding that wraps")?;
    provided(pad.mode != PadMode::Reflect || widths.all(|(width, extent)| width < extent), "no repeated reflections")
}

/// What the plan says of a node that the NPU takes.
pub fn caveats(graph: &Graph, node: &Node) -> Vec<Caveat> {
    let dtype = graph.ty(node.inputs[0]).dtype;
    let caveat = match &node.op {
        Op::ScatterElements(_) | Op::ScatterNd(_) => Caveat::OrderOfUpdates,
        _ if !dtype.is_float() => return Vec::new(),
        Op::Cast(cast) if cast.to.is_integer() => Caveat::CastOutOfRange,
        Op::ArgReduce(_) | Op::TopK(_) => Caveat::OrderOfTies,
        Op::Reduce(reduce) if matches!(reduce.kind, Reduction::Max | Reduction::Min) => Caveat::LosesNan,
        Op::Unary(Unary::Relu | Unary::Clip { .. } | Unary::HardSigmoid { .. } | Unary::Sign)
        | Op::Binary(Binary::Max | Binary::Min)
        | Op::Pool(Pool { kind: PoolKind::Max, .. }) => Caveat::LosesNan,
        Op::Reduce(_) | Op::Cumulative(_) | Op::Softmax(_) | Op::LayerNorm(_) | Op::Pool(_) if dtype == F16 => {
            Caveat::SumsInHalf
        }
        _ => return Vec::new(),
    };
    vec![caveat]
}
