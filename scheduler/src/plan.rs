//! One graph, placed and compiled: what runs where, and which tensors cross between devices.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use abreast_graph::{Graph, Source, TensorType, ValueId};
use abreast_hal::Executable;
use abreast_hal::arena::{self, Block};
use parking_lot::Mutex;

use crate::Result;
use crate::error::on;
use crate::lane::Recording;
use crate::partition::{Partition, partition};
use crate::placement::{Decision, DeviceIndex, Roster};

/// Suits every device's widest load.
const ALIGNMENT: usize = 256;

/// What was decided for one graph: all that a report needs, and nothing on a device.
pub(crate) struct Placement {
    pub(crate) roster: Arc<Roster>,
    pub(crate) graph: Graph,
    pub(crate) on_host: Vec<Arc<Source>>,
    /// For each node of the graph, then for each of `on_host`.
    pub(crate) decisions: Vec<Decision>,
    pub(crate) partitions: Vec<Partition>,
    pub(crate) transfer_bytes: usize,
}

/// A tensor's place among one device's edge buffers.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub(crate) device: DeviceIndex,
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

/// A position in [`Plan::edges`].
pub(crate) type EdgeIndex = usize;

/// One partition's turn.
pub(crate) struct Step {
    pub(crate) device: DeviceIndex,
    pub(crate) executable: Executable,
    pub(crate) inputs: Vec<EdgeIndex>,
    pub(crate) outputs: Vec<EdgeIndex>,
    pub(crate) exports: Vec<Export>,
}

/// A result that leaves its device. It is read once, however many want it.
pub(crate) struct Export {
    pub(crate) ty: TensorType,
    pub(crate) from: EdgeIndex,
    pub(crate) to: Vec<EdgeIndex>,
    /// Which of the graph's outputs it is.
    pub(crate) output: Option<usize>,
}

/// A placement, compiled.
pub(crate) struct Plan {
    pub(crate) placement: Arc<Placement>,
    pub(crate) edges: Vec<Edge>,
    /// The room that the edges take on each device.
    pub(crate) edge_bytes: Vec<usize>,
    /// Where each of the graph's inputs goes.
    pub(crate) imports: Vec<Vec<EdgeIndex>>,
    pub(crate) steps: Vec<Step>,
    /// By lane.
    pub(crate) recordings: Mutex<HashMap<usize, Arc<Recording>>>,
}

impl Plan {
    pub(crate) fn new(roster: &Arc<Roster>, graph: Graph, on_host: &[Arc<Source>]) -> Result<Self> {
        let decisions = roster.place(&graph, on_host)?;
        let device_of: Vec<_> = decisions[..graph.nodes().len()].iter().map(|decision| decision.device).collect();
        let partitions = partition(&graph, &device_of);

        let mut edges = Edges::default();
        let (mut steps, mut results) = (Vec::new(), Vec::new());
        let mut written_at = HashMap::new();
        for (turn, Partition { device, nodes }) in partitions.iter().enumerate() {
            let part = graph.subgraph(nodes)?;
            let handle = &roster.devices[*device];
            written_at.extend(part.outputs.iter().map(|&value| (value, turn)));
            // Inputs and outputs last the whole run, so that a resident run can be repeated.
            let mut edge = |&value: &ValueId| {
                let lasts = graph.is_output(value) || graph.producer(value).is_none();
                let lifetime = if lasts { (0, partitions.len()) } else { (written_at[&value], turn) };
                edges.include(value, *device, graph.ty(value).bytes(), lifetime)
            };
            let inputs = part.inputs.iter().map(&mut edge).collect();
            let outputs = part.outputs.iter().map(&mut edge).collect();
            let executable = handle.compile(&part.graph).map_err(on(handle))?;
            steps.push(Step { device: *device, executable, inputs, outputs, exports: Vec::new() });
            results.push(part.outputs);
        }
        for (step, values) in steps.iter_mut().zip(results) {
            for (&from, value) in step.outputs.iter().zip(values) {
                let to: Vec<_> = edges.copies_of(value).filter(|&edge| edge != from).collect();
                let output = graph
                    .is_output(value)
                    .then(|| graph.outputs().iter().position(|&output| output == value))
                    .flatten();
                if output.is_some() || !to.is_empty() {
                    step.exports.push(Export { ty: graph.ty(value).clone(), from, to, output });
                }
            }
        }
        let imports: Vec<Vec<_>> = graph.inputs().iter().map(|&input| edges.copies_of(input).collect()).collect();
        let (edges, edge_bytes) = edges.lay_out(roster.devices.len());

        let exports = steps.iter().flat_map(|step| &step.exports);
        let copied = exports.flat_map(|export| export.to.iter().chain([&export.from])).chain(imports.iter().flatten());
        let transfer_bytes =
            copied.map(|&edge| edges[edge]).filter(|edge| edge.device != roster.host).map(|edge| edge.bytes).sum();
        let placement = Placement {
            roster: roster.clone(),
            graph,
            on_host: on_host.to_vec(),
            decisions,
            partitions,
            transfer_bytes,
        };
        Ok(Self { placement: Arc::new(placement), edges, edge_bytes, imports, steps, recordings: Mutex::default() })
    }
}

/// The tensors at the partitions' edges: one buffer for each on each device that touches it.
#[derive(Default)]
struct Edges {
    numbers: BTreeMap<(ValueId, DeviceIndex), EdgeIndex>,
    blocks: Vec<(DeviceIndex, Block)>,
}

impl Edges {
    fn include(
        &mut self,
        value: ValueId,
        device: DeviceIndex,
        bytes: usize,
        (first, last): (usize, usize),
    ) -> EdgeIndex {
        let edge = *self.numbers.entry((value, device)).or_insert(self.blocks.len());
        match self.blocks.get_mut(edge) {
            Some((_, block)) => block.last = last,
            None => self.blocks.push((device, Block { bytes, first, last })),
        }
        edge
    }

    fn copies_of(&self, value: ValueId) -> impl Iterator<Item = EdgeIndex> {
        self.numbers.range((value, 0)..=(value, DeviceIndex::MAX)).map(|(_, &edge)| edge)
    }

    fn lay_out(self, devices: usize) -> (Vec<Edge>, Vec<usize>) {
        let mut edges: Vec<_> =
            self.blocks.iter().map(|&(device, block)| Edge { device, offset: 0, bytes: block.bytes }).collect();
        let size = |device: DeviceIndex| {
            let own = self.blocks.iter().filter(|(owner, _)| *owner == device);
            let layout = arena::plan(&own.map(|(_, block)| *block).collect::<Vec<_>>(), ALIGNMENT);
            for (edge, offset) in edges.iter_mut().filter(|edge| edge.device == device).zip(layout.offsets) {
                edge.offset = offset;
            }
            layout.bytes
        };
        let sizes = (0..devices).map(size).collect();
        (edges, sizes)
    }
}
