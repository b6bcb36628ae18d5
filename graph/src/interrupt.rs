//! Stopping long work from outside: on request, or when its time is up.
//!
//! Planning passes through builders, rewrites and back ends, so the conditions belong to the thread rather than to
//! each call. Long loops call [`check`] now and then.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::error::{Error, Result};

#[derive(Clone, Default)]
struct Conditions {
    should_stop: Option<Rc<dyn Fn() -> bool>>,
    /// When the time is up, and the limit that it came from.
    deadline: Option<(Instant, Duration)>,
}

thread_local! {
    static CONDITIONS: RefCell<Conditions> = RefCell::default();
}

/// Puts the earlier conditions back, even after a panic.
struct Restore(Conditions);

impl Drop for Restore {
    fn drop(&mut self) {
        CONDITIONS.set(std::mem::take(&mut self.0));
    }
}

fn with_conditions<T>(change: impl FnOnce(&mut Conditions), work: impl FnOnce() -> T) -> T {
    let _restore = Restore(CONDITIONS.with_borrow(Conditions::clone));
    CONDITIONS.with_borrow_mut(change);
    work()
}

/// Does `work`, during which whatever Abreast does on this thread fails with [`Error::Interrupted`] once
/// `should_stop` returns true. The session stays usable.
///
/// `should_stop` is called often, on this thread: while planning, between a loop's passes and between the CPU's
/// kernels. It is not called while a driver compiles or a device runs.
pub fn interruptible<T>(should_stop: impl Fn() -> bool + 'static, work: impl FnOnce() -> T) -> T {
    with_conditions(|conditions| conditions.should_stop = Some(Rc::new(should_stop)), work)
}

/// Does one step of planning, in which [`check`] fails once `limit` has passed.
pub fn within<T>(limit: Option<Duration>, work: impl FnOnce() -> T) -> T {
    let deadline = limit.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
    with_conditions(|conditions| conditions.deadline = deadline, work)
}

/// Fails if this thread's work has been told to stop, or its time is up.
pub fn check() -> Result<()> {
    let Conditions { should_stop, deadline } = CONDITIONS.with_borrow(Conditions::clone);
    if should_stop.is_some_and(|should_stop| should_stop()) {
        return Err(Error::Interrupted);
    }
    match deadline {
        Some((deadline, limit)) if Instant::now() > deadline => Err(Error::Timeout { work: "planning", limit }),
        _ => Ok(()),
    }
}

/// Like [`check`], for a loop whose steps are too short to check each: it acts on one `step` in 256.
pub fn check_at(step: usize) -> Result<()> {
    if step % 256 == 255 { check() } else { Ok(()) }
}
