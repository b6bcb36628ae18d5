//! Running a check on a thread of its own, so that a hang or a panic is only a failure.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use abreast_hal::Device;

use crate::check::{Outcome, Verdict};

/// Compilers run on the check's thread, and recurse deeply.
const STACK_BYTES: usize = 16 << 20;

/// A check that has timed out.
struct Hung {
    check: String,
    device: Device,
    thread: JoinHandle<()>,
}

/// The checks that timed out and are still running. Without this list, a driver that has stopped
/// answering would cost a whole time-out for each of thousands of checks.
fn hung() -> MutexGuard<'static, Vec<Hung>> {
    static HUNG: Mutex<Vec<Hung>> = Mutex::new(Vec::new());
    let mut hung = HUNG.lock().unwrap_or_else(PoisonError::into_inner);
    hung.retain(|hung| !hung.thread.is_finished());
    hung
}

pub(crate) fn run(
    check: &str,
    device: &Device,
    timeout: Duration,
    body: impl FnOnce(&Device) -> Verdict + Send + 'static,
) -> Verdict {
    if let Some(earlier) = hung().iter().find(|hung| hung.device == *device) {
        return Err(Outcome::Failed(format!("it was not run, since the device still hangs in {}", earlier.check)));
    }
    let ((sender, receiver), own) = (mpsc::channel(), device.clone());
    let thread = thread::Builder::new()
        .stack_size(STACK_BYTES)
        .spawn(move || drop(sender.send(body(&own))))
        .map_err(|cause| Outcome::Failed(format!("its thread did not start: {cause}")))?;
    let received = receiver.recv_timeout(timeout);
    if matches!(received, Err(RecvTimeoutError::Timeout)) {
        hung().push(Hung { check: check.into(), device: device.clone(), thread });
        return Err(Outcome::Failed(format!("it did not finish within {timeout:?}")));
    }
    // The caller may close the driver next, so the thread must have let go of the device.
    let _ = thread.join();
    received.unwrap_or_else(|_| Err(Outcome::Failed("it panicked".into())))
}
