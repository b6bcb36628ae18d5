//! The one way to make a [`Graph`]: every node is checked, and folded if it can be, as it is added.

mod numbers;
mod shape_value;
mod shorthand;

use std::collections::HashMap;

use self::numbers::Known;
pub(crate) use self::numbers::is_whole_numbers;
pub(crate) use self::shape_value::ShapeValue;
use crate::constant::Constant;
use crate::error::{Result, ensure};
use crate::graph::{Graph, Node, NodeId, Origin, Role, Value, ValueId};
use crate::interrupt;
use crate::limits::MAX_VALUES;
use crate::ops::{Op, Reshape, SymbolicOp};
use crate::symbolic::{Family, Instance, SymbolicType};
use crate::tensor::{Tensor, TensorType};

/// A constant result stays a node if it is over this size and [`FOLD_GROWTH`] times its operands':
/// a device computes it sooner than the host could send it.
const FOLD_BYTES: usize = 256 << 10;
const FOLD_GROWTH: usize = 8;

/// A graph under construction.
///
/// ```
/// use abreast_graph::{Builder, DataType, Tensor, TensorType, ops::Unary};
///
/// let mut builder = Builder::new();
/// let x = builder.input(TensorType::new(DataType::F32, [2]))?;
/// let y = builder.add(Unary::Relu, &[x])?;
/// let graph = builder.finish(&[y])?;
///
/// let outputs = graph.evaluate(&[Tensor::vector(vec![-1.0f32, 2.0])])?;
/// assert_eq!(outputs[0].as_slice::<f32>()?, [0.0, 2.0]);
/// # Ok::<(), abreast_graph::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Builder {
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<ValueId>,
    origin: Origin,
    pub(crate) allows_half: bool,
    family: Family,
    /// The small tensors whose elements are symbolic.
    known: HashMap<ValueId, Known>,
    /// How many operators have been applied, folded ones included.
    applied: usize,
}

impl Builder {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty graph that is computed to the same precision as `graph`, and whose extents are of its family.
    pub fn like(graph: &Graph) -> Self {
        Self { allows_half: graph.allows_half, family: graph.family.clone(), ..Self::default() }
    }

    /// Makes room for what this many of a model's nodes usually become.
    pub(crate) fn reserve(&mut self, statements: usize) {
        self.nodes.reserve(statements / 2);
        self.values.reserve(3 * statements);
    }

    /// Adds an input. A run takes its inputs in the order in which they were added.
    pub fn input(&mut self, ty: impl Into<SymbolicType>) -> Result<ValueId> {
        let ty = ty.into();
        ty.validate()?;
        let value = self.define(ty, Role::Input);
        self.inputs.push(value);
        Ok(value)
    }

    /// Adds a constant.
    pub fn constant(&mut self, constant: impl Into<Constant>) -> ValueId {
        let constant = constant.into();
        self.define(constant.ty().into(), Role::Constant(constant))
    }

    /// Applies an operator and returns its result.
    ///
    /// No node is added if the operator leaves its operand as it is, or if the result is a constant.
    pub fn add(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> Result<ValueId> {
        self.apply(op.into(), None, inputs)
    }

    /// Like [`add`](Self::add), for an operator whose attributes may be symbolic.
    pub fn add_symbolic(&mut self, op: SymbolicOp, inputs: &[ValueId]) -> Result<ValueId> {
        let (op, symbolic) = split(op);
        self.apply(op, symbolic, inputs)
    }

    /// Like [`add`](Self::add), with the operator of a node of the same family.
    pub fn add_like(&mut self, node: &Node, inputs: &[ValueId]) -> Result<ValueId> {
        self.apply(node.op.clone(), node.symbolic.clone(), inputs)
    }

    fn apply(&mut self, op: Op, symbolic: Option<Box<SymbolicOp>>, inputs: &[ValueId]) -> Result<ValueId> {
        self.check(inputs)?;
        ensure!(self.values.len() < MAX_VALUES, "the graph has more than {MAX_VALUES} tensors once it is unrolled");
        self.applied += 1;
        interrupt::check_at(self.applied)?;
        let types: Vec<_> = inputs.iter().map(|&input| self.symbolic_ty(input)).collect();
        let ty = symbolic.as_ref().map_or_else(|| op.infer_symbolic(&types), |symbolic| symbolic.infer(&types))?;
        if ty.is_empty() {
            return Ok(self.constant(Tensor::zeros(ty.fix())?));
        }
        let mut operands = Vec::with_capacity(inputs.len());
        for &input in inputs {
            if !self.symbolic_ty(input).is_empty() {
                operands.push(input);
            } else if !matches!(op, Op::Concat(_)) {
                operands.push(self.constant(Tensor::zeros(self.ty(input).clone())?));
            }
        }
        if self.symbolic_ty(operands[0]).is_always(&ty) && op.is_identity_when_type_is_kept() {
            return Ok(operands[0]);
        }
        // One recipe for each shape of a weight, however it was reached, so that tied tables have one id.
        if let (Op::Reshape(_), None) = (&op, &symbolic)
            && let Some((Op::Reshape(_), [source])) = self.as_constant(operands[0]).and_then(Constant::recipe)
        {
            let source = self.constant(source.clone());
            return self.apply(op, None, &[source]);
        }
        if operands.iter().any(|operand| self.known.contains_key(operand)) {
            if symbolic.is_none()
                && !ty.is_symbolic()
                && let Some(folded) = self.fold_known(&op, &operands, ty.fix())?
            {
                return Ok(folded);
            }
            operands = operands.into_iter().map(|operand| self.for_device(operand)).collect::<Result<_>>()?;
        }
        let constants: Option<Vec<Constant>> =
            operands.iter().map(|&operand| self.as_constant(operand).cloned()).collect();
        match constants.filter(|_| symbolic.is_none()).map(|constants| (constants, ty.fix())) {
            Some((constants, ty)) if is_worth_folding(&op, &constants, &ty) => {
                Ok(self.constant(Constant::derive(op, constants, ty)?))
            }
            _ => Ok(self.push(op, symbolic, operands, ty)),
        }
    }

    /// Says what the nodes added from now on stand for.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
    }

    /// A value's element type and shape in the example. A family that is being traced is narrowed to that shape.
    ///
    /// # Panics
    /// If the value belongs to another builder.
    pub fn ty(&self, value: ValueId) -> &TensorType {
        self.values[value.index()].fixed_ty()
    }

    /// A value's element type and shape in every instance of the family. It panics as [`ty`](Self::ty) does.
    pub fn symbolic_ty(&self, value: ValueId) -> &SymbolicType {
        &self.values[value.index()].ty
    }

    /// The constant that a value is, if it is one.
    pub fn as_constant(&self, value: ValueId) -> Option<&Constant> {
        self.values.get(value.index())?.constant()
    }

    pub(crate) fn producer(&self, value: ValueId) -> Option<NodeId> {
        self.values[value.index()].producer()
    }

    /// The graph that computes `outputs`, without whatever they don't need.
    pub fn finish(mut self, outputs: &[ValueId]) -> Result<Graph> {
        self.check(outputs)?;
        let outputs = self.give_each_a_node(outputs)?;
        let mut needed = self.needed_for(&outputs);
        self.inputs.iter().for_each(|input| needed[input.index()] = true);
        let mut renamed = vec![ValueId(0); self.values.len()];
        let mut values = Vec::with_capacity(needed.iter().filter(|&&needed| needed).count());
        for (index, value) in self.values.into_iter().enumerate().filter(|(index, _)| needed[*index]) {
            renamed[index] = ValueId(values.len() as u32);
            values.push(value);
        }
        let rename = |list: &[ValueId]| list.iter().map(|value| renamed[value.index()]).collect::<Vec<_>>();
        let mut graph = Graph {
            nodes: Vec::with_capacity(self.nodes.len()),
            inputs: rename(&self.inputs),
            outputs: rename(&outputs),
            consumers: vec![Vec::new(); values.len()],
            is_output: vec![false; values.len()],
            allows_half: self.allows_half,
            family: self.family,
            values,
        };
        for mut node in self.nodes.into_iter().filter(|node| needed[node.output.index()]) {
            let id = graph.nodes.len();
            node.output = renamed[node.output.index()];
            graph.values[node.output.index()].renumber(id);
            for input in &mut node.inputs {
                *input = renamed[input.index()];
                graph.consumers[input.index()].push(id);
            }
            graph.nodes.push(node);
        }
        for output in &graph.outputs {
            graph.is_output[output.index()] = true;
        }
        Ok(graph)
    }

    /// Copies each output that is an input, a constant or the twin of an earlier output.
    fn give_each_a_node(&mut self, outputs: &[ValueId]) -> Result<Vec<ValueId>> {
        let mut taken = vec![false; self.values.len()];
        let mut distinct = Vec::with_capacity(outputs.len());
        for &output in outputs {
            let producer = self.producer(output);
            if producer.is_some() && !std::mem::replace(&mut taken[output.index()], true) {
                distinct.push(output);
                continue;
            }
            let ty = self.symbolic_ty(output).clone();
            let source = if ty.is_empty() { self.constant(Tensor::zeros(ty.fix())?) } else { output };
            self.origin = producer.map(|node| self.nodes[node].origin.clone()).unwrap_or_default();
            let (op, symbolic) = split(SymbolicOp::Reshape(Reshape { shape: ty.shape.to_vec() }));
            distinct.push(self.push(op, symbolic, vec![source], ty));
        }
        Ok(distinct)
    }

    /// For each value, whether `outputs` depend on it.
    pub(crate) fn needed_for(&self, outputs: &[ValueId]) -> Vec<bool> {
        let mut needed = vec![false; self.values.len()];
        for value in outputs {
            needed[value.index()] = true;
        }
        for node in self.nodes.iter().rev() {
            if needed[node.output.index()] {
                node.inputs.iter().for_each(|input| needed[input.index()] = true);
            }
        }
        needed
    }

    /// Adds a node that has passed its shape rule, as it is.
    pub(crate) fn push(
        &mut self,
        op: Op,
        symbolic: Option<Box<SymbolicOp>>,
        inputs: Vec<ValueId>,
        ty: SymbolicType,
    ) -> ValueId {
        let output = self.define(ty, Role::Result(self.nodes.len()));
        self.nodes.push(Node { op, symbolic, inputs, output, origin: self.origin.clone() });
        output
    }

    /// Like [`push`](Self::push), with another node's operator.
    pub(crate) fn push_like(&mut self, node: &Node, inputs: Vec<ValueId>, ty: SymbolicType) -> ValueId {
        self.push(node.op.clone(), node.symbolic.clone(), inputs, ty)
    }

    fn define(&mut self, ty: SymbolicType, role: Role) -> ValueId {
        self.values.push(Value::new(ty, role));
        ValueId(self.values.len() as u32 - 1)
    }

    fn check(&self, values: &[ValueId]) -> Result<()> {
        ensure!(values.iter().all(|value| value.index() < self.values.len()), "a value belongs to another graph");
        Ok(())
    }
}

/// An operator in the example, and its symbolic form if that says more.
fn split(mut op: SymbolicOp) -> (Op, Option<Box<SymbolicOp>>) {
    let is_symbolic = op.extents_mut().any(|extent| extent.is_symbolic());
    (op.at(&Instance::example()), is_symbolic.then(|| Box::new(op)))
}

fn is_worth_folding(op: &Op, operands: &[Constant], result: &TensorType) -> bool {
    // Weights stay weights, however tightly they were packed. Their recipe still names the codes.
    if let Op::Dequantize(_) = op {
        return true;
    }
    let sizes = || operands.iter().map(|operand| operand.ty().bytes());
    let limit = sizes().fold(0, usize::saturating_add).saturating_mul(FOLD_GROWTH);
    result.bytes() <= limit.max(FOLD_BYTES) || sizes().any(|size| size == 0)
}
