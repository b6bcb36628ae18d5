//! A graph as it crosses to a plugin: ONNX, node for node, without its weights.

use std::collections::HashMap;
use std::sync::Arc;

use prost::Message;

use super::calls;
use super::composite::{self, DOMAIN};
use super::export::{Writer, spell};
use super::proto::ModelProto;
use crate::constant::Constant;
use crate::error::{Result, ensure, invalid};
use crate::graph::{Graph, Node, Source};
use crate::program::{Dim, Given, Port, Program};
use crate::tensor::TensorType;

/// A constant of up to this many elements is an initializer.
const INLINE_ELEMENTS: usize = 64;

/// A graph as an ONNX model whose node `n` is the graph's node `n`.
///
/// An operator that takes several of ONNX's is a call of one of the model's own functions.
pub struct Outgoing {
    /// The model. Its inputs are the graph's, and then `weights`.
    pub onnx: Vec<u8>,
    /// The large constants, none of which has been read.
    pub weights: Vec<Constant>,
}

impl Outgoing {
    /// Writes a graph.
    pub fn of(graph: &Graph) -> Result<Self> {
        let mut writer = Writer::new(graph, INLINE_ELEMENTS);
        let mut write = |node: &Node| match composite::as_function(graph, node, writer.functions.len())? {
            Some((call, function)) => {
                writer.functions.push(function);
                writer.node(node, call)
            }
            None => writer.node(node, spell(graph, node)?),
        };
        graph.nodes().iter().try_for_each(|node| write(node).map_err(|error| error.at(node)))?;
        let weights = writer.left_out.iter().filter_map(|&value| graph.constant(value).cloned()).collect();
        Ok(Self { onnx: writer.finish().into_bytes()?, weights })
    }
}

/// An [`Outgoing`] model as a graph again.
pub struct Incoming {
    /// The graph. Each node has one source, which is among `sources`.
    pub graph: Graph,
    /// The model's nodes, in order. No two have the same name.
    pub sources: Vec<Arc<Source>>,
}

impl Incoming {
    /// Reads a model whose last inputs are weights. Each of `weights` makes one, given its type.
    pub fn read<W>(onnx: &[u8], weights: Vec<W>, allows_half: bool) -> Result<Self>
    where
        W: FnOnce(TensorType) -> Constant,
    {
        let mut model = ModelProto::decode(onnx).map_err(|cause| invalid!("the subgraph is not ONNX: {cause}"))?;
        model.functions.retain(|function| function.domain != DOMAIN || calls::semantics(&function.name).is_none());
        let program = Program::from_bytes(model.encode_to_vec())?;
        let types = program.inputs().iter().map(fixed_type).collect::<Result<Vec<_>>>()?;
        ensure!(weights.len() <= types.len(), "the subgraph has more weights than inputs");
        let first_weight = types.len() - weights.len();
        let mut constants = vec![None; first_weight];
        constants.extend(weights.into_iter().zip(&types[first_weight..]).map(|(make, ty)| Some(make(ty.clone()))));
        let mut graph = program.to_graph(&Vec::from_iter(types.into_iter().map(Given::Type)))?;
        graph.allows_half = allows_half;
        let mut graph = graph.with_constant_inputs(&constants)?;

        let written = model.graph.unwrap_or_default();
        let (mut sources, mut by_name, mut by_result) = (Vec::new(), HashMap::new(), HashMap::new());
        for node in &written.node {
            let source = Arc::new(Source { name: node.name.clone(), op_type: node.op_type.clone() });
            by_name.insert(&node.name, source.clone());
            by_result.extend(node.output.iter().map(|result| (result, source.clone())));
            sources.push(source);
        }
        for node in &mut graph.nodes {
            // The copy that makes an output distinct stands for the node that writes the output.
            let source = match graph.outputs.iter().position(|&output| output == node.output) {
                Some(position) => by_result.get(&written.output[position].name),
                None => node.origin.sources.last().and_then(|outermost| by_name.get(&outermost.name)),
            };
            node.origin.sources =
                [source.ok_or_else(|| invalid!("node {node} is not one of the subgraph's"))?.clone()].into();
        }
        Ok(Self { graph, sources })
    }
}

fn fixed_type(port: &Port) -> Result<TensorType> {
    let shape = port.shape.as_ref().and_then(|dims| dims.iter().map(Dim::fixed).collect::<Option<Vec<_>>>());
    let (dtype, shape) = port.dtype.zip(shape).ok_or_else(|| invalid!("input {port} has no fixed type"))?;
    Ok(TensorType::new(dtype, shape))
}
