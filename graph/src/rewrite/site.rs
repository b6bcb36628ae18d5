//! What a rewrite sees, and the questions that it asks of the nodes behind its root.

use std::ops::{Deref, DerefMut};

use crate::builder::Builder;
use crate::graph::{Node, NodeId, ValueId};
use crate::ops::{Binary, Op, Unary};
use crate::tensor::DataType;

/// One node, the root, in a graph being rewritten. Dereferences to the [`Builder`] for its replacement.
///
/// Nodes pinned otherwise than the root are invisible, so nothing fuses across a pin.
pub struct Site<'a> {
    builder: &'a mut Builder,
    uses: &'a [usize],
    root: NodeId,
}

impl<'a> Site<'a> {
    pub(super) fn new(builder: &'a mut Builder, uses: &'a [usize], root: NodeId) -> Self {
        Self { builder, uses, root }
    }

    /// The node that may be replaced.
    pub fn root(&self) -> &Node {
        &self.builder.nodes[self.root]
    }

    /// The node that computes a value.
    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        let node = self.builder.nodes.get(self.builder.producer(value)?)?;
        (node.origin.pin == self.root().origin.pin).then_some(node)
    }

    /// Where the node that computes a value comes among the others.
    pub(super) fn position(&self, value: ValueId) -> Option<NodeId> {
        self.builder.producer(value)
    }

    /// How many operands and graph outputs a value is.
    pub fn uses(&self, value: ValueId) -> usize {
        self.uses.get(value.index()).copied().unwrap_or(0)
    }

    /// The node that computes a value that has one use only, and so would go with its reader.
    pub fn sole_producer(&self, value: ValueId) -> Option<&Node> {
        self.producer(value).filter(|_| self.uses(value) == 1)
    }

    /// `x`, if the value is `op(x)`.
    pub fn unary(&self, value: ValueId, op: Unary) -> Option<ValueId> {
        self.producer(value).filter(|node| node.op == Op::Unary(op)).map(|node| node.inputs[0])
    }

    /// `[a, b]`, if the value is `a op b`.
    pub fn binary(&self, value: ValueId, op: Binary) -> Option<[ValueId; 2]> {
        self.producer(value).filter(|node| node.op == Op::Binary(op)).map(|node| [node.inputs[0], node.inputs[1]])
    }

    /// `[a, b]` and `[b, a]`, if the value is `a op b`.
    pub fn either_order(&self, value: ValueId, op: Binary) -> impl Iterator<Item = [ValueId; 2]> + use<> {
        self.binary(value, op).into_iter().flat_map(|[a, b]| [[a, b], [b, a]])
    }

    /// The number that a constant of one element is.
    pub fn number(&self, value: ValueId) -> Option<f64> {
        self.as_constant(value)?.scalar()
    }

    /// `(x, c)`, if the value is `x + c` and has the type of `x`.
    pub fn offset(&self, value: ValueId) -> Option<(ValueId, f64)> {
        self.either_order(value, Binary::Add).find_map(|operands| self.with_number(value, operands))
    }

    /// `(x, c)`, if the value is `x * c`, or a float divided by `1 / c`, and has the type of `x`.
    pub fn multiple(&self, value: ValueId) -> Option<(ValueId, f64)> {
        let product = self.either_order(value, Binary::Mul).find_map(|operands| self.with_number(value, operands));
        product.or_else(|| {
            let (x, divisor) = self.with_number(value, self.binary(value, Binary::Div)?)?;
            self.dtype(x).is_float().then_some((x, divisor.recip()))
        })
    }

    fn with_number(&self, result: ValueId, [x, constant]: [ValueId; 2]) -> Option<(ValueId, f64)> {
        self.number(constant).filter(|_| self.symbolic_ty(x) == self.symbolic_ty(result)).map(|number| (x, number))
    }

    /// Whether `actual` is `expected`, but for being rounded to the root's element type once or twice.
    pub fn is_about(&self, actual: f64, expected: f64) -> bool {
        let tolerance = match self.dtype(self.root().output) {
            DataType::F64 => 1e-14,
            DataType::F16 => 1e-3,
            DataType::BF16 => 8e-3,
            _ => 5e-7,
        };
        (actual - expected).abs() <= tolerance * expected.abs()
    }
}

impl Deref for Site<'_> {
    type Target = Builder;

    fn deref(&self) -> &Builder {
        self.builder
    }
}

impl DerefMut for Site<'_> {
    fn deref_mut(&mut self) -> &mut Builder {
        self.builder
    }
}
