//! The graph that devices see: known shapes, canonical operators, one output a node.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Index;
use std::sync::{Arc, OnceLock};

use crate::builder::Builder;
use crate::constant::Constant;
use crate::error::{Result, ensure};
use crate::ops::{Combine, Op, ScatterElements, ScatterNd, SymbolicOp};
use crate::symbolic::{Extent, Family, Instance, SymbolicType};
use crate::tensor::{DataType, Tensor, TensorType};

/// A tensor in a graph: an input, a constant or a node's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub(crate) u32);

impl ValueId {
    /// A dense index, below [`Graph::value_count`].
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A node's position in [`Graph::nodes`].
pub type NodeId = usize;

/// One of the model's own nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Its name in the model, or one made from its first output's if it has none.
    pub name: String,
    /// Its ONNX operator.
    pub op_type: String,
}

/// One use of an operator.
#[derive(Clone, Debug)]
pub struct Node {
    /// What it computes. Extents among its attributes are the example's: see [`symbolic_op`](Self::symbolic_op).
    pub op: Op,
    /// Its operands, in the order that the operator gives.
    pub inputs: Vec<ValueId>,
    /// Its result.
    pub output: ValueId,
    /// Where it comes from.
    pub origin: Origin,
    /// Only if an attribute is symbolic.
    pub(crate) symbolic: Option<Box<SymbolicOp>>,
}

/// What a node stands for in the user's model.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The model's nodes whose work it does, the main one first. Empty in a graph built by hand.
    pub sources: Arc<[Arc<Source>]>,
    /// The device to which it is pinned, by the scheduler's numbering. Nothing fuses across pins.
    pub pin: Option<usize>,
}

impl Node {
    /// Its operator for every instance of the graph's family, if that is one with extents among its attributes.
    pub fn symbolic_op(&self) -> Option<Cow<'_, SymbolicOp>> {
        self.symbolic.as_deref().map(Cow::Borrowed).or_else(|| SymbolicOp::of(&self.op).map(Cow::Owned))
    }

    /// Builds its operator's parts, if it has any. They are made from [`op`](Self::op), so that is fixed.
    pub fn decompose(&self, builder: &mut Builder, operands: &[ValueId]) -> Result<Option<ValueId>> {
        if let Some(mut symbolic) = self.symbolic.clone() {
            symbolic.extents_mut().for_each(|extent| _ = extent.fix_signed());
        }
        self.op.decompose(builder, operands)
    }

    /// Its operator in one instance.
    pub fn op_at(&self, instance: &Instance) -> Op {
        self.symbolic.as_ref().map_or_else(|| self.op.clone(), |symbolic| symbolic.at(instance))
    }

    /// The name of the model's node that this mainly stands for, or else of the operator.
    pub fn name(&self) -> &str {
        self.origin.sources.first().map_or(self.op.name(), |source| &source.name)
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} ({})", self.name, self.op_type)
    }
}

/// Names the node as errors do: `error.at(node)`.
impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.origin.sources.first() {
            Some(source) => source.fmt(f),
            None => f.write_str(self.op.name()),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Value {
    pub ty: SymbolicType,
    pub role: Role,
    /// The type in the example, once it has been asked for.
    example: OnceLock<TensorType>,
}

#[derive(Clone, Debug)]
pub(crate) enum Role {
    Input,
    Constant(Constant),
    Result(NodeId),
    /// A builder knows its elements as extents. No graph has one.
    Known,
}

impl Value {
    pub(crate) fn new(ty: SymbolicType, role: Role) -> Self {
        Self { ty, role, example: OnceLock::new() }
    }

    pub(crate) fn fixed_ty(&self) -> &TensorType {
        if let Role::Constant(constant) = &self.role {
            return constant.ty();
        }
        self.ty.shape.iter().for_each(|extent| _ = extent.fix());
        self.example.get_or_init(|| self.ty.fix())
    }

    pub(crate) fn constant(&self) -> Option<&Constant> {
        if let Role::Constant(constant) = &self.role { Some(constant) } else { None }
    }

    pub(crate) fn producer(&self) -> Option<NodeId> {
        if let Role::Result(node) = self.role { Some(node) } else { None }
    }

    /// Follows its producer to a new position.
    pub(crate) fn renumber(&mut self, position: NodeId) {
        if let Role::Result(node) = &mut self.role {
            *node = position;
        }
    }
}

/// An immutable computation on tensors of known shapes, made by a [`Builder`].
///
/// Back ends may rely on these:
/// - nodes are in an order in which they can run, have passed their shape rules, and all lead to an output;
/// - each output is a different node's result, though other nodes may read it too;
/// - an empty tensor occurs only as an input that nothing reads, as a constant, or as an output
///   that is a `Reshape` of such a constant.
///
/// An input may be unused, and a node may have only constants as operands.
///
/// Its extents may be symbolic, so that it stands for a [`Family`] of shapes. [`ty`](Self::ty) and [`Node::op`] then
/// show one example of them, which is a whole graph in itself.
#[derive(Clone, Debug)]
pub struct Graph {
    pub(crate) values: Vec<Value>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<ValueId>,
    pub(crate) outputs: Vec<ValueId>,
    pub(crate) consumers: Vec<Vec<NodeId>>,
    pub(crate) is_output: Vec<bool>,
    pub(crate) allows_half: bool,
    pub(crate) family: Family,
}

/// Some of a graph's nodes, as a graph of their own.
#[derive(Debug)]
pub struct Subgraph {
    /// The nodes, with their constants.
    pub graph: Graph,
    /// For each input, the value in the whole graph.
    pub inputs: Vec<ValueId>,
    /// For each output, the value in the whole graph.
    pub outputs: Vec<ValueId>,
}

impl Graph {
    /// The nodes, in an order in which they can run.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The values that a run is given.
    pub fn inputs(&self) -> &[ValueId] {
        &self.inputs
    }

    /// The values that a run returns.
    pub fn outputs(&self) -> &[ValueId] {
        &self.outputs
    }

    /// How many values there are, for tables indexed by [`ValueId::index`].
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// A value's element type and shape in the example. A family that is being traced is narrowed to that shape.
    pub fn ty(&self, value: ValueId) -> &TensorType {
        self.values[value.index()].fixed_ty()
    }

    /// A value's element type and shape in every instance of the family.
    pub fn symbolic_ty(&self, value: ValueId) -> &SymbolicType {
        &self.values[value.index()].ty
    }

    /// A value's extents.
    pub fn dims(&self, value: ValueId) -> &[Extent] {
        &self.symbolic_ty(value).shape
    }

    /// A value's element type.
    pub fn dtype(&self, value: ValueId) -> DataType {
        self.symbolic_ty(value).dtype
    }

    /// A value's number of axes.
    pub fn rank(&self, value: ValueId) -> usize {
        self.symbolic_ty(value).rank()
    }

    /// The shapes for which it holds.
    pub fn family(&self) -> &Family {
        &self.family
    }

    /// The graph that `build` makes from extents of `family`, with the family for which that holds.
    pub fn traced<E>(family: &Family, build: impl FnOnce() -> Result<Self, E>) -> Result<Self, E> {
        let (graph, family) = family.trace(build);
        Ok(Self { family, ..graph? })
    }

    /// The same graph, with these values of the symbols as its example. `None` if they are not of its family.
    pub fn at(&self, symbols: &[i64]) -> Option<Self> {
        let instance = self.family.instance(symbols)?;
        let mut graph = Self { family: self.family.with_example(symbols), ..self.clone() };
        for value in &mut graph.values {
            value.ty.shape.iter_mut().for_each(|extent| *extent = instance.as_example(*extent));
            value.example.take();
        }
        for node in &mut graph.nodes {
            let Some(symbolic) = &mut node.symbolic else { continue };
            symbolic.extents_mut().for_each(|extent| *extent = instance.as_example(*extent));
            node.op = symbolic.at(&instance);
        }
        Some(graph)
    }

    /// The constant that a value is, if it is one.
    pub fn constant(&self, value: ValueId) -> Option<&Constant> {
        self.values[value.index()].constant()
    }

    /// The node that computes a value, if one does.
    pub fn producer(&self, value: ValueId) -> Option<NodeId> {
        self.values[value.index()].producer()
    }

    /// The nodes that read a value, in order, once for each operand that it is.
    pub fn consumers(&self, value: ValueId) -> &[NodeId] {
        &self.consumers[value.index()]
    }

    /// Whether a value is one of the graph's outputs.
    pub fn is_output(&self, value: ValueId) -> bool {
        self.is_output[value.index()]
    }

    /// The only use of a value that is not an output: the node into which its producer may fuse.
    pub fn sole_consumer(&self, value: ValueId) -> Option<NodeId> {
        match self.consumers(value) {
            [node] if !self.is_output(value) => Some(*node),
            _ => None,
        }
    }

    /// The input that an output only updates, so that the two may share memory. Both are positions.
    ///
    /// That holds where a scatter replaces some elements of an input that nothing else reads, as a write to a KV cache
    /// does. Repeating such an update in place changes nothing, so a run may be tuned or retried.
    pub fn aliased_input(&self, output: usize) -> Option<usize> {
        let node = &self[self.producer(*self.outputs.get(output)?)?];
        let replaces = match node.op {
            Op::ScatterElements(ScatterElements { combine, .. }) | Op::ScatterNd(ScatterNd { combine }) => {
                combine == Combine::Replace
            }
            _ => matches!(node.op, Op::CacheAppend(_)),
        };
        let data = node.inputs[0];
        let position = self.inputs.iter().position(|&input| input == data)?;
        (replaces && self.consumers(data).len() == 1).then_some(position)
    }

    /// Whether the user asked for `f16`, so that a device which has nothing else may take `f32` nodes too.
    pub fn allows_half(&self) -> bool {
        self.allows_half
    }

    /// Sets each node's [`Origin::pin`].
    pub fn pin(&mut self, mut device_of: impl FnMut(&Node) -> Option<usize>) {
        for node in &mut self.nodes {
            node.origin.pin = device_of(node);
        }
    }

    /// Cuts out `nodes`, which are in ascending order. Whatever the rest reads becomes an output.
    pub fn subgraph(&self, nodes: &[NodeId]) -> Result<Subgraph> {
        let mut builder = Builder::like(self);
        let mut copies = HashMap::new();
        let (mut inputs, mut outputs) = (Vec::new(), Vec::new());
        for node in nodes.iter().map(|&node| &self[node]) {
            let mut operands = Vec::with_capacity(node.inputs.len());
            for &value in &node.inputs {
                let copy = match (copies.get(&value), self.constant(value)) {
                    (Some(&copy), _) => copy,
                    (None, Some(constant)) => builder.constant(constant.clone()),
                    (None, None) => {
                        inputs.push(value);
                        builder.input(self.symbolic_ty(value).clone())?
                    }
                };
                copies.insert(value, copy);
                operands.push(copy);
            }
            builder.set_origin(node.origin.clone());
            copies.insert(node.output, builder.push_like(node, operands, self.symbolic_ty(node.output).clone()));
            let read_outside =
                self.consumers(node.output).iter().any(|consumer| nodes.binary_search(consumer).is_err());
            if read_outside || self.is_output(node.output) {
                outputs.push(node.output);
            }
        }
        let graph = builder.finish(&outputs.iter().map(|value| copies[value]).collect::<Vec<_>>())?;
        Ok(Subgraph { graph, inputs, outputs })
    }

    /// The graph with each of the chosen composite nodes replaced by its parts.
    pub fn decompose(&self, mut chosen: impl FnMut(NodeId) -> bool) -> Result<Graph> {
        self.rebuild(&[], |builder, id, operands| match chosen(id) {
            true => self[id].decompose(builder, operands),
            false => Ok(None),
        })
    }

    /// The graph with some of its inputs, by position, turned into constants and folded.
    pub fn with_constant_inputs(&self, constants: &[Option<Constant>]) -> Result<Graph> {
        self.rebuild(constants, |builder, id, operands| builder.add_like(&self[id], operands).map(Some))
    }

    /// What the node that computes each output stands for.
    pub(crate) fn output_origins(&self) -> Vec<Origin> {
        self.outputs.iter().filter_map(|&output| self.producer(output)).map(|node| self[node].origin.clone()).collect()
    }

    /// An output that a pass has reduced to an input or a constant is now a copy, which takes the old node's origin.
    pub(crate) fn with_output_origins(mut self, origins: Vec<Origin>) -> Self {
        for (position, origin) in origins.into_iter().enumerate() {
            let producer = self.producer(self.outputs[position]).map(|node| &mut self.nodes[node]);
            if let Some(copy) = producer.filter(|node| node.origin.sources.is_empty()) {
                copy.origin = origin;
            }
        }
        self
    }

    /// The graph with further outputs, which `build` computes from its values.
    pub fn with_more_outputs(&self, build: impl FnOnce(&mut Builder) -> Result<Vec<ValueId>>) -> Result<Graph> {
        let mut builder = Builder::like(self);
        (builder.values, builder.nodes, builder.inputs) =
            (self.values.clone(), self.nodes.clone(), self.inputs.clone());
        let more = build(&mut builder)?;
        builder.finish(&[&self.outputs[..], &more].concat())
    }

    /// A new graph in which `replace` may build something else for each node, from its new operands.
    pub(crate) fn rebuild(
        &self,
        constant_inputs: &[Option<Constant>],
        mut replace: impl FnMut(&mut Builder, NodeId, &[ValueId]) -> Result<Option<ValueId>>,
    ) -> Result<Graph> {
        let mut builder = Builder::like(self);
        let mut copies = vec![ValueId(0); self.values.len()];
        for (position, &input) in self.inputs.iter().enumerate() {
            copies[input.index()] = match constant_inputs.get(position) {
                Some(Some(constant)) => {
                    ensure!(
                        constant.ty() == self.ty(input),
                        "the graph takes {}, not {}",
                        self.ty(input),
                        constant.ty()
                    );
                    builder.constant(constant.clone())
                }
                _ => builder.input(self.symbolic_ty(input).clone())?,
            };
        }
        for (copy, value) in copies.iter_mut().zip(&self.values) {
            if let Some(constant) = value.constant() {
                *copy = builder.constant(constant.clone());
            }
        }
        for (id, node) in self.nodes.iter().enumerate() {
            let operands: Vec<_> = node.inputs.iter().map(|input| copies[input.index()]).collect();
            builder.set_origin(node.origin.clone());
            copies[node.output.index()] = match replace(&mut builder, id, &operands).map_err(|error| error.at(node))? {
                Some(value) => value,
                None => builder.push_like(node, operands, self.symbolic_ty(node.output).clone()),
            };
        }
        builder.finish(&self.outputs.iter().map(|output| copies[output.index()]).collect::<Vec<_>>())
    }

    /// Runs the graph on the reference operators: slow, plain, and the oracle of every back end.
    pub fn evaluate(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        ensure!(
            inputs.len() == self.inputs.len(),
            "the graph takes {} inputs, not {}",
            self.inputs.len(),
            inputs.len()
        );
        let mut live = HashMap::new();
        for (&value, tensor) in self.inputs.iter().zip(inputs) {
            ensure!(tensor.ty() == self.ty(value), "the graph takes {}, not {}", self.ty(value), tensor.ty());
            live.insert(value, tensor.clone());
        }
        for (id, node) in self.nodes.iter().enumerate() {
            let operand =
                |value: &ValueId| self.constant(*value).map_or_else(|| Ok(live[value].clone()), Constant::tensor);
            let operands = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>();
            let result = operands.and_then(|operands| node.op.evaluate(&operands));
            live.insert(node.output, result.map_err(|error| error.at(node))?);
            for &value in &node.inputs {
                if self.consumers(value).last() == Some(&id) && !self.is_output(value) {
                    live.remove(&value);
                }
            }
        }
        Ok(self.outputs.iter().map(|output| live[output].clone()).collect())
    }
}

impl Index<NodeId> for Graph {
    type Output = Node;

    fn index(&self, node: NodeId) -> &Node {
        &self.nodes[node]
    }
}

/// A listing, one line a node.
impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for &input in &self.inputs {
            writeln!(f, "%{}: {} = input", input.0, self.ty(input))?;
        }
        for node in &self.nodes {
            write!(f, "%{}: {} = {:?}", node.output.0, self.ty(node.output), node.op)?;
            for &input in &node.inputs {
                match self.constant(input) {
                    Some(constant) => write!(f, " <{constant:?}>")?,
                    None => write!(f, " %{}", input.0)?,
                }
            }
            writeln!(f, "{}", if self.is_output(node.output) { " -> output" } else { "" })?;
        }
        Ok(())
    }
}
