//! Choosing each operation's method from what is known and loaded. It runs for every new shape, so it is kept cheap.

use std::collections::HashSet;
use std::sync::atomic::Ordering;

use abreast_hal::{Error, Result, try_in_parallel};

use super::table::{Quality, Row, Table};
use super::workload::{Group, Workload};
use super::{Tuner, Tuning};
use crate::compiler::Key;
use crate::{Choice, Driver, Method, Operation, Program};

/// A choice says little about sizes that differ from its own by more than this factor.
const FARTHEST_BORROWED: f64 = 4.0;

/// Whether a choice may be one of the vendor's libraries.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Libraries {
    Allowed,
    Excluded,
}

impl<D: Driver> Workload<D> {
    fn tuner(&self) -> &Tuner<D> {
        &self.executable.device.tuner
    }

    /// Whether its methods must not depend on which kernels happen to be loaded.
    pub(super) fn is_fixed(&self) -> bool {
        self.pinned.is_some() || self.tuner().options.tuning == Tuning::Off
    }

    /// A group's valid methods, the best first: those of the nearest tuned sizes, and then the usual ones.
    pub(super) fn ranking<'a>(
        &'a self,
        group: &'a Group<D>,
        tuned: &'a Table,
        libraries: Libraries,
    ) -> impl Iterator<Item = (Method, Program)> + 'a {
        let problem = &group.problem;
        let nearest = match &self.pinned {
            Some(pinned) => pinned.nearest(problem.kind, problem.sizes),
            None => tuned.nearest(problem.kind, problem.bucket).filter(|&(_, distance)| distance <= FARTHEST_BORROWED),
        };
        let (methods, is_exact) = nearest.map_or((&[][..], false), |(row, distance)| (&row.methods, distance == 1.0));
        let is_explicit = self.pinned.is_some() || self.is_prepared.load(Ordering::Relaxed);
        let tuned = methods.iter().copied().filter(move |method| !method.uses_library() || is_exact && is_explicit);
        let usual = std::iter::once_with(|| group.operation.usual_methods()).flatten();
        let allowed =
            tuned.chain(usual).filter(move |method| libraries == Libraries::Allowed || !method.uses_library());
        allowed.filter_map(|method| Some((method, group.operation.program(method)?)))
    }

    /// For each group, the best method whose kernel is loaded. It compiles only for a group that has none.
    pub fn choose(&self, libraries: Libraries) -> Result<Vec<Choice<D>>> {
        let (compiler, table) = (&self.executable.device.compiler, self.tuner().store.table());
        let considered = if self.is_fixed() { 1 } else { usize::MAX };
        let best_loaded = |group| {
            let mut ranking = self.ranking(group, &table, libraries).take(considered);
            ranking.find_map(|(method, program)| Some(Choice { method, kernel: compiler.find_program(&program)? }))
        };
        let choices: Vec<_> = self.groups.iter().map(best_loaded).collect();
        let lacking = self.groups.iter().zip(&choices).filter(|(_, choice)| choice.is_none());
        self.build(lacking.flat_map(|(group, _)| self.best_and_most_general(group, &table, libraries)))?;

        let no_method = || Error::Unsupported("an operation that has no method".into());
        let complete = |(group, choice): (_, Option<_>)| choice.or_else(|| best_loaded(group)).ok_or_else(no_method);
        self.groups.iter().zip(choices).map(complete).collect()
    }

    /// Whoever has to wait for one kernel gets the one that serves every size with it, so that no later size waits.
    fn best_and_most_general(&self, group: &Group<D>, tuned: &Table, libraries: Libraries) -> Vec<Program> {
        let mut programs = self.ranking(group, tuned, libraries).map(|(_, program)| program);
        programs.next().into_iter().chain(programs.last().filter(|_| self.pinned.is_none())).collect()
    }

    /// Builds kernels on every core, and gives their keys.
    fn build(&self, programs: impl Iterator<Item = Program>) -> Result<Vec<Key>> {
        let (device, programs) = (&self.executable.device, programs.collect::<HashSet<_>>());
        let build = |program| Ok(device.compiler.program(&device.driver, program, &|| {})?.key);
        try_in_parallel(usize::MAX, programs.iter(), build)
    }

    /// For a native blob: a table that gives the present choices at these sizes and a valid one at any other, and the
    /// keys of all their kernels.
    pub fn pin(&self) -> Result<(Table, Vec<Key>)> {
        let (mut table, mut programs) = (Table::default(), Vec::new());
        let tuned = self.tuner().store.table();
        for (group, choice) in self.groups.iter().zip(self.choose(Libraries::Allowed)?) {
            let Group { operation, problem, .. } = group;
            let mut methods = vec![choice.method];
            if choice.method.uses_library() {
                // For a machine that lacks the library.
                methods.extend(self.ranking(group, &tuned, Libraries::Excluded).next().map(|(method, _)| method));
            }
            methods.extend(operation.usual_methods().pop());
            programs.extend(methods.iter().filter_map(|&method| operation.program(method)));
            let earlier = table.rows(problem.kind).iter().filter(|row| row.sizes == problem.sizes);
            let methods = earlier.flat_map(|row| row.methods.clone()).chain(methods).collect();
            table.merge(problem.kind, [Row { sizes: problem.sizes, methods, quality: Quality::Explicit }]);
        }
        Ok((table, self.build(programs.into_iter())?))
    }

    /// Whether the blob that it was imported from has a choice for each of its operations.
    pub fn is_covered_by_blob(&self) -> bool {
        self.pinned.as_ref().is_some_and(|table| self.groups.iter().all(|group| table.has_kind(group.problem.kind)))
    }
}
