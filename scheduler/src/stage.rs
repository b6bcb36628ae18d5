//! One graph of a model, and the plans that run it at present.

use std::sync::Arc;

use abreast_graph::{Graph, Source};
use parking_lot::{Condvar, Mutex, RwLock};

use crate::Policy;
use crate::plan::Plan;
use crate::planner::Planner;
use crate::roster::Roster;

/// Runs at once on one replica: while one computes, one copies in and one copies out.
pub(crate) const PIPELINE_DEPTH: usize = 3;

/// A simplified graph, and the nodes that the interpreter computes after it.
pub(crate) struct StageGraph {
    pub graph: Graph,
    pub on_host: Vec<Arc<Source>>,
}

pub(crate) struct Stage {
    /// Held while planning, so that one thread does it for all.
    pub planner: Mutex<Planner>,
    /// `None` until it can be measured, which takes real inputs, and after a device has failed.
    pub team: RwLock<Option<Arc<Team>>>,
}

impl Stage {
    pub fn new(roster: &Arc<Roster>, graph: StageGraph, policy: Policy) -> Self {
        Self { planner: Mutex::new(Planner::new(roster, &Arc::new(graph), policy)), team: RwLock::default() }
    }

    /// Its plans, unless a device has been lost since they were made.
    pub fn current_team(&self, roster: &Roster) -> Option<Arc<Team>> {
        self.team.read().as_ref().filter(|team| team.losses == roster.losses()).cloned()
    }
}

/// The plans of one stage: one, or under the throughput policy its replicas, the fastest first.
pub(crate) struct Team {
    pub plans: Vec<Plan>,
    losses: usize,
    /// How many more runs each plan may have, if that is limited.
    free_seats: Option<Mutex<Vec<usize>>>,
    freed: Condvar,
    replica_of_seat: Vec<usize>,
}

/// The right to run one of a team's plans.
pub(crate) struct Seat<'a> {
    team: &'a Team,
    pub replica: usize,
}

impl Team {
    pub fn new(plans: Vec<Plan>, policy: Policy, losses: usize) -> Self {
        let seats: Option<Vec<usize>> = (policy == Policy::Throughput).then(|| plans.iter().map(seats).collect());
        let numbered = seats.iter().flatten().enumerate();
        let replica_of_seat = numbered.flat_map(|(replica, &count)| std::iter::repeat_n(replica, count)).collect();
        Self { plans, losses, free_seats: seats.map(Mutex::new), freed: Condvar::new(), replica_of_seat }
    }

    /// How many runs at once keep its devices busy.
    pub fn runs_at_once(&self) -> usize {
        self.replica_of_seat.len().max(1)
    }

    /// A plan that has room for another run, waiting for one if need be: that of the numbered seat if it
    /// has, and else the fastest.
    pub fn take_seat(&self, usual: Option<usize>) -> Seat<'_> {
        let Some(free_seats) = &self.free_seats else { return Seat { team: self, replica: 0 } };
        let usual = usual.and_then(|seat| self.replica_of_seat.get(seat).copied());
        let mut free = free_seats.lock();
        loop {
            if let Some(replica) = usual.into_iter().chain(0..free.len()).find(|&replica| free[replica] > 0) {
                free[replica] -= 1;
                return Seat { team: self, replica };
            }
            self.freed.wait(&mut free);
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        if let Some(free_seats) = &self.team.free_seats {
            free_seats.lock()[self.replica] += 1;
            self.team.freed.notify_one();
        }
    }
}

/// On the host's cores alone there is no copy to hide, and a second run would only fight the first.
fn seats(plan: &Plan) -> usize {
    let mut devices: Vec<_> = plan.steps.iter().map(|step| step.device).collect();
    devices.sort_unstable();
    devices.dedup();
    match devices[..] {
        [] => 1,
        [only] if plan.placement.roster.uses_host_cores(only) => 1,
        _ => PIPELINE_DEPTH.max(devices.len()),
    }
}
