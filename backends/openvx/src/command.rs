//! Queues. OpenVX's wait has no time-out, so each queue has a thread that waits instead of the caller.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use abreast_hal::backend::{RawBuffer, RawCommandList, RawFence, RawQueue};
use abreast_hal::{Command, Error, Result};
use parking_lot::Mutex;

use crate::graph::Executable;
use crate::memory::Memory;

/// Commands, and where their outcome goes.
type Submission = (Arc<[Command]>, Sender<Result<()>>);

pub struct Queue(Sender<Submission>);

impl Queue {
    /// The thread ends with the queue and its lists.
    pub fn new() -> Result<Self> {
        let (sender, submissions) = channel::<Submission>();
        let serve = move || {
            for (commands, outcome) in submissions {
                let ran = commands.iter().try_for_each(execute);
                // Whoever sees the fence may expect the buffers to be theirs to free, and need not be waiting.
                drop(commands);
                let _ = outcome.send(ran);
            }
        };
        let started = std::thread::Builder::new().name("abreast-vx-queue".into()).spawn(serve);
        started
            .map(|_| Self(sender))
            .map_err(|cause| Error::Driver { call: "starting a thread", message: cause.to_string() })
    }
}

/// The host reaches every buffer, so copies and fills are its own.
fn execute(command: &Command) -> Result<()> {
    match command {
        // The two may be views of one allocation, which can't be locked twice.
        Command::Copy { from, to } => {
            let data = Memory::of(from)?.reading(from.offset(), from.len(), <[u8]>::to_vec)?;
            Memory::of(to)?.write(to.offset(), &data)
        }
        Command::Fill { to, byte } => Memory::of(to)?.writing(to.offset(), to.len(), |bytes| bytes.fill(*byte)),
        Command::Execute { executable, inputs, outputs } => executable.raw::<Executable>()?.run(inputs, outputs),
        Command::Launch(_) => Err(Error::Unsupported("the application's kernels".into())),
    }
}

impl RawQueue for Queue {
    fn record(&mut self, commands: &[Command]) -> Result<Box<dyn RawCommandList>> {
        Ok(Box::new(CommandList { commands: commands.into(), queue: self.0.clone() }))
    }
}

struct CommandList {
    commands: Arc<[Command]>,
    queue: Sender<Submission>,
}

impl RawCommandList for CommandList {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        let (outcome, awaited) = channel();
        self.queue.send((self.commands.clone(), outcome)).map_err(|_| ended())?;
        Ok(Box::new(Fence(Mutex::new(awaited))))
    }

    fn run(&mut self) -> Result<()> {
        self.commands.iter().try_for_each(execute)
    }
}

struct Fence(Mutex<Receiver<Result<()>>>);

impl RawFence for Fence {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let received = self.0.lock().recv_timeout(timeout.unwrap_or(Duration::MAX));
        received.map_err(|cause| if cause == RecvTimeoutError::Timeout { Error::Timeout } else { ended() })?
    }
}

fn ended() -> Error {
    Error::DeviceLost("its queue's thread has ended".into())
}
