//! Finding out where a stage runs fastest, and keeping the answer.

mod agreement;
mod benchmark;
mod candidate;
mod link;
mod probe;
mod stopwatch;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abreast_graph::{Program, Tensor};
use abreast_hal::ArtifactCache;
use parking_lot::Mutex;

use self::benchmark::Benchmark;
use crate::devices::{DeviceIndex, DeviceSet};
use crate::placement::{Choice, Link, Measurements};
use crate::planning::Planner;
use crate::runtime::{Plan, Runtime};
use crate::{Options, Progress, Result, work};

/// Measurements stand for graphs of up to this many times more, or less, work. So a new sequence length
/// is not measured, and a batch thirty times larger is.
pub(crate) const REACH: f64 = 4.0;

/// A session's measurements: in memory, and in the cache.
pub(crate) struct MeasurementCache {
    cache: ArtifactCache,
    /// The model, the devices and the options.
    subject: String,
    contents: Mutex<Contents>,
    /// Held while measuring, since two measurements at once would spoil each other.
    links: Mutex<HashMap<DeviceIndex, Link>>,
}

#[derive(Default)]
struct Contents {
    /// By [`work::stage_key`].
    results: HashMap<String, Vec<Arc<Measurements>>>,
    /// The winner of the latest benchmark, which is the best guess once time has run out.
    latest_winner: Option<Choice>,
    benchmarks: usize,
    spent: Duration,
}

impl MeasurementCache {
    pub fn new(program: &Program, devices: &DeviceSet, options: &Options) -> Self {
        // Weights don't change how fast a model is, so its nodes and its size stand for it.
        let mut model = blake3::Hasher::new();
        for node in program.nodes().iter().filter(|_| options.policy != crate::Policy::Priority) {
            model.update(node.name.as_bytes()).update(b"\0").update(node.op_type.as_bytes());
        }
        let sizes: Vec<_> = program.files().iter().map(|file| file.size()).collect();
        let (inputs, budget) = (program.inputs(), options.measuring_budget);
        let subject = format!("{} {sizes:?} {inputs:?} {budget:?} {}", model.finalize(), devices.fingerprint(options));
        Self { cache: options.cache.clone(), subject, contents: Mutex::default(), links: Mutex::default() }
    }

    /// How many stages were measured, and how long that took.
    pub fn effort(&self) -> (usize, Duration) {
        let contents = self.contents.lock();
        (contents.benchmarks, contents.spent)
    }

    pub fn results(&self) -> HashMap<String, Vec<Measurements>> {
        let copies = |results: &Vec<Arc<Measurements>>| {
            results.iter().map(|measurements| Measurements::clone(measurements)).collect()
        };
        self.contents.lock().results.iter().map(|(stage, results)| (stage.clone(), copies(results))).collect()
    }

    /// Takes up the results of a compiled file.
    pub fn adopt(&self, results: HashMap<String, Vec<Measurements>>, devices: &DeviceSet) {
        self.contents
            .lock()
            .results
            .extend(results.into_iter().map(|(stage, results)| (stage, sound(results, devices))));
    }

    /// The plans for a stage that several devices contend for. `None` if it must be measured, and `inputs` are missing.
    pub fn plans(
        &self,
        runtime: &Runtime,
        options: &Options,
        planner: &mut Planner,
        contenders: &[DeviceIndex],
        inputs: Option<&[Tensor]>,
    ) -> Result<Option<Vec<Plan>>> {
        let (stage, size) = (work::stage_key(planner.graph()), work::of_nodes(planner.graph()).iter().sum());
        if let Some(plans) = self.without_measuring(runtime, options, planner, &stage, size)? {
            return Ok(Some(plans));
        }
        let Some(inputs) = inputs else { return Ok(None) };
        let mut links = self.links.lock();
        // Another thread may have measured a shape like this one meanwhile.
        if let Some(plans) = self.without_measuring(runtime, options, planner, &stage, size)? {
            return Ok(Some(plans));
        }
        let (started, spent) = (Instant::now(), self.effort().1);
        let outcome = Benchmark::new(runtime, options, planner, inputs, spent, &mut links).run(contenders);
        options.tell(Progress::Done);
        let mut contents = self.contents.lock();
        contents.spent += started.elapsed();
        contents.benchmarks += 1;
        let (measurements, plans) = outcome?;
        contents.latest_winner = Some(Choice::in_order(measurements.choices[0].order.clone()));
        let known = contents.results.entry(stage.clone()).or_default();
        known.push(measurements);
        // What was measured while a device was failing says little about another day.
        if planner.exclusions.is_empty() && runtime.devices.losses() == 0 {
            let known: Vec<&Measurements> = known.iter().map(Arc::as_ref).collect();
            self.cache.put(&self.key(&stage), &serde_json::to_vec(&known).unwrap_or_default());
        }
        Ok(Some(plans))
    }

    fn without_measuring(
        &self,
        runtime: &Runtime,
        options: &Options,
        planner: &mut Planner,
        stage: &str,
        size: f64,
    ) -> Result<Option<Vec<Plan>>> {
        let (nearest, latest_winner, is_late) = {
            let mut contents = self.contents.lock();
            let (latest_winner, is_late) = (contents.latest_winner.clone(), contents.spent >= options.measuring_budget);
            let stored = || self.cache.get(&self.key(stage)).and_then(|bytes| serde_json::from_slice(&bytes).ok());
            let known = contents
                .results
                .entry(stage.into())
                .or_insert_with(|| sound(stored().unwrap_or_default(), &runtime.devices));
            let distance = |measurements: &Measurements| (measurements.work / size).max(size / measurements.work);
            let nearest = known.iter().min_by(|a, b| distance(a).total_cmp(&distance(b)));
            (nearest.filter(|measurements| is_late || distance(measurements) <= REACH).cloned(), latest_winner, is_late)
        };
        // A device that was wrong for other shapes is not trusted with these.
        let all_known = self.contents.lock().results.get(stage).cloned().unwrap_or_default();
        for (device, reason) in all_known.iter().flat_map(|measurements| &measurements.wrong) {
            planner.exclude(*device, reason.clone());
        }
        let Some(measurements) = nearest else {
            let guess = latest_winner.unwrap_or_else(|| Choice::in_order(runtime.devices.preference()));
            return is_late
                .then(|| Ok(vec![runtime.lanes.with(0, |lane| planner.build(runtime, &guess, None, lane))?]))
                .transpose();
        };
        let build = |(replica, choice)| {
            runtime.lanes.with(replica, |lane| planner.build_measured(runtime, choice, &measurements, lane))
        };
        measurements.choices.iter().enumerate().map(build).collect::<Result<_>>().map(Some)
    }

    fn key<'a>(&'a self, stage: &'a str) -> [&'a [u8]; 3] {
        [b"results", self.subject.as_bytes(), stage.as_bytes()]
    }
}

fn sound(results: Vec<Measurements>, devices: &DeviceSet) -> Vec<Arc<Measurements>> {
    results.into_iter().filter(|measurements| measurements.is_sound(devices.all.len())).map(Arc::new).collect()
}
