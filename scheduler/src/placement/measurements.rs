//! What measuring one stage found.

use std::collections::HashMap;

use abreast_graph::Graph;
use serde::{Deserialize, Serialize};

use super::{Choice, Costs, Link, Rate};
use crate::devices::DeviceSet;
use crate::work;

/// In terms that hold for other input shapes too.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Measurements {
    /// The size of the graph that was measured, by [`work::of_node`].
    pub work: f64,
    /// The winner; under the throughput policy, each replica, the fastest first.
    pub choices: Vec<Choice>,
    pub links: Vec<Link>,
    /// See [`Costs::hand_overs`].
    pub hand_overs: Vec<Vec<Rate>>,
    /// By [`work::node_keys`], each node's time on each device where it is known.
    pub seconds: HashMap<String, Vec<Option<f64>>>,
    /// For each device that was not timed whole, why not.
    pub dismissals: Vec<Option<String>>,
    /// The devices whose results differed from the host's, and how.
    pub wrong: Vec<(usize, String)>,
    pub timings: Vec<Timing>,
}

/// One placement, timed whole.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Timing {
    pub label: String,
    pub seconds: f64,
    pub chosen: bool,
}

impl Measurements {
    /// The measurements, scaled to the size of `graph`. What was never measured costs nothing.
    pub fn costs(&self, graph: &Graph, devices: &DeviceSet) -> Costs {
        let (scale, keys) = (self.scale_to(graph), work::node_keys(graph));
        let on = |device: usize| {
            let known = keys.iter().map(|key| self.seconds.get(key).and_then(|seconds| seconds[device]));
            known.map(|seconds| scale * seconds.unwrap_or(0.0)).collect()
        };
        Costs {
            links: self.links.clone(),
            hand_overs: self.hand_overs.clone(),
            hardware: devices.hardware(),
            seconds: (0..self.links.len()).map(on).collect(),
        }
    }

    pub fn scale_to(&self, graph: &Graph) -> f64 {
        work::of_nodes(graph).iter().sum::<f64>() / self.work
    }

    /// Whether one that was read from a file speaks of this many devices throughout.
    pub fn is_sound(&self, devices: usize) -> bool {
        let in_range =
            |choice: &Choice| choice.order.iter().chain(choice.nodes.values()).all(|&device| device < devices);
        let lengths = self.seconds.values().map(Vec::len).chain(self.hand_overs.iter().map(Vec::len));
        let lengths = lengths.chain([self.links.len(), self.hand_overs.len(), self.dismissals.len()]);
        !self.choices.is_empty()
            && self.wrong.iter().all(|(device, _)| *device < devices)
            && self.choices.iter().all(in_range)
            && lengths.into_iter().all(|len| len == devices)
    }
}

/// A factor, as in `1.4×` or `12×`.
pub(crate) fn times(factor: f64) -> String {
    format!("{factor:.digits$}×", digits = usize::from(factor < 9.95))
}
