//! Queues, and command lists with every address resolved.

use std::sync::{Arc, Weak};
use std::time::Duration;

use abreast_hal::backend::{RawCommandList, RawFence, RawQueue};
use abreast_hal::{self as hal, Buffer, Error, Image, Result, Semaphore};

use crate::application::ApplicationKernel;
use crate::device::Shared;
use crate::fence::{FaultWord, Fence, Submission};
use crate::graph::{Addresses, Executable};
use crate::memory::Allocation;
use crate::plan::ALIGNMENT;
use crate::{ApplicationLaunch, Argument, Binding, Command, Driver, Placement, Region};

pub(crate) struct Queue<D: Driver> {
    stream: Arc<D::Stream>,
    /// Every execution's temporaries. When it has to grow, the lists already recorded keep the old one.
    arena: Option<Arc<Allocation<D>>>,
    device: Arc<Shared<D>>,
}

/// Commands, and the memory that they use beyond the caller's buffers.
struct Resolved<D: Driver> {
    commands: Vec<Command<D>>,
    held: Vec<Arc<Allocation<D>>>,
    faults: Vec<FaultWord<D>>,
}

struct CommandList<D: Driver> {
    recording: D::Recording,
    stream: Arc<D::Stream>,
    faults: Arc<[FaultWord<D>]>,
    latest: Weak<Submission<D>>,
    _held: Vec<Arc<Allocation<D>>>,
    device: Arc<Shared<D>>,
}

impl<D: Driver> Queue<D> {
    pub fn new(device: &Arc<Shared<D>>) -> Result<Self> {
        Ok(Self { stream: Arc::new(device.driver.stream()?), arena: None, device: device.clone() })
    }

    /// Runs an executable once, and gives the time of each of its steps.
    pub fn time(&mut self, executable: &Executable<D>, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<Duration>> {
        let mut resolved = Resolved::new();
        let first_step = self.add_execution(&mut resolved, executable, inputs, outputs)?;
        let durations = self.device.driver.time(&self.stream, &resolved.commands)?;
        FaultWord::take_all(&resolved.faults)?;
        Ok(durations.into_iter().skip(first_step).collect())
    }

    /// An arena of at least this size. Growing by half keeps all the outgrown ones within twice its size.
    fn arena(&mut self, bytes: usize) -> Result<Arc<Allocation<D>>> {
        let generous = match &self.arena {
            Some(arena) if arena.bytes() >= bytes => return Ok(arena.clone()),
            Some(arena) => bytes.max(arena.bytes() + arena.bytes() / 2),
            None => bytes,
        };
        self.arena = None;
        let allocate = |bytes| Allocation::new(&self.device, bytes, Placement::Device);
        let arena = allocate(generous).or_else(|_| allocate(bytes))?;
        Ok(self.arena.insert(Arc::new(arena)).clone())
    }

    /// Adds an execution's commands, and returns the position of its first step among them all.
    fn add_execution(
        &mut self,
        resolved: &mut Resolved<D>,
        executable: &Executable<D>,
        inputs: &[Buffer],
        outputs: &[Buffer],
    ) -> Result<usize> {
        let mut addresses = Addresses { inputs: Vec::new(), outputs: Vec::new(), arena: None, fault: None };
        let mut copies_out = Vec::new();
        for buffer in inputs {
            let from = Allocation::region_of(buffer)?;
            let stand_in = self.aligned_stand_in(resolved, &from, ALIGNMENT)?;
            addresses.inputs.push(stand_in.as_ref().unwrap_or(&from).clone());
            resolved.commands.extend(stand_in.map(|to| Command::Copy { from, to }));
        }
        for (index, buffer) in outputs.iter().enumerate() {
            let to = Allocation::region_of(buffer)?;
            let stand_in = match executable.updated_input(index, inputs, outputs) {
                // If the input has a stand-in, that is what holds the data.
                Some(input) => {
                    Some(addresses.inputs[input].clone()).filter(|read| !Arc::ptr_eq(&read.memory, &to.memory))
                }
                None => self.aligned_stand_in(resolved, &to, ALIGNMENT)?,
            };
            addresses.outputs.push(stand_in.as_ref().unwrap_or(&to).clone());
            copies_out.extend(stand_in.map(|from| Command::Copy { from, to }));
        }
        if executable.arena_bytes > 0 {
            let arena = self.arena(executable.arena_bytes)?;
            addresses.arena = Some(arena.whole());
            resolved.held.push(arena);
        }
        if let Some(nodes) = &executable.checking_nodes {
            let word = FaultWord::new(&self.device, nodes.clone())?;
            if resolved.commands.iter().any(|command| matches!(command, Command::Application(_))) {
                // A driver that tunes may first run the list without that kernel, and so on stale indices.
                resolved.commands.push(Command::Fill { to: word.region(), byte: 0 });
            }
            addresses.fault = Some(word.region());
            resolved.faults.push(word);
        }
        let first_step = resolved.commands.len();
        resolved.commands.extend(executable.commands(&addresses, inputs, outputs)?.into_iter().chain(copies_out));
        Ok(first_step)
    }

    fn add_launch(&self, resolved: &mut Resolved<D>, launch: &hal::Launch) -> Result<()> {
        let driver = &self.device.driver;
        for (groups, limit) in launch.groups().into_iter().zip(driver.target().max_groups) {
            if groups as usize > limit {
                return Err(Error::OverLimit {
                    what: "a number of groups",
                    requested: groups.into(),
                    limit: limit as u64,
                });
            }
        }
        let mut copies_out = Vec::new();
        let mut buffer = |buffer: &Buffer, writes: bool| {
            let given = Allocation::region_of(buffer)?;
            let Some(region) = self.aligned_stand_in(resolved, &given, driver.argument_alignment())? else {
                return Ok(Argument::Buffer(Binding { region: given, writes }));
            };
            resolved.commands.push(Command::Copy { from: given.clone(), to: region.clone() });
            copies_out.extend(writes.then(|| Command::Copy { from: region.clone(), to: given }));
            Ok(Argument::Buffer(Binding { region, writes }))
        };
        let image = |image: &Image, writes| {
            Ok(Argument::Image(Binding { region: image.raw::<Allocation<D>>()?.whole(), writes }))
        };
        let arguments = launch.arguments().iter().map(|argument| match argument {
            hal::Argument::Read(read) => buffer(read, false),
            hal::Argument::Write(written) => buffer(written, true),
            hal::Argument::ReadImage(read) => image(read, false),
            hal::Argument::WriteImage(written) => image(written, true),
            hal::Argument::Value(bytes) => Ok(Argument::Value(bytes.clone())),
            _ => Err(Error::Unsupported("this kind of argument".into())),
        });
        let launch = ApplicationLaunch {
            kernel: launch.kernel().raw::<ApplicationKernel<D>>()?.kernel.clone(),
            groups: launch.groups(),
            group_size: launch.group_size(),
            arguments: arguments.collect::<Result<_>>()?,
        };
        resolved.commands.push(Command::Application(launch));
        resolved.commands.extend(copies_out);
        Ok(())
    }

    /// Memory for kernels to use in the place of a region that is not aligned as they assume.
    fn aligned_stand_in(
        &self,
        resolved: &mut Resolved<D>,
        region: &Region<D>,
        alignment: usize,
    ) -> Result<Option<Region<D>>> {
        if region.len == 0 || region.offset.is_multiple_of(alignment) {
            return Ok(None);
        }
        let allocation = Allocation::new(&self.device, region.len, Placement::Device)?;
        let whole = allocation.whole();
        resolved.held.push(Arc::new(allocation));
        Ok(Some(whole))
    }
}

impl<D: Driver> Resolved<D> {
    fn new() -> Self {
        Self { commands: Vec::new(), held: Vec::new(), faults: Vec::new() }
    }
}

impl<D: Driver> RawQueue for Queue<D> {
    fn record(&mut self, commands: &[hal::Command]) -> Result<Box<dyn RawCommandList>> {
        let mut resolved = Resolved::new();
        let region = Allocation::region_of;
        for command in commands {
            match command {
                hal::Command::Copy { from, to } => {
                    resolved.commands.push(Command::Copy { from: region(from)?, to: region(to)? });
                }
                hal::Command::Fill { to, byte } => {
                    resolved.commands.push(Command::Fill { to: region(to)?, byte: *byte })
                }
                hal::Command::Execute { executable, inputs, outputs } => {
                    self.add_execution(&mut resolved, executable.raw()?, inputs, outputs)?;
                }
                hal::Command::Launch(launch) => self.add_launch(&mut resolved, launch)?,
            }
        }
        Ok(Box::new(CommandList {
            recording: self.device.driver.record(&self.stream, resolved.commands)?,
            stream: self.stream.clone(),
            faults: resolved.faults.into(),
            latest: Weak::new(),
            _held: resolved.held,
            device: self.device.clone(),
        }))
    }

    fn wait(&mut self, semaphore: &Semaphore, value: u64) -> Result<()> {
        self.device.driver.wait_for_semaphore(&self.stream, semaphore, value)
    }

    fn signal(&mut self, semaphore: &Semaphore, value: u64) -> Result<()> {
        self.device.driver.signal_semaphore(&self.stream, semaphore, value)
    }
}

impl<D: Driver> RawCommandList for CommandList<D> {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        if let Some(previous) = self.latest.upgrade() {
            previous.move_faults_aside(&self.stream)?;
        }
        let event = self.device.driver.submit(&self.stream, &mut self.recording)?;
        let submission = Submission::new(&self.device, event, self.faults.clone());
        self.latest = Arc::downgrade(&submission);
        Ok(Box::new(Fence(submission)))
    }

    fn run(&mut self) -> Result<()> {
        // The queue is idle, so the faults of any earlier submission have been read.
        self.device.driver.run(&self.stream, &mut self.recording)?;
        FaultWord::take_all(&self.faults)
    }
}
