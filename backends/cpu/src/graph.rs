//! A compiled graph, and running it.
#![allow(unsafe_code)]

use std::slice;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use abreast_graph::{Graph, Source, interrupt};
use abreast_hal::backend::RawExecutable;
use abreast_hal::{Buffer, Result, StepTime};

use crate::device::Host;
use crate::kernels::{Address, Frame, Kernel, Storage};
use crate::lower::lower;
use crate::memory::{Pages, address_of};
use crate::simd::prefetch_value;
use crate::subnormals::{Exact, Subnormals};
use crate::weights::Weight;

/// The most steps whose own descriptions stay in the second-level cache. Beyond it, a small step would
/// spend much of its time waiting for them.
const CACHED_STEPS: usize = 1024;

/// How often a run looks whether it has been interrupted.
const STEPS_BETWEEN_CHECKS: usize = 32;

pub struct Step {
    pub kernel: Box<dyn Kernel>,
    pub tasks: usize,
    /// The operator of the main node that it works for.
    pub op: &'static str,
    /// The model's nodes whose work it does, the main one first.
    pub sources: Vec<Arc<Source>>,
}

pub struct Program {
    pub steps: Vec<Step>,
    pub buffers: Vec<Storage>,
    /// The arena holds the tensors, and then a scratch area for each thread.
    pub tensor_bytes: usize,
    pub scratch_bytes: usize,
    /// Keeps what [`Storage::Fixed`] points to alive.
    pub weights: Vec<Arc<Weight>>,
}

pub struct Executable {
    program: Program,
    /// Only if `program` has had subnormal weights flushed.
    exact: Option<Exact>,
    host: Arc<Host>,
}

/// The addresses of a run's inputs and outputs.
pub fn arguments(inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<Address>> {
    inputs.iter().chain(outputs).map(address_of).collect()
}

impl Executable {
    pub fn new(graph: &Graph, host: &Arc<Host>) -> Result<Self> {
        let program = lower(graph, host, Subnormals::Flush)?;
        let was_flushed = program.weights.iter().any(|weight| weight.was_flushed());
        let exact = was_flushed.then(|| Exact::new(graph, &host.magnitudes)).transpose()?;
        Ok(Self { program, exact, host: host.clone() })
    }

    /// The two programs differ only in their weights, so either fits the arena.
    ///
    /// # Safety
    /// The arguments have their tensors' sizes, and nothing writes the inputs meanwhile.
    unsafe fn program_for(&self, arguments: &[Address]) -> Result<&Program> {
        let Some(exact) = &self.exact else { return Ok(&self.program) };
        // SAFETY: the caller's. Buffers are aligned for their elements.
        let input = |position: usize, len| unsafe { slice::from_raw_parts(arguments[position].0.cast(), len) };
        if exact.is_needed(input) { exact.program(&self.host) } else { Ok(&self.program) }
    }

    pub fn arena_bytes(&self) -> usize {
        self.program.scratch_bytes.saturating_mul(self.host.machine.threads).saturating_add(self.program.tensor_bytes)
    }

    /// # Safety
    /// The arguments have their tensors' sizes, and the arena has [`Self::arena_bytes`]. Nothing
    /// else uses the outputs or the arena, or writes the inputs, meanwhile.
    pub unsafe fn run(&self, arguments: &[Address], arena: Address) -> Result<()> {
        // SAFETY: the caller's.
        let Program { buffers, steps, .. } = unsafe { self.program_for(arguments) }?;
        let frame = Frame { buffers, arguments, arena };
        for (position, step) in steps.iter().enumerate() {
            if position % STEPS_BETWEEN_CHECKS == STEPS_BETWEEN_CHECKS - 1 {
                interrupt::check()?;
            }
            if steps.len() > CACHED_STEPS
                && let [_, next, after, ..] = &steps[position..]
            {
                next.kernel.prefetch_tables();
                prefetch_value(&*after.kernel);
            }
            // SAFETY: the caller's.
            unsafe { self.run_step(step, &frame)? };
        }
        Ok(())
    }

    unsafe fn run_step(&self, step: &Step, frame: &Frame) -> Result<()> {
        if !step.kernel.is_needed(frame) {
            return Ok(());
        }
        let failure = OnceLock::new();
        self.host.pool.run(step.tasks, &|task, thread| {
            let scratch = frame.arena.0.wrapping_add(self.program.tensor_bytes + thread * self.program.scratch_bytes);
            // SAFETY: the frame is the one planned, and tasks that overlap have different threads.
            if let Err(error) = unsafe { step.kernel.run(frame, task, scratch) } {
                failure.get_or_init(|| error);
            }
        });
        match (failure.into_inner(), step.sources.first()) {
            (None, _) => Ok(()),
            (Some(error), Some(source)) => Err(error.at(source).into()),
            (Some(error), None) => Err(error.at(step.op).into()),
        }
    }
}

impl RawExecutable for Executable {
    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        let _visit = self.host.binding.visit();
        let arena = Pages::new(self.arena_bytes(), &self.host.meter)?;
        // SAFETY: the arena is this call's own. Touching it now keeps page faults out of the times.
        unsafe { arena.at(0).0.write_bytes(0, arena.len()) };
        let arguments = &arguments(inputs, outputs)?;
        // SAFETY: `hal` has checked the buffers, and keeps others away from them meanwhile.
        let Program { buffers, steps, .. } = unsafe { self.program_for(arguments) }?;
        let frame = Frame { buffers, arguments, arena: arena.at(0) };
        let mut durations = Vec::with_capacity(steps.len());
        for step in steps {
            let started = Instant::now();
            // SAFETY: `hal` has checked the buffers, and keeps others away from them meanwhile.
            unsafe { self.run_step(step, &frame)? };
            durations.push(started.elapsed());
        }
        let describe = |(step, duration): (&Step, _)| StepTime {
            label: format!("{}: {}", step.op, step.kernel.name()),
            sources: step.sources.clone(),
            duration,
        };
        Ok(steps.iter().zip(durations).filter(|(step, _)| step.kernel.is_needed(&frame)).map(describe).collect())
    }

    fn allows_aliasing(&self) -> bool {
        true
    }
}
