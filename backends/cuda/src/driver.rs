//! One GPU as a [`Driver`] of the shared kernel layer.

use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use abreast_hal::backend::RawSemaphore;
use abreast_hal::{self as hal, DeviceInfo, ExternalMemory, ForeignWork, Language, OsHandle, Result};
use abreast_kernels::{Command, Driver, Placement, Planner, Region, Source, Target, Task};

use crate::api::{self, Context, Kernel, Limits, Memory, Nvrtc, Semaphore};
use crate::command::{Recording, Submission, address};
use crate::memory::Transfers;
use crate::operation::{CudaDriver, Operation};
use crate::queue::Queue;
use crate::replay::Replays;
use crate::{device, graph};

pub(crate) struct Gpu {
    context: Arc<Context>,
    info: DeviceInfo,
    target: Target,
    transfers: Transfers,
    replays: Arc<Replays>,
    nvrtc: &'static Nvrtc,
    /// What NVRTC compiles for, such as `sm_90a`.
    architecture: String,
    /// What methods are chosen by.
    pub limits: Limits,
}

impl Gpu {
    /// With `newest`, it is used as a GPU of that architecture would be, if it is newer.
    pub fn new(ordinal: usize, libraries: bool, newest: Option<u32>) -> Result<Self> {
        let context = Context::new(ordinal, newest)?;
        let (nvrtc, architecture) = Nvrtc::suiting(context.driver_version, context.limits.architecture)?;
        let fingerprint = format!("cuda {architecture} as {} nvrtc {}", context.used_architecture, nvrtc.release);
        let every_8_bit_product = nvrtc.release.has_every_8_bit_product();
        Ok(Self {
            info: device::info(&context, nvrtc)?,
            target: device::target(&context, fingerprint),
            transfers: Transfers::new(&context),
            replays: Arc::new(Replays::new(&context)),
            nvrtc,
            architecture,
            limits: Limits {
                architecture: context.used_architecture,
                libraries,
                every_8_bit_product,
                ..context.limits
            },
            context,
        })
    }
}

impl CudaDriver for Gpu {}

impl Driver for Gpu {
    type Memory = Memory;
    type Kernel = Kernel;
    type Native = Operation;
    type Stream = Queue;
    type Recording = Recording<Self>;
    type Event = Submission;

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn memory_free(&self) -> Option<u64> {
        self.context.memory_free().ok().map(|bytes| bytes as u64)
    }

    fn allocate(&self, bytes: usize, placement: Placement) -> Result<Memory> {
        match placement {
            Placement::Device => Memory::on_device(&self.context, bytes),
            Placement::Scratch => Memory::pooled(&self.context, bytes),
            // Managed memory would move at each use, and on some systems faults the host while any kernel runs.
            Placement::Host | Placement::Shared => Memory::pinned(&self.context, bytes),
            Placement::Exportable => Memory::exportable(&self.context, bytes),
        }
    }

    #[allow(unsafe_code)]
    unsafe fn import_host(&self, memory: NonNull<[u8]>) -> Result<Memory> {
        // SAFETY: the caller's.
        unsafe { Memory::imported(&self.context, memory) }
    }

    fn export_memory(&self, memory: &Memory) -> Result<ExternalMemory> {
        memory.export()
    }

    #[allow(unsafe_code)]
    unsafe fn import_memory(&self, memory: ExternalMemory, len: usize) -> Result<Memory> {
        // SAFETY: the caller's.
        unsafe { Memory::foreign(&self.context, memory, len) }
    }

    fn address_of(&self, memory: &Memory) -> Option<u64> {
        Some(memory.address())
    }

    #[allow(unsafe_code)]
    unsafe fn import_address(&self, address: u64, len: usize) -> Result<Memory> {
        Ok(Memory::borrowed(&self.context, address, len))
    }

    #[allow(unsafe_code)]
    unsafe fn wait_for_foreign(&self, work: ForeignWork) -> Result<()> {
        // SAFETY: the caller's.
        unsafe { self.context.wait_for(work) }
    }

    #[allow(unsafe_code)]
    unsafe fn import_semaphore(&self, handle: OsHandle) -> Result<Box<dyn RawSemaphore>> {
        // SAFETY: the caller's.
        Ok(Box::new(unsafe { Semaphore::import(&self.context, handle) }?))
    }

    fn wait_for_semaphore(&self, queue: &Queue, semaphore: &hal::Semaphore, value: u64) -> Result<()> {
        queue.wait(semaphore.raw()?, value)
    }

    fn signal_semaphore(&self, queue: &Queue, semaphore: &hal::Semaphore, value: u64) -> Result<()> {
        queue.signal(semaphore.raw()?, value)
    }

    fn copy_from_peer(&self, to: &Region<Self>, peer: &Self, from: &Region<Self>) -> Result<bool> {
        if to.memory.is_pinned() || from.memory.is_pinned() {
            return Ok(false);
        }
        self.transfers.copy_from_peer(&peer.transfers, address(from), address(to), to.len)?;
        Ok(true)
    }

    fn allows_concurrent_copies(&self, _memory: &Memory) -> bool {
        true
    }

    fn has_coherent_host_memory(&self) -> bool {
        true
    }

    fn write(&self, memory: &Memory, offset: usize, data: &[u8]) -> Result<()> {
        self.transfers.write(memory, offset, data)
    }

    fn read(&self, memory: &Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        self.transfers.read(memory, offset, data)
    }

    fn map(&self, memory: &Memory, offset: usize, len: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        memory.map(offset, len, visit)
    }

    fn map_mut(&self, memory: &Memory, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        memory.map_mut(offset, len, visit)
    }

    fn compile(&self, source: &Source) -> Result<(Kernel, Vec<u8>)> {
        let binary = self.compile_program(source)?;
        Ok((self.load(source, &binary)?, binary))
    }

    fn load(&self, source: &Source, binary: &[u8]) -> Result<Kernel> {
        let kernel = Kernel::load(&self.context, &source.name, binary)?;
        if self.context.overlaps_launches() {
            kernel.prefer_shared_memory()?;
        }
        Ok(kernel)
    }

    fn compile_program(&self, source: &Source) -> Result<Vec<u8>> {
        self.nvrtc.compile(&source.name, &source.text, &self.architecture)
    }

    fn load_program(&self, source: &Source, binary: &[u8]) -> Result<Kernel> {
        let kernel = self.load(source, binary)?;
        kernel.allow_all_shared_memory()?;
        kernel.allow_largest_cluster()?;
        Ok(kernel)
    }

    fn language(&self) -> Option<Language> {
        Some(Language::CudaC)
    }

    fn compile_application(&self, source: &Source) -> Result<(Kernel, Vec<u8>)> {
        let binary = self.compile_program(source)?;
        Ok((self.load_application(source, &binary)?, binary))
    }

    /// The driver is left to divide the L1 cache for it.
    fn load_application(&self, source: &Source, binary: &[u8]) -> Result<Kernel> {
        Kernel::load(&self.context, &source.name, binary)
    }

    /// That of the widest load.
    fn argument_alignment(&self) -> usize {
        16
    }

    fn enter_background(&self) {
        api::ignore_other_captures();
    }

    fn stream(&self) -> Result<Queue> {
        Queue::new(&self.context)
    }

    fn record(&self, queue: &Queue, commands: Vec<Command<Self>>) -> Result<Recording<Self>> {
        Recording::new(&self.replays, queue, commands)
    }

    fn record_for_timing(&self, queue: &Queue, commands: Vec<Command<Self>>) -> Result<Recording<Self>> {
        self.record(queue, commands)?.with_graph(queue)
    }

    fn submit(&self, queue: &Queue, recording: &mut Recording<Self>) -> Result<Submission> {
        recording.submit(queue)
    }

    fn wait(&self, submission: &Submission, timeout: Option<Duration>) -> Result<bool> {
        match timeout {
            Some(timeout) => submission.end.wait_for(timeout),
            None => submission.end.wait().map(|()| true),
        }
    }

    fn run(&self, queue: &Queue, recording: &mut Recording<Self>) -> Result<()> {
        recording.run(queue)
    }

    fn wake_when_done(&self, submission: &Submission, waker: Waker) -> bool {
        submission.end.wake_at_end(waker).is_ok()
    }

    fn elapsed(&self, submission: &Submission) -> Option<Duration> {
        submission.end.since(&submission.start).ok()
    }

    fn overlaps_launches(&self) -> bool {
        self.context.overlaps_launches()
    }

    fn time(&self, queue: &Queue, commands: &[Command<Self>]) -> Result<Vec<Duration>> {
        self.record(queue, commands.to_vec())?.time(queue)
    }

    fn take(&self, task: &Task, planner: &mut Planner<'_, Self>) -> Result<bool> {
        graph::take(task, self.limits, planner)
    }
}
