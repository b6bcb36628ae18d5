//! Command lists: launched one by one at first, then tuned, then replayed as one CUDA graph.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use abreast_hal::Result;
use abreast_kernels::{ApplicationLaunch, Argument, Binding, Region};

use crate::Tuning;
use crate::api::{Address, Arguments, Context, Event, Graph, Launch, Semaphore, Stream};
use crate::driver::Gpu;
use crate::libraries::Libraries;
use crate::operation::Operation;
use crate::ops::Method;
use crate::step::{self, Step};

pub(crate) type Command = abreast_kernels::Command<Gpu>;

/// The run of a shape that tunes it. The next is captured.
const TUNED_RUN: usize = 3;

/// A graph starts no sooner than this many separate launches do.
const MOST_UNCAPTURED_STEPS: usize = 2;

/// A stream, with the library handles that work on it.
pub(crate) struct Queue {
    pub stream: Stream,
    pub libraries: Libraries,
    /// No fence covers a wait or a signal, so a queue that has had any is drained before its semaphores go.
    uses_semaphores: AtomicBool,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { stream: Stream::new(context)?, libraries: Libraries::new(context), uses_semaphores: false.into() })
    }

    pub fn wait(&self, semaphore: &Semaphore, value: u64) -> Result<()> {
        self.uses_semaphores.store(true, Ordering::Relaxed);
        self.stream.enter()?;
        semaphore.wait_on(&self.stream, value)
    }

    pub fn signal(&self, semaphore: &Semaphore, value: u64) -> Result<()> {
        self.uses_semaphores.store(true, Ordering::Relaxed);
        self.stream.enter()?;
        semaphore.signal_on(&self.stream, value)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if *self.uses_semaphores.get_mut() {
            self.stream.context.release(|| self.stream.synchronize());
        }
    }
}

/// Commands and the steps that each has become. The commands keep their memory alive.
pub(crate) struct Script {
    pub commands: Vec<Command>,
    pub steps: Vec<Vec<Step>>,
}

impl Script {
    pub fn enqueue(&self, stream: &Stream) -> Result<()> {
        step::enqueue(stream, self.steps.iter().flatten())
    }

    /// Lets `rehearse` run the script without the application's kernels, whose effects nobody knows.
    fn without_applications(&mut self, rehearse: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let theirs = (0..self.commands.len()).filter(|&index| matches!(self.commands[index], Command::Application(_)));
        let set_aside: Vec<_> = theirs.map(|index| (index, std::mem::take(&mut self.steps[index]))).collect();
        let outcome = rehearse(self);
        set_aside.into_iter().for_each(|(index, steps)| self.steps[index] = steps);
        outcome
    }

    /// This back end's own operations, with their positions.
    pub fn operations(&self) -> impl Iterator<Item = (usize, &Arc<Operation>)> {
        self.commands.iter().enumerate().filter_map(|(index, command)| Some((index, operation_of(command)?)))
    }
}

enum Stage {
    /// Its shapes have not come often enough to be worth tuning.
    New,
    Tuned,
    Captured(Graph),
    /// It stays as separate launches.
    Uncaptured,
}

/// The times at which a submission starts and ends.
pub(crate) struct Submission {
    pub start: Event,
    pub end: Event,
}

pub(crate) struct Recording {
    script: Script,
    stage: Stage,
    runs: usize,
}

impl Recording {
    pub fn new(gpu: &Gpu, queue: &Queue, commands: Vec<Command>) -> Result<Self> {
        let steps = resolve_all(gpu, queue, &commands)?;
        Ok(Self { script: Script { commands, steps }, stage: Stage::New, runs: 0 })
    }

    pub fn submit(&mut self, gpu: &Gpu, queue: &Queue) -> Result<Submission> {
        self.prepare(gpu, queue)?;
        let start = queue.stream.timestamp()?;
        self.enqueue(&queue.stream)?;
        Ok(Submission { start, end: queue.stream.timestamp()? })
    }

    pub fn run(&mut self, gpu: &Gpu, queue: &Queue) -> Result<()> {
        self.prepare(gpu, queue)?;
        self.enqueue(&queue.stream)?;
        queue.stream.synchronize()
    }

    fn prepare(&mut self, gpu: &Gpu, queue: &Queue) -> Result<()> {
        queue.stream.enter()?;
        match self.stage {
            Stage::New => self.tune_if_repeated(gpu, queue)?,
            Stage::Tuned => self.stage = self.capture(&queue.stream),
            Stage::Captured(_) | Stage::Uncaptured => {}
        }
        Ok(())
    }

    fn enqueue(&self, stream: &Stream) -> Result<()> {
        match &self.stage {
            Stage::Captured(graph) => stream.replay(graph),
            // No fence will cover what was enqueued before a failure.
            _ => self.script.enqueue(stream).inspect_err(|_| drop(stream.synchronize())),
        }
    }

    fn tune_if_repeated(&mut self, gpu: &Gpu, queue: &Queue) -> Result<()> {
        self.runs += 1;
        let runs = self.script.operations().map(|(_, operation)| operation.count_run()).min();
        #[cfg(test)]
        if gpu.options.overrides.rotates {
            return crate::tuner::rotation::rotate(gpu, queue, &mut self.script, self.runs);
        }
        match gpu.options.tuning {
            _ if runs.unwrap_or(self.runs) < TUNED_RUN => return Ok(()),
            Tuning::Measure => self.script.without_applications(|script| gpu.tuner.tune(gpu, queue, script))?,
            Tuning::Off => {}
        }
        self.stage = Stage::Tuned;
        Ok(())
    }

    fn capture(&self, stream: &Stream) -> Stage {
        if self.script.steps.iter().flatten().count() <= MOST_UNCAPTURED_STEPS {
            return Stage::Uncaptured;
        }
        stream.capture(|| self.script.enqueue(stream)).map(Stage::Captured).unwrap_or_else(|error| {
            tracing::warn!(%error, "a command list could not be made a CUDA graph, and will start more slowly");
            Stage::Uncaptured
        })
    }
}

/// Runs the commands once and times each. They run as a graph, so that the host's pace does not count.
pub(crate) fn time(gpu: &Gpu, queue: &Queue, commands: &[Command]) -> Result<Vec<Duration>> {
    let (stream, steps) = (&queue.stream, resolve_all(gpu, queue, commands)?);
    let mut stamps = Vec::new();
    let graph = stream.capture(|| {
        stamps.push(stream.timestamp_in_graph()?);
        for steps in &steps {
            step::enqueue(stream, steps)?;
            stamps.push(stream.timestamp_in_graph()?);
        }
        Ok(())
    })?;
    stream.replay(&graph)?;
    stream.synchronize()?;
    stamps.windows(2).map(|pair| pair[1].since(&pair[0])).collect()
}

fn resolve_all(gpu: &Gpu, queue: &Queue, commands: &[Command]) -> Result<Vec<Vec<Step>>> {
    queue.stream.enter()?;
    gpu.compiler.prepare(commands.iter().filter_map(operation_of).map(|operation| operation.method().program()));
    commands.iter().map(|command| resolve(gpu, queue, command)).collect()
}

/// The steps of a command, by the method that its operation now has.
pub(crate) fn resolve(gpu: &Gpu, queue: &Queue, command: &Command) -> Result<Vec<Step>> {
    let step = match command {
        Command::Copy { from, to } => Step::Copy { from: address(from), to: address(to), len: to.len },
        Command::Fill { to, byte } => Step::Fill { to: address(to), len: to.len, byte: *byte },
        Command::Launch { kernel, groups, group_size, bindings, params } => {
            let mut arguments = Arguments::default();
            for address in addresses(bindings) {
                arguments.parameter().addresses([address]);
            }
            let arguments = arguments.parameter().words(params.iter().copied()).finish();
            Step::Launch(Launch { grid: *groups, ..Launch::new(kernel, 1, *group_size as usize, arguments) })
        }
        Command::Application(launch) => Step::Application(application(launch)),
        // A choice from the cache may be of a library that has since gone.
        Command::Native { op, .. } => {
            return bind(gpu, queue, command, &**op.method())
                .or_else(|_| bind(gpu, queue, command, &**op.usual_method()));
        }
    };
    Ok(vec![step])
}

fn application(launch: &ApplicationLaunch<Gpu>) -> Launch {
    let mut arguments = Arguments::default();
    for argument in &launch.arguments {
        match argument {
            Argument::Buffer(binding) | Argument::Image(binding) => {
                arguments.parameter().addresses([address(&binding.region)])
            }
            Argument::Value(bytes) => arguments.value(bytes),
        };
    }
    Launch { grid: launch.groups, block: launch.group_size, ..Launch::new(&launch.kernel, 1, 1, arguments.finish()) }
}

/// The steps of an operation's command, by `method`.
pub(crate) fn bind(gpu: &Gpu, queue: &Queue, command: &Command, method: &dyn Method) -> Result<Vec<Step>> {
    let operands: Vec<_> = match command {
        Command::Native { bindings, .. } => addresses(bindings).collect(),
        _ => Vec::new(),
    };
    method.bind(&gpu.compiler.kernel(&method.program())?, &operands, &queue.libraries)
}

fn operation_of(command: &Command) -> Option<&Arc<Operation>> {
    match command {
        Command::Native { op, .. } => Some(op),
        _ => None,
    }
}

fn addresses(bindings: &[Binding<Gpu>]) -> impl Iterator<Item = Address> {
    bindings.iter().map(|binding| address(&binding.region))
}

pub(crate) fn address(region: &Region<Gpu>) -> Address {
    region.memory.address() + region.offset as Address
}
