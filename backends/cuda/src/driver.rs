//! One GPU as a [`Driver`] of the shared kernel layer.

use std::sync::Arc;
use std::time::Duration;

use abreast_hal::{ArtifactCache, DeviceInfo, Result};
use abreast_kernels::{Driver, Placement, Planner, Source, Target, Task};

use crate::api::{Context, Event, Kernel, Limits, Memory, Nvrtc};
use crate::command::{self, Command, Queue, Recording};
use crate::compiler::Compiler;
use crate::memory::Transfers;
use crate::operation::Operation;
use crate::tuner::Tuner;
use crate::{CudaBackend, device, graph};

pub(crate) struct Gpu {
    context: Arc<Context>,
    info: DeviceInfo,
    target: Target,
    transfers: Transfers,
    pub options: CudaBackend,
    /// What methods are chosen by: the context's, less any features that the options leave out.
    pub limits: Limits,
    pub compiler: Compiler,
    pub tuner: Tuner,
}

impl Gpu {
    pub fn new(ordinal: usize, nvrtc: &Nvrtc, options: &CudaBackend, cache: &ArtifactCache) -> Result<Self> {
        let context = Context::new(ordinal)?;
        let compiler = Compiler::new(&context, nvrtc.clone(), cache.clone())?;
        let architecture = context.limits.architecture.min(options.newest_architecture);
        let setting = format!("tuning {} {} {options:?}", context.name, compiler.fingerprint());
        Ok(Self {
            info: device::info(&context)?,
            target: device::target(&context, compiler.fingerprint()),
            transfers: Transfers::new(&context),
            options: options.clone(),
            limits: Limits { architecture, ..context.limits },
            tuner: Tuner::new(cache.clone(), setting),
            compiler,
            context,
        })
    }
}

impl Driver for Gpu {
    type Memory = Memory;
    type Kernel = Kernel;
    type Native = Operation;
    type Stream = Queue;
    type Recording = Recording;
    type Event = Event;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn allocate(&self, bytes: usize, placement: Placement) -> Result<Memory> {
        match placement {
            Placement::Device => Memory::on_device(&self.context, bytes),
            Placement::Host => Memory::pinned(&self.context, bytes),
        }
    }

    fn write(&self, memory: &Memory, offset: usize, data: &[u8]) -> Result<()> {
        self.transfers.write(memory, offset, data)
    }

    fn read(&self, memory: &Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        self.transfers.read(memory, offset, data)
    }

    fn compile(&self, source: &Source) -> Result<(Kernel, Vec<u8>)> {
        let binary = self.compiler.compile(&source.name, &source.text)?;
        Ok((self.load(source, &binary)?, binary))
    }

    fn load(&self, source: &Source, binary: &[u8]) -> Result<Kernel> {
        self.compiler.load(&source.name, binary)
    }

    fn kernels_compiled(&self) -> u64 {
        self.compiler.programs_compiled()
    }

    fn stream(&self) -> Result<Queue> {
        Queue::new(&self.context)
    }

    fn record(&self, queue: &Queue, commands: Vec<Command>) -> Result<Recording> {
        Recording::new(self, queue, commands)
    }

    fn submit(&self, queue: &Queue, recording: &mut Recording) -> Result<Event> {
        recording.submit(self, queue)
    }

    fn wait(&self, event: &Event, timeout: Option<Duration>) -> Result<bool> {
        match timeout {
            Some(timeout) => event.wait_for(timeout),
            None => event.wait().map(|()| true),
        }
    }

    fn time(&self, queue: &Queue, commands: &[Command]) -> Result<Vec<Duration>> {
        command::time(self, queue, commands)
    }

    fn take(&self, task: &Task, planner: &mut Planner<'_, Self>) -> Result<bool> {
        graph::take(task, &self.limits, planner)
    }
}
