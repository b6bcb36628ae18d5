//! Recording and submitting work.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::{RawCommandList, RawQueue};
use crate::command::Uses;
use crate::{Command, Device, Fence, Result};

/// Runs submissions in order. Clones are the same queue.
///
/// Dropping the last handle to it, and to its command lists, waits for what is still running.
#[derive(Clone)]
pub struct Queue {
    device: Device,
    state: Arc<Mutex<State>>,
}

struct State {
    /// Keeps each submission's buffers alive, whatever becomes of its fence.
    in_flight: VecDeque<(Fence, Arc<Recorded>)>,
    raw: Box<dyn RawQueue>,
}

/// Commands recorded once, to be submitted to their queue any number of times.
#[derive(Clone)]
pub struct CommandList {
    recorded: Arc<Recorded>,
    queue: Queue,
}

struct Recorded {
    raw: Mutex<Box<dyn RawCommandList>>,
    uses: Uses,
    commands: Vec<Command>,
}

impl Queue {
    pub(crate) fn new(device: Device, raw: Box<dyn RawQueue>) -> Self {
        Self { device, state: Arc::new(Mutex::new(State { in_flight: VecDeque::new(), raw })) }
    }

    /// The device that it feeds.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Checks and records commands, which will run in order.
    pub fn record(&self, commands: Vec<Command>) -> Result<CommandList> {
        let commands = self.checked(commands)?;
        let raw = Mutex::new(self.state.lock().raw.record(&commands)?);
        let recorded = Recorded { raw, uses: Uses::of(&commands), commands };
        Ok(CommandList { recorded: Arc::new(recorded), queue: self.clone() })
    }

    fn checked(&self, mut commands: Vec<Command>) -> Result<Vec<Command>> {
        commands.iter().try_for_each(|command| command.validate(&self.device))?;
        commands.retain(Command::has_effect);
        Ok(commands)
    }

    fn identity(&self) -> usize {
        Arc::as_ptr(&self.state).addr()
    }
}

impl CommandList {
    /// Starts the commands, and returns without waiting for them to finish.
    ///
    /// The host first waits for `after`, which may be any device's fences, and for other queues'
    /// conflicting use of the same allocations. If one of `after` failed, nothing is submitted.
    pub fn submit(&self, after: &[Fence]) -> Result<Fence> {
        after.iter().try_for_each(Fence::wait)?;
        let mut state = self.queue.state.lock();
        while state.in_flight.front().is_some_and(|(fence, _)| fence.is_done()) {
            state.in_flight.pop_front();
        }
        let _access = self.recorded.uses.acquire(Some(self.queue.identity()));
        let fence = Fence::new(self.recorded.raw.lock().submit()?);
        self.recorded.uses.note(&fence, self.queue.identity());
        state.in_flight.push_back((fence.clone(), self.recorded.clone()));
        Ok(fence)
    }

    /// Runs the commands and waits for them: like `submit(&[])?.wait()`, but cheaper.
    pub fn run(&self) -> Result<()> {
        let mut state = self.queue.state.lock();
        state.drain();
        let _access = self.recorded.uses.acquire(None);
        self.recorded.raw.lock().run()
    }

    /// The list with other commands. If they run the same executables on other buffers, and the driver
    /// can change a recorded list, that is cheaper than recording. It waits for the queue.
    pub fn rebind(mut self, commands: Vec<Command>) -> Result<Self> {
        let commands = self.queue.checked(commands)?;
        let mut state = self.queue.state.lock();
        state.drain();
        if let Some(recorded) = Arc::get_mut(&mut self.recorded)
            && recorded.commands.len() == commands.len()
            && recorded.commands.iter().zip(&commands).all(|(old, new)| old.executes_the_same(new))
            && matches!(recorded.raw.get_mut().rebind(&commands), Ok(true))
        {
            (recorded.uses, recorded.commands) = (Uses::of(&commands), commands);
            drop(state);
            return Ok(self);
        }
        drop(state);
        self.queue.record(commands)
    }
}

impl State {
    fn drain(&mut self) {
        for (fence, _recorded) in self.in_flight.drain(..) {
            // The fence keeps a failure for whoever holds it.
            let _ = fence.wait();
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        self.drain();
    }
}
