//! The stages that have been bound, within a bound on their memory.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::Value;
use super::bind::{Operand, Wiring};
use super::history::History;
use super::pattern::Symbols;
use super::stage::{Binding, Stage};
use super::task::{Site, Task};
use crate::constant::{Constant, ConstantId};
use crate::graph::Graph;
use crate::tensor::TensorType;

/// How many bindings of one stage are kept.
const MAX_BINDINGS: usize = 32;

/// What may be kept beside the latest binding of each stage.
const MAX_EXTRA_BYTES: usize = 256 << 20;

/// About what a node takes in its graph, its plan and a back end's kernels together.
const NODE_BYTES: usize = 1536;

/// What all the instances of bindings may take together.
const MAX_INSTANCE_BYTES: usize = 32 << 20;
/// About what an instance takes, and what it takes for each node of its graph as that was bound.
const INSTANCE_BYTES: usize = 8 << 10;
const INSTANCE_NODE_BYTES: usize = 64;
/// A smaller constant is part of [`NODE_BYTES`].
const LEAST_COUNTED_BYTES: usize = 512;

/// An estimate of the memory that a binding holds.
pub(super) struct Footprint {
    own_bytes: usize,
    instance_bytes: usize,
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
        let nodes = graph.nodes().len();
        Self {
            own_bytes: nodes * NODE_BYTES + wiring_bytes,
            instance_bytes: INSTANCE_BYTES + nodes * INSTANCE_NODE_BYTES,
            constants: constant_bytes(graph),
        }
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

/// A binding, as the stage for its example, and its other instances.
pub(super) struct Kept<P> {
    number: u64,
    example: Arc<Stage<P>>,
    instances: HashMap<Symbols, KeptInstance<P>>,
    footprint: Footprint,
    total_bytes: usize,
    last_used: u64,
}

struct KeptInstance<P> {
    stage: Arc<Stage<P>>,
    /// Whether it has been used again since it joined the queue.
    was_reused: bool,
}

/// An instance's site, its binding's number and its symbols.
type InstanceKey = (Site, u64, Symbols);

pub(super) enum Lookup<P> {
    Kept(Arc<Stage<P>>),
    /// The bindings whose patterns the arguments fit, with the values of their symbols.
    Candidates(Vec<(Arc<Binding<P>>, Symbols)>),
}

/// Drops the least recently used bindings first, but never the last of a stage, so its weights stay on their devices.
pub(super) struct StageCache<P> {
    /// The most recently used first.
    sites: HashMap<Site, VecDeque<Kept<P>>>,
    histories: HashMap<Site, History>,
    /// How many bindings hold each constant, and what it was counted as.
    holders: HashMap<ConstantId, (usize, usize)>,
    bytes: u128,
    /// Every instance, the oldest first. One that has been reused goes to the back rather than away.
    queue: VecDeque<InstanceKey>,
    instance_bytes: usize,
    clock: u64,
}

impl<P> Default for StageCache<P> {
    fn default() -> Self {
        let (sites, histories, holders, queue) = Default::default();
        Self { sites, histories, holders, queue, bytes: 0, instance_bytes: 0, clock: 0 }
    }
}

impl<P> StageCache<P> {
    pub fn find(&mut self, task: &Arc<Task>, arguments: &[Value]) -> Lookup<P> {
        let mut candidates = Vec::new();
        let Some(all) = self.sites.get_mut(&task.site()) else { return Lookup::Candidates(candidates) };
        self.clock += 1;
        for (position, kept) in all.iter_mut().enumerate() {
            let binding = &kept.example.binding;
            let Some(symbols) = binding.symbols_in(task, arguments) else { continue };
            let stage = if symbols[..] == *binding.family.example() {
                kept.example.clone()
            } else if let Some(instance) = kept.instances.get_mut(&symbols) {
                instance.was_reused = true;
                instance.stage.clone()
            } else {
                candidates.push((binding.clone(), symbols));
                continue;
            };
            kept.last_used = self.clock;
            all.make_contiguous()[..=position].rotate_right(1);
            return Lookup::Kept(stage);
        }
        Lookup::Candidates(candidates)
    }

    pub fn history(&mut self, site: Site) -> &mut History {
        self.histories.entry(site).or_default()
    }

    pub fn latest_plan(&self, site: Site) -> Option<Arc<P>> {
        Some(self.sites.get(&site)?.front()?.example.plan.clone())
    }

    /// Keeps an instance, if its binding is still kept. Returns the instances that had to go.
    pub fn insert_instance(&mut self, site: Site, symbols: &[i64], stage: &Arc<Stage<P>>) -> Vec<Arc<Stage<P>>> {
        let Some(all) = self.sites.get_mut(&site) else { return Vec::new() };
        let is_own = |kept: &Kept<P>| Arc::ptr_eq(&kept.example.binding, &stage.binding);
        let Some(position) = all.iter().position(is_own) else { return Vec::new() };
        all.make_contiguous()[..=position].rotate_right(1);
        let kept = &mut all[0];
        kept.last_used = self.clock;
        let instance = KeptInstance { stage: stage.clone(), was_reused: false };
        if let Some(twin) = kept.instances.insert(symbols.into(), instance) {
            return vec![twin.stage];
        }
        self.instance_bytes += kept.footprint.instance_bytes;
        self.queue.push_back((site, kept.number, symbols.into()));
        let mut evicted = Vec::new();
        while self.instance_bytes > MAX_INSTANCE_BYTES
            && let Some(oldest) = self.evict_oldest_instance()
        {
            evicted.push(oldest);
        }
        evicted
    }

    fn evict_oldest_instance(&mut self) -> Option<Arc<Stage<P>>> {
        loop {
            let (site, number, symbols) = self.queue.pop_front()?;
            let kept = self.sites.get_mut(&site)?.iter_mut().find(|kept| kept.number == number)?;
            if std::mem::take(&mut kept.instances.get_mut(&symbols)?.was_reused) {
                self.queue.push_back((site, number, symbols));
                continue;
            }
            self.instance_bytes -= kept.footprint.instance_bytes;
            return kept.instances.remove(&symbols).map(|instance| instance.stage);
        }
    }

    /// Keeps a new binding. Returns those that had to go.
    pub fn insert(&mut self, site: Site, example: Arc<Stage<P>>, footprint: Footprint) -> Vec<Kept<P>> {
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
        kept.push_front(Kept {
            number: self.clock,
            example,
            instances: HashMap::new(),
            total_bytes: footprint.total(),
            footprint,
            last_used: self.clock,
        });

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

    fn evict_oldest_of(&mut self, site: Site) -> Option<Kept<P>> {
        let kept = self.sites.get_mut(&site)?.pop_back()?;
        self.queue.retain(|(_, number, _)| *number != kept.number);
        let footprint = &kept.footprint;
        self.instance_bytes -= kept.instances.len() * footprint.instance_bytes;
        self.bytes -= footprint.own_bytes as u128;
        for &id in footprint.constants.keys() {
            match self.holders.entry(id) {
                Entry::Occupied(last) if last.get().0 == 1 => self.bytes -= last.remove().1 as u128,
                entry => _ = entry.and_modify(|(holders, _)| *holders -= 1),
            }
        }
        Some(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::program::pattern::Pattern;
    use crate::program::task::Body;
    use crate::tensor::DataType;

    fn footprint(own_bytes: usize, constants: &[(u8, usize)]) -> Footprint {
        let id = |key| Constant::from_reader(TensorType::new(DataType::U8, [1]), [key; 16], |_| Ok(())).id();
        let constants = constants.iter().map(|&(key, bytes)| (id(key), bytes)).collect();
        Footprint { own_bytes, instance_bytes: MAX_INSTANCE_BYTES / 3, constants }
    }

    /// A stage of nothing, whose plan is a number.
    fn stage(number: u8) -> Arc<Stage<u8>> {
        let task = Arc::new(Task::new(Body::new(Vec::new()), Vec::new(), Vec::new(), Vec::new()));
        let (deciding, family, wiring, roles) = Default::default();
        let binding = Binding {
            task,
            pattern: Pattern(Vec::new()),
            deciding,
            family,
            wiring,
            roles,
            decision: None,
            plan: number.into(),
        };
        Arc::new(Stage { binding: Arc::new(binding), known: Vec::new(), clash: None, plan: number.into() })
    }

    #[test]
    fn the_oldest_instances_make_room_for_new_ones() {
        let (mut cache, example) = (StageCache::default(), stage(0));
        cache.insert((0, 0), example.clone(), footprint(0, &[]));
        let mut insert = |number: u8| {
            let instance =
                Stage { binding: example.binding.clone(), known: Vec::new(), clash: None, plan: number.into() };
            Vec::from_iter(
                cache.insert_instance((0, 0), &[number.into()], &instance.into()).iter().map(|old| *old.plan),
            )
        };
        assert!((1..=3).all(|number| insert(number).is_empty()));
        assert_eq!([insert(4), insert(5)], [[1], [2]]);
    }

    #[test]
    fn shared_weights_count_once_and_the_rest_is_bounded_in_bytes() {
        let (mut cache, weights) = (StageCache::default(), (0, 4 * MAX_EXTRA_BYTES));
        let mut insert = |site, number: u8, own_bytes, table_bytes| {
            let footprint = footprint(own_bytes, &[weights, (number, table_bytes)]);
            Vec::from_iter(
                cache.insert((site, 0), stage(number), footprint).iter().map(|evicted| *evicted.example.plan),
            )
        };
        let quarter = MAX_EXTRA_BYTES / 4;
        assert!((1..=5).all(|number| insert(0, number, quarter / 2, quarter / 2).is_empty()));
        assert_eq!(insert(0, 6, quarter, 0), [1]);
        assert_eq!(insert(0, 7, 0, 100 * quarter), [2]);
        assert_eq!(insert(0, 8, 0, 0), [3, 4, 5, 6, 7]);
    }
}
