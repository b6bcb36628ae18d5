//! Why a node runs where it does, and not on each other device.

use std::collections::BTreeMap;

use abreast_graph::NodeId;
use abreast_hal::{DeviceId, Support};

use crate::devices::DeviceIndex;
use crate::placement::{Answers, Measurements, Placement, times};
use crate::{Policy, work};

/// A difference of less than this factor is not worth a figure.
const NOTABLE: f64 = 1.1;

pub(crate) struct Explainer<'a> {
    placement: &'a Placement,
    answers: Answers<'a>,
    pub device_of: Vec<DeviceIndex>,
    preference: Vec<DeviceIndex>,
    /// The names under which the nodes were measured, and how much larger this graph is than that one.
    keys: Vec<String>,
    scale: f64,
}

impl<'a> Explainer<'a> {
    pub fn new(placement: &'a Placement) -> Self {
        let (graph, measurements) = (placement.stage.graph(), placement.measurements.as_ref());
        Self {
            answers: Answers::new(&placement.devices, graph, &placement.layout.exclusions),
            device_of: placement.layout.device_of(),
            preference: placement.devices.preference(),
            keys: measurements.map_or_else(Vec::new, |_| work::node_keys(graph)),
            scale: measurements.map_or(1.0, |measurements| measurements.scale_to(graph)),
            placement,
        }
    }

    /// Whether a node is on the host because each device that the user put before it declined.
    pub fn fell_back(&self, node: NodeId) -> bool {
        let host = self.placement.devices.host;
        let mut before = self.preference.iter().take_while(|&&device| device != host).peekable();
        self.device_of[node] == host
            && self.answers.graph[node].origin.pin.is_none()
            && before.peek().is_some()
            && before.all(|&device| !self.answers.allows(device, node))
    }

    pub fn reason(&self, node: NodeId) -> String {
        let device = self.device_of[node];
        let is_alone = || self.preference.iter().all(|&other| other == device || !self.answers.allows(other, node));
        let reason = match (self.placement.policy, &self.placement.measurements) {
            _ if self.answers.graph[node].origin.pin.is_some() => "pinned",
            _ if self.fell_back(node) => "fallback: the devices before it declined",
            (Policy::Priority, _) => "the first device that takes it",
            _ if is_alone() => "the only device that takes it",
            (_, None) => "chosen without measuring",
            (Policy::Latency, _) => "the fastest placement measured",
            (Policy::Throughput, _) => "the most runs a second measured",
        };
        let in_parts = if self.answers.of(device)[node] == Support::AsParts { ", as its parts" } else { "" };
        format!("{reason}{in_parts}")
    }

    /// The answer of each other device that was named, or that was weighed as the last resort.
    pub fn declined(&self, node: NodeId) -> BTreeMap<DeviceId, String> {
        let devices = &self.placement.devices;
        let others = self.preference.iter().filter(|&&device| device != self.device_of[node]);
        let answer = |&device: &DeviceIndex| {
            let objection = || Some(format!("supported, but {}", self.objection(node, device)?));
            Some((devices.id(device).clone(), self.answers.refusal(device, node).map(String::from).or_else(objection)?))
        };
        others.filter_map(answer).collect()
    }

    /// Why a node is not on a device that takes it.
    fn objection(&self, node: NodeId, device: DeviceIndex) -> Option<String> {
        let is_named = device < self.placement.devices.listed;
        if self.answers.graph[node].origin.pin.is_some() {
            return is_named.then(|| "the node is pinned".into());
        }
        let Some(measurements) = self.placement.measurements.as_deref() else {
            return is_named.then(|| "later in the order".into());
        };
        if let Some(dismissal) = &measurements.dismissals[device] {
            return Some(dismissal.clone());
        }
        let is_replica = |choice: &crate::placement::Choice| choice.order.first() == Some(&device);
        if measurements.choices.len() > 1 && measurements.choices.iter().any(is_replica) {
            return Some("it runs a replica of its own".into());
        }
        self.slower(measurements, node, device).or_else(|| is_named.then(|| "no faster when timed whole".into()))
    }

    fn slower(&self, measurements: &Measurements, node: NodeId, device: DeviceIndex) -> Option<String> {
        let seconds = measurements.seconds.get(&self.keys[node])?;
        // A node that was fused away has no time of its own to compare.
        let here = self.scale * seconds[self.device_of[node]].filter(|&seconds| seconds > 0.0)?;
        let there = self.scale * seconds[device]?;
        if there > NOTABLE * here {
            return Some(format!("{} slower", times(there / here)));
        }
        let with_copies = (there + self.detour(measurements, node, device))
            / (here + self.detour(measurements, node, self.device_of[node]));
        (with_copies > NOTABLE).then(|| format!("{} slower with the copies", times(with_copies)))
    }

    /// The copies and the launch that a node needs on a device, if its neighbours stay where they are.
    fn detour(&self, measurements: &Measurements, node: NodeId, device: DeviceIndex) -> f64 {
        let (graph, links) = (self.answers.graph, &measurements.links);
        let crossing = |from: Option<DeviceIndex>, to: Option<DeviceIndex>, bytes: usize| match (from, to) {
            _ if from == to => 0.0,
            (Some(from), Some(to)) => measurements.hand_overs[from][to].of(bytes) + links[to].launch,
            (None, Some(to)) => links[to].write.of(bytes) + links[to].launch,
            (from, None) => from.map_or(0.0, |from| links[from].read.of(bytes)),
        };
        let operands = graph[node].inputs.iter().filter(|&&input| graph.constant(input).is_none());
        let copy_in = |&input| {
            crossing(
                graph.producer(input).map(|producer| self.device_of[producer]),
                Some(device),
                graph.ty(input).bytes(),
            )
        };
        let result = graph[node].output;
        let reader = graph.consumers(result).first().map(|&reader| self.device_of[reader]);
        operands.map(copy_in).sum::<f64>() + crossing(Some(device), reader, graph.ty(result).bytes())
    }
}
