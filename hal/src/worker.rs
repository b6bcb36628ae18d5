//! A background thread that never outlives its owner, nor the libraries that it calls.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Compilers run on it, and recurse deeply.
const STACK_BYTES: usize = 16 << 20;

/// Every thread that may still be running.
static THREADS: Mutex<Vec<Weak<Thread>>> = Mutex::new(Vec::new());

/// A background thread. It is stopped and joined when this is dropped, or else when the process exits.
pub struct Worker(Arc<Thread>);

struct Thread {
    signals: Arc<Signals>,
    handle: Mutex<Option<JoinHandle<()>>>,
    /// A child that `fork` made doesn't have the thread.
    process: u32,
}

/// What a [`Worker`]'s thread is told.
#[derive(Default)]
pub struct Signals {
    has_work: Mutex<bool>,
    is_stopping: AtomicBool,
    changed: Condvar,
}

impl Worker {
    /// Runs `body` on a new thread, if one can be started. It must return soon after its signals say to stop.
    pub fn start(name: &str, body: impl FnOnce(&Signals) + Send + 'static) -> Option<Self> {
        let signals = Arc::new(Signals::default());
        let theirs = signals.clone();
        let builder = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
        let handle = builder.spawn(move || body(&theirs)).ok()?;
        let thread = Arc::new(Thread { signals, handle: Mutex::new(Some(handle)), process: std::process::id() });
        let mut threads = THREADS.lock();
        threads.retain(|thread| thread.strong_count() > 0);
        threads.push(Arc::downgrade(&thread));
        drop(threads);
        stop_before_exit();
        Some(Self(thread))
    }

    /// Ends the thread's present or next [`Signals::wait_for_work`].
    pub fn wake(&self) {
        *self.0.signals.has_work.lock() = true;
        self.0.signals.changed.notify_one();
    }

    /// Stops the thread, and waits for it.
    pub fn stop(&self) {
        self.0.stop();
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Thread {
    fn stop(&self) {
        if self.process != std::process::id() {
            return std::mem::forget(self.handle.try_lock().and_then(|mut handle| handle.take()));
        }
        self.signals.is_stopping.store(true, Ordering::Relaxed);
        // With the lock taken once, the thread has either seen the flag or begun to wait.
        drop(self.signals.has_work.lock());
        self.signals.changed.notify_one();
        if let Some(handle) = self.handle.lock().take() {
            // A panic has been reported already.
            let _ = handle.join();
        }
    }
}

impl Signals {
    /// Whether the thread should return.
    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::Relaxed)
    }

    /// Sleeps until the thread is woken or stopped, or the time is up.
    pub fn wait_for_work(&self, timeout: Option<Duration>) {
        let mut has_work = self.has_work.lock();
        let is_idle = |has_work: &mut bool| !*has_work && !self.is_stopping();
        match timeout {
            Some(timeout) => drop(self.changed.wait_while_for(&mut has_work, is_idle, timeout)),
            None => self.changed.wait_while(&mut has_work, is_idle),
        }
        *has_work = false;
    }

    /// Sleeps for this long, unless the thread is stopped.
    pub fn pause(&self, duration: Duration) {
        self.changed.wait_while_for(&mut self.has_work.lock(), |_| !self.is_stopping(), duration);
    }
}

/// Has `exit` stop every worker before it runs the destructors that libraries have registered so far.
///
/// Compilers register some on first use, so a worker calls this again after it has compiled. Windows needs none of it,
/// since it ends all other threads before it unloads libraries.
pub fn stop_before_exit() {
    #[cfg(unix)]
    {
        extern "C" fn stop_all() {
            // A child that `fork` made may have inherited the lock while it was held.
            let Some(threads) = THREADS.try_lock_for(Duration::from_secs(1)).map(|threads| threads.clone()) else {
                return;
            };
            threads.iter().filter_map(Weak::upgrade).for_each(|thread| thread.stop());
        }
        #[allow(unsafe_code)]
        // SAFETY: the handler takes no arguments and doesn't unwind.
        unsafe {
            libc::atexit(stop_all)
        };
    }
}
