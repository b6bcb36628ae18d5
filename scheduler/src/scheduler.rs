//! A model bound to devices.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::{Program, Value};
use abreast_hal::{CompileStatistics, Device};
use serde::Serialize;

use crate::engine::Core;
use crate::lane::{Lane, Recording};
use crate::plan::Placement;
use crate::saved::SavedPlans;
use crate::stage::Team;
use crate::workers::Workers;
use crate::{Error, Event, Options, Pending, Report, Result, Saved};

/// Runs one model on a set of devices, from any number of threads.
///
/// Inputs are in the order of [`Program::all_inputs`].
pub struct Scheduler {
    workers: Workers,
    pub(crate) core: Arc<Core>,
    /// What each device's compiler had done before.
    baseline: Vec<CompileStatistics>,
}

/// What one run gave, and how.
pub struct Run {
    /// In the order of [`Program::outputs`].
    pub outputs: Vec<Value>,
    /// The failures from which it recovered.
    pub events: Vec<Event>,
    /// How long it took, not counting any wait in the queue.
    pub elapsed: Duration,
    pub(crate) stages: Vec<Arc<Placement>>,
}

impl Run {
    /// The device that began it.
    pub fn first_device(&self) -> Option<&Device> {
        let first = |stage: &Arc<Placement>| stage.layout.partitions.first().map(|partition| partition.device);
        self.stages.iter().find_map(|stage| Some(&stage.roster.devices[first(stage)?]))
    }

    /// The plan that it executed.
    pub fn report(&self) -> Report {
        Report { events: self.events.clone(), ..Report::of(&self.stages) }
    }
}

/// The slow work that has been done since a session began.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Statistics {
    /// Kernels, or graphs, that the devices' compilers built.
    pub compiled: u64,
    /// Those that came from the cache or a compiled file instead.
    pub from_cache: u64,
    /// How often each of a vendor compiler's fusions took effect.
    pub fusions: BTreeMap<String, u64>,
    /// Stages whose placements were measured.
    pub measured: usize,
    /// The time that measuring took.
    pub measuring_ms: f64,
}

impl Scheduler {
    /// Checks the pins. Nothing is placed or compiled until input shapes are known.
    ///
    /// What was `saved` is used if it is for this model on such devices with these options.
    pub fn new(program: Arc<Program>, mut options: Options, saved: Option<Arc<Saved>>) -> Result<Self> {
        for pin in &mut options.pins {
            pin.nodes = pin.nodes.resolve(program.nodes()).ok_or_else(|| Error::UnmatchedPin(pin.nodes.clone()))?;
        }
        let mut core = Core::new(program, options);
        core.saved = saved.and_then(|saved| SavedPlans::open(saved, &core));
        let baseline = core.roster.devices.iter().map(Device::compile_statistics).collect();
        let core = Arc::new(core);
        Ok(Self { workers: Workers::new(&core), core, baseline })
    }

    /// Every device that it may use.
    pub fn devices(&self) -> &[Device] {
        &self.core.roster.devices
    }

    /// The options that it was made with.
    pub fn options(&self) -> &Options {
        &self.core.options
    }

    /// Whether what was saved is in use.
    pub fn uses_saved(&self) -> bool {
        self.core.saved.is_some()
    }

    /// Runs the model.
    pub fn run(&self, inputs: Vec<Value>) -> Result<Run> {
        self.core.run(inputs, self.core.interpreter.next_run_number(), None)
    }

    /// Queues a run for other threads. It waits only while the queue is full.
    pub fn submit(&self, inputs: Vec<Value>) -> Result<Pending> {
        self.core.program.check_inputs(&inputs)?;
        self.workers.submit(inputs)
    }

    /// How many runs at once its plans so far can keep busy.
    pub fn runs_at_once(&self) -> usize {
        self.core.runs_at_once.load(std::sync::atomic::Ordering::Relaxed)
    }

    /// Places and compiles as much of the model as such inputs decide. It is run only to be measured.
    pub fn prepare(&self, inputs: Vec<Value>) -> Result<()> {
        match self.core.prepare(&inputs)? {
            Some(stage) if stage.current_team(&self.core.roster).is_none() => self.core.run(inputs, 0, None).map(drop),
            _ => Ok(()),
        }
    }

    /// Places and compiles the model for such inputs. It is run only to be measured, or if later
    /// shapes depend on its results.
    pub fn plan(&self, inputs: Vec<Value>) -> Result<Report> {
        match self.core.prepare(&inputs)?.and_then(|stage| stage.current_team(&self.core.roster)) {
            Some(team) => Ok(Report::of(std::slice::from_ref(&team.plans[0].placement))),
            None => self.core.run(inputs, 0, None).map(|run| run.report()),
        }
    }

    /// Runs the model once and leaves its inputs on their devices, to be run again and again.
    pub fn resident(&self, inputs: Vec<Value>) -> Result<Resident<'_>> {
        let stage = self.core.prepare(&inputs)?.ok_or(Error::NotResident)?;
        let mut graph_inputs = Vec::new();
        let keep_inputs = |_: &Core, _: &Team, inputs: &[_]| {
            graph_inputs = inputs.to_vec();
            Ok(())
        };
        self.core.run_with(inputs, keep_inputs)?;
        let team = stage.current_team(&self.core.roster);
        let team = team.filter(|team| team.plans[0].placement.stage.on_host.is_empty()).ok_or(Error::NotResident)?;
        let mut lane = Lane::new();
        let recording =
            lane.run(&team.plans[0], &graph_inputs, self.core.manner()).and_then(|_| lane.recording(&team.plans[0]));
        lane.leave(&team.plans[0]);
        Ok(Resident { recording: recording?, team, lane, core: &self.core })
    }

    /// What has been compiled and measured so far. Other sessions on the same devices count too.
    pub fn statistics(&self) -> Statistics {
        let (measured, spent) = self.core.notebook.effort();
        let mut sum = Statistics { measured, measuring_ms: spent.as_secs_f64() * 1e3, ..Statistics::default() };
        for (device, before) in self.devices().iter().zip(&self.baseline) {
            let now = device.compile_statistics();
            sum.compiled += now.compiled.saturating_sub(before.compiled);
            sum.from_cache += now.from_cache.saturating_sub(before.from_cache);
            for (fusion, count) in now.fusions {
                let added = count.saturating_sub(before.fusions.get(&fusion).copied().unwrap_or(0));
                *sum.fusions.entry(fusion).or_default() += added;
            }
        }
        sum
    }
}

/// A model whose inputs and outputs stay on their devices.
pub struct Resident<'a> {
    recording: Arc<Recording>,
    team: Arc<Team>,
    lane: Lane,
    core: &'a Core,
}

impl Resident<'_> {
    /// Runs it and waits. Only tensors that pass between devices are copied.
    pub fn run(&mut self) -> Result<()> {
        self.lane.run_resident(&self.team.plans[0], &self.recording, self.core.manner())
    }
}
