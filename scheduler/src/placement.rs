//! The `priority` policy: each node goes to the first device that takes it.

use std::sync::Arc;

use abreast_graph::{Graph, NodeId, Source};
use abreast_hal::{Device, Support};

use crate::{Error, NodePattern, Options, Refusal, Result};

/// A position in [`Roster::devices`].
pub(crate) type DeviceIndex = usize;

/// Every device that a session may use, numbered.
pub(crate) struct Roster {
    /// Those that the user listed, in order; then the host and those that only pins name.
    pub(crate) devices: Vec<Device>,
    pub(crate) host: DeviceIndex,
    listed: usize,
    fallback: bool,
    pins: Vec<(NodePattern, DeviceIndex)>,
}

/// Where one node runs, and why.
pub(crate) struct Decision {
    pub(crate) device: DeviceIndex,
    pub(crate) reason: Reason,
    pub(crate) as_parts: bool,
    pub(crate) declined: Vec<(DeviceIndex, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reason {
    Preferred,
    Pinned,
    Fallback,
}

/// Why no device but the host takes what the interpreter computes.
const ONLY_ON_HOST: &str = "it runs only on the host, between graphs";

impl Roster {
    pub(crate) fn new(options: &Options) -> Self {
        let mut devices = Vec::new();
        let mut number = |device: &Device| {
            devices.iter().position(|known| known == device).unwrap_or_else(|| {
                devices.push(device.clone());
                devices.len() - 1
            })
        };
        let listed = options.devices.iter().map(&mut number).max().map_or(0, |last| last + 1);
        let host = number(&options.host);
        let pins = options.pins.iter().map(|pin| (pin.nodes.clone(), number(&pin.device))).collect();
        Self { devices, host, listed, fallback: options.fallback, pins }
    }

    /// The device to which the work of these nodes is pinned.
    pub(crate) fn pin_of(&self, sources: &[Arc<Source>]) -> Option<DeviceIndex> {
        let matching = self.pins.iter().filter(|(pattern, _)| sources.iter().any(|source| pattern.matches(source)));
        matching.max_by_key(|(pattern, _)| matches!(pattern, NodePattern::Name(_))).map(|(_, device)| *device)
    }

    /// A decision for each node of `graph`, then for each of `on_host`.
    pub(crate) fn place(&self, graph: &Graph, on_host: &[Arc<Source>]) -> Result<Vec<Decision>> {
        let in_graph = |node: NodeId| {
            let answer = |device: DeviceIndex| self.devices[device].supports(graph, node);
            self.decide(graph[node].origin.pin, answer, &graph[node])
        };
        let interpreted = |source: &Arc<Source>| {
            let answer = |device| if device == self.host { Support::Yes } else { Support::No(ONLY_ON_HOST.into()) };
            self.decide(self.pin_of(std::slice::from_ref(source)), answer, source)
        };
        let (mut decisions, mut refusals) = (Vec::new(), Vec::new());
        for outcome in (0..graph.nodes().len()).map(in_graph).chain(on_host.iter().map(interpreted)) {
            match outcome {
                Ok(decision) => decisions.push(decision),
                Err(refusal) if refusals.last() == Some(&refusal) => {}
                Err(refusal) => refusals.push(refusal),
            }
        }
        if refusals.is_empty() { Ok(decisions) } else { Err(Error::Unplaced(refusals)) }
    }

    fn decide(
        &self,
        pin: Option<DeviceIndex>,
        answer: impl Fn(DeviceIndex) -> Support,
        node: &dyn std::fmt::Display,
    ) -> Result<Decision, Refusal> {
        let listed = (0..self.listed).map(|device| (device, Reason::Preferred));
        let last_resort = (self.fallback && self.host >= self.listed).then_some((self.host, Reason::Fallback));
        let unpinned = listed.chain(last_resort).filter(|_| pin.is_none());
        let mut declined = Vec::new();
        for (device, reason) in pin.map(|device| (device, Reason::Pinned)).into_iter().chain(unpinned) {
            match answer(device) {
                Support::No(why) => declined.push((device, why)),
                support => {
                    let fell_back = device == self.host && !declined.is_empty();
                    let reason = if fell_back { Reason::Fallback } else { reason };
                    return Ok(Decision { device, reason, as_parts: support == Support::AsParts, declined });
                }
            }
        }
        let reasons = declined.into_iter().map(|(device, why)| (self.devices[device].id().clone(), why)).collect();
        Err(Refusal { node: node.to_string(), pinned: pin.is_some(), reasons })
    }
}
