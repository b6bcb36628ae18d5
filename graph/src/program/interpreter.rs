//! Runs a program stage by stage, and keeps the stages that it has bound.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::bind::{Operand, Step, Wiring, bind};
use super::seeds::Seeds;
use super::stage_cache::{Footprint, StageCache};
use super::task::Task;
use super::{Program, Value, control};
use crate::error::{Error, Result, ensure, invalid};
use crate::graph::{Graph, Source};
use crate::interrupt;
use crate::lower::{Control, HostCall, Semantics};
use crate::tensor::{Tensor, TensorType};

/// The default for [`Interpreter::with_loop_limit`].
pub const LOOP_LIMIT: u64 = 1_000_000;

/// Binding new shapes takes about as long as this many passes through a small body.
const PASSES_IN_A_BINDING: u64 = 32;

/// What prepares and runs an [`Interpreter`]'s graphs.
pub trait Engine {
    /// A graph made ready to run.
    type Plan;
    /// Its failures, and the program's.
    type Error: From<Error>;

    /// Prepares one stage. After it, the interpreter itself will compute `on_host`: the model's
    /// nodes whose results have no shape until they are computed.
    fn prepare(&mut self, graph: Graph, on_host: &[Arc<Source>]) -> Result<Self::Plan, Self::Error>;

    /// Runs a prepared stage.
    fn execute(&mut self, plan: &Arc<Self::Plan>, inputs: &[Tensor]) -> Result<Vec<Tensor>, Self::Error>;

    /// How long it has spent compiling, measuring and recovering, which a loop's time-out doesn't count.
    fn set_up_time(&self) -> Duration {
        Duration::ZERO
    }
}

/// The engine that rewrites nothing and runs the reference operators.
#[derive(Clone, Copy, Debug)]
pub struct Reference;

impl Engine for Reference {
    type Plan = Graph;
    type Error = Error;

    fn prepare(&mut self, graph: Graph, _on_host: &[Arc<Source>]) -> Result<Graph> {
        Ok(graph)
    }

    fn execute(&mut self, plan: &Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        plan.evaluate(inputs)
    }
}

/// Runs a [`Program`] on any number of threads, keeping plans of type `P` for recent input shapes.
///
/// Most models are one stage, and so one graph for each set of input shapes. Where a shape or a
/// branch depends on computed data, the stage ends there and the next is bound to that value.
pub struct Interpreter<P> {
    program: Arc<Program>,
    stages: Mutex<StageCache<Stage<P>>>,
    runs: AtomicU64,
    seed: Option<u64>,
    loop_limit: u64,
    timeout: Option<Duration>,
}

struct Stage<P> {
    task: Arc<Task>,
    /// The types of the arguments that are tensors.
    signature: Vec<Option<TensorType>>,
    /// The arguments listed in `wiring.decided_by`.
    deciding: Vec<Value>,
    wiring: Wiring,
    plan: Arc<P>,
}

impl<P> Stage<P> {
    fn serves(&self, task: &Arc<Task>, arguments: &[Value]) -> bool {
        Arc::ptr_eq(&self.task, task)
            && self.signature.iter().map(Option::as_ref).eq(arguments.iter().map(Value::tensor_type))
            && self.wiring.decided_by.iter().map(|&index| &arguments[index]).eq(&self.deciding)
    }
}

impl<P> Interpreter<P> {
    /// An interpreter with nothing bound yet.
    pub fn new(program: Arc<Program>) -> Self {
        let (stages, runs) = (Mutex::default(), AtomicU64::new(0));
        Self { program, stages, runs, seed: None, loop_limit: LOOP_LIMIT, timeout: None }
    }

    /// Sets how many passes one run may make through the bodies of all its loops, so that every run ends.
    /// A pass with shapes that the interpreter hasn't kept counts as 32 more.
    pub fn with_loop_limit(self, loop_limit: u64) -> Self {
        Self { loop_limit, ..self }
    }

    /// Makes the random operators that have no seed of their own repeatable. With `None`, they differ in every run.
    pub fn with_seed(self, seed: Option<u64>) -> Self {
        Self { seed, ..self }
    }

    /// Sets how long binding one stage may take, and how long one loop may.
    pub fn with_timeout(self, timeout: Option<Duration>) -> Self {
        Self { timeout, ..self }
    }

    /// Checks the inputs, which are in the order of [`Program::all_inputs`], and runs the program.
    pub fn run<E: Engine<Plan = P>>(&self, engine: &mut E, inputs: Vec<Value>) -> Result<Vec<Value>, E::Error> {
        self.run_numbered(engine, inputs, self.next_run_number())
    }

    /// Takes the next place in the order of runs, which decides a run's random numbers.
    pub fn next_run_number(&self) -> u64 {
        self.runs.fetch_add(1, Ordering::Relaxed)
    }

    /// Like [`run`](Self::run), for a run that has taken [its number](Self::next_run_number) already.
    pub fn run_numbered<E: Engine<Plan = P>>(
        &self,
        engine: &mut E,
        inputs: Vec<Value>,
        number: u64,
    ) -> Result<Vec<Value>, E::Error> {
        self.start(engine, &inputs, number)?.task(&self.program.main.task, inputs)
    }

    /// Prepares the first stage for such inputs without running it, and gives its plan if no other follows.
    pub fn prepare<E: Engine<Plan = P>>(&self, engine: &mut E, inputs: &[Value]) -> Result<Option<Arc<P>>, E::Error> {
        let stage = self.start(engine, inputs, 0)?.stage(&self.program.main.task, inputs)?;
        let has_body = |step: &Step| matches!(step.statement.semantics, Semantics::Control(_));
        let is_whole = stage.wiring.next.is_none() && !stage.wiring.steps.iter().any(has_body);
        Ok(is_whole.then(|| stage.plan.clone()))
    }

    fn start<'a, E: Engine<Plan = P>>(
        &'a self,
        engine: &'a mut E,
        inputs: &[Value],
        number: u64,
    ) -> Result<Run<'a, E>> {
        self.program.check_inputs(inputs)?;
        let (seeds, clash) = (Seeds::new(self.seed, number), self.program.clash_of_extents(inputs));
        Ok(Run { interpreter: self, engine, seeds, passes: 0, clash })
    }
}

/// One run's way through the stages.
struct Run<'a, E: Engine> {
    interpreter: &'a Interpreter<E::Plan>,
    engine: &'a mut E,
    seeds: Seeds,
    passes: u64,
    /// See [`Program::clash_of_extents`].
    clash: Option<String>,
}

impl<E: Engine> Run<'_, E> {
    fn task(&mut self, task: &Arc<Task>, mut registers: Vec<Value>) -> Result<Vec<Value>, E::Error> {
        let mut stage = self.stage(task, &registers)?;
        loop {
            let input = |operand| self.fetch(operand, &registers).into_tensor();
            let inputs = stage.wiring.graph_inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
            registers.extend(self.engine.execute(&stage.plan, &inputs)?.into_iter().map(Value::Tensor));
            for step in &stage.wiring.steps {
                let results = self.step(step, &registers)?;
                registers.extend(results);
            }
            registers = stage.wiring.results.iter().map(|operand| self.fetch(operand, &registers)).collect();
            match &stage.wiring.next {
                Some(next) => stage = self.stage(next, &registers)?,
                None => return Ok(registers),
            }
        }
    }

    /// Gives one value for each output that the statement names.
    fn step(&mut self, step: &Step, registers: &[Value]) -> Result<Vec<Value>, E::Error> {
        interrupt::check()?;
        let statement = &*step.statement;
        let at_node = |error: Error| E::Error::from(error.at(statement.source()));
        let inputs = step.inputs.iter().map(|operand| operand.as_ref().map(|operand| self.fetch(operand, registers)));
        let call = HostCall::new(statement, inputs.collect());
        let results = match statement.semantics {
            Semantics::Host(compute) => compute(&call).map_err(at_node)?,
            Semantics::Control(kind) => self.repeat(kind, step, &call, registers)?,
            _ => Vec::new(),
        };
        let named = || {
            ensure!(results.len() >= statement.outputs.len(), "it has too many outputs");
            Ok(results.into_iter().zip(&statement.outputs).filter_map(|(value, slot)| slot.map(|_| value)).collect())
        };
        named().map_err(at_node)
    }

    /// Runs a Loop, a Scan or a SequenceMap.
    fn repeat(
        &mut self,
        kind: Control,
        step: &Step,
        call: &HostCall,
        registers: &[Value],
    ) -> Result<Vec<Value>, E::Error> {
        let at_node = |error: Error| E::Error::from(error.at(step.statement.source()));
        let body = call.block("body").map_err(at_node)?;
        let mut repeater = control::start(kind, call, body).map_err(at_node)?;
        let captures = step.captures.iter().take(body.captures.len());
        let captures: Vec<_> = captures.map(|operand| self.fetch(operand, registers)).collect();
        let started = (Instant::now(), self.engine.set_up_time());
        while let Some(mut arguments) = repeater.next_arguments().map_err(at_node)? {
            self.count_pass(started).map_err(at_node)?;
            if arguments.len() != body.arity() {
                return Err(at_node(invalid!("its body takes {} inputs, not {}", body.arity(), arguments.len())));
            }
            arguments.extend_from_slice(&captures);
            repeater.accept(self.task(&body.task, arguments)?).map_err(at_node)?;
        }
        repeater.finish().map_err(at_node)
    }

    /// Fails if a loop must not make another pass. It is given the time and the engine's set-up time at its start.
    fn count_pass(&mut self, (started, earlier_set_up): (Instant, Duration)) -> Result<()> {
        let Interpreter { loop_limit, timeout, .. } = *self.interpreter;
        self.passes += 1;
        if self.passes > loop_limit {
            return Err(Error::LoopLimit(loop_limit));
        }
        if let Some(limit) = timeout
            && started.elapsed().saturating_sub(self.engine.set_up_time() - earlier_set_up) > limit
        {
            return Err(Error::Timeout { work: "the loop", limit });
        }
        interrupt::check()
    }

    fn fetch(&mut self, operand: &Operand, registers: &[Value]) -> Value {
        match operand {
            Operand::Register(index) => registers[*index].clone(),
            Operand::Constant(value) => value.clone(),
            Operand::Seed(kind) => Tensor::scalar(self.seeds.next(*kind)).into(),
        }
    }

    fn stage(&mut self, task: &Arc<Task>, arguments: &[Value]) -> Result<Arc<Stage<E::Plan>>, E::Error> {
        let Interpreter { program, stages, timeout, .. } = self.interpreter;
        if let Some(stage) = stages.lock().find(task.site(), |stage| stage.serves(task, arguments)) {
            return Ok(stage);
        }
        self.passes += PASSES_IN_A_BINDING;
        let explain = |error: Error| self.clash.iter().fold(error, |error, clash| error.with_hint(clash));
        let (graph, wiring) = interrupt::within(*timeout, || bind(program, task, arguments)).map_err(explain)?;
        let computed = wiring.steps.iter().filter(|step| matches!(step.statement.semantics, Semantics::Host(_)));
        let on_host: Vec<_> = computed.map(|step| step.statement.source().clone()).collect();
        let footprint = Footprint::of(&graph, &wiring);
        let stage = Arc::new(Stage {
            task: task.clone(),
            signature: arguments.iter().map(|value| value.tensor_type().cloned()).collect(),
            deciding: wiring.decided_by.iter().map(|&index| arguments[index].unlent()).collect::<Result<_>>()?,
            plan: Arc::new(self.engine.prepare(graph, &on_host)?),
            wiring,
        });
        // Freeing a plan can wait on its device, so it happens after the lock is released.
        let _evicted = stages.lock().insert(task.site(), stage.clone(), footprint);
        Ok(stage)
    }
}
