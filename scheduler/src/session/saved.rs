//! Plans, measurements and native blobs, as a compiled file keeps them.

use std::collections::HashMap;
use std::sync::Arc;

use abreast_graph::{Graph, Value};
use abreast_hal as hal;
use serde::{Deserialize, Serialize};

use super::Scheduler;
use super::core::Core;
use super::execution::Execution;
use super::stage::Replicas;
use crate::error::on;
use crate::placement::{Layout, Measurements};
use crate::planning::Planner;
use crate::runtime::{Pass, Plan, Target, Transfers};
use crate::{Result, work};

/// Back ends tune a shape over its first few runs. A blob taken after them repeats the tuned results.
const RUNS_BEFORE_EXPORT: usize = 4;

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
}

#[derive(Serialize, Deserialize)]
struct Replica {
    layout: Layout,
    /// For each partition, its position among the blobs.
    blobs: Vec<Option<usize>>,
    measurements: Option<Measurements>,
}

pub(super) struct SavedPlans {
    stages: HashMap<String, Vec<Replica>>,
    saved: Arc<Saved>,
}

impl Scheduler {
    /// Runs the model on each of these sets of inputs, and gives what that took measuring and compiling.
    pub fn save(&self, samples: Vec<Vec<Value>>) -> Result<Saved> {
        let (mut contents, mut blobs) = (Contents::default(), Vec::new());
        let runtime = &self.core.runtime;
        let mut save_stage = |stage: &Replicas, _, inputs: &[Value], _: &[Target]| {
            let mut replicas = Vec::new();
            for (number, plan) in stage.plans.iter().enumerate() {
                for _ in 0..RUNS_BEFORE_EXPORT {
                    runtime.lanes.with(number, |lane| {
                        Pass::new(runtime, plan, lane, &mut Transfers::default()).run(inputs.to_vec())
                    })?;
                }
                let (layout, measurements) =
                    (Layout::clone(&plan.placement.layout), plan.placement.measurements.as_deref().cloned());
                replicas.push(Replica { layout, blobs: export(plan, &mut blobs)?, measurements });
            }
            contents.stages.insert(work::digest(stage.plans[0].graph()), replicas);
            Ok(())
        };
        for inputs in samples {
            let mut execution = Execution::new(&self.core);
            execution.observer = Some(&mut save_stage);
            execution.run(inputs)?;
        }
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
        let contents: Contents = serde_json::from_slice(&saved.plans).ok()?;
        if contents.fingerprint != core.devices().fingerprint(&core.options) {
            return None;
        }
        core.measurements.adopt(contents.results, core.devices());
        Some(Self { stages: contents.stages, saved })
    }

    /// The plans for exactly this graph, unless a device has failed for it since.
    pub fn restore(&self, planner: &Planner) -> Option<Vec<Plan>> {
        let (replicas, devices) = (self.stages.get(&work::digest(planner.graph()))?, planner.devices.all.len());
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
