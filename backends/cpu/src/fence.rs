//! The end of a submission to a queue's thread.

use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use abreast_hal::backend::RawFence;
use abreast_hal::{Error, Result};
use parking_lot::{Condvar, Mutex};

#[derive(Clone, Default)]
pub struct Fence(Arc<Inner>);

#[derive(Default)]
struct Inner {
    state: Mutex<State>,
    ended: Condvar,
}

#[derive(Default)]
struct State {
    /// How long the commands took, once they have ended.
    outcome: Option<Result<Duration>>,
    wakers: Vec<Waker>,
}

impl Fence {
    pub fn end(&self, outcome: Result<Duration>) {
        let before = std::mem::replace(&mut *self.0.state.lock(), State { outcome: Some(outcome), wakers: Vec::new() });
        self.0.ended.notify_all();
        before.wakers.into_iter().for_each(Waker::wake);
    }
}

impl RawFence for Fence {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let mut state = self.0.state.lock();
        let is_running = |state: &mut State| state.outcome.is_none();
        match timeout {
            Some(timeout) => _ = self.0.ended.wait_while_for(&mut state, is_running, timeout),
            None => self.0.ended.wait_while(&mut state, is_running),
        }
        state.outcome.clone().unwrap_or(Err(Error::Timeout)).map(drop)
    }

    fn wake_when_done(&self, waker: Waker) -> bool {
        let mut state = self.0.state.lock();
        if state.outcome.is_none() {
            state.wakers.push(waker);
        } else {
            drop(state);
            waker.wake();
        }
        true
    }

    fn elapsed(&self) -> Option<Duration> {
        self.0.state.lock().outcome.clone()?.ok()
    }
}
