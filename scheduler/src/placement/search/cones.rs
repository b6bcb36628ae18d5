//! Branches: a node's cone is all that is computed only for its sake.

use abreast_graph::NodeId;

use super::{Costs, Flow};
use crate::devices::DeviceIndex;

/// The post-dominator tree, whose root stands for the end of the run.
pub(super) struct Cones {
    /// For each node, and last for the root.
    children: Vec<Vec<NodeId>>,
}

impl Cones {
    pub fn new(flow: &Flow) -> Self {
        let root = flow.len();
        let (mut parent, mut children) = (vec![root; root], vec![Vec::new(); root + 1]);
        for node in (0..root).rev() {
            // A parent comes later than its child, so the earlier of two climbs until they meet.
            let meet = |mut a: NodeId, mut b: NodeId| {
                while a != b {
                    (a, b) = (parent[a.min(b)], a.max(b));
                }
                a
            };
            let uses = flow.readers(node).iter().copied().chain(flow.is_output[node].then_some(root));
            parent[node] = uses.reduce(meet).unwrap_or(root);
            children[parent[node]].push(node);
        }
        Self { children }
    }

    pub fn of(&self, node: NodeId) -> Vec<NodeId> {
        let (mut cone, mut visited) = (vec![node], 0);
        while let Some(&member) = cone.get(visited) {
            cone.extend(&self.children[member]);
            visited += 1;
        }
        cone
    }

    /// A placement in which, wherever branches meet, each has gone to the device that would finish it soonest.
    pub fn spread(&self, flow: &Flow, costs: &Costs, start: &[DeviceIndex]) -> Vec<DeviceIndex> {
        // What each cone takes on each device, with the nodes that can't go there left where they are.
        let mut weights = vec![vec![0.0; flow.len()]; costs.devices()];
        for (device, weights) in weights.iter_mut().enumerate() {
            for node in 0..flow.len() {
                let own = costs.seconds[if costs.allows(device, node) { device } else { start[node] }][node];
                weights[node] = own + self.children[node].iter().map(|&child| weights[child]).sum::<f64>();
            }
        }
        let (mut device_of, mut joins) = (start.to_vec(), vec![flow.len()]);
        while let Some(join) = joins.pop() {
            // A child with several uses is a stem that the branches share.
            let is_branch = |&child: &NodeId| flow.readers(child).len() + usize::from(flow.is_output[child]) == 1;
            let (mut branches, stems): (Vec<_>, Vec<_>) = self.children[join].iter().copied().partition(is_branch);
            joins.extend(stems);
            branches.sort_by(|&a, &b| weights[start[b]][b].total_cmp(&weights[start[a]][a]));
            let mut loads = vec![0.0; costs.devices()];
            for (rank, branch) in branches.into_iter().enumerate() {
                let home = start[branch];
                let end_on = |device: DeviceIndex| {
                    let there_and_back = costs.crossing(home, device, flow.bytes[branch])
                        + costs.crossing(device, home, flow.bytes[branch]);
                    let detour = there_and_back + costs.links[device].launch + 2.0 * costs.links[home].launch;
                    loads[costs.hardware[device]] + weights[device][branch] + if device == home { 0.0 } else { detour }
                };
                let devices = (0..costs.devices()).filter(|&device| rank > 0 && costs.allows(device, branch));
                let device = devices.min_by(|&a, &b| end_on(a).total_cmp(&end_on(b))).unwrap_or(home);
                loads[costs.hardware[device]] = end_on(device);
                if device == home {
                    joins.push(branch);
                } else {
                    self.of(branch)
                        .into_iter()
                        .filter(|&node| costs.allows(device, node))
                        .for_each(|node| device_of[node] = device);
                }
            }
        }
        device_of
    }
}
