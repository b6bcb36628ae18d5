//! Runs that the caller doesn't wait for: a bounded queue, and the threads that serve it.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::thread::{self, JoinHandle};

use abreast_graph::Value;
use parking_lot::{Condvar, Mutex};

use super::Run;
use super::core::Core;
use super::execution::Execution;
use crate::{Error, Options, Result};

/// Starts no thread until something is submitted. Dropping it waits for the runs that are still wanted.
pub(super) struct Workers(Arc<Shared>);

struct Shared {
    core: Arc<Core>,
    state: Mutex<State>,
    has_request: Condvar,
    has_room: Condvar,
}

#[derive(Default)]
struct State {
    requests: VecDeque<Request>,
    /// The size of their inputs.
    bytes: usize,
    threads: Vec<JoinHandle<()>>,
    is_closed: bool,
}

struct Request {
    inputs: Vec<Value>,
    /// It is taken on submission, so that random numbers don't depend on which thread is first.
    number: u64,
    promise: Weak<Promise>,
}

/// The host memory that some values take.
pub fn bytes_of(values: &[Value]) -> usize {
    values.iter().flat_map(Value::tensors).map(|tensor| tensor.bytes().len()).sum()
}

impl Workers {
    pub fn new(core: &Arc<Core>) -> Self {
        Self(Arc::new(Shared {
            core: core.clone(),
            state: Mutex::default(),
            has_request: Condvar::new(),
            has_room: Condvar::new(),
        }))
    }

    pub fn submit(&self, inputs: Vec<Value>) -> Result<Pending> {
        let mut state = self.0.state.lock();
        self.0.start_threads(&mut state)?;
        let (depth, bytes) = (self.0.core.options.queue_depth.get(), bytes_of(&inputs));
        self.0.has_room.wait_while(&mut state, |state| {
            state.requests.len() >= depth || !state.requests.is_empty() && state.bytes + bytes > Options::QUEUE_BYTES
        });
        let (promise, number) = (Arc::new(Promise::default()), self.0.core.interpreter.next_run_number());
        state.requests.push_back(Request { inputs, number, promise: Arc::downgrade(&promise) });
        state.bytes += bytes;
        drop(state);
        self.0.has_request.notify_one();
        Ok(Pending(promise))
    }
}

impl Shared {
    /// Starts as many threads as the plans so far can keep busy. One more would hold a request and wait.
    fn start_threads(self: &Arc<Self>, state: &mut State) -> Result<()> {
        while !state.is_closed && state.threads.len() < self.core.runs_at_once.load(Ordering::Relaxed) {
            let (shared, worker) = (self.clone(), state.threads.len());
            match thread::Builder::new().name("abreast-worker".into()).spawn(move || shared.serve(worker)) {
                Ok(thread) => state.threads.push(thread),
                Err(cause) if state.threads.is_empty() => return Err(Error::Thread(cause.to_string())),
                Err(_) => break,
            }
        }
        Ok(())
    }

    fn serve(self: Arc<Self>, worker: usize) {
        loop {
            let mut state = self.state.lock();
            // This thread exists, so the queue is served whether or not another starts.
            let _ = self.start_threads(&mut state);
            self.has_request.wait_while(&mut state, |state| state.requests.is_empty() && !state.is_closed);
            let Some(Request { inputs, number, promise }) = state.requests.pop_front() else { return };
            state.bytes -= bytes_of(&inputs);
            // A thread that keeps to one replica keeps its weights in one core's cache. But a request that
            // comes alone is best served by the fastest.
            let worker = (!state.requests.is_empty()).then_some(worker);
            drop(state);
            self.has_room.notify_all();
            if let Some(promise) = promise.upgrade() {
                let mut execution = Execution::new(&self.core);
                (execution.number, execution.worker) = (number, worker);
                let outcome = catch_unwind(AssertUnwindSafe(|| execution.run(inputs)));
                promise.keep(outcome.unwrap_or_else(|_| Err(Error::Thread("a back end panicked".into()))));
            }
        }
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        let threads = {
            let mut state = self.0.state.lock();
            state.is_closed = true;
            std::mem::take(&mut state.threads)
        };
        self.0.has_request.notify_all();
        for thread in threads {
            let _ = thread.join();
        }
    }
}

#[derive(Default)]
struct Promise {
    state: Mutex<(Option<Result<Run>>, Option<Waker>)>,
    kept: Condvar,
}

impl Promise {
    fn keep(&self, outcome: Result<Run>) {
        let (_, waker) = std::mem::replace(&mut *self.state.lock(), (Some(outcome), None));
        self.kept.notify_all();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}

/// A run that has been submitted. It is also a future. Dropping it cancels the run, unless that has started.
pub struct Pending(Arc<Promise>);

impl Pending {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.0.state.lock().0.is_some()
    }

    /// Waits for the run, and leaves its outcome to be taken.
    pub fn await_end(&self) {
        self.0.kept.wait_while(&mut self.0.state.lock(), |(outcome, _)| outcome.is_none());
    }

    /// Waits for the run.
    pub fn wait(self) -> Result<Run> {
        let mut state = self.0.state.lock();
        loop {
            if let Some(outcome) = state.0.take() {
                return outcome;
            }
            self.0.kept.wait(&mut state);
        }
    }
}

impl Future for Pending {
    type Output = Result<Run>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Run>> {
        let (outcome, waker) = &mut *self.0.state.lock();
        *waker = Some(context.waker().clone());
        outcome.take().map_or(Poll::Pending, Poll::Ready)
    }
}
