//! Sharing a few long jobs among threads.

use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use parking_lot::Mutex;

/// Compilers run on these threads, and recurse deeply.
const STACK_BYTES: usize = 16 << 20;

/// Each job's result, in order, from at most `most_threads` threads, the caller's among them.
///
/// The threads are new ones. Callers hold locks, and a shared pool's thread, while it waited here, could pick up
/// another of the application's runs and then want the same locks.
pub fn in_parallel<Job, T: Send>(
    most_threads: usize,
    jobs: impl ExactSizeIterator<Item = Job> + Send,
    work: impl Fn(Job) -> T + Sync,
) -> Vec<T> {
    if jobs.len() < 2 {
        return jobs.map(work).collect();
    }
    // Some jobs wait for other processes, so even one core gains from a second thread.
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).max(2).min(most_threads).min(jobs.len());
    let (jobs, results) = (Mutex::new(jobs.enumerate()), Mutex::new(Vec::new()));
    let drain = || {
        for (number, job) in std::iter::from_fn(|| jobs.lock().next()) {
            let result = work(job);
            results.lock().push((number, result));
        }
    };
    thread::scope(|scope| {
        for _ in 1..threads {
            // If a thread can't start, the others do its share.
            let _ = thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, drain);
        }
        drain();
    });
    let mut results = results.into_inner();
    results.sort_unstable_by_key(|&(number, _)| number);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Like [`in_parallel`], for jobs that can fail. After a failure, no more are started.
pub fn try_in_parallel<Job, T: Send, E: Send>(
    most_threads: usize,
    jobs: impl ExactSizeIterator<Item = Job> + Send,
    work: impl Fn(Job) -> Result<T, E> + Sync,
) -> Result<Vec<T>, E> {
    let has_failed = AtomicBool::new(false);
    let attempt = |job| (!has_failed.load(Relaxed)).then(|| work(job).inspect_err(|_| has_failed.store(true, Relaxed)));
    in_parallel(most_threads, jobs, attempt).into_iter().flatten().collect()
}

/// Shares jobs that are bound by memory, such as the chunks of a copy, among at most `most_threads` threads, the
/// caller's among them. After a failure, no more are started.
///
/// The threads are kept between calls, since starting one takes as long as copying half a megabyte. They serve the whole
/// process, so a job must not run a model.
pub fn copy_in_parallel<Job, E: Send>(
    most_threads: usize,
    mut jobs: impl ExactSizeIterator<Item = Job> + Send,
    work: impl Fn(Job) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let threads = most_threads.min(jobs.len());
    let Some(pool) = (threads > 1).then(copy_threads).flatten() else { return jobs.try_for_each(work) };
    let (jobs, failure) = (Mutex::new(jobs), Mutex::new(None));
    let drain = || {
        let next = || failure.lock().is_none().then(|| jobs.lock().next()).flatten();
        if let Err(error) = std::iter::from_fn(next).try_for_each(&work) {
            failure.lock().get_or_insert(error);
        }
    };
    pool.in_place_scope(|scope| {
        for _ in 0..pool.current_num_threads().min(threads - 1) {
            scope.spawn(|_| drain());
        }
        drain();
    });
    failure.into_inner().map_or(Ok(()), Err)
}

/// Does `job` on one of [`copy_in_parallel`]'s threads while the caller does `work`, and waits for both.
pub fn alongside<T>(job: &(dyn Fn() + Sync), work: impl FnOnce() -> T) -> T {
    let Some(pool) = copy_threads() else {
        job();
        return work();
    };
    pool.in_place_scope(|scope| {
        scope.spawn(|_| job());
        work()
    })
}

/// `None` with one core, if the threads can't start, or after a fork, which leaves them behind.
fn copy_threads() -> Option<&'static rayon_core::ThreadPool> {
    /// With the caller's, enough to fill a PCIe 5 link.
    const MOST_THREADS: usize = 7;
    static POOL: OnceLock<Option<(rayon_core::ThreadPool, u32)>> = OnceLock::new();
    let start = || {
        let threads = NonZeroUsize::new(thread::available_parallelism().ok()?.get() - 1)?.get().min(MOST_THREADS);
        let builder = rayon_core::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "abreast-copy".into());
        Some((builder.build().ok()?, std::process::id()))
    };
    let (pool, process) = POOL.get_or_init(start).as_ref()?;
    (*process == std::process::id()).then_some(pool)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn jobs_overlap_and_results_keep_their_order() {
        let both = Barrier::new(2);
        let double = |job: usize| {
            both.wait();
            2 * job
        };
        assert_eq!(in_parallel(2, 0..6, double), [0, 2, 4, 6, 8, 10]);
    }

    #[test]
    fn a_failure_ends_the_work() {
        let started = Mutex::new(Vec::new());
        let fail_at_two = |job: usize| {
            started.lock().push(job);
            if job == 2 { Err("no room") } else { Ok(job) }
        };
        assert_eq!(try_in_parallel(1, 0..6, fail_at_two), Err("no room"));
        assert_eq!(*started.lock(), [0, 1, 2]);
        assert_eq!(try_in_parallel(2, 3..6, fail_at_two), Ok(vec![3, 4, 5]));
    }

    #[test]
    fn a_single_job_stays_on_the_callers_thread() {
        assert_eq!(in_parallel(8, 0..1, |_| thread::current().id()), [thread::current().id()]);
    }
}
