//! Forms partitions so that devices can work side by side, and predicts when each ends.
//!
//! It simulates what a run does. The device that can start soonest takes every node that it can
//! reach, most urgent first. A turn copies in, launches, computes and copies out, all in its own time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use abreast_graph::NodeId;

use super::{Costs, Flow};
use crate::devices::DeviceIndex;
use crate::placement::Partition;

/// Less overlap than this, in seconds, doesn't pay for submitting work and being woken at its end.
const LEAST_OVERLAP: f64 = 1.5e-4;

pub(crate) struct Timeline {
    /// The nodes, turn after turn.
    order: Vec<NodeId>,
    /// Each turn's device, and where its nodes end in `order`.
    turns: Vec<(DeviceIndex, usize)>,
    finish: f64,
    /// By hardware.
    busy: Vec<f64>,
}

impl Timeline {
    pub fn period(&self) -> f64 {
        self.busy.iter().copied().fold(0.0, f64::max)
    }

    pub fn overlaps(&self) -> bool {
        self.finish + LEAST_OVERLAP < self.busy.iter().sum()
    }

    /// How long a run takes: side by side if that pays, and else one turn after another.
    pub fn seconds(&self) -> f64 {
        if self.overlaps() { self.finish } else { self.busy.iter().sum() }
    }

    pub fn partitions(&self) -> Vec<Partition> {
        let mut start = 0;
        let partition = |&(device, end): &(DeviceIndex, usize)| {
            let mut nodes = self.order[std::mem::replace(&mut start, end)..end].to_vec();
            nodes.sort_unstable();
            Partition { device, nodes }
        };
        self.turns.iter().map(partition).collect()
    }
}

/// The better of handing each result over as soon as another device wants it, and launching as seldom as possible.
pub(crate) fn timeline(flow: &Flow, costs: &Costs, device_of: &[DeviceIndex]) -> Timeline {
    let urgency = urgencies(flow, costs, device_of);
    let (eager, was_cut) = Simulation::new(flow, costs, device_of, &urgency).simulate(true);
    let thrifty = was_cut.then(|| Simulation::new(flow, costs, device_of, &urgency).simulate(false).0);
    thrifty.filter(|thrifty| thrifty.seconds() <= eager.seconds()).unwrap_or(eager)
}

/// For each node, the longest way from its start to the end of the run.
fn urgencies(flow: &Flow, costs: &Costs, device_of: &[DeviceIndex]) -> Vec<f64> {
    let mut urgency = vec![0.0; flow.len()];
    for node in (0..flow.len()).rev() {
        let device = device_of[node];
        let through = |&reader: &NodeId| match device_of[reader] {
            same if same == device => urgency[reader],
            other => urgency[reader] + costs.crossing(device, other, flow.bytes[node]) + costs.links[other].launch,
        };
        urgency[node] = costs.seconds[device][node] + flow.readers(node).iter().map(through).fold(0.0, f64::max);
    }
    urgency
}

/// Times are never negative, so their bits sort as they do.
fn key(seconds: f64) -> u64 {
    seconds.to_bits()
}

struct Simulation<'a> {
    flow: &'a Flow,
    costs: &'a Costs,
    device_of: &'a [DeviceIndex],
    urgency: &'a [f64],
    /// For each node, how many of its producers have not run.
    awaited: Vec<u32>,
    /// For each node, when what it reads from other devices has been computed.
    arrival: Vec<f64>,
    /// For each device, the nodes that wait only for their arrival.
    waiting: Vec<BinaryHeap<Reverse<(u64, NodeId)>>>,
    /// By hardware.
    free_at: Vec<f64>,
    /// By tensor, then device.
    was_copied: Vec<bool>,
    timeline: Timeline,
}

impl<'a> Simulation<'a> {
    fn new(flow: &'a Flow, costs: &'a Costs, device_of: &'a [DeviceIndex], urgency: &'a [f64]) -> Self {
        let awaited: Vec<_> = (0..flow.len()).map(|node| flow.producers(node).count() as u32).collect();
        let mut waiting = vec![BinaryHeap::new(); costs.devices()];
        (0..flow.len())
            .filter(|&node| awaited[node] == 0)
            .for_each(|node| waiting[device_of[node]].push(Reverse((0, node))));
        let (order, busy) = (Vec::with_capacity(flow.len()), vec![0.0; costs.devices()]);
        Self {
            arrival: vec![0.0; flow.len()],
            free_at: vec![0.0; costs.devices()],
            was_copied: vec![false; flow.tensors() * costs.devices()],
            timeline: Timeline { order, turns: Vec::new(), finish: 0.0, busy },
            flow,
            costs,
            device_of,
            urgency,
            awaited,
            waiting,
        }
    }

    /// Also says whether any turn ended early to hand a result over.
    fn simulate(mut self, hands_over_early: bool) -> (Timeline, bool) {
        let (mut was_cut, mut ready) = (false, BinaryHeap::new());
        while let Some((device, soonest)) = self.next_device() {
            let mut first = self.timeline.order.len();
            let mut now = self.gather(device, soonest, &mut ready);
            let seconds = &self.costs.seconds[device];
            let mut left: f64 = self.timeline.order[first..].iter().map(|&node| seconds[node]).sum();
            let (begin, end) = (first, self.timeline.order.len());
            for position in begin..end {
                let node = self.timeline.order[position];
                left -= seconds[node];
                let is_last = position + 1 == end;
                let is_worth_a_launch = hands_over_early && left > 2.0 * self.costs.links[device].launch;
                if is_last || is_worth_a_launch && self.is_wanted_elsewhere(node) {
                    now = self.take_turn(device, first..position + 1, now);
                    (first, was_cut) = (position + 1, was_cut || !is_last);
                }
            }
        }
        (self.timeline, was_cut)
    }

    fn next_device(&self) -> Option<(DeviceIndex, f64)> {
        let start = |device: DeviceIndex| {
            let &Reverse((_, node)) = self.waiting[device].peek()?;
            Some((self.arrival[node].max(self.free_at[self.costs.hardware[device]]), node, device))
        };
        let soonest = (0..self.waiting.len())
            .filter_map(start)
            .min_by_key(|&(start, node, _)| (key(start), Reverse(key(self.urgency[node]))));
        soonest.map(|(start, _, device)| (device, start))
    }

    /// Appends to the order all that a device can run from `start`, and gives the time at which it really starts.
    fn gather(&mut self, device: DeviceIndex, mut start: f64, ready: &mut BinaryHeap<(u64, Reverse<NodeId>)>) -> f64 {
        // Waiting for less than a launch is cheaper than another launch.
        let patience = start + self.costs.links[device].launch;
        while let Some(&Reverse((_, node))) = self.waiting[device].peek().filter(|first| first.0.0 <= key(patience)) {
            self.waiting[device].pop();
            ready.push((key(self.urgency[node]), Reverse(node)));
        }
        while let Some((_, Reverse(node))) = ready.pop() {
            start = start.max(self.arrival[node]);
            self.timeline.order.push(node);
            for &reader in self.flow.readers(node).iter().filter(|&&reader| self.device_of[reader] == device) {
                self.awaited[reader] -= 1;
                match (self.awaited[reader], self.arrival[reader] <= patience) {
                    (0, true) => ready.push((key(self.urgency[reader]), Reverse(reader))),
                    (0, false) => self.waiting[device].push(Reverse((key(self.arrival[reader]), reader))),
                    _ => {}
                }
            }
        }
        start
    }

    fn is_wanted_elsewhere(&self, node: NodeId) -> bool {
        self.flow.readers(node).iter().any(|&reader| self.device_of[reader] != self.device_of[node])
    }

    /// Gives the time at which the turn ends.
    fn take_turn(&mut self, device: DeviceIndex, positions: std::ops::Range<usize>, start: f64) -> f64 {
        let (flow, link) = (self.flow, self.costs.links[device]);
        let mut seconds = link.launch;
        for position in positions.clone() {
            let node = self.timeline.order[position];
            for &tensor in flow.operands(node).iter().filter(|&&tensor| self.device_of.get(tensor) != Some(&device)) {
                if !std::mem::replace(&mut self.was_copied[tensor * self.costs.devices() + device], true) {
                    seconds += match self.device_of.get(tensor) {
                        Some(&producer) => self.costs.crossing(producer, device, flow.bytes[tensor]),
                        None => link.write.of(flow.bytes[tensor]),
                    };
                }
            }
            seconds += self.costs.seconds[device][node];
            if flow.is_output[node] {
                seconds += link.read.of(flow.bytes[node]);
            }
        }
        let (end, hardware) = (start + seconds, self.costs.hardware[device]);
        for position in positions.clone() {
            for &reader in
                flow.readers(self.timeline.order[position]).iter().filter(|&&reader| self.device_of[reader] != device)
            {
                self.arrival[reader] = self.arrival[reader].max(end);
                self.awaited[reader] -= 1;
                if self.awaited[reader] == 0 {
                    self.waiting[self.device_of[reader]].push(Reverse((key(self.arrival[reader]), reader)));
                }
            }
        }
        self.free_at[hardware] = end;
        self.timeline.busy[hardware] += seconds;
        self.timeline.finish = self.timeline.finish.max(end);
        self.timeline.turns.push((device, positions.end));
        end
    }
}
