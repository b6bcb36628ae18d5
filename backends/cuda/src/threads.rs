//! Shares a few long jobs among the cores.
//!
//! The threads are new ones. Callers hold locks, and a shared pool's thread, while it waited here,
//! could pick up another of the application's runs and then want the same locks.

use std::thread;

use abreast_hal::Result;
use parking_lot::Mutex;

/// NVRTC recurses deeply.
const STACK_BYTES: usize = 16 << 20;

/// Does every job, and gives the first failure. A single job stays on the calling thread.
pub(crate) fn for_each<Job>(
    jobs: impl ExactSizeIterator<Item = Job> + Send,
    work: impl Fn(Job) -> Result<()> + Sync,
) -> Result<()> {
    let helpers = match jobs.len() {
        0 | 1 => 0,
        count => count.min(thread::available_parallelism().map_or(1, usize::from)) - 1,
    };
    let (jobs, failure) = (Mutex::new(jobs), Mutex::new(None));
    let drain = || {
        for error in std::iter::from_fn(|| jobs.lock().next()).filter_map(|job| work(job).err()) {
            failure.lock().get_or_insert(error);
        }
    };
    thread::scope(|scope| {
        // With fewer helpers than hoped for, it merely takes longer.
        (0..helpers).for_each(|_| drop(thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, drain)));
        drain();
    });
    failure.into_inner().map_or(Ok(()), Err)
}
