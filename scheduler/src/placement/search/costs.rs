//! The model of the devices: what computing, launching and copying take, in seconds.

use abreast_graph::NodeId;
use serde::{Deserialize, Serialize};

use crate::devices::DeviceIndex;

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
    /// Bringing it one of the caller's inputs.
    pub write: Rate,
    /// Giving the caller one of its results.
    pub read: Rate,
}

pub(crate) struct Costs {
    pub links: Vec<Link>,
    /// From each device to each other, what handing a tensor over costs.
    pub hand_overs: Vec<Vec<Rate>>,
    /// See [`DeviceSet::hardware`](crate::devices::DeviceSet::hardware).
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

    /// Taking a tensor from one device to another.
    pub fn crossing(&self, from: DeviceIndex, to: DeviceIndex, bytes: usize) -> f64 {
        self.hand_overs[from][to].of(bytes)
    }

    /// The hand-overs of devices that each copy to and from the host, for pairs that have not been measured.
    pub fn through_host(links: &[Link]) -> Vec<Vec<Rate>> {
        let both = |read: Rate, write: Rate| Rate {
            latency: read.latency + write.latency,
            per_byte: read.per_byte + write.per_byte,
        };
        links.iter().map(|from| links.iter().map(|to| both(from.read, to.write)).collect()).collect()
    }
}
