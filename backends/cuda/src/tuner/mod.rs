//! Chooses each operation's method by timing its rivals on the device, and remembers the choices.
//!
//! Rivals are first timed alone. A short kernel's cost depends on its neighbours too, on whether it
//! can start beside them and on what they leave in the cache, so the best few are then timed in place.

mod repeatable;
#[cfg(test)]
pub(crate) mod rotation;
mod stopwatch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abreast_hal::{ArtifactCache, Result};
use parking_lot::Mutex;

use self::repeatable::is_repeatable;
use crate::command::{Queue, Script, bind, resolve};
use crate::driver::Gpu;
use crate::ops::{Method, Problem};
use crate::step::{self, Step};

/// Below this many multiply-adds a kernel's time is that of starting it, whatever its method.
const LEAST_WORK: usize = 1 << 22;

/// The most rivals that are timed in place.
const FINALISTS: usize = 8;

/// How much a kernel's neighbours can change its time, and so how far behind a finalist may be.
const NEIGHBOURS_EFFECT: Duration = Duration::from_micros(3);

/// Timing in place stops after this long.
const FINALS_TIME: Duration = Duration::from_secs(3);

type Rival = Arc<dyn Method>;

pub(crate) struct Tuner {
    cache: ArtifactCache,
    /// What every choice depends on: the GPU, the compiler and the options.
    setting: String,
    /// Method names by family. It is held while timing, so that two queues don't disturb each other.
    choices: Mutex<HashMap<String, String>>,
}

/// The operations of a script that share one choice.
struct Family {
    name: String,
    /// Each one's position in the script, and its rivals.
    members: Vec<(usize, Vec<Rival>)>,
    work: usize,
    /// The names of the best methods so far, the very best first.
    finalists: Vec<String>,
}

impl Tuner {
    pub fn new(cache: ArtifactCache, setting: String) -> Self {
        Self { cache, setting, choices: Mutex::default() }
    }

    /// Settles the script's operations and rebinds its steps. It may run the script, if that is harmless.
    pub fn tune(&self, gpu: &Gpu, queue: &Queue, script: &mut Script) -> Result<()> {
        let mut choices = self.choices.lock();
        let mut families = families(gpu, script);
        for family in &mut families {
            let stored = || String::from_utf8(self.cache.get(&self.key(family))?).ok();
            family.finalists.extend(choices.get(&family.name).cloned().or_else(stored));
        }

        let (known, mut unknown): (Vec<_>, Vec<_>) =
            families.into_iter().partition(|family| family.finalists.first().is_some_and(|name| family.offers(name)));
        gpu.compiler.prepare(known.iter().flat_map(Family::chosen).map(|(_, method)| method.program()));
        settle(gpu, queue, script, &known)?;

        unknown.retain(|family| family.work >= LEAST_WORK);
        if unknown.is_empty() || !is_repeatable(&script.commands) {
            return Ok(());
        }
        let start = Instant::now();
        gpu.compiler.prepare(unknown.iter().flat_map(|family| &family.members[0].1).map(|rival| rival.program()));
        heats(gpu, queue, script, &mut unknown)?;
        finals(gpu, queue, script, &mut unknown)?;
        tracing::info!(problems = unknown.len(), time = ?start.elapsed(), "tuned CUDA kernels");

        for family in &unknown {
            if let Some(winner) = family.finalists.first() {
                tracing::debug!(problem = family.name, method = winner, "chose");
                self.cache.put(&self.key(family), winner.as_bytes());
                choices.insert(family.name.clone(), winner.clone());
            }
        }
        settle(gpu, queue, script, &unknown)
    }

    fn key<'a>(&'a self, family: &'a Family) -> [&'a [u8]; 2] {
        [self.setting.as_bytes(), family.name.as_bytes()]
    }
}

impl Family {
    fn offers(&self, name: &str) -> bool {
        self.members[0].1.iter().any(|rival| rival.name() == name)
    }

    /// The members that have a method of that name, each with it.
    fn using<'a>(&'a self, name: &'a str) -> impl Iterator<Item = (usize, &'a Rival)> {
        let find = move |rivals: &'a [Rival]| rivals.iter().find(|rival| rival.name() == name);
        self.members.iter().filter_map(move |(index, rivals)| Some((*index, find(rivals)?)))
    }

    fn chosen(&self) -> impl Iterator<Item = (usize, &Rival)> {
        self.finalists.first().into_iter().flat_map(|name| self.using(name))
    }

    /// Rebinds the members' steps to the method of that name.
    fn install(&self, gpu: &Gpu, queue: &Queue, script: &mut Script, name: &str) {
        for (index, rival) in self.using(name) {
            if let Ok(steps) = bind(gpu, queue, &script.commands[index], &**rival) {
                script.steps[index] = steps;
            }
        }
    }
}

/// The operations whose choice is open, in the order of their families' first members.
fn families(gpu: &Gpu, script: &Script) -> Vec<Family> {
    let rivals = |problem: &dyn Problem| {
        let mut rivals = problem.methods(&gpu.limits);
        rivals.retain(|rival| gpu.options.libraries || !rival.needs_library());
        rivals
    };
    let mut families = Vec::<Family>::new();
    for (index, operation) in script.operations() {
        let Some(problem) = operation.open_problem() else { continue };
        let (name, member) = (problem.family(), (index, rivals(problem)));
        match families.iter_mut().find(|family| family.name == name) {
            Some(family) => family.members.push(member),
            None => families.push(Family { name, members: vec![member], work: problem.work(), finalists: Vec::new() }),
        }
    }
    families
}

/// Makes each family's choice final. Another queue may have settled some operations first.
fn settle(gpu: &Gpu, queue: &Queue, script: &mut Script, families: &[Family]) -> Result<()> {
    let chosen: HashMap<_, _> = families.iter().flat_map(Family::chosen).collect();
    let mut rebound = Vec::new();
    for (index, operation) in script.operations() {
        if let Some(&method) = chosen.get(&index) {
            operation.settle(method.clone());
        }
        rebound.push((index, resolve(gpu, queue, &script.commands[index])?));
    }
    rebound.into_iter().for_each(|(index, steps)| script.steps[index] = steps);
    Ok(())
}

/// Times every rival alone. The script runs up to each problem first, so that its operands are real.
fn heats(gpu: &Gpu, queue: &Queue, script: &mut Script, families: &mut [Family]) -> Result<()> {
    let mut done = 0;
    for family in families {
        let (index, rivals) = &family.members[0];
        step::enqueue(&queue.stream, script.steps[done..*index].iter().flatten())?;
        done = *index;

        let mut times = Vec::new();
        for rival in rivals {
            let time = |steps: Vec<Step>| stopwatch::alone(&queue.stream, &steps);
            match bind(gpu, queue, &script.commands[*index], &**rival).and_then(time) {
                Ok(time) => times.push((time, rival.name())),
                Err(error) => tracing::debug!(%error, method = rival.name(), "passed over"),
            }
        }
        // A rival that was refused is harmless, but one that faulted has ruined the context.
        queue.stream.synchronize()?;
        times.sort();
        tracing::trace!(problem = family.name, ?times, "timed alone");
        let slowest = times.first().map_or(Duration::ZERO, |(best, _)| *best + NEIGHBOURS_EFFECT);
        let close = times.into_iter().take(FINALISTS).take_while(|(time, _)| *time <= slowest);
        family.finalists = close.map(|(_, name)| name).collect();
        if let Some(best) = family.finalists.first() {
            family.install(gpu, queue, script, best);
        }
    }
    Ok(())
}

/// Times the whole script with each finalist in turn, one family at a time, the largest first.
fn finals(gpu: &Gpu, queue: &Queue, script: &mut Script, families: &mut [Family]) -> Result<()> {
    let start = Instant::now();
    families.sort_by_key(|family| std::cmp::Reverse(family.members.len()));
    for family in families.iter_mut().filter(|family| family.finalists.len() > 1) {
        if start.elapsed() > FINALS_TIME {
            break;
        }
        let mut graphs = Vec::new();
        for name in &family.finalists {
            family.install(gpu, queue, script, name);
            graphs.push(queue.stream.capture(|| script.enqueue(&queue.stream))?);
        }
        let times = stopwatch::interleaved(&queue.stream, &graphs)?;
        tracing::debug!(problem = family.name, finalists = ?family.finalists, ?times, "timed in place");
        let winner = (0..times.len()).min_by_key(|&finalist| times[finalist]).unwrap_or(0);
        family.finalists.swap(0, winner);
        family.install(gpu, queue, script, &family.finalists[0]);
    }
    Ok(())
}
