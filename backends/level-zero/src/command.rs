//! Queues and command lists.
//!
//! A list's steps run one after another, and the host waits for each: the NPU's queues promise no order,
//! and a step's indices can be checked only once the steps before it have ended. A blocking run waits on
//! the caller's thread, and a submission on the queue's own.
#![allow(unsafe_code)]

use std::sync::{Arc, mpsc};
use std::task::Waker;
use std::time::{Duration, Instant};

use abreast_hal::backend::{RawCommandList, RawFence, RawQueue};
use abreast_hal::{Command, Error, Result};
use parking_lot::{Condvar, Mutex};

use crate::execution::Execution;
use crate::graph::Executable;
use crate::memory::Span;
use crate::queue::NativeQueue;
use crate::sys::Handle;

enum Step {
    Copy { from: Span, to: Span },
    Fill { to: Span, byte: u8 },
    Execute(Execution),
}

type Steps = Arc<Mutex<Vec<Step>>>;

/// Feeds the queue's thread, which starts with the first submission and ends with the last sender.
type Inbox = Arc<Mutex<Option<mpsc::Sender<(Steps, Fence)>>>>;

pub struct Queue {
    native: Arc<NativeQueue>,
    inbox: Inbox,
}

impl Queue {
    pub fn new(native: Arc<NativeQueue>) -> Self {
        Self { native, inbox: Inbox::default() }
    }

    fn step(&self, command: &Command) -> Result<Step> {
        match command {
            Command::Copy { from, to } => Ok(Step::Copy { from: Span::of(from)?, to: Span::of(to)? }),
            Command::Fill { to, byte } => Ok(Step::Fill { to: Span::of(to)?, byte: *byte }),
            Command::Execute { executable, inputs, outputs } => {
                let program = executable.raw::<Executable>()?.program.clone();
                let program = program.ok_or_else(|| Error::InvalidArgument("the graph computes nothing".into()))?;
                // SAFETY: there is no query.
                unsafe { Execution::record(&self.native, program, [inputs, outputs], Handle::NULL) }.map(Step::Execute)
            }
            _ => Err(Error::Unsupported("the application's own kernels".into())),
        }
    }
}

impl RawQueue for Queue {
    fn record(&mut self, commands: &[Command]) -> Result<Box<dyn RawCommandList>> {
        let steps = commands.iter().map(|command| self.step(command)).collect::<Result<_>>()?;
        Ok(Box::new(CommandList { steps: Arc::new(Mutex::new(steps)), inbox: self.inbox.clone() }))
    }
}

struct CommandList {
    steps: Steps,
    inbox: Inbox,
}

impl RawCommandList for CommandList {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        let mut inbox = self.inbox.lock();
        let sender = inbox.take().map_or_else(start_serving, Ok)?;
        let fence = Fence::default();
        let sent = inbox.insert(sender).send((self.steps.clone(), fence.clone()));
        sent.map_err(|_| Error::DeviceLost("the queue's thread has ended".into()))?;
        Ok(Box::new(fence))
    }

    fn run(&mut self) -> Result<()> {
        run(&self.steps)
    }

    fn rebind(&mut self, commands: &[Command]) -> Result<bool> {
        for pair in self.steps.lock().iter_mut().zip(commands) {
            let (Step::Execute(execution), Command::Execute { inputs, outputs, .. }) = pair else { return Ok(false) };
            execution.rebind(inputs, outputs)?;
        }
        Ok(true)
    }
}

fn run(steps: &Steps) -> Result<()> {
    for step in steps.lock().iter_mut() {
        // SAFETY: `hal` has checked sizes and overlaps, keeps the buffers alive and orders all access to
        // them. It makes a blocking run only on an idle queue, so one thread at a time gets here.
        unsafe {
            match step {
                Step::Copy { from, to } => to.bytes_mut().copy_from_slice(from.bytes()),
                Step::Fill { to, byte } => to.bytes_mut().fill(*byte),
                Step::Execute(execution) => execution.run()?,
            }
        }
    }
    Ok(())
}

fn start_serving() -> Result<mpsc::Sender<(Steps, Fence)>> {
    let (sender, receiver) = mpsc::channel::<(Steps, Fence)>();
    let serve = move || {
        for (steps, fence) in receiver {
            let outcome = run(&steps);
            // The driver's lists must go before their buffers, which whoever sees the fence may free.
            drop(steps);
            fence.finish(outcome);
        }
    };
    match std::thread::Builder::new().name("abreast-npu-queue".into()).spawn(serve) {
        Ok(_) => Ok(sender),
        Err(cause) => Err(Error::Driver { call: "starting the queue's thread", message: cause.to_string() }),
    }
}

#[derive(Clone, Default)]
struct Fence(Arc<(Mutex<Progress>, Condvar)>);

#[derive(Default)]
struct Progress {
    outcome: Option<Result<()>>,
    waker: Option<Waker>,
}

impl Fence {
    fn finish(&self, outcome: Result<()>) {
        let (progress, changed) = &*self.0;
        let before = std::mem::replace(&mut *progress.lock(), Progress { outcome: Some(outcome), waker: None });
        changed.notify_all();
        before.waker.into_iter().for_each(Waker::wake);
    }
}

impl RawFence for Fence {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let (mut progress, changed) = (self.0.0.lock(), &self.0.1);
        let is_running = |progress: &mut Progress| progress.outcome.is_none();
        match timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
            Some(deadline) => _ = changed.wait_while_until(&mut progress, is_running, deadline),
            None => changed.wait_while(&mut progress, is_running),
        }
        progress.outcome.clone().unwrap_or(Err(Error::Timeout))
    }

    fn wake_when_done(&self, waker: Waker) -> bool {
        let mut progress = self.0.0.lock();
        progress.waker = Some(waker);
        progress.outcome.is_none()
    }
}
