//! Choosing each operation's method by timing its rivals on the device.
//!
//! The operations of a list run in their own order, on their own operands, each by its first rival, then each by
//! its second, and so on. So weights are as cold in the cache as in a real run. Results go to scratch memory,
//! which leaves the list's buffers as they were.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abreast_hal::{ArtifactCache, Result};
use abreast_kernels::{Binding, Command, Driver, Placement, Region};
use parking_lot::Mutex;

use crate::driver::Gpu;
use crate::encoded::Encoded;
use crate::operation::Operation;
use crate::ops::{Method, Problem};
use crate::step::Step;
use crate::stream::Stream;

/// All rounds are run in turn this often at least, and each step's best time counts.
const PASSES: usize = 4;

/// And for this long, since a GPU's clock has fallen while the rivals were compiled.
const LEAST_TIME: Duration = Duration::from_millis(150);

/// The name of the method that has won for each kind of problem, in this process or an earlier one.
pub(crate) struct Choices {
    cache: ArtifactCache,
    fingerprint: String,
    known: Mutex<HashMap<String, Option<String>>>,
}

impl Choices {
    pub fn new(cache: ArtifactCache, fingerprint: String) -> Self {
        Self { cache, fingerprint, known: Mutex::default() }
    }

    /// The winner for a problem like this one, if it is among these rivals.
    pub fn find(&self, problem: &dyn Problem, rivals: &[Method]) -> Option<Method> {
        let mut known = self.known.lock();
        let stored = |kind: &String| String::from_utf8(self.cache.get(&self.key(kind))?).ok();
        let name = known.entry(problem.kind()).or_insert_with_key(stored).as_ref()?;
        rivals.iter().copied().find(|rival| rival.to_string() == *name)
    }

    fn keep(&self, kind: String, winner: Method) {
        self.cache.put(&self.key(&kind), winner.to_string().as_bytes());
        self.known.lock().insert(kind, Some(winner.to_string()));
    }

    fn key<'a>(&'a self, kind: &'a str) -> [&'a [u8]; 3] {
        [b"method", self.fingerprint.as_bytes(), kind.as_bytes()]
    }
}

/// An operation whose method is open.
struct Entrant<'a> {
    operation: &'a Operation,
    bindings: &'a [Binding<Gpu>],
    kind: String,
    rivals: Vec<Method>,
}

/// Settles every operation among the commands. If timing fails, they keep the methods that they have.
pub(crate) fn tune(gpu: &Gpu, stream: &Stream, commands: &[Command<Gpu>]) {
    let mut entrants = Vec::new();
    for command in commands {
        if let Command::Native { op, bindings } = command
            && !op.is_settled()
        {
            let rivals = op.problem.methods(&gpu.limits);
            match gpu.choices.find(&*op.problem, &rivals) {
                Some(known) => op.settle(known),
                None => entrants.push(Entrant { operation: op, bindings, kind: op.problem.kind(), rivals }),
            }
        }
    }
    let times = race(gpu, stream, &entrants).unwrap_or_else(|cause| {
        tracing::warn!("Vulkan kernels could not be tuned: {cause}");
        HashMap::new()
    });
    for (kind, mut rivals) in times {
        rivals.sort_by_key(|rival| rival.mean());
        for rival in &rivals {
            tracing::trace!("{kind}: {} takes {:.1?}", rival.method, rival.mean());
        }
        tracing::debug!("{kind}: chose {}, at {:.1?}", rivals[0].method, rivals[0].mean());
        gpu.choices.keep(kind, rivals[0].method);
    }
    for Entrant { operation, rivals, .. } in entrants {
        operation.settle(gpu.choices.find(&*operation.problem, &rivals).unwrap_or(operation.method()));
    }
}

/// A method's times on the problems of one kind.
struct Record {
    method: Method,
    times: Vec<Duration>,
}

impl Record {
    fn mean(&self) -> Duration {
        self.times.iter().sum::<Duration>() / self.times.len() as u32
    }
}

fn race(gpu: &Gpu, stream: &Stream, entrants: &[Entrant]) -> Result<HashMap<String, Vec<Record>>> {
    let mut records: HashMap<String, Vec<Record>> = HashMap::new();
    let results = entrants.iter().flat_map(|entrant| entrant.bindings).filter(|binding| binding.writes);
    let Some(scratch_bytes) = results.map(|binding| binding.region.len).max() else { return Ok(records) };
    let scratch = Arc::new(gpu.allocate(scratch_bytes, Placement::Device)?);
    let diverted = |binding: &Binding<Gpu>| match binding.writes {
        true => {
            Binding { region: Region { memory: scratch.clone(), offset: 0, len: binding.region.len }, writes: true }
        }
        false => binding.clone(),
    };
    gpu.prepare(
        entrants
            .iter()
            .flat_map(|entrant| entrant.rivals.iter().map(|&rival| entrant.operation.program(rival, &gpu.limits))),
    )?;

    let mut rounds = Vec::new();
    for round in 0..entrants.iter().map(|entrant| entrant.rivals.len()).max().unwrap_or(0) {
        let (mut runners, mut steps) = (Vec::new(), Vec::new());
        for entrant in entrants {
            let method = entrant.rivals[round % entrant.rivals.len()];
            let bindings: Vec<_> = entrant.bindings.iter().map(diverted).collect();
            match entrant.operation.dispatch(gpu, method, &bindings) {
                Ok(dispatch) => {
                    runners.push((&entrant.kind, method));
                    steps.push(Step::Dispatch(dispatch));
                }
                Err(cause) => tracing::debug!("{}: passing over {method}: {cause}", entrant.kind),
            }
        }
        let best = vec![Duration::MAX; runners.len()];
        rounds.push((Encoded::timed(gpu.context()?, steps)?, runners, best));
    }

    let (start, mut passes) = (Instant::now(), 0);
    while passes < PASSES || start.elapsed() < LEAST_TIME {
        for (encoded, _, best) in &mut rounds {
            best.iter_mut().zip(encoded.time(&stream.timeline)?).for_each(|(best, time)| *best = time.min(*best));
        }
        passes += 1;
    }
    for (_, runners, best) in rounds {
        for ((kind, method), time) in runners.into_iter().zip(best) {
            let rivals = records.entry(kind.clone()).or_default();
            match rivals.iter_mut().find(|rival| rival.method == method) {
                Some(rival) => rival.times.push(time),
                None => rivals.push(Record { method, times: vec![time] }),
            }
        }
    }
    Ok(records)
}
