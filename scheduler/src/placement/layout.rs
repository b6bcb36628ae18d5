//! What has been decided for one graph.

use std::sync::{Arc, OnceLock};

use abreast_graph::{Graph, Source};
use serde::{Deserialize, Serialize};

use super::{Exclusion, Measurements, Partition};
use crate::Policy;
use crate::devices::{DeviceIndex, DeviceSet};

/// A simplified graph, and the nodes that the interpreter computes after it.
pub(crate) struct StageGraph {
    /// As it was simplified, with its family's example as its shapes.
    example: Arc<Graph>,
    symbols: Vec<i64>,
    /// With this instance's shapes. A run that takes its plan from another instance never needs it.
    own: OnceLock<Option<Graph>>,
    pub on_host: Arc<[Arc<Source>]>,
    /// For each output, its [aliased input](Graph::aliased_input).
    pub aliases: Arc<[Option<usize>]>,
}

impl StageGraph {
    pub fn new(graph: Graph, on_host: &[Arc<Source>]) -> Self {
        let symbols = graph.family().example().to_vec();
        let aliases = (0..graph.outputs().len()).map(|output| graph.aliased_input(output)).collect();
        Self { example: Arc::new(graph), symbols, own: OnceLock::from(None), on_host: on_host.into(), aliases }
    }

    /// The stage for other values of its symbols, if they are of its graph's family.
    pub fn instantiate(&self, symbols: &[i64]) -> Option<Self> {
        self.example.family().instance(symbols)?;
        let (example, on_host, aliases) = (self.example.clone(), self.on_host.clone(), self.aliases.clone());
        Some(Self { example, symbols: symbols.to_vec(), own: OnceLock::new(), on_host, aliases })
    }

    /// Whether it can update some input in place, as a decoder does its KV cache.
    pub fn has_caches(&self) -> bool {
        self.aliases.iter().any(Option::is_some)
    }

    pub fn symbols(&self) -> &[i64] {
        &self.symbols
    }

    pub fn graph(&self) -> &Graph {
        self.own.get_or_init(|| self.example.at(&self.symbols)).as_ref().unwrap_or(&self.example)
    }

    /// The same nodes and values as [`graph`](Self::graph) has, for a caller that reads no shape.
    pub fn structure(&self) -> &Graph {
        &self.example
    }
}

/// What runs where, and in which order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// In an order in which they can run.
    pub partitions: Vec<Partition>,
    /// Whether a partition starts while those before it, on other devices, are still running.
    pub concurrent: bool,
    pub exclusions: Vec<Exclusion>,
    /// Whether a lack of room kept some node from a device.
    #[serde(default)]
    pub is_crowded: bool,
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

/// All that a report needs to know of one graph. It holds nothing on a device.
#[derive(Clone)]
pub(crate) struct Placement {
    pub devices: Arc<DeviceSet>,
    pub stage: Arc<StageGraph>,
    pub policy: Policy,
    pub layout: Arc<Layout>,
    /// Why it was chosen, if it was measured.
    pub measurements: Option<Arc<Measurements>>,
}
