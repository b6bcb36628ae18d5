//! Streams as the shared layer uses them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use abreast_hal::Result;

use crate::api::{Context, Semaphore, Stream};
use crate::ops::product::Libraries;

/// A stream, with the library handles that work on it.
pub(crate) struct Queue {
    pub stream: Stream,
    pub libraries: Libraries,
    /// No fence covers a wait or a signal, so a queue that has had any is drained before its semaphores go.
    uses_semaphores: AtomicBool,
}

impl Queue {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { stream: Stream::new(context)?, libraries: Libraries::new(context), uses_semaphores: false.into() })
    }

    pub fn wait(&self, semaphore: &Semaphore, value: u64) -> Result<()> {
        self.uses_semaphores.store(true, Ordering::Relaxed);
        self.stream.enter()?;
        semaphore.wait_on(&self.stream, value)
    }

    pub fn signal(&self, semaphore: &Semaphore, value: u64) -> Result<()> {
        self.uses_semaphores.store(true, Ordering::Relaxed);
        self.stream.enter()?;
        semaphore.signal_on(&self.stream, value)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        if *self.uses_semaphores.get_mut() {
            self.stream.context.release(|| self.stream.synchronize());
        }
    }
}
