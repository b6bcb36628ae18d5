//! A plan in the user's terms: where each node runs, and why.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use abreast_graph::Source;
use abreast_hal::DeviceId;
use serde::Serialize;

use crate::placement::{Decision, Reason};
use crate::plan::Placement;

/// Where each node runs, and why. The nodes are those left after simplifying.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// In running order.
    pub partitions: Vec<PartitionReport>,
    /// Bytes copied in one run between the host and any other device, inputs and outputs included.
    pub transfer_bytes: usize,
    /// How many nodes run on the host because the devices before it declined them.
    pub fallback_nodes: usize,
    /// Every node.
    pub nodes: Vec<NodeReport>,
}

/// Nodes that one device runs as one graph.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionReport {
    /// Where they run.
    pub device: DeviceId,
    /// Their names in [`Report::nodes`].
    pub nodes: Vec<String>,
}

/// One node's placement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeReport {
    /// The name of the model's node that it mainly stands for, with `#2` and so on to keep it unique.
    pub name: String,
    /// Its operator.
    pub op: String,
    /// The model's nodes whose work it does.
    pub sources: Vec<String>,
    /// Where it runs.
    pub device: DeviceId,
    /// Why there.
    pub reason: String,
    /// What each device that was asked first said.
    pub declined: BTreeMap<DeviceId, String>,
}

impl Report {
    /// The stages of one run, in order.
    pub(crate) fn of(stages: &[Arc<Placement>]) -> Self {
        let (mut report, mut names) = (Self::default(), HashSet::new());
        for stage in stages {
            let device_id = |device: usize| stage.roster.devices[device].id().clone();
            let in_graph = stage.graph.nodes().iter().map(|node| (node.op.name(), &node.origin.sources[..]));
            let on_host = stage.on_host.iter().map(|source| (&source.op_type[..], std::slice::from_ref(source)));
            let first = report.nodes.len();
            for ((op, sources), decision) in in_graph.chain(on_host).zip(&stage.decisions) {
                report.fallback_nodes += usize::from(decision.reason == Reason::Fallback);
                report.nodes.push(NodeReport {
                    name: unique(sources.first().map_or(op, |source| &source.name), &mut names),
                    op: op.into(),
                    sources: sources.iter().map(|source: &Arc<Source>| source.name.clone()).collect(),
                    device: device_id(decision.device),
                    reason: explain(decision),
                    declined: decision.declined.iter().map(|(device, why)| (device_id(*device), why.clone())).collect(),
                });
            }
            let interpreted = (stage.roster.host, (stage.graph.nodes().len()..stage.decisions.len()).collect());
            let partitions = stage.partitions.iter().map(|partition| (partition.device, partition.nodes.clone()));
            for (device, nodes) in partitions.chain([interpreted]).filter(|(_, nodes)| !nodes.is_empty()) {
                let nodes = nodes.into_iter().map(|node| report.nodes[first + node].name.clone()).collect();
                report.partitions.push(PartitionReport { device: device_id(device), nodes });
            }
            report.transfer_bytes += stage.transfer_bytes;
        }
        report
    }

    /// How many nodes run on each device that has any, in order of first use.
    pub fn nodes_by_device(&self) -> Vec<(&DeviceId, usize)> {
        let mut counts: Vec<(&DeviceId, usize)> = Vec::new();
        for partition in &self.partitions {
            match counts.iter_mut().find(|(device, _)| **device == partition.device) {
                Some((_, count)) => *count += partition.nodes.len(),
                None => counts.push((&partition.device, partition.nodes.len())),
            }
        }
        counts
    }
}

fn unique(name: &str, taken: &mut HashSet<String>) -> String {
    if taken.insert(name.into()) {
        return name.into();
    }
    // Doubling, then halving, finds a free number without trying every one that an unrolled node has taken.
    let is_taken = |number: usize| taken.contains(&format!("{name}#{number}"));
    let (mut used, mut free) = (1, 2);
    while is_taken(free) {
        (used, free) = (free, 2 * free);
    }
    while free - used > 1 {
        let middle = used.midpoint(free);
        *(if is_taken(middle) { &mut used } else { &mut free }) = middle;
    }
    let numbered = format!("{name}#{free}");
    taken.insert(numbered.clone());
    numbered
}

fn explain(decision: &Decision) -> String {
    let reason = match decision.reason {
        Reason::Preferred => "the first device that takes it",
        Reason::Pinned => "pinned",
        Reason::Fallback => "fallback: the devices before it declined",
    };
    if decision.as_parts { format!("{reason}, as its parts") } else { reason.into() }
}
