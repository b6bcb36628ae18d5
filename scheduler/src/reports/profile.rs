//! Where a run's time goes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::Source;
use abreast_hal::{DeviceId, StepTime};

use crate::Report;

/// The times of one run. A loop's body is timed once.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// The plan that was timed.
    pub report: Report,
    /// Each partition that a device ran.
    pub partitions: Vec<PartitionTime>,
}

/// One partition's times, by the host's clock.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PartitionTime {
    /// Its position in [`Report::partitions`].
    pub partition: usize,
    /// Where it ran.
    pub device: DeviceId,
    /// When it began, since the run did. The host's own work between stages is left out.
    pub start: Duration,
    /// Copying its inputs to the device.
    pub copy_in: Duration,
    /// From its submission to its end.
    pub run: Duration,
    /// Copying its results from the device.
    pub copy_out: Duration,
    /// Each kernel, by the device's clock, in a run of their own. None, if the device has no clock.
    pub kernels: Vec<StepTime>,
}

impl PartitionTime {
    /// When it ended.
    pub fn end(&self) -> Duration {
        self.start + self.copy_in + self.run + self.copy_out
    }
}

/// The time of one of the model's own nodes on one device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NodeTime {
    /// The node, or `None` for kernels that only serve the back end, such as changes of layout.
    pub node: Option<Arc<Source>>,
    /// The nodes that were fused into its kernels, whose time can't be told from its own.
    pub fused: Vec<Arc<Source>>,
    /// Where it ran.
    pub device: DeviceId,
    /// What the back end calls its kernels.
    pub kernels: Vec<String>,
    /// By the device's clock.
    pub duration: Duration,
}

impl Profile {
    /// Each kernel's time, given to the first of the nodes whose work it does. The slowest come first.
    pub fn by_node(&self) -> Vec<NodeTime> {
        let (mut times, mut positions) = (Vec::<NodeTime>::new(), HashMap::new());
        for PartitionTime { device, kernels, .. } in &self.partitions {
            for kernel in kernels {
                let node = kernel.sources.first();
                let position = *positions.entry((node, device)).or_insert(times.len());
                if position == times.len() {
                    let (node, device) = (node.cloned(), device.clone());
                    times.push(NodeTime {
                        node,
                        fused: Vec::new(),
                        device,
                        kernels: Vec::new(),
                        duration: Duration::ZERO,
                    });
                }
                let time = &mut times[position];
                time.duration += kernel.duration;
                time.kernels.push(kernel.label.clone());
                for other in kernel.sources.iter().filter(|&other| Some(other) != node) {
                    time.fused.extend((!time.fused.contains(other)).then(|| other.clone()));
                }
            }
        }
        times.sort_by_key(|time| std::cmp::Reverse(time.duration));
        times
    }
}
