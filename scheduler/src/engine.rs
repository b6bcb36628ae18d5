//! What the interpreter calls for each stage: planning it, running it, and recovering when a device fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use abreast_graph::rewrite::{self, HalfPrecision};
use abreast_graph::{DataType, Graph, Interpreter, Magnitudes, Program, Source, Tensor, Value, interrupt};
use abreast_hal as hal;
use parking_lot::Mutex;

use crate::execute::Manner;
use crate::half_range::RangeGuard;
use crate::lane::Lanes;
use crate::measure::Notebook;
use crate::placement::Choice;
use crate::plan::{Placement, Plan};
use crate::planner::Planner;
use crate::roster::Roster;
use crate::saved::SavedPlans;
use crate::stage::{Stage, StageGraph, Team};
use crate::{Error, Event, Options, Policy, Precision, Result, Run};

/// All that a scheduler shares with its workers.
pub(crate) struct Core {
    pub program: Arc<Program>,
    pub interpreter: Interpreter<Stage>,
    pub options: Options,
    pub roster: Arc<Roster>,
    pub notebook: Notebook,
    pub saved: Option<SavedPlans>,
    pub lanes: Lanes,
    /// The most runs at once that any stage has had use for.
    pub runs_at_once: AtomicUsize,
    pub magnitudes: Magnitudes,
    range_guard: Option<RangeGuard>,
    turnstiles: Vec<Option<Mutex<()>>>,
}

impl Core {
    pub fn new(program: Arc<Program>, options: Options) -> Self {
        let roster = Arc::new(Roster::new(&options));
        // Stages of a pipeline take turns on a processor's cores, which each would use all of.
        let turnstile =
            |device| (options.policy == Policy::Throughput && roster.uses_host_cores(device)).then(Mutex::default);
        Self {
            interpreter: Interpreter::new(program.clone())
                .with_loop_limit(options.loop_limit)
                .with_seed(options.seed)
                .with_timeout(options.timeout),
            magnitudes: Magnitudes::default(),
            range_guard: (options.precision == Precision::F16).then(|| RangeGuard::new(&program)),
            notebook: Notebook::new(&program, &roster, &options),
            turnstiles: (0..roster.devices.len()).map(turnstile).collect(),
            saved: None,
            lanes: Lanes::default(),
            runs_at_once: AtomicUsize::new(1),
            program,
            options,
            roster,
        }
    }

    pub fn manner(&self) -> Manner<'_> {
        Manner { timeout: self.options.timeout, turnstiles: &self.turnstiles }
    }

    /// Runs the model; from the numbered seat, where that is free.
    pub fn run(&self, inputs: Vec<Value>, number: u64, seat: Option<usize>) -> Result<Run> {
        let guarded = self.range_guard.as_ref().map(|guard| (guard, inputs.clone()));
        let run = Engine { seat, ..Engine::new(self, |_, _, _| Ok(())) }.run(inputs, number)?;
        guarded.map_or(Ok(()), |(guard, inputs)| guard.check(self, &inputs, &run.outputs))?;
        Ok(run)
    }

    /// Runs the model, and calls `after` with each stage's plans and inputs the first time that it has run.
    pub fn run_with(
        &self,
        inputs: Vec<Value>,
        after: impl FnMut(&Self, &Team, &[Tensor]) -> Result<()>,
    ) -> Result<Run> {
        Engine::new(self, after).run(inputs, 0)
    }

    /// The model's only stage, if it has no other. It has a plan unless it must be measured first.
    pub fn prepare(&self, inputs: &[Value]) -> Result<Option<Arc<Stage>>> {
        self.interpreter.prepare(&mut Engine::new(self, |_, _, _| Ok(())), inputs)
    }

    /// The graph that is placed.
    pub fn simplify(&self, mut graph: Graph) -> Result<Graph> {
        graph.pin(|node| self.roster.pin_of(&node.origin.sources));
        Ok(interrupt::within(self.options.timeout, || rewrite::simplify(graph, &self.options.rewrites))?)
    }

    fn to_half_precision(&self, graph: &Graph) -> Result<Graph> {
        const WORTH_A_THREAD_BYTES: usize = 64 << 10;
        let operands = graph.nodes().iter().flat_map(|node| &node.inputs);
        let mut unread: Vec<_> = operands.filter_map(|&operand| graph.constant(operand)).collect();
        unread.retain(|constant| {
            let ty = constant.ty();
            ty.dtype == DataType::F32 && ty.bytes() >= WORTH_A_THREAD_BYTES && !self.magnitudes.knows(constant)
        });
        hal::try_in_parallel(usize::MAX, unread.into_iter(), |constant| self.magnitudes.of(constant))?;
        Ok(HalfPrecision::of(graph, &self.magnitudes)?.graph)
    }

    pub fn stage(&self, graph: Graph, on_host: &[Arc<Source>]) -> Result<Stage> {
        let mut graph = self.simplify(graph)?;
        if self.options.precision == Precision::F16 {
            graph = self.to_half_precision(&graph)?;
        }
        Ok(Stage::new(&self.roster, StageGraph { graph, on_host: on_host.to_vec() }, self.options.policy))
    }

    /// A stage's plans, made if need be. `None` if that takes measuring, and there are no inputs to measure with.
    fn team(&self, stage: &Stage, inputs: Option<&[Tensor]>) -> Result<Option<Arc<Team>>> {
        if let Some(team) = stage.current_team(&self.roster) {
            return Ok(Some(team));
        }
        let mut planner = stage.planner.lock();
        if let Some(team) = stage.current_team(&self.roster) {
            return Ok(Some(team));
        }
        // The old plans hold memory that the new ones may need.
        drop(stage.team.write().take());
        let losses = self.roster.losses();
        self.exclude_lost(&mut planner);
        let Some(plans) = self.plans(&mut planner, inputs)? else { return Ok(None) };
        let team = Arc::new(Team::new(plans, self.options.policy, losses));
        self.runs_at_once.fetch_max(team.runs_at_once(), Ordering::Relaxed);
        *stage.team.write() = Some(team.clone());
        Ok(Some(team))
    }

    pub fn exclude_lost(&self, planner: &mut Planner) {
        for device in 0..self.roster.devices.len() {
            if let Some(cause) = self.roster.how_lost(device) {
                planner.exclude(device, format!("failed in a run: {cause}"));
            }
        }
    }

    fn plans(&self, planner: &mut Planner, inputs: Option<&[Tensor]>) -> Result<Option<Vec<Plan>>> {
        if let Some(plans) = self.saved.as_ref().and_then(|saved| saved.restore(planner)) {
            return Ok(Some(plans));
        }
        let contenders = match self.options.policy {
            Policy::Priority => Vec::new(),
            _ => planner.answers().contenders(planner.footprint().is_some()),
        };
        if contenders.len() > 1 {
            return self.notebook.plans(self, planner, &contenders, inputs);
        }
        let by_priority = Choice::in_order(self.roster.preference());
        Ok(Some(vec![self.lanes.with(0, |lane| planner.build(&by_priority, None, lane))?]))
    }

    /// Takes a failed device out of a stage, so that trying again goes elsewhere. Other errors come back.
    fn recover(&self, stage: &Stage, error: Error) -> Result<Event> {
        let Error::Device { device: id, cause } = &error else { return Err(error) };
        let device = (0..self.roster.devices.len()).find(|&device| self.roster.id(device) == id);
        let mut planner = stage.planner.lock();
        // A pin is an order, which no other device can carry out.
        let is_needed = |device| planner.graph().nodes().iter().any(|node| node.origin.pin == Some(device));
        let can_go = |&device: &usize| self.options.fallback && device != self.roster.host && !is_needed(device);
        let Some(device) = device.filter(can_go) else { return Err(error) };
        let lost = matches!(cause, hal::Error::DeviceLost(_) | hal::Error::Timeout);
        let event = Event { device: id.clone(), cause: cause.to_string(), lost };
        if lost {
            self.roster.lose(device, &event.cause);
        }
        if planner.exclude(device, format!("failed in a run: {cause}")) {
            tracing::warn!("{event}");
            drop(stage.team.write().take());
        }
        Ok(event)
    }
}

/// One run's way through the interpreter.
struct Engine<'a, F> {
    core: &'a Core,
    after: F,
    seat: Option<usize>,
    stages: Vec<Arc<Placement>>,
    events: Vec<Event>,
    set_up_time: Duration,
}

impl<'a, F: FnMut(&Core, &Team, &[Tensor]) -> Result<()>> Engine<'a, F> {
    fn new(core: &'a Core, after: F) -> Self {
        Self { core, after, seat: None, stages: Vec::new(), events: Vec::new(), set_up_time: Duration::ZERO }
    }

    fn run(mut self, inputs: Vec<Value>, number: u64) -> Result<Run> {
        let started = Instant::now();
        let outputs = self.core.interpreter.run_numbered(&mut self, inputs, number)?;
        Ok(Run { outputs, events: self.events, elapsed: started.elapsed(), stages: self.stages })
    }

    /// Tries until it works or no device can be blamed. Each failure takes a device out, so this ends.
    fn persist<T>(&mut self, stage: &Stage, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        loop {
            match attempt(self) {
                Ok(outcome) => return Ok(outcome),
                Err(error) => {
                    self.events.push(self.core.recover(stage, error)?);
                    self.set_up_time += self.core.options.timeout.unwrap_or_default();
                }
            }
        }
    }

    fn set_up(&mut self, stage: &Stage, inputs: Option<&[Tensor]>) -> Result<Option<Arc<Team>>> {
        let started = Instant::now();
        let team = self.core.team(stage, inputs);
        self.set_up_time += started.elapsed();
        team
    }

    fn attempt(&mut self, stage: &Stage, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let core = self.core;
        let team = match stage.current_team(&core.roster) {
            Some(team) => team,
            None => self.set_up(stage, Some(inputs))?.ok_or(Error::NotResident)?,
        };
        let seat = team.take_seat(self.seat);
        let plan = &team.plans[seat.replica];
        let outputs = core.lanes.with(seat.replica, |lane| lane.run(plan, inputs, core.manner()))?;
        // A loop's body is listed once, unless its shapes keep changing.
        if !self.stages.iter().rev().take(64).any(|listed| Arc::ptr_eq(&listed.stage, &plan.placement.stage)) {
            (self.after)(core, &team, inputs)?;
            self.stages.push(plan.placement.clone());
        }
        Ok(outputs)
    }
}

impl<F: FnMut(&Core, &Team, &[Tensor]) -> Result<()>> abreast_graph::Engine for Engine<'_, F> {
    type Plan = Stage;
    type Error = Error;

    fn prepare(&mut self, graph: Graph, on_host: &[Arc<Source>]) -> Result<Stage> {
        let stage = self.core.stage(graph, on_host)?;
        self.persist(&stage, |engine| engine.set_up(&stage, None))?;
        Ok(stage)
    }

    fn execute(&mut self, stage: &Arc<Stage>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        self.persist(stage, |engine| engine.attempt(stage, inputs))
    }

    fn set_up_time(&self) -> Duration {
        self.set_up_time
    }
}
