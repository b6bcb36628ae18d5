//! What requests are doing with a device, so that tuning can keep out of their way.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

/// A device is idle once it has had no request for this long.
pub(super) const IDLE_AFTER: Duration = Duration::from_millis(500);

/// A request that is launched behind one this short loses little.
const SHORT_REQUEST: Duration = Duration::from_millis(2);

pub(crate) struct Activity {
    origin: Instant,
    /// The threads that are running, submitting or waiting for a command list.
    present: AtomicUsize,
    arrivals: AtomicU64,
    /// When the latest of them left, in microseconds from `origin`, and how many it stayed.
    left_at: AtomicU64,
    stayed: AtomicU64,
}

/// A request is using the device for as long as this lives.
pub(crate) struct Request<'a> {
    activity: &'a Activity,
    start: Duration,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now(), present: 0.into(), arrivals: 0.into(), left_at: 0.into(), stayed: 0.into() }
    }

    pub fn request(&self) -> Request<'_> {
        self.present.fetch_add(1, Relaxed);
        self.arrivals.fetch_add(1, Relaxed);
        Request { activity: self, start: self.origin.elapsed() }
    }

    pub(super) fn is_idle(&self) -> bool {
        let since_latest = self.origin.elapsed().saturating_sub(Duration::from_micros(self.left_at.load(Relaxed)));
        self.present.load(Relaxed) == 0 && (self.arrivals.load(Relaxed) == 0 || since_latest >= IDLE_AFTER)
    }

    /// Whether a request is running that, to judge by the one before, will take long.
    pub(super) fn has_long_request(&self) -> bool {
        self.present.load(Relaxed) > 0 && Duration::from_micros(self.stayed.load(Relaxed)) > SHORT_REQUEST
    }

    /// Calls `work`, and says whether any request used the device meanwhile.
    pub(super) fn watch<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        let (arrivals, present) = (self.arrivals.load(Relaxed), self.present.load(Relaxed));
        let result = work();
        (result, present > 0 || self.arrivals.load(Relaxed) != arrivals)
    }
}

impl Drop for Request<'_> {
    fn drop(&mut self) {
        let now = self.activity.origin.elapsed();
        self.activity.left_at.store(now.as_micros() as u64, Relaxed);
        self.activity.stayed.store(now.saturating_sub(self.start).as_micros() as u64, Relaxed);
        self.activity.present.fetch_sub(1, Relaxed);
    }
}
