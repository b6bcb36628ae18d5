//! The stages that have been bound, within a bound on their memory.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::bind::{Operand, Wiring};
use super::task::Site;
use crate::constant::{Constant, ConstantId};
use crate::graph::Graph;
use crate::tensor::TensorType;

/// How many bindings of one stage are kept.
const MAX_BINDINGS: usize = 32;

/// What may be kept beside the latest binding of each stage.
const MAX_EXTRA_BYTES: usize = 256 << 20;

/// About what a node takes in its graph, its plan and a back end's kernels together.
const NODE_BYTES: usize = 1536;

/// A smaller constant is part of [`NODE_BYTES`].
const LEAST_COUNTED_BYTES: usize = 512;

/// An estimate of the memory that a binding holds.
pub(super) struct Footprint {
    own_bytes: usize,
    /// These are counted once, however many bindings share them.
    constants: HashMap<ConstantId, usize>,
}

impl Footprint {
    pub fn of(graph: &Graph, wiring: &Wiring) -> Self {
        let step_operands = wiring.steps.iter().flat_map(|step| step.inputs.iter().flatten().chain(&step.captures));
        let held_bytes = |operand: &Operand| match operand {
            Operand::Constant(value) => value.tensor_type().map_or(0, TensorType::bytes),
            _ => 0,
        };
        let wiring_bytes: usize = step_operands.chain(&wiring.results).map(held_bytes).sum();
        Self { own_bytes: graph.nodes().len() * NODE_BYTES + wiring_bytes, constants: constant_bytes(graph) }
    }

    fn total(&self) -> usize {
        self.constants.values().fold(self.own_bytes, |total, &bytes| total.saturating_add(bytes))
    }
}

/// What each constant takes: a back end's copy of those that the graph reads, and the host's of those in their recipes.
fn constant_bytes(graph: &Graph) -> HashMap<ConstantId, usize> {
    let is_counted = |constant: &&Constant| constant.ty().bytes() >= LEAST_COUNTED_BYTES;
    let mut unvisited: Vec<_> = graph.values.iter().filter_map(|value| value.constant()).filter(is_counted).collect();
    let mut bytes: HashMap<_, _> =
        unvisited.iter().map(|constant| (constant.id(), constant.ty().bytes() + constant.held_bytes())).collect();
    while let Some(constant) = unvisited.pop() {
        for operand in constant.recipe().into_iter().flat_map(|(_, operands)| operands).filter(is_counted) {
            if let Entry::Vacant(entry) = bytes.entry(operand.id()) {
                entry.insert(operand.held_bytes());
                unvisited.push(operand);
            }
        }
    }
    bytes
}

struct Kept<S> {
    stage: Arc<S>,
    footprint: Footprint,
    total_bytes: usize,
    last_used: u64,
}

/// Drops the least recently used bindings first, but never the last of a stage, so its weights stay on their devices.
pub(super) struct StageCache<S> {
    /// The most recently used first.
    sites: HashMap<Site, VecDeque<Kept<S>>>,
    /// How many bindings hold each constant, and what it was counted as.
    holders: HashMap<ConstantId, (usize, usize)>,
    bytes: u128,
    clock: u64,
}

impl<S> Default for StageCache<S> {
    fn default() -> Self {
        Self { sites: HashMap::new(), holders: HashMap::new(), bytes: 0, clock: 0 }
    }
}

impl<S> StageCache<S> {
    pub fn find(&mut self, site: Site, serves: impl Fn(&S) -> bool) -> Option<Arc<S>> {
        let kept = self.sites.get_mut(&site)?;
        let position = kept.iter().position(|kept| serves(&kept.stage))?;
        kept.make_contiguous()[..=position].rotate_right(1);
        self.clock += 1;
        kept[0].last_used = self.clock;
        Some(kept[0].stage.clone())
    }

    /// Returns the stages that had to go.
    pub fn insert(&mut self, site: Site, stage: Arc<S>, footprint: Footprint) -> Vec<Arc<S>> {
        self.bytes += footprint.own_bytes as u128;
        for (&id, &bytes) in &footprint.constants {
            let (holders, _) = self.holders.entry(id).or_insert_with(|| {
                self.bytes += bytes as u128;
                (0, bytes)
            });
            *holders += 1;
        }
        self.clock += 1;
        let kept = self.sites.entry(site).or_default();
        kept.push_front(Kept { stage, total_bytes: footprint.total(), footprint, last_used: self.clock });

        let mut evicted = Vec::new();
        if kept.len() > MAX_BINDINGS {
            evicted.extend(self.evict_oldest_of(site));
        }
        let latest: u128 = self.sites.values().map(|kept| kept[0].total_bytes as u128).sum();
        while self.bytes > latest + MAX_EXTRA_BYTES as u128
            && let Some(site) = self.site_of_oldest_spare()
        {
            evicted.extend(self.evict_oldest_of(site));
        }
        evicted
    }

    fn site_of_oldest_spare(&self) -> Option<Site> {
        let with_spares = self.sites.iter().filter(|(_, kept)| kept.len() > 1);
        with_spares.min_by_key(|(_, kept)| kept.back().map(|oldest| oldest.last_used)).map(|(site, _)| *site)
    }

    fn evict_oldest_of(&mut self, site: Site) -> Option<Arc<S>> {
        let Kept { stage, footprint, .. } = self.sites.get_mut(&site)?.pop_back()?;
        self.bytes -= footprint.own_bytes as u128;
        for id in footprint.constants.into_keys() {
            match self.holders.entry(id) {
                Entry::Occupied(last) if last.get().0 == 1 => self.bytes -= last.remove().1 as u128,
                entry => _ = entry.and_modify(|(holders, _)| *holders -= 1),
            }
        }
        Some(stage)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::DataType;

    fn footprint(own_bytes: usize, constants: &[(u8, usize)]) -> Footprint {
        let id = |key| Constant::from_reader(TensorType::new(DataType::U8, [1]), [key; 16], |_| Ok(())).id();
        Footprint { own_bytes, constants: constants.iter().map(|&(key, bytes)| (id(key), bytes)).collect() }
    }

    #[test]
    fn shared_weights_count_once_and_the_rest_is_bounded_in_bytes() {
        let (mut cache, weights) = (StageCache::default(), (0, 4 * MAX_EXTRA_BYTES));
        let mut insert = |site, number: u8, own_bytes, table_bytes| {
            let footprint = footprint(own_bytes, &[weights, (number, table_bytes)]);
            Vec::from_iter(cache.insert((site, 0), Arc::new(number), footprint).into_iter().map(|evicted| *evicted))
        };
        let quarter = MAX_EXTRA_BYTES / 4;
        assert!((1..=5).all(|number| insert(0, number, quarter / 2, quarter / 2).is_empty()));
        assert_eq!(insert(0, 6, quarter, 0), [1]);
        assert_eq!(insert(0, 7, 0, 100 * quarter), [2]);
        assert_eq!(insert(0, 8, 0, 0), [3, 4, 5, 6, 7]);
    }
}
