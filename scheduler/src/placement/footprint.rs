//! How much of a device's memory some nodes need.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use abreast_graph::{ConstantId, Graph, NodeId, ValueId};

use super::layers;
use crate::devices::DeviceIndex;

/// For a graph with a cache or with symbols, a device that can't hold it all leaves room for all but the weights to become
/// this many times larger. Its share then changes only a few times, however long a sequence grows.
const HEADROOM: u64 = 2;

/// An estimate from the graph alone. What back ends really take is checked after compiling.
pub(crate) struct Footprint {
    /// For each node, what stays on its device throughout a run, with the sizes.
    resident: Vec<Vec<(Resident, u64)>>,
    /// For each node, the room for the other tensors that are alive when it runs, in every run at once.
    scratch: Vec<u64>,
    budgets: Vec<Option<u64>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Resident {
    Weight(ConstantId),
    /// One of the graph's inputs or outputs, such as a layer's KV cache.
    Tensor(ValueId),
}

/// The nodes given to each device so far.
pub(crate) struct Tally<'a> {
    footprint: &'a Footprint,
    shares: Vec<Share>,
    /// For each node, the end of the layer that it starts, if it starts one.
    layer_ends: Vec<Option<NodeId>>,
    /// For each device, whether all the nodes would fit it.
    holds_all: Vec<bool>,
    headroom: u64,
}

/// How firmly a node is offered to a device.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Offer {
    /// The device is the next in the order. It takes whole layers, and leaves headroom.
    InOrder,
    /// Measurements chose the device for this node.
    Chosen,
    /// Nothing else has room, so any room will do.
    LastResort,
}

#[derive(Clone, Default)]
struct Share {
    held: HashSet<Resident>,
    weights: u64,
    tensors: u64,
    scratch: u64,
    is_full: bool,
}

impl Footprint {
    pub fn new(graph: &Graph, budgets: &[Option<u64>], runs_at_once: usize) -> Self {
        let bytes = |value| graph.ty(value).bytes() as u64;
        // A tensor at a partition's edge has a place there as well as inside. A cache that is updated in place has one.
        let copies = 2 * runs_at_once as u64;
        let mut tensor_copies: HashMap<_, _> =
            graph.inputs().iter().chain(graph.outputs()).map(|&value| (value, copies)).collect();
        for (position, &output) in graph.outputs().iter().enumerate() {
            if let Some(input) = graph.aliased_input(position) {
                tensor_copies.extend([(graph.inputs()[input], runs_at_once as u64), (output, 0)]);
            }
        }
        let size = |&value: &ValueId| match graph.constant(value) {
            Some(constant) => Some((Resident::Weight(constant.id()), bytes(value))),
            None => Some((Resident::Tensor(value), bytes(value).saturating_mul(*tensor_copies.get(&value)?))),
        };
        let (mut alive, mut freed_after) = (0u64, vec![0; graph.nodes().len()]);
        let (mut resident, mut scratch) = (Vec::new(), Vec::new());
        for (id, node) in graph.nodes().iter().enumerate() {
            resident.push(node.inputs.iter().chain([&node.output]).filter_map(size).collect());
            if let Some(&last) = graph.consumers(node.output).last().filter(|_| !graph.is_output(node.output)) {
                alive = alive.saturating_add(bytes(node.output));
                freed_after[last] += bytes(node.output);
            }
            scratch.push(alive.saturating_mul(copies));
            alive -= freed_after[id];
        }
        Self { resident, scratch, budgets: budgets.to_vec() }
    }

    /// Like [`new`](Self::new), unless the graph plainly fits every device.
    pub fn if_tight(graph: &Graph, budgets: &[Option<u64>], runs_at_once: usize) -> Option<Self> {
        let least = *budgets.iter().flatten().min()?;
        let touched = graph.nodes().iter().flat_map(|node| node.inputs.iter().chain([&node.output]));
        let everything = touched.fold(0u64, |sum, &value| sum.saturating_add(graph.ty(value).bytes() as u64));
        (everything.saturating_mul(2 * runs_at_once as u64) > least).then(|| Self::new(graph, budgets, runs_at_once))
    }

    /// An empty tally for its graph.
    pub fn tally(&self, graph: &Graph) -> Tally<'_> {
        let mut layer_ends = vec![None; graph.nodes().len()];
        layers::of(graph).into_iter().for_each(|layer| layer_ends[layer.start] = Some(layer.end));
        let holds_all = (0..self.budgets.len()).map(|device| self.holds_all(device)).collect();
        let has_cache = (0..graph.outputs().len()).any(|output| graph.aliased_input(output).is_some());
        let headroom = if has_cache || !graph.family().is_fixed() { HEADROOM } else { 1 };
        Tally { footprint: self, headroom, shares: vec![Share::default(); self.budgets.len()], layer_ends, holds_all }
    }

    fn share(&self, device_of: &[DeviceIndex], device: DeviceIndex) -> Share {
        let mut share = Share::default();
        (0..device_of.len()).filter(|&node| device_of[node] == device).for_each(|node| share.add(self, node));
        share
    }

    /// The bytes that a device needs for its nodes.
    pub fn need(&self, device_of: &[DeviceIndex], device: DeviceIndex) -> u64 {
        self.share(device_of, device).need_with(self, 0..0, 1)
    }

    /// The part of [`need`](Self::need) that is for neither weights, nor inputs, nor outputs.
    pub fn scratch(&self, device_of: &[DeviceIndex], device: DeviceIndex) -> u64 {
        self.share(device_of, device).scratch
    }

    pub fn fits(&self, device_of: &[DeviceIndex]) -> bool {
        let mut limited = self.budgets.iter().enumerate().filter_map(|(device, budget)| Some((device, (*budget)?)));
        limited.all(|(device, budget)| self.need(device_of, device) <= budget)
    }

    /// Whether a device has room for every node.
    pub fn holds_all(&self, device: DeviceIndex) -> bool {
        self.budgets[device].is_none_or(|budget| self.need(&vec![device; self.scratch.len()], device) <= budget)
    }
}

impl Share {
    /// What it would need with these nodes too, if all but the weights were `growth` times larger.
    fn need_with(&self, footprint: &Footprint, nodes: Range<NodeId>, growth: u64) -> u64 {
        let mut more = Share::default();
        for node in nodes {
            more.add_unless(footprint, node, &self.held);
        }
        let others = (self.tensors + more.tensors).saturating_add(self.scratch.max(more.scratch));
        (self.weights + more.weights).saturating_add(others.saturating_mul(growth))
    }

    fn add(&mut self, footprint: &Footprint, node: NodeId) {
        self.add_unless(footprint, node, &HashSet::new());
    }

    fn add_unless(&mut self, footprint: &Footprint, node: NodeId, counted: &HashSet<Resident>) {
        for &(item, bytes) in &footprint.resident[node] {
            if !counted.contains(&item) && self.held.insert(item) {
                let total = if let Resident::Weight(_) = item { &mut self.weights } else { &mut self.tensors };
                *total = total.saturating_add(bytes);
            }
        }
        self.scratch = self.scratch.max(footprint.scratch[node]);
    }
}

impl Tally<'_> {
    /// Gives a node to a device if there is room.
    ///
    /// A device that has filled up takes more only as a last resort, so that the small nodes among the rest don't go back
    /// and forth. Nodes that would not fit it empty say nothing about that.
    pub fn admit(&mut self, node: NodeId, device: DeviceIndex, offer: Offer) -> bool {
        let (footprint, share) = (self.footprint, &mut self.shares[device]);
        let Some(budget) = footprint.budgets[device] else { return true };
        let is_sparing = offer == Offer::InOrder && !self.holds_all[device];
        let layer = self.layer_ends[node].filter(|_| is_sparing).map(|end| (node..end, self.headroom));
        let fits_when_empty = |(nodes, growth): &(Range<NodeId>, u64)| {
            Share::default().need_with(footprint, nodes.clone(), *growth) <= budget
        };
        let Some((nodes, growth)) = layer.into_iter().chain([(node..node + 1, 1)]).find(fits_when_empty) else {
            return false;
        };
        let has_room = share.need_with(footprint, nodes, growth) <= budget;
        share.is_full |= !has_room;
        let is_taken = has_room && (offer == Offer::LastResort || !share.is_full);
        if is_taken {
            share.add(footprint, node);
        }
        is_taken
    }
}
