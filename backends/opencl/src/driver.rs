//! One OpenCL device as a driver.

use std::sync::OnceLock;
use std::time::Duration;

use abreast_hal::{DeviceInfo, Result};
use abreast_kernels::{Command, Driver, Placement, Source, Target};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::event::Event;
use parking_lot::{Mutex, MutexGuard};

use crate::command;
use crate::device::Description;
use crate::error::failed;
use crate::memory::Memory;
use crate::program::Kernel;

pub(crate) struct OpenClDriver {
    description: Description,
    opened: OnceLock<Result<Opened>>,
    turn: Mutex<()>,
}

struct Opened {
    /// For the host's reads and writes, which need not wait for any stream.
    transfers: CommandQueue,
    context: Context,
}

impl OpenClDriver {
    pub fn new(description: Description) -> Self {
        Self { description, opened: OnceLock::new(), turn: Mutex::new(()) }
    }

    /// Makes the threads that build kernels and upload weights take turns on a software device. Oclgrind
    /// crashes otherwise, and PoCL gains nothing from them.
    fn take_turn(&self) -> Option<MutexGuard<'_, ()>> {
        self.description.info.software.then(|| self.turn.lock())
    }

    fn opened(&self) -> Result<&Opened> {
        let open = || {
            let context = Context::from_device(&self.description.device).map_err(failed("clCreateContext"))?;
            Ok(Opened { transfers: command::queue(&context, false)?, context })
        };
        self.opened.get_or_init(open).as_ref().map_err(Clone::clone)
    }
}

impl Driver for OpenClDriver {
    type Memory = Memory;
    type Kernel = Kernel;
    type Native = std::convert::Infallible;
    type Stream = CommandQueue;
    type Recording = Vec<Command<Self>>;
    type Event = Event;

    fn info(&self) -> &DeviceInfo {
        &self.description.info
    }

    fn target(&self) -> &Target {
        &self.description.target
    }

    fn allocate(&self, bytes: usize, placement: Placement) -> Result<Memory> {
        let _turn = self.take_turn();
        Memory::new(&self.opened()?.context, bytes, placement)
    }

    fn write(&self, memory: &Memory, offset: usize, data: &[u8]) -> Result<()> {
        let _turn = self.take_turn();
        memory.write(&self.opened()?.transfers, offset, data)
    }

    fn read(&self, memory: &Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        memory.read(&self.opened()?.transfers, offset, data)
    }

    fn compile(&self, source: &Source) -> Result<(Kernel, Vec<u8>)> {
        let _turn = self.take_turn();
        Ok((Kernel::compile(&self.opened()?.context, source, &self.description.options)?, Vec::new()))
    }

    fn binary(&self, kernel: &Kernel) -> Option<Vec<u8>> {
        let _turn = self.take_turn();
        kernel.binary()
    }

    fn load(&self, source: &Source, binary: &[u8]) -> Result<Kernel> {
        let _turn = self.take_turn();
        Kernel::load(&self.opened()?.context, source, binary, &self.description.options)
    }

    fn stream(&self) -> Result<CommandQueue> {
        command::queue(&self.opened()?.context, false)
    }

    fn record(&self, _stream: &CommandQueue, commands: Vec<Command<Self>>) -> Result<Self::Recording> {
        Ok(commands)
    }

    fn submit(&self, stream: &CommandQueue, recording: &mut Self::Recording) -> Result<Event> {
        command::submit(stream, recording)
    }

    fn wait(&self, event: &Event, timeout: Option<Duration>) -> Result<bool> {
        command::wait(event, timeout)
    }

    fn time(&self, _stream: &CommandQueue, commands: &[Command<Self>]) -> Result<Vec<Duration>> {
        command::time(&command::queue(&self.opened()?.context, true)?, commands)
    }
}
