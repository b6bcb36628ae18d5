//! Keeping a model's weights and caches on the same devices in all its plans.
//!
//! A prompt and a token have different plans. If each were placed by itself, a layer could be on two devices at once, with
//! its weights on both and its KV cache moving between them. So the first plan says where the weights are, and later plans
//! follow it for as long as they fit.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use abreast_graph::{Constant, ConstantId, Graph, Node, Op};
use parking_lot::Mutex;

use super::family::Templates;
use super::stage::{Stage, StagePlans};
use crate::devices::DeviceIndex;
use crate::placement::{Measurements, Placement};
use crate::runtime::{Few, Plan};

/// A constant of no more elements than this is a setting, which many nodes may have in common.
const SMALL: usize = 64;

/// Constants that depend on the input shapes keep coming, so the record starts anew at this size.
const MAX_WEIGHTS: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Residency {
    leader: Mutex<Option<Leader>>,
    holders: Mutex<Holders>,
}

/// What later plans follow.
struct Leader {
    is_binding: bool,
    order: Vec<DeviceIndex>,
    measurements: Option<Arc<Measurements>>,
    devices_of: HashMap<ConstantId, Few<DeviceIndex>>,
}

/// Where an earlier plan would have a graph's nodes.
pub(super) struct Precedent {
    /// Whether it must be followed: the model is split for lack of room, or it has a cache whose place was a choice.
    pub is_binding: bool,
    pub order: Vec<DeviceIndex>,
    pub device_of: Vec<DeviceIndex>,
    pub measurements: Option<Arc<Measurements>>,
}

/// Everything that keeps plans, and so memory on the devices.
#[derive(Default)]
struct Holders {
    all: Vec<(Weak<StagePlans>, Weak<Templates>)>,
    /// Those that have gone are removed when there are this many.
    limit: usize,
}

impl Residency {
    /// Notes where a plan has its weights.
    pub fn note(&self, plan: &Plan) {
        let Placement { devices, stage, layout, measurements, .. } = &*plan.placement;
        let is_binding = layout.is_crowded || (stage.has_caches() && (measurements.is_some() || plan.room.is_some()));
        let mut leader = self.leader.lock();
        leader.take_if(|leader| (is_binding && !leader.is_binding) || leader.devices_of.len() > MAX_WEIGHTS);
        let leader = leader.get_or_insert_with(|| Leader {
            is_binding,
            order: measurements.as_ref().map_or_else(|| devices.preference(), |all| all.choices[0].order.clone()),
            measurements: measurements.clone(),
            devices_of: HashMap::new(),
        });
        for (node, device) in stage.structure().nodes().iter().zip(layout.device_of()) {
            for weight in weights(stage.structure(), node) {
                let holders = leader.devices_of.entry(weight.id()).or_default();
                holders.extend((!holders.contains(&device)).then_some(device));
            }
        }
    }

    /// `None` unless most of the graph's weights are on devices already.
    pub fn precedent(&self, graph: &Graph) -> Option<Precedent> {
        let leader = self.leader.lock();
        let Leader { is_binding, order, measurements, devices_of } = leader.as_ref()?;
        let (mut known_bytes, mut other_bytes, mut all_holders) = (0, 0, Vec::new());
        for node in graph.nodes() {
            let largest = weights(graph, node).max_by_key(|weight| weight.ty().bytes());
            let holders = largest.and_then(|weight| devices_of.get(&weight.id()));
            *if holders.is_some() { &mut known_bytes } else { &mut other_bytes } +=
                largest.map_or(0, |weight| weight.ty().bytes());
            all_holders.push(holders);
        }
        // A node stays on the device of the one before it, unless its weights are elsewhere.
        let mut device = all_holders.iter().flatten().next()?[0];
        let follow = |holders: Option<&Few<DeviceIndex>>| {
            device = holders.filter(|holders| !holders.contains(&device)).map_or(device, |holders| holders[0]);
            device
        };
        let device_of = all_holders.into_iter().map(follow).collect();
        (known_bytes >= other_bytes).then(|| Precedent {
            is_binding: *is_binding,
            order: order.clone(),
            device_of,
            measurements: measurements.clone(),
        })
    }

    /// Notes a stage that has plans.
    pub fn register(&self, stage: &Stage) {
        let mut holders = self.holders.lock();
        if holders.all.len() >= holders.limit {
            holders.all.retain(|(plans, _)| plans.strong_count() > 0);
            holders.limit = 2 * holders.all.len() + 16;
        }
        let templates = stage.templates.as_ref().map_or_else(Weak::new, Arc::downgrade);
        holders.all.push((Arc::downgrade(&stage.replicas), templates));
    }

    /// Drops every plan, so that the weights can be placed anew.
    pub fn release(&self) {
        *self.leader.lock() = None;
        let holders = std::mem::take(&mut self.holders.lock().all);
        for (plans, templates) in holders {
            let _dropped = plans.upgrade().map(|plans| std::mem::take(&mut *plans.write()));
            templates.upgrade().iter().for_each(|templates| templates.forget_unless(None));
        }
    }

    /// Drops the command lists that were recorded on buffers which are no longer used, and so frees those.
    pub fn sweep(&self) {
        let holders = self.holders.lock().all.clone();
        for (plans, templates) in holders {
            let mut all = templates.upgrade().map(|templates| templates.all()).unwrap_or_default();
            all.extend(plans.upgrade().iter().flat_map(|plans| plans.read().clone()).map(|(_, replicas)| replicas));
            all.iter().flat_map(|replicas| &replicas.plans).for_each(Plan::forget_dead_lanes);
        }
    }
}

/// A node's large constants, as the model stores them.
fn weights<'a>(graph: &'a Graph, node: &'a Node) -> impl Iterator<Item = &'a Constant> {
    let stored = |mut constant: &'a Constant| {
        while let Some((Op::Reshape(_) | Op::Transpose(_), [source])) = constant.recipe() {
            constant = source;
        }
        constant
    };
    let constants = node.inputs.iter().filter_map(|&input| graph.constant(input));
    constants.filter(|constant| constant.ty().elements() > SMALL).map(stored)
}
