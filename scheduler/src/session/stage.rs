//! One graph of a model, and the plans that run it at present.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex, RwLock};

use super::family::Templates;
use crate::Policy;
use crate::devices::{DeviceIndex, DeviceSet};
use crate::placement::StageGraph;
use crate::planning::Planner;
use crate::runtime::{PIPELINE_DEPTH, Plan};

/// The device that holds a run's inputs and so comes first, if it is not the session's own choice.
pub(super) type Home = Option<DeviceIndex>;

/// A stage's plans, for each home that its runs have had.
pub(super) type StagePlans = RwLock<Vec<(Home, Arc<Replicas>)>>;

/// One instance of a stage's graph.
pub(super) struct Stage {
    pub graph: Arc<StageGraph>,
    /// Shared by all the instances, if the graph has symbols.
    pub templates: Option<Arc<Templates>>,
    /// Held while planning, so that one thread does it for all.
    pub planner: Mutex<Planner>,
    /// Empty until it can be measured, which takes real inputs, and after a device has failed.
    pub replicas: Arc<StagePlans>,
}

impl Stage {
    pub fn new(devices: &Arc<DeviceSet>, graph: StageGraph, policy: Policy) -> Self {
        let (templates, graph) = ((!graph.symbols().is_empty()).then(Arc::default), Arc::new(graph));
        let planner = Mutex::new(Planner::new(devices, &graph, policy));
        Self { graph, templates, planner, replicas: Arc::default() }
    }

    /// The stage for other values of its graph's symbols, with no plans yet.
    pub fn instantiate(&self, devices: &Arc<DeviceSet>, policy: Policy, symbols: &[i64]) -> Option<Self> {
        let graph = Arc::new(self.graph.instantiate(symbols)?);
        let planner = Mutex::new(Planner::new(devices, &graph, policy));
        Some(Self { graph, templates: self.templates.clone(), planner, replicas: Arc::default() })
    }

    /// Its plans, unless a device has been lost since they were made.
    pub fn current(&self, devices: &DeviceSet, home: Home) -> Option<Arc<Replicas>> {
        let is_current = |(own, replicas): &&(Home, Arc<Replicas>)| *own == home && replicas.losses == devices.losses();
        self.replicas.read().iter().find(is_current).map(|(_, replicas)| replicas.clone())
    }

    /// Drops the chosen plans, which may wait on their devices, without holding up other runs.
    pub fn forget(&self, is_chosen: impl Fn(Home) -> bool) {
        let _old: Vec<_> = self.replicas.write().extract_if(.., |(home, _)| is_chosen(*home)).collect();
    }
}

/// The plans of one stage: one, or under the throughput policy several, the fastest first.
pub(super) struct Replicas {
    pub plans: Vec<Plan>,
    pub losses: usize,
    /// If they were made for very different shapes, how many jobs the replanner had finished by then.
    pub provisional_since: Option<usize>,
    /// How many more runs each plan may have, if that is limited.
    permits: Option<Mutex<Vec<usize>>>,
    returned: Condvar,
    replica_of_worker: Vec<usize>,
}

/// The right to run one of the plans.
pub(super) struct ReplicaPermit<'a> {
    replicas: &'a Replicas,
    pub replica: usize,
}

impl Replicas {
    pub fn new(plans: Vec<Plan>, policy: Policy, losses: usize) -> Self {
        let permits: Option<Vec<usize>> = (policy == Policy::Throughput).then(|| plans.iter().map(permits).collect());
        let numbered = permits.iter().flatten().enumerate();
        let replica_of_worker = numbered.flat_map(|(replica, &count)| std::iter::repeat_n(replica, count)).collect();
        Self {
            plans,
            losses,
            provisional_since: None,
            permits: permits.map(Mutex::new),
            returned: Condvar::new(),
            replica_of_worker,
        }
    }

    /// The instance of their stage that they are for.
    pub fn symbols(&self) -> &[i64] {
        self.plans[0].placement.stage.symbols()
    }

    /// How many runs at once keep its devices busy.
    pub fn runs_at_once(&self) -> usize {
        self.replica_of_worker.len().max(1)
    }

    /// Waits for a plan that has room for another run. A worker passes its own index, so that it keeps to one replica
    /// while that has room. Any other run takes the fastest that has.
    pub fn acquire(&self, worker: Option<usize>) -> ReplicaPermit<'_> {
        let Some(permits) = &self.permits else { return ReplicaPermit { replicas: self, replica: 0 } };
        let usual = worker.and_then(|worker| self.replica_of_worker.get(worker).copied());
        let mut free = permits.lock();
        loop {
            if let Some(replica) = usual.into_iter().chain(0..free.len()).find(|&replica| free[replica] > 0) {
                free[replica] -= 1;
                return ReplicaPermit { replicas: self, replica };
            }
            self.returned.wait(&mut free);
        }
    }
}

impl Drop for ReplicaPermit<'_> {
    fn drop(&mut self) {
        if let Some(permits) = &self.replicas.permits {
            permits.lock()[self.replica] += 1;
            self.replicas.returned.notify_one();
        }
    }
}

/// On the host's cores alone there is no copy to hide, and a second run would only compete with the first.
fn permits(plan: &Plan) -> usize {
    let mut devices: Vec<_> = plan.steps.iter().map(|step| step.device).collect();
    devices.sort_unstable();
    devices.dedup();
    match devices[..] {
        [] => 1,
        [only] if plan.placement.devices.uses_host_cores(only) => 1,
        _ => PIPELINE_DEPTH.max(devices.len()),
    }
}
