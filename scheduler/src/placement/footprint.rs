//! How much of a device's memory some nodes need.

use std::collections::{HashMap, HashSet};

use abreast_graph::{Graph, NodeId};

use crate::devices::DeviceIndex;

/// An estimate from the graph alone. What back ends really take is checked after compiling.
pub(crate) struct Footprint {
    /// For each node, its constants: a number for each distinct one, and its size.
    weights: Vec<Vec<(usize, u64)>>,
    /// For each node, the room for the tensors that are alive when it runs, in every run at once.
    scratch: Vec<u64>,
    budgets: Vec<Option<u64>>,
}

/// The nodes given to each device so far.
pub(crate) struct Tally<'a> {
    footprint: &'a Footprint,
    shares: Vec<Share>,
}

#[derive(Clone, Default)]
struct Share {
    held: HashSet<usize>,
    weights: u64,
    scratch: u64,
    is_full: bool,
}

impl Footprint {
    pub fn new(graph: &Graph, budgets: &[Option<u64>], runs_at_once: usize) -> Self {
        let mut numbers = HashMap::new();
        let bytes = |value| graph.ty(value).bytes() as u64;
        // A run's inputs and outputs keep their places throughout.
        let mut alive: u64 = graph.inputs().iter().chain(graph.outputs()).map(|&value| bytes(value)).sum();
        let mut freed_after = vec![0; graph.nodes().len()];
        let (mut weights, mut scratch) = (Vec::new(), Vec::new());
        for (id, node) in graph.nodes().iter().enumerate() {
            let constants = node.inputs.iter().filter_map(|&input| graph.constant(input)).map(|constant| {
                let next = numbers.len();
                (*numbers.entry(constant.id()).or_insert(next), constant.ty().bytes() as u64)
            });
            weights.push(constants.collect());
            if let Some(&last) = graph.consumers(node.output).last().filter(|_| !graph.is_output(node.output)) {
                alive = alive.saturating_add(bytes(node.output));
                freed_after[last] += bytes(node.output);
            }
            // A tensor at a partition's edge has a place there as well as inside.
            scratch.push(alive.saturating_mul(2 * runs_at_once as u64));
            alive -= freed_after[id];
        }
        Self { weights, scratch, budgets: budgets.to_vec() }
    }

    /// Like [`new`](Self::new), unless the graph plainly fits every device.
    pub fn if_tight(graph: &Graph, budgets: &[Option<u64>], runs_at_once: usize) -> Option<Self> {
        let least = *budgets.iter().flatten().min()?;
        let touched = graph.nodes().iter().flat_map(|node| node.inputs.iter().chain([&node.output]));
        let everything = touched.fold(0u64, |sum, &value| sum.saturating_add(graph.ty(value).bytes() as u64));
        (everything.saturating_mul(2 * runs_at_once as u64) > least).then(|| Self::new(graph, budgets, runs_at_once))
    }

    pub fn tally(&self) -> Tally<'_> {
        Tally { footprint: self, shares: vec![Share::default(); self.budgets.len()] }
    }

    /// The bytes that a device needs for its nodes.
    pub fn need(&self, device_of: &[DeviceIndex], device: DeviceIndex) -> u64 {
        let mut share = Share::default();
        (0..device_of.len()).filter(|&node| device_of[node] == device).for_each(|node| share.add(self, node));
        share.weights.saturating_add(share.scratch)
    }

    pub fn fits(&self, device_of: &[DeviceIndex]) -> bool {
        let mut limited = self.budgets.iter().enumerate().filter_map(|(device, budget)| Some((device, (*budget)?)));
        limited.all(|(device, budget)| self.need(device_of, device) <= budget)
    }
}

impl Share {
    fn need_with(&self, footprint: &Footprint, node: NodeId) -> u64 {
        let new = footprint.weights[node].iter().filter(|(number, _)| !self.held.contains(number));
        let weights = self.weights + new.map(|(_, bytes)| bytes).sum::<u64>();
        weights.saturating_add(self.scratch.max(footprint.scratch[node]))
    }

    fn add(&mut self, footprint: &Footprint, node: NodeId) {
        let new = footprint.weights[node].iter().filter(|(number, _)| self.held.insert(*number));
        self.weights += new.map(|(_, bytes)| bytes).sum::<u64>();
        self.scratch = self.scratch.max(footprint.scratch[node]);
    }
}

impl Tally<'_> {
    /// Gives a node to a device if there is room.
    ///
    /// A device that has filled up takes no more unless `must`, so that the small nodes among the rest
    /// don't go back and forth. A node that would not fit it empty says nothing about that.
    pub fn admit(&mut self, node: NodeId, device: DeviceIndex, must: bool) -> bool {
        let (footprint, share) = (self.footprint, &mut self.shares[device]);
        let Some(budget) = footprint.budgets[device] else { return true };
        if share.need_with(footprint, node) > budget {
            share.is_full |= Share::default().need_with(footprint, node) <= budget;
            return false;
        }
        if must || !share.is_full {
            share.add(footprint, node);
        }
        must || !share.is_full
    }
}
