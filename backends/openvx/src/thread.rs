//! The one thread that calls drivers.
//!
//! A lock would not do. VeriSilicon's driver keeps state for each thread that calls it, and cleans that up as the thread
//! ends: outside any lock, and with a crash if the process is ending too. This thread never ends.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};

use abreast_hal::{Error, Result};
use parking_lot::Mutex;

use crate::context::clear_log;

/// What a main thread has, which is where vendors test their compilers.
const STACK_BYTES: usize = 8 << 20;

/// Its caller waits until it is dropped.
struct Job {
    work: &'static mut (dyn FnMut() + Send),
    _done: SyncSender<()>,
}

thread_local! {
    static IS_DRIVER_THREAD: Cell<bool> = const { Cell::new(false) };
}

/// Does `work` on the drivers' thread, and waits for it. Calls may nest.
pub fn on_driver_thread<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    if IS_DRIVER_THREAD.get() {
        return work();
    }
    let (mut work, mut outcome) = (Some(work), None);
    let mut once = || outcome = work.take().map(|work| catch_unwind(AssertUnwindSafe(work)));
    let (done, awaited) = sync_channel(0);
    // SAFETY: only the lifetime changes. Once the job is sent, nothing here returns or unwinds until it is dropped.
    let work =
        unsafe { std::mem::transmute::<&mut (dyn FnMut() + Send), &'static mut (dyn FnMut() + Send)>(&mut once) };
    let _ = jobs()?.send(Job { work, _done: done });
    let _ = awaited.recv();
    let outcome = outcome.ok_or_else(|| Error::DeviceLost("its driver's thread has ended".into()))?;
    outcome.unwrap_or_else(|panic| resume_unwind(panic))
}

fn jobs() -> Result<Sender<Job>> {
    static JOBS: Mutex<Option<Sender<Job>>> = Mutex::new(None);
    let mut jobs = JOBS.lock();
    if let Some(sender) = &*jobs {
        return Ok(sender.clone());
    }
    let (sender, receiver) = channel();
    let thread = std::thread::Builder::new().name("abreast-openvx".into()).stack_size(STACK_BYTES);
    thread
        .spawn(|| serve(receiver))
        .map_err(|cause| Error::Driver { call: "starting a thread", message: cause.to_string() })?;
    Ok(jobs.insert(sender).clone())
}

fn serve(jobs: Receiver<Job>) {
    IS_DRIVER_THREAD.set(true);
    for job in jobs {
        clear_log();
        (job.work)();
    }
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn every_caller_is_served_by_one_thread() {
        let ask = || on_driver_thread(|| on_driver_thread(|| Ok(thread::current().id()))).unwrap();
        let serving = ask();
        assert_ne!(serving, thread::current().id());
        assert_eq!(thread::spawn(ask).join().unwrap(), serving);
    }

    #[test]
    fn a_panic_is_the_callers_and_the_thread_goes_on() {
        assert!(catch_unwind(|| on_driver_thread::<()>(|| panic!("in a job"))).is_err());
        let borrowed = [1, 2];
        assert_eq!(on_driver_thread(|| Ok(borrowed.iter().sum::<i32>())).unwrap(), 3);
    }
}
