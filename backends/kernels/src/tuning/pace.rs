//! How much of the host and the device one round of tuning may use, and when it must stop.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use abreast_hal::{Error, in_parallel};
use parking_lot::Mutex;

use super::activity::Activity;
use crate::device::Shared;
use crate::{Driver, Program};
use abreast_hal::worker::{Signals, stop_before_exit};

/// While requests are running, the background thread rests this many times as long as it has used the device.
const REST_FACTOR: u32 = 9;

/// A long rest is taken in parts, so that explicit tuning need not wait for its end.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// The background thread compiles on one core in this many.
const CORES_PER_COMPILER: usize = 4;

/// How long the loading of a kernel is put off for a long request, and how often that is checked.
const LONGEST_WAIT_TO_LOAD: Duration = Duration::from_millis(100);
const POLLING_INTERVAL: Duration = Duration::from_micros(500);

/// Why a round of tuning ended early.
pub(super) enum Halt {
    Interrupted,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) enum Pace<'a> {
    /// The application is waiting, so tuning takes what it needs.
    Explicit,
    Background(Background<'a>),
}

pub(super) struct Background<'a> {
    signals: &'a Signals,
    /// Whether the round's results are no longer wanted, or the device is wanted for explicit tuning.
    should_yield: &'a (dyn Fn() -> bool + Sync),
    budget: Duration,
    start: Instant,
    rested: Mutex<Duration>,
}

impl<'a> Pace<'a> {
    pub fn background(signals: &'a Signals, budget: Duration, should_yield: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self::Background(Background { signals, should_yield, budget, start: Instant::now(), rested: Mutex::default() })
    }

    pub fn is_explicit(&self) -> bool {
        matches!(self, Self::Explicit)
    }

    /// How much of the background budget has been used.
    pub fn spent(&self) -> Duration {
        match self {
            Self::Explicit => Duration::ZERO,
            Self::Background(pace) => pace.start.elapsed().saturating_sub(*pace.rested.lock()),
        }
    }

    pub fn check(&self) -> Result<(), Halt> {
        let Self::Background(pace) = self else { return Ok(()) };
        let must_stop = pace.should_stop() || self.spent() > pace.budget;
        if must_stop { Err(Halt::Interrupted) } else { Ok(()) }
    }

    /// Does a short piece of work on the device, and then leaves the device to any requests for their share of the time.
    pub fn use_device<T>(&self, activity: &Activity, work: impl FnOnce() -> T) -> Result<T, Halt> {
        self.check()?;
        let start = Instant::now();
        let result = work();
        if let Self::Background(pace) = self
            && !activity.is_idle()
        {
            let end = Instant::now();
            let until = end + (end - start) * REST_FACTOR;
            while Instant::now() < until && !pace.should_stop() {
                pace.signals.pause(until.saturating_duration_since(Instant::now()).min(LONGEST_PAUSE));
            }
            *pace.rested.lock() += end.elapsed();
        }
        Ok(result)
    }

    /// Builds those kernels that are not loaded, and says whether there were any. One that fails is left unloaded.
    pub fn build<D: Driver>(&self, device: &Shared<D>, programs: impl Iterator<Item = Program>) -> Result<bool, Halt> {
        let missing: HashSet<_> = programs.filter(|program| device.compiler.find_program(program).is_none()).collect();
        if missing.is_empty() {
            return Ok(false);
        }
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let threads = if self.is_explicit() { usize::MAX } else { cores.div_ceil(CORES_PER_COMPILER) };
        let before_loading = || self.wait_to_load(&device.tuner.activity);
        in_parallel(threads, missing.iter(), |program| {
            if !self.is_explicit() {
                device.driver.enter_background();
            }
            if self.check().is_ok()
                && let Err(error) = device.compiler.program(&device.driver, program, &before_loading)
            {
                tracing::debug!(%error, "a candidate kernel could not be built");
            }
        });
        if !self.is_explicit() {
            stop_before_exit();
        }
        self.check().map(|()| true)
    }

    /// To load a kernel, CUDA waits for those that are running and holds every queue's launches meanwhile. So a load
    /// is put between long requests.
    pub fn wait_to_load(&self, activity: &Activity) {
        let Self::Background(pace) = self else { return };
        let start = Instant::now();
        while activity.has_long_request() && start.elapsed() < LONGEST_WAIT_TO_LOAD && !pace.should_stop() {
            std::thread::sleep(POLLING_INTERVAL);
        }
    }
}

impl Background<'_> {
    fn should_stop(&self) -> bool {
        self.signals.is_stopping() || (self.should_yield)()
    }
}
