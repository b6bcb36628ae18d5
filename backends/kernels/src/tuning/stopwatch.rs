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
        self.measure(|driver, stream| {
            let start = Instant::now();
            let event = driver.submit(stream, recording)?;
            driver.wait(&event, None)?;
            Ok(driver.elapsed(&event).unwrap_or_else(|| start.elapsed()))
        })
    }

    /// Runs commands once, and gives the time of each.
    pub fn time_each(&mut self, commands: &[Command<D>]) -> Result<Vec<Duration>, Halt> {
        self.measure(|driver, stream| driver.time(stream, commands))
    }

    /// Each recording's times over several rounds, the shortest first. They take turns, so that a drifting clock rate
    /// favours none.
    pub fn compare(&mut self, recordings: &mut [D::Recording], rounds: usize) -> Result<Vec<Vec<Duration>>, Halt> {
        let mut times = vec![Vec::with_capacity(rounds); recordings.len()];
        for _ in 0..rounds {
            for (recording, times) in recordings.iter_mut().zip(&mut times) {
                times.push(self.time(recording)?);
            }
        }
        times.iter_mut().for_each(|times| times.sort());
        Ok(times)
    }

    fn measure<T>(&mut self, run: impl FnOnce(&D, &D::Stream) -> Result<T, Error>) -> Result<T, Halt> {
        let (driver, activity) = (&self.device.driver, &self.device.tuner.activity);
        let (result, was_disturbed) =
            self.pace.use_device(activity, || activity.watch(|| run(driver, &self.stream)))?;
        self.timings += 1;
        self.disturbed += usize::from(was_disturbed);
        Ok(result?)
    }
}
