//! A graph as `atc` is given it: ONNX that its parser reads rightly, with no text from the user's model.

mod indices;
mod opset;
pub mod ranges;

use abreast_graph::onnx::ExportedModel;
use abreast_graph::ops::{LayerNorm, Pool, PoolKind, Window};
use abreast_graph::{Builder, DataType, Graph, Node, Op, Tensor, TensorType, ValueId};
use abreast_hal::{Error, Result};

pub use self::indices::Bounds;
use crate::options::Batches;

pub struct Network {
    pub onnx: Vec<u8>,
    pub signature: Signature,
    /// The name and the ONNX operator of each node.
    pub nodes: Vec<(String, String)>,
}

/// What a network reads and writes.
pub struct Signature {
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    /// The sizes that its inputs' first axis may have, if that is left open.
    pub batches: Option<Batches>,
    /// The nodes whose indices it checks, as errors name them. If there are any, its last output is a flag for each.
    checked: Vec<String>,
}

pub struct Argument {
    pub name: String,
    /// Among the graph's inputs or outputs. The flags come after the last.
    pub position: usize,
    pub ty: TensorType,
}

impl Signature {
    /// What `--input_shape` must say, if the network doesn't.
    pub fn input_shapes(&self) -> Option<String> {
        let batches = self.batches?;
        let shape = |input: &Argument| {
            let rest: String = input.ty.shape[1..].iter().map(|extent| format!(",{extent}")).collect();
            format!("{}:{batches}{rest}", input.name)
        };
        Some(self.inputs.iter().map(shape).collect::<Vec<_>>().join(";"))
    }

    /// The error that a run's flags stand for, if any is set.
    pub fn check_faults(&self, flags: &[u8]) -> Result<()> {
        match flags.chunks(DataType::I32.size()).zip(&self.checked).find(|(flag, _)| flag.iter().any(|&byte| byte != 0))
        {
            Some((_, node)) => Err(abreast_graph::Error::IndexOutOfRange.at(node).into()),
            None => Ok(()),
        }
    }
}

impl Network {
    /// `None` if every output is empty. `batches` has passed [`ranges::check`].
    pub fn of(graph: &Graph, batches: Option<Batches>) -> Result<Option<Self>> {
        let Some((restated, signature)) = restate(graph, batches)? else { return Ok(None) };
        let mut model = ExportedModel::new(&restated)?;
        opset::convert(&mut model);
        if batches.is_some() {
            ranges::open(&mut model, &signature);
        }
        let nodes = model.number_nodes();
        Ok(Some(Self { onnx: model.into_bytes()?, signature, nodes }))
    }
}

/// The graph with its indices checked, and with no argument that is unused, empty or a scalar.
fn restate(graph: &Graph, batches: Option<Batches>) -> Result<Option<(Graph, Signature)>> {
    let mut builder = Builder::like(graph);
    let mut signature = Signature { inputs: Vec::new(), outputs: Vec::new(), batches, checked: Vec::new() };
    let mut copies: Vec<Option<ValueId>> = vec![None; graph.value_count()];
    let with_an_axis = |ty: &TensorType| if ty.rank() == 0 { TensorType::new(ty.dtype, [1]) } else { ty.clone() };
    for (position, &input) in graph.inputs().iter().enumerate() {
        if !graph.consumers(input).is_empty() {
            let ty = with_an_axis(graph.ty(input));
            let declared = builder.input(ty.clone())?;
            copies[input.index()] = Some(builder.reshape(declared, &graph.ty(input).shape)?);
            signature.inputs.push(Argument { name: format!("input_{}", signature.inputs.len()), position, ty });
        }
    }

    let mut flags = Vec::new();
    for node in graph.nodes().iter().filter(|node| graph.ty(node.output).elements() > 0) {
        let mut operands = Vec::with_capacity(node.inputs.len());
        for &value in &node.inputs {
            let copy = copies[value.index()].or_else(|| Some(builder.constant(graph.constant(value)?.clone())));
            copies[value.index()] = copy;
            operands.push(copy.ok_or_else(|| Error::Unsupported("empty operands".into()))?);
        }
        if let Some(bounds) = Bounds::of(graph, node) {
            let (indices, flag) = bounds.guard(&mut builder, operands[1]).map_err(|error| error.at(node))?;
            operands[1] = indices;
            signature.checked.extend(flag.map(|_| node.to_string()));
            flags.extend(flag);
        }
        copies[node.output.index()] = Some(restate_node(&mut builder, graph, node, operands)?);
    }

    let mut results: Vec<_> = graph.outputs().iter().map(|output| copies[output.index()]).collect();
    results.push((!flags.is_empty()).then(|| builder.concat(&flags, 0)).transpose()?);
    let mut outputs = Vec::new();
    for (position, result) in results.into_iter().enumerate() {
        let Some(result) = result else { continue };
        let ty = with_an_axis(builder.ty(result));
        outputs.push(builder.reshape(result, &ty.shape)?);
        signature.outputs.push(Argument { name: format!("output_{}", signature.outputs.len()), position, ty });
    }
    Ok(if outputs.is_empty() { None } else { Some((builder.finish(&outputs)?, signature)) })
}

fn restate_node(builder: &mut Builder, graph: &Graph, node: &Node, mut operands: Vec<ValueId>) -> Result<ValueId> {
    let ty = graph.ty(node.inputs[0]);
    let op = match &node.op {
        // Older opsets round up differently.
        Op::Pool(pool) if pool.ceil => Pool { window: covering(graph, node, pool), ceil: false, ..pool.clone() }.into(),
        // The parser would supply a missing bias in `f32`, whatever the type.
        Op::LayerNorm(LayerNorm { axis, rms: false, .. }) => {
            let missing = TensorType::new(ty.dtype, &ty.shape[*axis..]);
            for neutral in [1.0, 0.0].into_iter().skip(operands.len() - 1) {
                let values = vec![neutral; missing.elements()];
                operands.push(builder.constant(Tensor::from_wide::<f64>(missing.clone(), &values)?));
            }
            node.op.clone()
        }
        // A ranking kernel may give `int32` whatever ONNX says, so the result's type is spelt out.
        Op::ArgReduce(_) | Op::TopK(_) => {
            let indices = builder.add(node.op.clone(), &operands)?;
            let indices = builder.cast(indices, DataType::I32)?;
            return Ok(builder.cast(indices, DataType::I64)?);
        }
        other => other.clone(),
    };
    Ok(builder.add(op, &operands)?)
}

/// A pool's window, with the padding that gives its result's shape by rounding down.
pub fn covering(graph: &Graph, node: &Node, pool: &Pool) -> Window {
    let (input, output) = (&graph.ty(node.inputs[0]).shape[2..], &graph.ty(node.output).shape[2..]);
    let mut window = pool.window.clone();
    for axis in (0..input.len()).filter(|_| pool.ceil) {
        let reach = (output[axis] - 1) * window.strides[axis] + window.span(axis);
        window.pads_after[axis] = reach.saturating_sub(input[axis] + window.pads_before[axis]);
    }
    window
}

/// Whether [`covering`] would add padding that the pool then counts.
pub fn counts_its_overhang(pool: &Pool, covering: &Window) -> bool {
    let overhangs = covering.pads_after.iter().zip(&pool.window.pads_after).any(|(needed, given)| needed > given);
    overhangs && pool.kind == PoolKind::Average { count_padding: true }
}
