//! Compiling a better plan for a shape in the background, while a plan for very different shapes serves it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use abreast_hal::worker::{Signals, Worker};
use parking_lot::Mutex;

type Job = Box<dyn FnOnce() + Send>;

/// Does one job at a time, and keeps only the latest of those that wait. Dropping it waits for the one under way.
#[derive(Default)]
pub(super) struct Replanner {
    worker: OnceLock<Option<Worker>>,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    waiting: Mutex<Option<Job>>,
    finished: AtomicUsize,
}

impl Replanner {
    /// How many jobs have ended. A provisional plan is chosen again once that changes.
    pub fn finished(&self) -> usize {
        self.shared.finished.load(Ordering::Acquire)
    }

    pub fn offer(&self, job: impl FnOnce() + Send + 'static) {
        let _replaced = self.shared.waiting.lock().replace(Box::new(job));
        let start = || {
            let shared = self.shared.clone();
            Worker::start("abreast-planner", move |signals| shared.serve(signals))
        };
        self.worker.get_or_init(start).iter().for_each(Worker::wake);
    }
}

impl Shared {
    fn serve(&self, signals: &Signals) {
        while !signals.is_stopping() {
            let job = self.waiting.lock().take();
            match job {
                Some(job) => {
                    job();
                    self.finished.fetch_add(1, Ordering::Release);
                }
                None => signals.wait_for_work(None),
            }
        }
    }
}
