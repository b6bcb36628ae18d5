//! Times command lists on a stream of the tuner's own, in the form that a list takes once it repeats.

use std::time::{Duration, Instant};

use abreast_hal::Error;

use super::pace::{Halt, Pace};
use crate::device::Shared;
use crate::{Command, Driver};

pub(super) struct Stopwatch<'a, D: Driver> {
    pub stream: D::Stream,
    device: &'a Shared<D>,
    pace: &'a Pace<'a>,
    timings: usize,
    /// How many of those a request ran beside.
    disturbed: usize,
}

impl<'a, D: Driver> Stopwatch<'a, D> {
    pub fn new(device: &'a Shared<D>, pace: &'a Pace<'a>) -> Result<Self, Halt> {
        Ok(Self { stream: device.driver.stream()?, device, pace, timings: 0, disturbed: 0 })
    }

    /// Whether requests have run beside so many timings that small differences mean nothing.
    pub fn is_disturbed(&self) -> bool {
        self.disturbed * 4 > self.timings
    }

    pub fn record(&self, commands: Vec<Command<D>>) -> Result<D::Recording, Halt> {
        let record = || self.device.driver.record_for_timing(&self.stream, commands);
        Ok(self.pace.use_device(&self.device.tuner.activity, record)??)
    }

    /// Runs a recording once. The time is by the device's clock, if it has one.
    pub fn time(&mut self, recording: &mut D::Recording) -> Result<Duration, Halt> {
        let (driver, activity) = (&self.device.driver, &self.device.tuner.activity);
        let run = || {
            let start = Instant::now();
            let event = driver.submit(&self.stream, recording)?;
            driver.wait(&event, None)?;
            Ok::<_, Error>(driver.elapsed(&event).unwrap_or_else(|| start.elapsed()))
        };
        let (time, was_disturbed) = self.pace.use_device(activity, || activity.watch(run))?;
        self.timings += 1;
        self.disturbed += usize::from(was_disturbed);
        Ok(time?)
    }

    /// Each recording's time over several rounds. They take turns, so that a drifting clock rate favours none.
    ///
    /// Noise only adds to a time, so one of the shortest counts.
    pub fn compare(&mut self, recordings: &mut [D::Recording], rounds: usize) -> Result<Vec<Duration>, Halt> {
        let mut times = vec![Vec::with_capacity(rounds); recordings.len()];
        for _ in 0..rounds {
            for (recording, times) in recordings.iter_mut().zip(&mut times) {
                times.push(self.time(recording)?);
            }
        }
        Ok(times.into_iter().map(|mut times| *times.select_nth_unstable(rounds / 6).1).collect())
    }
}
