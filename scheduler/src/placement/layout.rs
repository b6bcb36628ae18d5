//! What has been decided for one graph.

use std::sync::Arc;

use abreast_graph::{Graph, Source};
use serde::{Deserialize, Serialize};

use super::{Exclusion, Measurements, Partition};
use crate::Policy;
use crate::devices::{DeviceIndex, DeviceSet};

/// A simplified graph, and the nodes that the interpreter computes after it.
pub(crate) struct StageGraph {
    pub graph: Graph,
    pub on_host: Vec<Arc<Source>>,
}

/// What runs where, and in which order.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// In an order in which they can run.
    pub partitions: Vec<Partition>,
    /// Whether a partition starts while those before it, on other devices, are still running.
    pub concurrent: bool,
    pub exclusions: Vec<Exclusion>,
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
pub(crate) struct Placement {
    pub devices: Arc<DeviceSet>,
    pub stage: Arc<StageGraph>,
    pub policy: Policy,
    pub layout: Layout,
    /// Why it was chosen, if it was measured.
    pub measurements: Option<Arc<Measurements>>,
}
