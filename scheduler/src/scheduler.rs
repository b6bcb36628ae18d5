//! A model bound to devices.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use abreast_graph::rewrite::{self, Rewrite};
use abreast_graph::{Engine, Graph, Interpreter, Program, Source, Tensor, Value};
use abreast_hal::{Device, DeviceId, StepTime};
use parking_lot::Mutex;

use crate::lane::{Lane, Recording};
use crate::placement::Roster;
use crate::plan::{Placement, Plan};
use crate::{Error, Options, Precision, Report, Result};

/// Runs one model on a set of devices, from any number of threads.
pub struct Scheduler {
    interpreter: Interpreter<Plan>,
    roster: Arc<Roster>,
    precision: Precision,
    rewrites: Vec<Arc<dyn Rewrite>>,
    /// There are as many lanes as there have been runs at once.
    idle_lanes: Mutex<Vec<Lane>>,
    lanes_made: AtomicUsize,
}

/// What one run gave, and how.
pub struct Run {
    /// In the order of [`Program::outputs`].
    pub outputs: Vec<Value>,
    stages: Vec<Arc<Placement>>,
}

impl Run {
    /// The plan that it executed.
    pub fn report(&self) -> Report {
        Report::of(&self.stages)
    }
}

impl Scheduler {
    /// Checks the pins. Nothing is placed or compiled until input shapes are known.
    pub fn new(program: Arc<Program>, options: Options) -> Result<Self> {
        if let Some(pin) = options.pins.iter().find(|pin| !program.nodes().iter().any(|node| pin.nodes.matches(node))) {
            return Err(Error::UnmatchedPin(pin.nodes.clone()));
        }
        Ok(Self {
            interpreter: Interpreter::new(program),
            roster: Arc::new(Roster::new(&options)),
            precision: options.precision,
            rewrites: options.rewrites,
            idle_lanes: Mutex::default(),
            lanes_made: AtomicUsize::new(0),
        })
    }

    /// Every device that it may use.
    pub fn devices(&self) -> &[Device] {
        &self.roster.devices
    }

    /// Runs the model on inputs in the order of [`Program::inputs`].
    pub fn run(&self, inputs: Vec<Value>) -> Result<Run> {
        let mut lease = self.lease();
        let outputs = self.interpreter.run(&mut lease, inputs)?;
        Ok(Run { outputs, stages: std::mem::take(&mut lease.stages) })
    }

    /// Places and compiles as much of the model as such inputs decide, without running it.
    pub fn prepare(&self, inputs: &[Value]) -> Result<()> {
        self.interpreter.prepare(&mut self.lease(), inputs).map(drop)
    }

    /// Places and compiles the model for such inputs. It is run only if later shapes depend on its results.
    pub fn plan(&self, inputs: Vec<Value>) -> Result<Report> {
        let whole = self.interpreter.prepare(&mut self.lease(), &inputs)?;
        match whole {
            Some(plan) => Ok(Report::of(std::slice::from_ref(&plan.placement))),
            None => self.run(inputs).map(|run| run.report()),
        }
    }

    /// Runs the model once and leaves its inputs on their devices, to be run again and again.
    pub fn resident(&self, inputs: Vec<Value>) -> Result<Resident<'_>> {
        let mut lease = self.lease();
        let plan = self.interpreter.prepare(&mut lease, &inputs)?;
        let plan = plan.filter(|plan| plan.placement.on_host.is_empty()).ok_or(Error::NotResident)?;
        self.interpreter.run(&mut lease, inputs)?;
        Ok(Resident { recording: lease.lane().recording(&plan)?, plan, lease })
    }

    /// Runs the model, timing each kernel with its device's clock.
    pub fn profile(&self, inputs: Vec<Value>) -> Result<Vec<(DeviceId, StepTime)>> {
        let mut lease = self.lease();
        lease.times = Some(Vec::new());
        self.interpreter.run(&mut lease, inputs)?;
        Ok(lease.times.take().unwrap_or_default())
    }

    fn lease(&self) -> Lease<'_> {
        Lease { scheduler: self, lane: None, stages: Vec::new(), times: None }
    }
}

/// A model whose inputs and outputs stay on their devices.
pub struct Resident<'a> {
    recording: Arc<Recording>,
    plan: Arc<Plan>,
    lease: Lease<'a>,
}

impl Resident<'_> {
    /// Runs it and waits. Only tensors that pass between devices are copied.
    pub fn run(&mut self) -> Result<()> {
        self.lease.lane().run_resident(&self.plan, &self.recording)
    }
}

/// One caller's hold on a lane, and what it has run.
struct Lease<'a> {
    scheduler: &'a Scheduler,
    lane: Option<Lane>,
    stages: Vec<Arc<Placement>>,
    times: Option<Vec<(DeviceId, StepTime)>>,
}

impl Lease<'_> {
    fn lane(&mut self) -> &mut Lane {
        let Scheduler { idle_lanes, lanes_made, .. } = self.scheduler;
        let new = || Lane::new(lanes_made.fetch_add(1, Ordering::Relaxed));
        self.lane.get_or_insert_with(|| idle_lanes.lock().pop().unwrap_or_else(new))
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.scheduler.idle_lanes.lock().extend(self.lane.take());
    }
}

impl Engine for Lease<'_> {
    type Plan = Plan;
    type Error = Error;

    fn prepare(&mut self, mut graph: Graph, on_host: &[Arc<Source>]) -> Result<Plan> {
        let Scheduler { roster, rewrites, precision, .. } = self.scheduler;
        graph.pin(|node| roster.pin_of(&node.origin.sources));
        let mut graph = rewrite::simplify(graph, rewrites)?;
        if *precision == Precision::F16 {
            graph = rewrite::to_half_precision(&graph)?;
        }
        Plan::new(roster, graph, on_host)
    }

    fn execute(&mut self, plan: &Arc<Plan>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        // A loop's body is listed once, unless its shapes keep changing.
        if !self.stages.iter().rev().take(64).any(|stage| Arc::ptr_eq(stage, &plan.placement)) {
            self.stages.push(plan.placement.clone());
        }
        let outputs = self.lane().run(plan, inputs)?;
        if let Some(mut times) = self.times.take() {
            let recording = self.lane().recording(plan)?;
            times.extend(self.lane().profile(plan, &recording)?);
            self.times = Some(times);
        }
        Ok(outputs)
    }
}
