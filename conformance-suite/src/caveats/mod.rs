//! Which elements of a graph's outputs a device's caveats excuse.
//!
//! A caveat marks some elements of its node's result, and the marks spread to whatever is computed
//! from those. A tensor's marks are an `f32` tensor of its shape, with NaN for a mark and zero
//! elsewhere, so that the reference operators themselves can spread them.

mod spread;
mod subject;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use abreast_graph::ops::Binary;
use abreast_graph::{DataType, Graph, NodeId, Op, Result, Tensor, TensorType, ValueId};
use abreast_hal::{Caveat, Device, Support};

/// A value as the reference computes it, and which of its elements are excused.
#[derive(Clone)]
struct Marked {
    value: Tensor,
    marks: Tensor,
}

impl Marked {
    fn clean(value: Tensor) -> Result<Self> {
        Ok(Self { marks: Tensor::zeros(TensorType::new(DataType::F32, value.shape()))?, value })
    }
}

/// Marks for a tensor of this shape, from whether each element has one.
fn marks(shape: &[usize], is_marked: impl IntoIterator<Item = bool>) -> Result<Tensor> {
    Tensor::new(shape, is_marked.into_iter().map(|marked| if marked { f32::NAN } else { 0.0 }).collect())
}

fn has_marks(marks: &Tensor) -> Result<bool> {
    Ok(marks.as_slice::<f32>()?.iter().any(|mark| mark.is_nan()))
}

/// The marks of either tensor. They broadcast.
fn union(first: Tensor, second: Tensor) -> Result<Tensor> {
    Op::from(Binary::Add).evaluate(&[first, second])
}

/// Puts the reference's value in each element of `outputs` that the device's caveats excuse, so that
/// only the others can differ. The caveats that applied are added to `excuses`.
pub(crate) fn excuse(
    device: &Device,
    graph: Graph,
    inputs: &[Tensor],
    outputs: &mut [Tensor],
    excuses: &mut Vec<Caveat>,
) -> Result<()> {
    let graph = as_the_device_takes_it(device, graph)?;
    let caveats: Vec<Vec<Caveat>> = (0..graph.nodes().len()).map(|node| device.caveats(&graph, node)).collect();
    if caveats.iter().all(Vec::is_empty) {
        return Ok(());
    }
    for (output, expected) in outputs.iter_mut().zip(evaluate(&graph, inputs, |node| &caveats[node], excuses)?) {
        let size = output.dtype().size();
        let elements = output.make_mut()?.chunks_exact_mut(size).zip(expected.value.bytes().chunks_exact(size));
        for ((element, reference), mark) in elements.zip(expected.marks.as_slice::<f32>()?) {
            if mark.is_nan() {
                element.copy_from_slice(reference);
            }
        }
    }
    Ok(())
}

/// A composite that the device runs as its parts has the caveats of those parts.
fn as_the_device_takes_it(device: &Device, mut graph: Graph) -> Result<Graph> {
    loop {
        let answers = device.survey(&graph);
        if !answers.contains(&Support::AsParts) {
            return Ok(graph);
        }
        graph = graph.decompose(|node| answers[node] == Support::AsParts)?;
    }
}

/// Runs the reference, and gives each output with its marks.
fn evaluate<'a>(
    graph: &Graph,
    inputs: &[Tensor],
    caveats_of: impl Fn(NodeId) -> &'a [Caveat],
    excuses: &mut Vec<Caveat>,
) -> Result<Vec<Marked>> {
    let mut known: HashMap<ValueId, Marked> = HashMap::new();
    for (&input, tensor) in graph.inputs().iter().zip(inputs) {
        known.insert(input, Marked::clean(tensor.clone())?);
    }
    for (id, node) in graph.nodes().iter().enumerate() {
        let operand = |value: &ValueId| match graph.constant(*value) {
            Some(constant) => Marked::clean(constant.tensor()?),
            None => Ok(known[value].clone()),
        };
        let operands = node.inputs.iter().map(operand).collect::<Result<Vec<_>>>()?;
        let values: Vec<Tensor> = operands.iter().map(|operand| operand.value.clone()).collect();
        let value = node.op.evaluate(&values)?;
        let mut marks = spread::through(&node.op, &operands, value.shape())?;
        for caveat in caveats_of(id) {
            let Some(own) = subject::of(caveat, &node.op, &values, &value)? else { continue };
            if has_marks(&own)? && !excuses.contains(caveat) {
                excuses.push(caveat.clone());
            }
            marks = union(marks, own)?;
        }
        known.insert(node.output, Marked { value, marks });
    }
    Ok(graph.outputs().iter().map(|output| known[output].clone()).collect())
}
