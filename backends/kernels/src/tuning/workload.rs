//! An executable as the tuner sees it: its distinct operations, and how often it has run.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};

use abreast_hal::Result;

use super::table::Table;
use crate::graph::{Addresses, Executable};
use crate::operation::hash_of;
use crate::{Choice, Command, Driver, Operation, Problem};

pub(crate) struct Workload<D: Driver> {
    pub executable: Executable<D>,
    pub(super) groups: Vec<Group<D>>,
    /// For each step, the position of its group, if it has a method to choose.
    group_of: Vec<Option<u32>>,
    /// The same for every shape of one model, or of one part of it.
    pub(super) family: u64,
    /// The same for the shapes of a family whose problems all fall in the same buckets.
    pub(super) bucket: u64,
    /// The choices of the blob that it was imported from, which no tuning changes.
    pub pinned: Option<Arc<Table>>,
    /// Whether the application has tuned it explicitly.
    pub(super) is_prepared: AtomicBool,
    pub(super) runs: AtomicU64,
}

/// The steps whose operations are equal. They always have the same method.
pub(super) struct Group<D: Driver> {
    pub operation: Arc<D::Native>,
    pub problem: Problem,
    pub steps: usize,
}

impl<D: Driver> Workload<D> {
    pub fn new(executable: Executable<D>, pinned: Option<Arc<Table>>) -> Self {
        let (mut groups, mut group_of) = (Vec::<Group<D>>::new(), Vec::new());
        let mut latest_by_problem = HashMap::<Problem, usize>::new();
        for operation in executable.operations() {
            group_of.push(operation.map(|operation| {
                let problem = operation.problem();
                let group = latest_by_problem.entry(problem).or_insert(groups.len());
                if groups.get(*group).is_none_or(|group| group.operation != *operation) {
                    *group = groups.len();
                    groups.push(Group { operation: operation.clone(), problem, steps: 0 });
                }
                groups[*group].steps += 1;
                *group as u32
            }));
        }
        // Sums, since which steps are equal can depend on the shape.
        let (mut family, mut bucket) = (0u64, 0u64);
        for Group { problem, steps, .. } in &groups {
            family = family.wrapping_add(problem.kind.wrapping_mul(*steps as u64));
            bucket = bucket.wrapping_add(hash_of((problem.kind, problem.bucket)).wrapping_mul(*steps as u64));
        }
        Self { executable, groups, group_of, family, bucket, pinned, is_prepared: false.into(), runs: 0.into() }
    }

    /// One command for each step that a run on these addresses needs, given a choice for each group.
    pub fn commands(&self, addresses: &Addresses<D>, choices: &[Choice<D>]) -> Result<Vec<Command<D>>> {
        let mut commands = Vec::with_capacity(self.group_of.len());
        for step in self.executable.steps_for(addresses) {
            let choice = self.group_of[step].map(|group| &choices[group as usize]);
            commands.push(self.executable.command(step, choice, addresses)?);
        }
        Ok(commands)
    }

    /// The positions of a group's steps.
    pub(super) fn steps_of(&self, group: usize) -> impl Iterator<Item = usize> {
        (0..self.group_of.len()).filter(move |&step| self.group_of[step] == Some(group as u32))
    }

    pub(super) fn work(&self) -> f64 {
        self.groups.iter().map(|group| group.problem.work as f64 * group.steps as f64).sum()
    }
}
