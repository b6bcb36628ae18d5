//! The plans that the stages of one family of shapes share.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::stage::{Home, Replicas};
use crate::Result;
use crate::measuring::REACH;
use crate::placement::StageGraph;
use crate::planning::Planner;
use crate::runtime::{Fit, Plan};

/// How many sets of plans one family keeps.
const MAX_TEMPLATES: usize = 64;

/// Plans that were made for some instance of a stage, from which those of other instances are evaluated.
#[derive(Default)]
pub(super) struct Templates {
    /// The latest first.
    kept: Mutex<Vec<(Home, Arc<Replicas>)>>,
    filled: OnceLock<()>,
}

impl Templates {
    /// The plans that suit an instance best, if any do, and how well.
    pub fn find(&self, planner: &Planner, home: Home, losses: usize) -> Option<(Arc<Replicas>, Fit)> {
        let stage = &*planner.stage;
        let mut templates = self.kept.lock().clone();
        // The nearest is the likeliest to fit. A compiled file's plan for these very shapes also repeats its results.
        templates.sort_by_cached_key(|(_, replicas)| distance(replicas.symbols(), stage.symbols()).to_bits());
        let mut best = None;
        for (_, replicas) in templates.into_iter().filter(|(own, replicas)| *own == home && replicas.losses == losses) {
            let fits = replicas.plans.iter().map(|plan| fit(plan, stage).filter(|_| planner.has_room_in(plan)));
            match fits.collect::<Option<Vec<_>>>().and_then(|fits| fits.into_iter().max()) {
                Some(Fit::Near) => return Some((replicas, Fit::Near)),
                Some(Fit::Far) => best = best.or(Some((replicas, Fit::Far))),
                None => {}
            }
        }
        best
    }

    pub fn all(&self) -> Vec<Arc<Replicas>> {
        self.kept.lock().iter().map(|(_, replicas)| replicas.clone()).collect()
    }

    /// The first time that it is called, takes up plans that were saved.
    pub fn fill_once(&self, restore: impl FnOnce() -> Vec<Replicas>) {
        self.filled.get_or_init(|| restore().into_iter().for_each(|replicas| self.add(None, &Arc::new(replicas))));
    }

    /// Keeps plans for other instances, unless some device needs fixed shapes.
    pub fn add(&self, home: Home, replicas: &Arc<Replicas>) {
        if replicas.plans.iter().all(Plan::serves_families) {
            let mut templates = self.kept.lock();
            templates.insert(0, (home, replicas.clone()));
            let kept = templates.len().min(MAX_TEMPLATES);
            let _dropped = templates.split_off(kept);
            // Freeing a plan can wait on its device.
            drop(templates);
        }
    }

    /// Compiles the placements of `template` again for the instance that `planner` has, and keeps those plans.
    ///
    /// If that fails, `template` is dropped, so that the next request plans for itself and can get round the failure.
    pub fn add_like(&self, template: &Arc<Replicas>, planner: &Planner, home: Home) {
        if matches!(self.find(planner, home, template.losses), Some((_, Fit::Near))) {
            return;
        }
        let like = |plan: &Plan| {
            let mut new = planner.restore(&plan.placement.layout, &[])?;
            new.room.clone_from(&plan.room);
            Some(plan.placement.measurements.iter().fold(new, Plan::backed_by))
        };
        match template.plans.iter().map(like).collect() {
            // Its weights may have been placed anew meanwhile.
            Some(_) if !self.all().iter().any(|kept| Arc::ptr_eq(kept, template)) => {}
            Some(plans) => self.add(home, &Arc::new(Replicas::new(plans, planner.policy, template.losses))),
            None => self.kept.lock().retain(|(_, kept)| !Arc::ptr_eq(kept, template)),
        }
    }

    /// Drops the plans that were made before a device was lost, or all of them if `losses` is `None`.
    pub fn forget_unless(&self, losses: Option<usize>) {
        let _old: Vec<_> = self.kept.lock().extract_if(.., |(_, replicas)| Some(replicas.losses) != losses).collect();
    }
}

/// The product of the factors by which the symbols differ. Positive floats sort as their bits do.
fn distance(first: &[i64], second: &[i64]) -> f64 {
    let size = |symbol: i64| (symbol as f64).abs().max(0.5);
    first.iter().zip(second).map(|(&a, &b)| (size(a) / size(b)).max(size(b) / size(a))).product()
}

/// A placement that was measured is trusted only as far as its measurements are.
fn fit(plan: &Plan, stage: &StageGraph) -> Option<Fit> {
    let is_in_reach =
        plan.placement.measurements.is_none() || distance(plan.placement.stage.symbols(), stage.symbols()) <= REACH;
    plan.fit(stage.symbols()).filter(|_| is_in_reach)
}

/// Each of `template`'s plans, for another instance of their stage.
pub(super) fn instantiate(template: &Replicas, stage: &Arc<StageGraph>) -> Result<Option<Vec<Plan>>> {
    template.plans.iter().map(|plan| plan.instantiate(stage)).collect()
}
