//! Plans, measurements and native blobs, as a compiled file keeps them.

use std::collections::HashMap;
use std::sync::Arc;

use abreast_graph::{Graph, Value, ValueRange};
use abreast_hal as hal;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Scheduler;
use super::core::{self, Core, Urgency};
use super::execution::Execution;
use super::prepare::{Shapes, expected_shapes, for_each_sample, shapes, tune};
use super::stage::Replicas;
use crate::error::on;
use crate::placement::{Layout, Measurements};
use crate::planning::Planner;
use crate::runtime::{Pass, Plan, Target, Transfers};
use crate::{Result, work};

/// What spares a later start all measuring and compiling. It suits one version of Abreast, on one
/// kind of device with one driver, and is ignored anywhere else.
#[derive(Clone, Debug, Default)]
pub struct Saved {
    /// The plans and the measurements, in a form that is the scheduler's own.
    pub plans: Vec<u8>,
    /// What the devices' compilers made. They are native code. Any that are left out are compiled again.
    pub blobs: Vec<Vec<u8>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    fingerprint: String,
    /// By [`work::stage_key`].
    results: HashMap<String, Vec<Measurements>>,
    /// By [`work::digest`].
    stages: HashMap<String, Vec<Replica>>,
    /// The samples that were single sets of shapes.
    fixed: Vec<Shapes>,
    /// Some shapes from those that were ranges.
    expected: Vec<Shapes>,
    /// The symbols of each saved instance of a stage, by [`work::stage_key`].
    instances: HashMap<String, Vec<Vec<i64>>>,
}

#[derive(Serialize, Deserialize)]
struct Replica {
    layout: Layout,
    /// For each partition, its position among the blobs.
    blobs: Vec<Option<usize>>,
    measurements: Option<Measurements>,
}

pub(super) struct SavedPlans {
    contents: Contents,
    /// The fixed samples whose shapes no run has had yet.
    unused: Mutex<Vec<Shapes>>,
    saved: Arc<Saved>,
}

impl Scheduler {
    /// Runs the model on each of these sets of inputs, or on samples of their ranges, and gives what that took measuring and compiling.
    pub fn save(&self, samples: &[Vec<ValueRange>]) -> Result<Saved> {
        let (mut contents, mut blobs) = (Contents::default(), Vec::new());
        let runtime = &self.core.runtime;
        let mut save_stage = |stage: &Replicas, _, inputs: &[Value], _: &[Target]| {
            tune(stage)?;
            let mut replicas = Vec::new();
            for (number, plan) in stage.plans.iter().enumerate() {
                // Some drivers finish compiling only in a first run.
                runtime.lanes.with(number, |lane| {
                    Pass::new(runtime, plan, lane, &mut Transfers::default()).run(inputs.to_vec())
                })?;
                let (layout, measurements) =
                    (Layout::clone(&plan.placement.layout), plan.placement.measurements.as_deref().cloned());
                replicas.push(Replica { layout, blobs: export(plan, &mut blobs)?, measurements });
            }
            let graph = stage.plans[0].graph();
            if contents.stages.insert(work::digest(graph), replicas).is_none() && !graph.family().is_fixed() {
                contents.instances.entry(work::stage_key(graph)).or_default().push(graph.family().example().to_vec());
            }
            Ok(())
        };
        let samples = samples.iter().map(|inputs| ValueRange::samples(inputs)).collect::<Result<Vec<_>, _>>()?;
        let expected: Vec<Shapes> = samples.iter().flat_map(|samples| expected_shapes(samples)).collect();
        let (fixed, ranges): (Vec<_>, Vec<_>) = samples.into_iter().partition(|samples| samples.len() == 1);
        let fixed_shapes = fixed.iter().map(|samples| shapes(&samples[0])).collect();
        for (groups, has_fixed_shapes) in [(fixed, true), (ranges, false)] {
            // A later start must bind the same graphs, so they can't depend on what this session has run.
            let interpreter = core::interpreter(&self.core.program, &self.core.options);
            expected.iter().for_each(|shapes| interpreter.expect(shapes));
            for samples in groups {
                for_each_sample(samples, |inputs| {
                    let mut execution = Execution::new(&self.core);
                    (execution.interpreter, execution.has_fixed_shapes) = (&interpreter, has_fixed_shapes);
                    execution.urgency = Urgency::Preparation;
                    execution.observer = Some(&mut save_stage);
                    execution.run(inputs).map(drop)
                })?;
            }
        }
        (contents.fixed, contents.expected) = (fixed_shapes, expected);
        contents.fingerprint = self.core.devices().fingerprint(&self.core.options);
        contents.results = self.core.measurements.results();
        Ok(Saved { plans: serde_json::to_vec(&contents).unwrap_or_default(), blobs })
    }
}

fn export(plan: &Plan, blobs: &mut Vec<Vec<u8>>) -> Result<Vec<Option<usize>>> {
    let mut positions = Vec::new();
    for step in &plan.steps {
        let blob = match step.executable.export() {
            Err(hal::Error::Unsupported(_)) => None,
            blob => Some(blob.map_err(on(step.executable.device()))?),
        };
        positions.push(blob.map(|blob| {
            blobs.iter().position(|known| *known == blob).unwrap_or_else(|| {
                blobs.push(blob);
                blobs.len() - 1
            })
        }));
    }
    Ok(positions)
}

impl SavedPlans {
    /// Takes up what was saved, unless it is for other devices, drivers or options.
    pub fn open(saved: Arc<Saved>, core: &Core) -> Option<Self> {
        let mut contents: Contents = serde_json::from_slice(&saved.plans).ok()?;
        if contents.fingerprint != core.devices().fingerprint(&core.options) {
            return None;
        }
        contents.expected.iter().for_each(|shapes| core.interpreter.expect(shapes));
        core.measurements.adopt(std::mem::take(&mut contents.results), core.devices());
        Some(Self { unused: Mutex::new(std::mem::take(&mut contents.fixed)), contents, saved })
    }

    /// Whether inputs of just these shapes were saved, and have not run yet. Their first run binds the graphs that
    /// were saved. Later ones find those, and are free to generalize what depends on their data.
    pub fn awaits(&self, inputs: &[Value], is_run: bool) -> bool {
        let mut unused = self.unused.lock();
        let position = unused.iter().position(|saved| *saved == shapes(inputs));
        if let Some(position) = position.filter(|_| is_run) {
            unused.swap_remove(position);
        }
        position.is_some()
    }

    /// The plans for each saved instance of the stage that `planner` has.
    pub fn restore_family(&self, planner: &Planner) -> Vec<Replicas> {
        let restore = |symbols: &Vec<i64>| {
            let other = Planner::new(&planner.devices, &Arc::new(planner.stage.instantiate(symbols)?), planner.policy);
            Some(Replicas::new(self.restore(&other)?, planner.policy, 0))
        };
        let instances = self.contents.instances.get(&work::stage_key(planner.stage.structure()));
        instances.into_iter().flatten().filter_map(restore).collect()
    }

    /// The plans for exactly this graph, unless a device has failed for it since.
    pub fn restore(&self, planner: &Planner) -> Option<Vec<Plan>> {
        let (replicas, devices) =
            (self.contents.stages.get(&work::digest(planner.graph()))?, planner.devices.all.len());
        let restore = |replica: &Replica| {
            let blob = |position: &Option<usize>| self.saved.blobs.get((*position)?).map(Vec::as_slice);
            let layout = Some(&replica.layout).filter(|layout| is_sound(layout, planner.graph(), devices))?;
            let plan = planner.restore(layout, &replica.blobs.iter().map(blob).collect::<Vec<_>>())?;
            Some(match replica.measurements.as_ref().filter(|measurements| measurements.is_sound(devices)) {
                Some(measurements) => plan.backed_by(&Arc::new(measurements.clone())),
                None => plan,
            })
        };
        (planner.exclusions.is_empty() && !replicas.is_empty()).then(|| replicas.iter().map(restore).collect())?
    }
}

/// Whether a layout from a file runs each node once, after those that it reads.
fn is_sound(layout: &Layout, graph: &Graph, devices: usize) -> bool {
    let mut has_run = vec![false; graph.nodes().len()];
    for partition in &layout.partitions {
        if partition.device >= devices || partition.nodes.is_empty() || !partition.nodes.is_sorted() {
            return false;
        }
        for &node in &partition.nodes {
            let is_ready = || {
                graph[node].inputs.iter().filter_map(|&input| graph.producer(input)).all(|producer| has_run[producer])
            };
            if has_run.get(node) != Some(&false) || !is_ready() {
                return false;
            }
            has_run[node] = true;
        }
    }
    let in_range =
        |exclusion: &crate::placement::Exclusion| exclusion.nodes.iter().flatten().all(|&node| node < has_run.len());
    has_run.iter().all(|&has_run| has_run) && layout.exclusions.iter().all(in_range)
}
