//! Queues and command lists. A blocking run uses the caller's thread; a submission, the queue's own.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::slice;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Instant;

use abreast_hal::backend::{RawCommandList, RawFence, RawQueue};
use abreast_hal::{Command, Error, Result};
use parking_lot::Mutex;

use crate::binding::Binding;
use crate::fence::Fence;
use crate::graph::{Executable, arguments};
use crate::host::Host;
use crate::memory::{Address, Pages, address_of};

/// A command with its buffers resolved. `hal` keeps them alive.
enum Recorded {
    Copy { from: Address, to: Address, bytes: usize },
    Fill { to: Address, byte: u8, bytes: usize },
    Execute { executable: abreast_hal::Executable, arguments: Vec<Address> },
}

type Submission = Box<dyn FnOnce() + Send>;

struct Shared {
    host: Arc<Host>,
    /// Large enough for every executable recorded so far.
    arena: Mutex<Option<Pages>>,
    /// Feeds the queue's thread, which starts with the first submission and ends with the queue.
    submissions: OnceLock<Result<Sender<Submission>>>,
}

pub struct Queue(Arc<Shared>);

impl Queue {
    pub fn new(host: Arc<Host>) -> Self {
        Self(Arc::new(Shared { host, arena: Mutex::default(), submissions: OnceLock::new() }))
    }

    fn reserve(&self, bytes: usize) -> Result<()> {
        let mut arena = self.0.arena.lock();
        if arena.as_ref().is_none_or(|arena| arena.len() < bytes) {
            // Headroom, which costs nothing until it is touched, spares ever longer inputs a new arena each.
            let meter = &self.0.host.meter;
            let roomy = bytes.saturating_add(if arena.is_some() { bytes / 2 } else { 0 });
            *arena = Some(Pages::new(roomy, meter).or_else(|_| Pages::new(bytes, meter))?);
        }
        Ok(())
    }

    fn resolve(&self, command: &Command) -> Result<Recorded> {
        Ok(match command {
            Command::Copy { from, to } => {
                Recorded::Copy { from: address_of(from)?, to: address_of(to)?, bytes: to.len() }
            }
            Command::Fill { to, byte } => Recorded::Fill { to: address_of(to)?, byte: *byte, bytes: to.len() },
            Command::Execute { executable, inputs, outputs } => {
                self.reserve(executable.raw::<Executable>()?.arena_bytes())?;
                Recorded::Execute { executable: executable.clone(), arguments: arguments(inputs, outputs)? }
            }
            Command::Launch(_) => return Err(Error::Unsupported("the application's kernels".into())),
        })
    }
}

impl RawQueue for Queue {
    fn record(&mut self, commands: &[Command]) -> Result<Box<dyn RawCommandList>> {
        let commands = commands.iter().map(|command| self.resolve(command)).collect::<Result<_>>()?;
        Ok(Box::new(CommandList { queue: self.0.clone(), commands }))
    }

    unsafe fn execute_in_place(
        &mut self,
        executable: &abreast_hal::Executable,
        arguments: &[NonNull<u8>],
    ) -> Result<()> {
        let executable = executable.raw::<Executable>()?;
        self.reserve(executable.arena_bytes())?;
        let _visit = self.0.host.binding.visit();
        let held = self.0.arena.lock();
        let arena = held.as_ref().map_or(Address(std::ptr::null_mut()), |arena| arena.at(0));
        // SAFETY: an `Address` is a transparent pointer. The caller vouches for the arguments, and the lock makes the
        // arena this run's own.
        unsafe { executable.run(slice::from_raw_parts(arguments.as_ptr().cast(), arguments.len()), arena) }
    }
}

#[derive(Clone)]
struct CommandList {
    queue: Arc<Shared>,
    commands: Arc<[Recorded]>,
}

impl RawCommandList for CommandList {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        let start = || start_thread(self.queue.host.binding.clone());
        let submissions = self.queue.submissions.get_or_init(start).as_ref().map_err(Clone::clone)?;
        let fence = Fence::default();
        let (mut list, ending) = (self.clone(), fence.clone());
        let submission = move || {
            let started = Instant::now();
            let outcome = catch_unwind(AssertUnwindSafe(|| list.run())).unwrap_or_else(|_| Err(lost()));
            let outcome = outcome.map(|()| started.elapsed());
            // Whoever sees the fence may expect the list's memory to be theirs to free.
            drop(list);
            ending.end(outcome);
        };
        submissions.send(Box::new(submission)).map_err(|_| lost())?;
        Ok(Box::new(fence))
    }

    fn run(&mut self) -> Result<()> {
        let _visit = self.queue.host.binding.visit();
        let held = self.queue.arena.lock();
        let arena = held.as_ref().map_or(Address(std::ptr::null_mut()), |arena| arena.at(0));
        for command in &*self.commands {
            // SAFETY: `hal` has checked the sizes and overlaps, keeps the buffers alive and orders
            // all access to them. Recording reserved the arena, which the lock makes this run's own.
            unsafe {
                match command {
                    Recorded::Copy { from, to, bytes } => to.0.copy_from_nonoverlapping(from.0, *bytes),
                    Recorded::Fill { to, byte, bytes } => to.0.write_bytes(*byte, *bytes),
                    Recorded::Execute { executable, arguments } => {
                        executable.raw::<Executable>()?.run(arguments, arena)?
                    }
                }
            }
        }
        Ok(())
    }
}

fn start_thread(binding: Binding) -> Result<Sender<Submission>> {
    let (sender, submissions) = channel::<Submission>();
    let serve = move || {
        binding.settle();
        submissions.into_iter().for_each(|submission| submission());
    };
    let started = thread::Builder::new().name("abreast-cpu-queue".into()).spawn(serve);
    started.map(|_| sender).map_err(|error| Error::Driver { call: "starting a thread", message: error.to_string() })
}

fn lost() -> Error {
    Error::DeviceLost("a CPU kernel panicked".into())
}
