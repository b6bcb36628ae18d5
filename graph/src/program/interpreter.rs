//! Runs a program stage by stage, and keeps the stages that it has bound.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::bind::{Operand, Step, Wiring, bind};
use super::task::{Site, Task};
use super::{Program, Value, control};
use crate::error::{Error, Result, ensure, invalid};
use crate::graph::{Graph, Source};
use crate::lower::{HostCall, Semantics};
use crate::tensor::{Tensor, TensorType};

/// How many bindings of one stage are kept. The least recently used goes first.
const KEPT_BINDINGS: usize = 32;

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
    /// By site, the most recently used first. Each site keeps some, so that its weights stay on their devices.
    stages: Mutex<HashMap<Site, VecDeque<Arc<Stage<P>>>>>,
    next_seed: AtomicU64,
    loop_limit: u64,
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
        Self { program, stages: Mutex::default(), next_seed: AtomicU64::new(0), loop_limit: LOOP_LIMIT }
    }

    /// Sets how many passes one run may make through the bodies of all its loops, so that every run ends.
    /// A pass with shapes that the interpreter hasn't kept counts as 32 more.
    pub fn with_loop_limit(self, loop_limit: u64) -> Self {
        Self { loop_limit, ..self }
    }

    /// Checks the inputs, which are in the order of [`Program::inputs`], and runs the program.
    pub fn run<E: Engine<Plan = P>>(&self, engine: &mut E, inputs: Vec<Value>) -> Result<Vec<Value>, E::Error> {
        self.program.check_inputs(&inputs)?;
        self.run_task(engine, &self.program.main.task, inputs, &mut 0)
    }

    /// Prepares the first stage for such inputs without running it, and gives its plan if no other follows.
    pub fn prepare<E: Engine<Plan = P>>(&self, engine: &mut E, inputs: &[Value]) -> Result<Option<Arc<P>>, E::Error> {
        self.program.check_inputs(inputs)?;
        let stage = self.stage(engine, &self.program.main.task, inputs, &mut 0)?;
        let has_body = |step: &Step| matches!(step.statement.semantics, Semantics::Control(_));
        let is_whole = stage.wiring.next.is_none() && !stage.wiring.steps.iter().any(has_body);
        Ok(is_whole.then(|| stage.plan.clone()))
    }

    fn run_task<E: Engine<Plan = P>>(
        &self,
        engine: &mut E,
        task: &Arc<Task>,
        mut registers: Vec<Value>,
        passes: &mut u64,
    ) -> Result<Vec<Value>, E::Error> {
        let mut stage = self.stage(engine, task, &registers, passes)?;
        loop {
            let input = |operand| self.fetch(operand, &registers).into_tensor();
            let inputs = stage.wiring.graph_inputs.iter().map(input).collect::<Result<Vec<_>>>()?;
            registers.extend(engine.execute(&stage.plan, &inputs)?.into_iter().map(Value::Tensor));
            for step in &stage.wiring.steps {
                let results = self.run_step(engine, step, &registers, passes)?;
                registers.extend(results);
            }
            registers = stage.wiring.results.iter().map(|operand| self.fetch(operand, &registers)).collect();
            match &stage.wiring.next {
                Some(next) => stage = self.stage(engine, next, &registers, passes)?,
                None => return Ok(registers),
            }
        }
    }

    /// Gives one value for each output that the statement names.
    fn run_step<E: Engine<Plan = P>>(
        &self,
        engine: &mut E,
        step: &Step,
        registers: &[Value],
        passes: &mut u64,
    ) -> Result<Vec<Value>, E::Error> {
        let statement = &*step.statement;
        let at_node = |error: Error| E::Error::from(error.at(statement.source()));
        let inputs = step.inputs.iter().map(|operand| operand.as_ref().map(|operand| self.fetch(operand, registers)));
        let call = HostCall::new(statement, inputs.collect());
        let results = match statement.semantics {
            Semantics::Host(compute) => compute(&call).map_err(at_node)?,
            Semantics::Control(kind) => {
                let body = call.block("body").map_err(at_node)?;
                let mut repeater = control::start(kind, &call, body).map_err(at_node)?;
                while let Some(mut arguments) = repeater.next_arguments().map_err(at_node)? {
                    *passes += 1;
                    if *passes > self.loop_limit {
                        return Err(at_node(Error::LoopLimit(self.loop_limit)));
                    }
                    if arguments.len() != body.arity() {
                        return Err(at_node(invalid!(
                            "its body takes {} inputs, not {}",
                            body.arity(),
                            arguments.len()
                        )));
                    }
                    arguments.extend(
                        step.captures.iter().take(body.captures.len()).map(|operand| self.fetch(operand, registers)),
                    );
                    repeater.accept(self.run_task(engine, &body.task, arguments, passes)?).map_err(at_node)?;
                }
                repeater.finish().map_err(at_node)?
            }
            _ => Vec::new(),
        };
        let named = || {
            ensure!(results.len() >= statement.outputs.len(), "it has too many outputs");
            Ok(results.into_iter().zip(&statement.outputs).filter_map(|(value, slot)| slot.map(|_| value)).collect())
        };
        named().map_err(at_node)
    }

    fn fetch(&self, operand: &Operand, registers: &[Value]) -> Value {
        match operand {
            Operand::Register(index) => registers[*index].clone(),
            Operand::Constant(value) => value.clone(),
            Operand::Seed => Tensor::scalar(self.next_seed.fetch_add(1, Ordering::Relaxed)).into(),
        }
    }

    fn stage<E: Engine<Plan = P>>(
        &self,
        engine: &mut E,
        task: &Arc<Task>,
        arguments: &[Value],
        passes: &mut u64,
    ) -> Result<Arc<Stage<P>>, E::Error> {
        if let Some(kept) = self.stages.lock().get_mut(&task.site())
            && let Some(position) = kept.iter().position(|stage| stage.serves(task, arguments))
        {
            kept.make_contiguous()[..=position].rotate_right(1);
            return Ok(kept[0].clone());
        }
        *passes += PASSES_IN_A_BINDING;
        let (graph, wiring) = bind(&self.program, task, arguments)?;
        let computed = wiring.steps.iter().filter(|step| matches!(step.statement.semantics, Semantics::Host(_)));
        let on_host: Vec<_> = computed.map(|step| step.statement.source().clone()).collect();
        let stage = Arc::new(Stage {
            task: task.clone(),
            signature: arguments.iter().map(|value| value.tensor_type().cloned()).collect(),
            deciding: wiring.decided_by.iter().map(|&index| arguments[index].unlent()).collect::<Result<_>>()?,
            plan: Arc::new(engine.prepare(graph, &on_host)?),
            wiring,
        });
        // Freeing a plan can wait on its device, so it happens after the lock is released.
        let _evicted = {
            let mut stages = self.stages.lock();
            let kept = stages.entry(task.site()).or_default();
            kept.push_front(stage.clone());
            kept.split_off(kept.len().min(KEPT_BINDINGS))
        };
        Ok(stage)
    }
}
