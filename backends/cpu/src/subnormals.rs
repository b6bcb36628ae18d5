//! Subnormal weights: treated as zero only where that can't be seen in the result.
//!
//! Weight decay leaves them in a trained model's dead channels, and Intel's processors take a hundred times as long to
//! multiply by one. So products normally use weights in which they are zero. That changes a term by less than 2⁻¹²⁶
//! times an input, which matters only if something magnifies it enormously. Where anything could, a run uses a second
//! copy of the weights that is exact.

use std::sync::OnceLock;

use abreast_graph::ops::{Binary, Reduction, Unary};
use abreast_graph::{DataType, Extremes, Graph, Magnitudes, Node, Op};
use abreast_hal::Result;

use crate::device::Host;
use crate::graph::Program;
use crate::lower::lower;

/// No input or constant up to this size, nor a few of them together, brings a subnormal number near an ordinary one.
const MODERATE: f64 = (1 << 20) as f64;

/// What becomes of the subnormal weights and biases of products.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Subnormals {
    Flush,
    Keep,
}

/// Makes zeros of subnormal weights, unless all the others are tiny too. Returns whether it did.
pub fn flush(weights: &mut [f32]) -> bool {
    /// Beside a weight of this size, a subnormal one is 2⁻⁶⁴ or less.
    const DOMINANT: f32 = f32::MIN_POSITIVE * (1u128 << 64) as f32;
    // With no early exit, the search is vectorised.
    let has_any = weights.iter().fold(false, |found, weight| found | weight.is_subnormal());
    let flushes = has_any && weights.iter().any(|weight| weight.abs() >= DOMINANT);
    if flushes {
        weights.iter_mut().filter(|weight| weight.is_subnormal()).for_each(|weight| *weight = 0.0);
    }
    flushes
}

/// A graph whose weights were flushed, to be compiled again with exact ones when a run first needs that.
pub struct Exact {
    graph: Graph,
    is_always_needed: bool,
    program: OnceLock<Program>,
}

impl Exact {
    pub fn new(graph: &Graph, magnitudes: &Magnitudes) -> Result<Self> {
        let is_unbounded = |dtype| matches!(dtype, DataType::F64 | DataType::BF16);
        let mut is_always_needed = graph.inputs().iter().any(|&input| is_unbounded(graph.ty(input).dtype))
            || graph.nodes().iter().any(|node| magnifies(graph, node));
        for constant in graph.nodes().iter().flat_map(|node| &node.inputs).filter_map(|&input| graph.constant(input)) {
            is_always_needed =
                is_always_needed || constant.ty().dtype.is_float() && magnitudes.of(constant)? > MODERATE;
        }
        Ok(Self { graph: graph.clone(), is_always_needed, program: OnceLock::new() })
    }

    /// Whether a run needs the exact weights. `input` gives an `f32` input, from its position and its length.
    pub fn is_needed<'a>(&self, input: impl Fn(usize, usize) -> &'a [f32]) -> bool {
        let is_large = |(position, &value)| {
            let ty = self.graph.ty(value);
            if ty.dtype != DataType::F32 || ty.elements() == 0 {
                return false;
            }
            let Extremes { greatest, has_non_finite } = Extremes::of(input(position, ty.elements()));
            has_non_finite || f64::from(greatest) > MODERATE
        };
        self.is_always_needed || self.graph.inputs().iter().enumerate().any(is_large)
    }

    pub fn program(&self, host: &Host) -> Result<&Program> {
        if let Some(program) = self.program.get() {
            return Ok(program);
        }
        let program = lower(&self.graph, host, Subnormals::Keep)?;
        Ok(self.program.get_or_init(|| program))
    }
}

/// Whether a node can make an enormous number from moderate ones, or tell a subnormal one from zero.
fn magnifies(graph: &Graph, node: &Node) -> bool {
    match &node.op {
        Op::Unary(unary) => {
            use Unary::*;
            matches!(unary, Sign | Ceil | Floor | Sqrt | Reciprocal | Exp | Log | Tan | Sinh | Cosh | Atanh)
        }
        Op::Binary(Binary::Add | Binary::Sub | Binary::Mul | Binary::Max | Binary::Min) => false,
        Op::Binary(Binary::Div) => {
            let divisor = graph.constant(node.inputs[1]).and_then(|divisor| divisor.scalar());
            divisor.is_none_or(|divisor| divisor.abs() * MODERATE < 1.0)
        }
        Op::Binary(_) | Op::ArgReduce(_) | Op::TopK(_) => graph.ty(node.inputs[0]).dtype.is_float(),
        Op::Cast(cast) => {
            let from = graph.ty(node.inputs[0]).dtype;
            if from.is_float() { cast.to == DataType::Bool } else { cast.to.is_float() && from.size() > 2 }
        }
        Op::Reduce(reduce) => reduce.kind == Reduction::Product,
        Op::Cumulative(cumulative) => cumulative.product,
        Op::LayerNorm(norm) => f64::from(norm.epsilon).sqrt() * MODERATE < 1.0,
        _ => false,
    }
}
