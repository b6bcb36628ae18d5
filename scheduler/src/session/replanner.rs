//! Compiling a better plan for a shape in the background, while a plan for very different shapes serves it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

/// Does one job at a time, and queues none. Dropping it waits for the job.
#[derive(Default)]
pub(super) struct Replanner {
    job: Mutex<Option<JoinHandle<()>>>,
    finished: Arc<AtomicUsize>,
}

impl Replanner {
    /// How many jobs have ended. A provisional plan is chosen again once that changes.
    pub fn finished(&self) -> usize {
        self.finished.load(Ordering::Acquire)
    }

    /// Starts a job, unless one is running.
    pub fn offer(&self, work: impl FnOnce() + Send + 'static) {
        let mut job = self.job.lock();
        if job.as_ref().is_none_or(JoinHandle::is_finished) {
            let finished = self.finished.clone();
            let run = move || {
                work();
                finished.fetch_add(1, Ordering::Release);
            };
            *job = thread::Builder::new().name("abreast-planner".into()).spawn(run).ok();
        }
    }
}

impl Drop for Replanner {
    fn drop(&mut self) {
        // The job reports its own failure.
        let _ = self.job.get_mut().take().map(JoinHandle::join);
    }
}
