//! The end of a submission.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::backend::RawFence;
use crate::{Error, Result};

/// The end of a submission, and its outcome. Clones share it, and any thread may wait.
#[derive(Clone)]
pub struct Fence(Arc<Inner>);

struct Inner {
    raw: Mutex<Box<dyn RawFence>>,
    outcome: OnceLock<Result<()>>,
}

impl Fence {
    pub(crate) fn new(raw: Box<dyn RawFence>) -> Self {
        Self(Arc::new(Inner { raw: Mutex::new(raw), outcome: OnceLock::new() }))
    }

    /// Waits for the submission, and gives its outcome.
    pub fn wait(&self) -> Result<()> {
        self.wait_until(None)
    }

    /// Like [`wait`](Self::wait), or [`Error::Timeout`] if the submission has not finished by then.
    pub fn wait_for(&self, timeout: Duration) -> Result<()> {
        self.wait_until(Instant::now().checked_add(timeout))
    }

    /// Whether the submission has finished, well or badly.
    pub fn is_done(&self) -> bool {
        !matches!(self.wait_for(Duration::ZERO), Err(Error::Timeout))
    }

    /// Whether someone has already seen it finish. Asks the driver nothing.
    pub(crate) fn is_known_done(&self) -> bool {
        self.0.outcome.get().is_some()
    }

    fn wait_until(&self, deadline: Option<Instant>) -> Result<()> {
        if let Some(outcome) = self.0.outcome.get() {
            return outcome.clone();
        }
        let raw = match deadline {
            Some(deadline) => self.0.raw.try_lock_until(deadline).ok_or(Error::Timeout)?,
            None => self.0.raw.lock(),
        };
        if let Some(outcome) = self.0.outcome.get() {
            return outcome.clone();
        }
        match raw.wait(deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()))) {
            Err(Error::Timeout) => Err(Error::Timeout),
            outcome => self.0.outcome.get_or_init(|| outcome).clone(),
        }
    }
}

impl fmt::Debug for Fence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Fence").field(&self.0.outcome.get()).finish()
    }
}
