//! One graph, placed and compiled: what runs where, and which tensors cross between devices.

use std::collections::HashMap;
use std::sync::Arc;

use abreast_graph::{Graph, TensorType, ValueId};
use abreast_hal::Executable;
use abreast_hal::arena::{self, Block};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Policy;
use crate::compile::Part;
use crate::lane::Recording;
use crate::measure::Verdict;
use crate::partition::Partition;
use crate::placement::Setback;
use crate::roster::{DeviceIndex, Roster};
use crate::stage::StageGraph;

/// Suits every device's widest load.
const ALIGNMENT: usize = 256;

/// What runs where, and in which order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// In an order in which they can run.
    pub partitions: Vec<Partition>,
    /// Whether devices work at the same time, each through its own partitions in that order.
    pub concurrent: bool,
    pub setbacks: Vec<Setback>,
}

impl Layout {
    pub fn device_of(&self) -> Vec<DeviceIndex> {
        let mut device_of = vec![0; self.partitions.iter().map(|partition| partition.nodes.len()).sum()];
        for partition in &self.partitions {
            partition.nodes.iter().for_each(|&node| device_of[node] = partition.device);
        }
        device_of
    }
}

/// What was decided for one graph: all that a report needs, and nothing on a device.
pub(crate) struct Placement {
    pub roster: Arc<Roster>,
    pub stage: Arc<StageGraph>,
    pub policy: Policy,
    pub layout: Layout,
    /// The measurements behind it.
    pub verdict: Option<Arc<Verdict>>,
    pub transfers: Vec<Transfer>,
}

/// A tensor's way between two partitions, by their turns, or between one and the caller.
pub(crate) struct Transfer {
    pub value: ValueId,
    pub from: Option<usize>,
    pub to: Option<usize>,
}

/// A tensor's place among one device's edge buffers.
#[derive(Clone, Copy)]
pub(crate) struct Edge {
    pub device: DeviceIndex,
    pub offset: usize,
    pub bytes: usize,
}

/// A position in [`Plan::edges`].
pub(crate) type EdgeIndex = usize;

/// One partition's turn: copy in, run, copy out.
pub(crate) struct Step {
    pub device: DeviceIndex,
    pub executable: Executable,
    pub inputs: Vec<EdgeIndex>,
    pub outputs: Vec<EdgeIndex>,
    pub imports: Vec<Import>,
    pub exports: Vec<Export>,
    /// The turns, on other devices, whose results it imports.
    pub awaits: Vec<usize>,
}

/// A tensor that comes to a device. It comes once, however many partitions there read it.
pub(crate) struct Import {
    pub from: Supply,
    pub to: EdgeIndex,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Supply {
    /// One of the graph's inputs.
    Input(usize),
    /// One of the lane's places on the host.
    Staged(usize),
}

/// A result that leaves its device.
pub(crate) struct Export {
    pub ty: TensorType,
    pub from: EdgeIndex,
    /// Where it waits for other devices.
    pub staged: Option<usize>,
    /// Which of the graph's outputs it is.
    pub output: Option<usize>,
}

/// A placement, compiled.
pub(crate) struct Plan {
    pub placement: Arc<Placement>,
    pub edges: Vec<Edge>,
    /// The room that the edges take on each device.
    pub edge_bytes: Vec<usize>,
    pub staging_places: usize,
    pub steps: Vec<Step>,
    /// By lane.
    pub recordings: Mutex<HashMap<usize, Arc<Recording>>>,
}

impl Plan {
    /// Joins the compiled partitions of `placement`, whose transfers this fills in.
    pub fn new(mut placement: Placement, parts: Vec<Part>) -> Self {
        let (stage, layout) = (placement.stage.clone(), &placement.layout);
        let mut router = Router::new(&stage.graph, layout);
        let steps = parts.into_iter().enumerate().map(|(turn, part)| router.step(turn, part));
        let steps = steps.collect();
        let (edges, edge_bytes) = router.lay_out(placement.roster.devices.len());
        let staging_places = router.staging_places;
        placement.transfers = router.transfers;
        Self { placement: Arc::new(placement), edges, edge_bytes, staging_places, steps, recordings: Mutex::default() }
    }

    pub fn graph(&self) -> &Graph {
        &self.placement.stage.graph
    }
}

/// Gives each tensor at a partition's edge a buffer on each device that touches it, and a way there.
struct Router<'a> {
    graph: &'a Graph,
    layout: &'a Layout,
    device_of: Vec<DeviceIndex>,
    /// What each of the graph's inputs and outputs is numbered.
    positions: HashMap<ValueId, usize>,
    edges: HashMap<(ValueId, DeviceIndex), EdgeIndex>,
    blocks: Vec<(DeviceIndex, Block)>,
    in_transit: HashMap<ValueId, Transit>,
    free_places: Vec<usize>,
    staging_places: usize,
    transfers: Vec<Transfer>,
}

struct Transit {
    turn: usize,
    place: usize,
    devices_to_reach: usize,
}

impl<'a> Router<'a> {
    fn new(graph: &'a Graph, layout: &'a Layout) -> Self {
        let numbered = |values: &'a [ValueId]| values.iter().copied().zip(0..);
        Self {
            graph,
            layout,
            device_of: layout.device_of(),
            positions: numbered(graph.inputs()).chain(numbered(graph.outputs())).collect(),
            edges: HashMap::new(),
            blocks: Vec::new(),
            in_transit: HashMap::new(),
            free_places: Vec::new(),
            staging_places: 0,
            transfers: Vec::new(),
        }
    }

    fn step(&mut self, turn: usize, part: Part) -> Step {
        let device = self.layout.partitions[turn].device;
        let (mut inputs, mut imports, mut awaits) = (Vec::new(), Vec::new(), Vec::new());
        for &value in &part.inputs {
            let is_here = self.edges.contains_key(&(value, device));
            let edge = self.edge(value, device, turn);
            inputs.push(edge);
            if !is_here {
                let (from, producer) = self.supply(value);
                imports.push(Import { from, to: edge });
                awaits.extend(producer.filter(|turn| !awaits.contains(turn)));
                self.transfers.push(Transfer { value, from: producer, to: Some(turn) });
            }
        }
        let outputs: Vec<_> = part.outputs.iter().map(|&value| self.edge(value, device, turn)).collect();
        let exports = part.outputs.iter().zip(&outputs).filter_map(|(&value, &edge)| self.export(value, edge, turn));
        Step { device, exports: exports.collect(), executable: part.executable, inputs, outputs, imports, awaits }
    }

    fn edge(&mut self, value: ValueId, device: DeviceIndex, turn: usize) -> EdgeIndex {
        // Inputs and outputs last the whole run, so that a resident run can be repeated.
        let (first, last) =
            if self.positions.contains_key(&value) { (0, self.layout.partitions.len()) } else { (turn, turn) };
        let edge = *self.edges.entry((value, device)).or_insert(self.blocks.len());
        match self.blocks.get_mut(edge) {
            Some((_, block)) => block.last = last,
            None => self.blocks.push((device, Block { bytes: self.graph.ty(value).bytes(), first, last })),
        }
        edge
    }

    fn supply(&mut self, value: ValueId) -> (Supply, Option<usize>) {
        let Some(transit) = self.in_transit.get_mut(&value) else {
            return (Supply::Input(self.positions[&value]), None);
        };
        transit.devices_to_reach -= 1;
        // Only in a fixed order is it known that a place has been read before it is written again.
        if transit.devices_to_reach == 0 && !self.layout.concurrent {
            self.free_places.push(transit.place);
        }
        (Supply::Staged(transit.place), Some(transit.turn))
    }

    fn export(&mut self, value: ValueId, from: EdgeIndex, turn: usize) -> Option<Export> {
        let mut devices: Vec<_> = self.graph.consumers(value).iter().map(|&reader| self.device_of[reader]).collect();
        devices.retain(|&device| device != self.layout.partitions[turn].device);
        devices.sort_unstable();
        devices.dedup();
        let staged = (!devices.is_empty()).then(|| {
            let place = self.free_places.pop().unwrap_or(self.staging_places);
            self.staging_places = self.staging_places.max(place + 1);
            self.in_transit.insert(value, Transit { turn, place, devices_to_reach: devices.len() });
            place
        });
        let output = self.positions.get(&value).copied();
        self.transfers.extend(output.map(|_| Transfer { value, from: Some(turn), to: None }));
        staged.or(output).map(|_| Export { ty: self.graph.ty(value).clone(), from, staged, output })
    }

    fn lay_out(&self, devices: usize) -> (Vec<Edge>, Vec<usize>) {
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
