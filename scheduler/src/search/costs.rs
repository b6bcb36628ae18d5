//! The model of the devices: what computing, launching and copying take, in seconds.

use abreast_graph::NodeId;
use serde::{Deserialize, Serialize};

use crate::roster::DeviceIndex;

/// The cost of one copy.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rate {
    pub latency: f64,
    pub per_byte: f64,
}

impl Rate {
    pub fn of(self, bytes: usize) -> f64 {
        self.latency + self.per_byte * bytes as f64
    }
}

/// What using a device costs, whatever it computes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Link {
    /// Starting a partition and learning that it has ended.
    pub launch: f64,
    pub write: Rate,
    pub read: Rate,
}

pub(crate) struct Costs {
    pub links: Vec<Link>,
    /// See [`Roster::hardware`](crate::roster::Roster::hardware).
    pub hardware: Vec<usize>,
    /// For each device, each node's time there: infinite if it can't go there.
    pub seconds: Vec<Vec<f64>>,
}

impl Costs {
    pub fn devices(&self) -> usize {
        self.links.len()
    }

    pub fn allows(&self, device: DeviceIndex, node: NodeId) -> bool {
        self.seconds[device][node].is_finite()
    }

    /// Taking a tensor from one device to another, through the host.
    pub fn crossing(&self, from: DeviceIndex, to: DeviceIndex, bytes: usize) -> f64 {
        self.links[from].read.of(bytes) + self.links[to].write.of(bytes)
    }
}
