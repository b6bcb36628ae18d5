//! From a choice of devices, and their answers, to a device for each node.

mod footprint;
mod layers;
mod layout;
mod measurements;
mod partition;
mod search;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use abreast_graph::{Graph, NodeId, Source};
use abreast_hal::Support;
use serde::{Deserialize, Serialize};

pub(crate) use self::footprint::Footprint;
use self::footprint::{Offer, Tally};
pub(crate) use self::layout::{Layout, Placement, StageGraph};
pub(crate) use self::measurements::{Measurements, Timing, times};
pub(crate) use self::partition::{Partition, partition};
pub(crate) use self::search::{Costs, Flow, Goal, Link, Rate, Search, timeline};
use crate::devices::{DeviceIndex, DeviceSet};
use crate::{Error, Refusal, Result, work};

/// Why no device but the host takes what the interpreter computes.
pub(crate) const ONLY_ON_HOST: &str = "it runs only on the host, between graphs";

/// Where a stage's nodes should go, in terms that hold for any input shapes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Choice {
    /// A node goes to the first of these that takes it, unless `nodes` has any.
    pub order: Vec<DeviceIndex>,
    /// By [`work::node_keys`]. A node that is missing goes with its first operand.
    pub nodes: HashMap<String, DeviceIndex>,
}

impl Choice {
    pub fn in_order(order: Vec<DeviceIndex>) -> Self {
        Self { order, nodes: HashMap::new() }
    }

    /// `device` first, and then the user's order.
    pub fn preferring(device: DeviceIndex, devices: &DeviceSet) -> Self {
        let others = devices.preference().into_iter().filter(|&other| other != device);
        Self::in_order([device].into_iter().chain(others).collect())
    }
}

/// Something that overrules a device's own answer: a failure, or a lack of room.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Exclusion {
    pub device: DeviceIndex,
    /// `None` for every node.
    pub nodes: Option<Vec<NodeId>>,
    pub reason: String,
}

/// What each device says of each node. A device is asked when a node first comes to it.
pub(crate) struct Answers<'a> {
    pub devices: &'a DeviceSet,
    pub graph: &'a Graph,
    exclusions: &'a [Exclusion],
    by_device: Vec<OnceCell<Vec<Support>>>,
}

impl<'a> Answers<'a> {
    pub fn new(devices: &'a DeviceSet, graph: &'a Graph, exclusions: &'a [Exclusion]) -> Self {
        Self { devices, graph, exclusions, by_device: vec![OnceCell::new(); devices.all.len()] }
    }

    pub fn of(&self, device: DeviceIndex) -> &[Support] {
        self.by_device[device].get_or_init(|| {
            let exclusions = || self.exclusions.iter().filter(|exclusion| exclusion.device == device);
            if let Some(whole) = exclusions().find(|exclusion| exclusion.nodes.is_none()) {
                return vec![Support::No(whole.reason.clone()); self.graph.nodes().len()];
            }
            let mut answers = self.devices.all[device].survey(self.graph);
            for exclusion in exclusions() {
                for &node in exclusion.nodes.iter().flatten() {
                    answers[node] = Support::No(exclusion.reason.clone());
                }
            }
            answers
        })
    }

    pub fn refusal(&self, device: DeviceIndex, node: NodeId) -> Option<&str> {
        if let Support::No(reason) = &self.of(device)[node] { Some(reason) } else { None }
    }

    /// Whether a device takes a node, and no pin keeps it away.
    pub fn allows(&self, device: DeviceIndex, node: NodeId) -> bool {
        self.graph[node].origin.pin.is_none_or(|pin| pin == device) && self.refusal(device, node).is_none()
    }

    /// The devices among which there is something to decide. The last resort is one only if it is needed.
    pub fn contenders(&self, is_memory_tight: bool) -> Vec<DeviceIndex> {
        let free = || (0..self.graph.nodes().len()).filter(|&node| self.graph[node].origin.pin.is_none());
        let is_needed =
            || is_memory_tight || free().any(|node| (0..self.devices.listed).all(|device| !self.allows(device, node)));
        let mut devices = self.devices.preference();
        if devices.len() > 1 {
            devices.retain(|&device| device < self.devices.listed || is_needed());
        }
        if devices.len() > 1 {
            devices.retain(|&device| free().any(|node| self.allows(device, node)));
        }
        devices
    }
}

/// A device for each node, and the nodes for which a device had no room.
pub(crate) struct Placed {
    pub device_of: Vec<DeviceIndex>,
    pub crowded_out: Vec<Exclusion>,
}

pub(crate) fn place(
    answers: &Answers,
    on_host: &[Arc<Source>],
    choice: &Choice,
    footprint: Option<&Footprint>,
) -> Result<Placed> {
    let (graph, devices) = (answers.graph, answers.devices);
    let mut placer = Placer {
        answers,
        tally: footprint.map(|footprint| footprint.tally(graph)),
        crowded_out: vec![Vec::new(); devices.all.len()],
    };
    let keys = if choice.nodes.is_empty() { Vec::new() } else { work::node_keys(graph) };
    let mut device_of = vec![devices.host; graph.nodes().len()];
    let mut refusals = Vec::new();
    let offer = if choice.nodes.is_empty() { Offer::InOrder } else { Offer::Chosen };
    // Pinned nodes have nowhere else to go, so they have the first call on memory.
    for node in 0..device_of.len() {
        let Some(pin) = graph[node].origin.pin else { continue };
        device_of[node] = pin;
        if !placer.offer(node, pin, Offer::LastResort) {
            refusals.push(placer.refusal(node, &[pin]));
        }
    }
    for node in (0..device_of.len()).filter(|&node| graph[node].origin.pin.is_none()) {
        let with_operand = || graph[node].inputs.iter().find_map(|&input| Some(device_of[graph.producer(input)?]));
        let wish = keys.get(node).and_then(|key| choice.nodes.get(key).copied().or_else(with_operand));
        let candidates =
            || wish.filter(|wish| choice.order.contains(wish)).into_iter().chain(choice.order.iter().copied());
        let first = candidates().find(|&device| placer.offer(node, device, offer));
        match first.or_else(|| candidates().find(|&device| placer.offer(node, device, Offer::LastResort))) {
            Some(device) => device_of[node] = device,
            None => refusals.push(placer.refusal(node, &choice.order)),
        }
    }
    refusals.extend(on_host.iter().filter_map(|source| interpreter_refusal(devices, source)));
    refusals.dedup();
    if !refusals.is_empty() {
        return Err(Error::Unplaced(refusals));
    }
    let crowded = placer.crowded_out.into_iter().enumerate().map(|(device, mut nodes)| {
        nodes.retain(|&node| device_of[node] != device);
        nodes.dedup();
        (!nodes.is_empty()).then(|| Exclusion { device, nodes: Some(nodes), reason: no_room(devices, device) })
    });
    Ok(Placed { crowded_out: crowded.flatten().collect(), device_of })
}

struct Placer<'a> {
    answers: &'a Answers<'a>,
    tally: Option<Tally<'a>>,
    crowded_out: Vec<Vec<NodeId>>,
}

impl Placer<'_> {
    fn offer(&mut self, node: NodeId, device: DeviceIndex, offer: Offer) -> bool {
        if self.answers.refusal(device, node).is_some() {
            return false;
        }
        let has_room = self.tally.as_mut().is_none_or(|tally| tally.admit(node, device, offer));
        if !has_room {
            self.crowded_out[device].push(node);
        }
        has_room
    }

    fn refusal(&self, node: NodeId, asked: &[DeviceIndex]) -> Refusal {
        let Answers { graph, devices, .. } = self.answers;
        let reason = |device| self.answers.refusal(device, node).map_or_else(|| no_room(devices, device), String::from);
        Refusal {
            node: graph[node].to_string(),
            pinned: graph[node].origin.pin.is_some(),
            reasons: asked.iter().map(|&device| (devices.id(device).clone(), reason(device))).collect(),
        }
    }
}

pub(crate) fn no_room(devices: &DeviceSet, device: DeviceIndex) -> String {
    match devices.limits[device] {
        Some(limit) => format!("no room in its {:.1} MiB of memory", limit.bytes as f64 / f64::from(1 << 20)),
        None => "no room in its memory".into(),
    }
}

/// Why a node that the interpreter computes may not run on the host.
fn interpreter_refusal(devices: &DeviceSet, source: &Arc<Source>) -> Option<Refusal> {
    let pin = devices.pin_of(std::slice::from_ref(source));
    let allowed = pin.map_or_else(|| devices.preference(), |pin| vec![pin]);
    let reasons = allowed.iter().map(|&device| (devices.id(device).clone(), ONLY_ON_HOST.into()));
    (!allowed.contains(&devices.host)).then(|| Refusal {
        node: source.to_string(),
        pinned: pin.is_some(),
        reasons: reasons.collect(),
    })
}
