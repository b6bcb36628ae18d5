//! Compiling a graph, and running it.

use std::collections::HashMap;
use std::sync::Arc;

use abreast_graph::{Constant, ConstantId, Graph, ValueId};
use abreast_hal::backend::RawExecutable;
use abreast_hal::{Buffer, Error, Result, WeightCache};

use crate::kernels::Kernel;
use crate::memory::{load, store, zeros};

/// Each new input shape is a new graph, but its weights keep their ids, so each is uploaded once.
pub type Weights = WeightCache<ConstantId, Vec<f32>>;

/// Tensors by the value that they are.
type Tensors = HashMap<ValueId, Arc<Vec<f32>>>;

pub struct Executable {
    graph: Graph,
    /// One for each node.
    kernels: Vec<Kernel>,
    weights: Tensors,
}

impl Executable {
    pub fn new(graph: &Graph, cache: &Weights) -> Result<Self> {
        let kernels = graph.nodes().iter().map(|node| Kernel::for_node(graph, node).map_err(Error::Unsupported));
        let mut weights = Tensors::new();
        for &value in graph.nodes().iter().flat_map(|node| &node.inputs) {
            if let Some(constant) = graph.constant(value) {
                weights.insert(value, cache.get_or_make(constant.id(), || upload(constant))?);
            }
        }
        Ok(Self { graph: graph.clone(), kernels: kernels.collect::<Result<_>>()?, weights })
    }

    pub fn run(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<()> {
        let mut tensors = self.weights.clone();
        for (&value, buffer) in self.graph.inputs().iter().zip(inputs) {
            // An input that nothing reads may be of any type.
            if !self.graph.consumers(value).is_empty() {
                tensors.insert(value, Arc::new(load(buffer)?));
            }
        }
        for (node, kernel) in self.graph.nodes().iter().zip(&self.kernels) {
            let operands: Vec<&[f32]> = node.inputs.iter().map(|value| &tensors[value][..]).collect();
            let mut result = zeros(self.graph.ty(node.output).elements())?;
            kernel.run(&operands, &mut result);
            tensors.insert(node.output, Arc::new(result));
        }
        self.graph.outputs().iter().zip(outputs).try_for_each(|(value, buffer)| store(buffer, &tensors[value]))
    }
}

/// Profiles, native blobs and eviction are optional.
impl RawExecutable for Executable {}

fn upload(constant: &Constant) -> Result<Vec<f32>> {
    let mut values = zeros(constant.ty().elements())?;
    constant.read_into(bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}
