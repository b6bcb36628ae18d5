//! Streams, and the ends of their submissions.

use std::sync::Arc;
use std::time::Duration;

use abreast_hal::Result;
use parking_lot::Mutex;

use crate::api::{CommandBuffer, Context, Semaphore, Ticket, Timeline, Timestamps};
use crate::encodings::{Encodings, Recording};

pub(crate) struct Stream {
    pub timeline: Arc<Timeline>,
    encodings: Mutex<Encodings>,
    idle_stopwatches: Arc<Mutex<Vec<Stopwatch>>>,
    /// No event covers a signal, so dropping the stream waits for the latest.
    latest_signal: Mutex<Option<Ticket>>,
    context: Arc<Context>,
}

/// Commands to go before and after a submission's own, which may be submitted again while they run.
struct Stopwatch {
    start: CommandBuffer,
    stop: CommandBuffer,
    readings: Timestamps,
}

pub(crate) struct Event {
    pub ticket: Ticket,
    stopwatch: Option<Stopwatch>,
    idle_stopwatches: Arc<Mutex<Vec<Stopwatch>>>,
}

impl Stopwatch {
    fn new(context: &Arc<Context>) -> Result<Self> {
        let readings = Timestamps::new(context, 2)?;
        let (mut start, mut stop) = (CommandBuffer::new(context)?, CommandBuffer::new(context)?);
        start.record(|encoder| readings.take(encoder, 0))?;
        stop.record(|encoder| readings.take(encoder, 1))?;
        Ok(Self { start, stop, readings })
    }
}

impl Stream {
    pub fn new(context: &Arc<Context>, number: usize) -> Result<Self> {
        Ok(Self {
            timeline: Timeline::for_stream(context, number)?,
            encodings: Mutex::new(Encodings::new(context)),
            idle_stopwatches: Arc::default(),
            latest_signal: Mutex::default(),
            context: context.clone(),
        })
    }

    /// Submits a list with no stopwatch, and waits.
    pub fn run(&self, recording: &mut Recording) -> Result<()> {
        self.encodings.lock().submit(&self.timeline, recording, None)?.wait(None).map(drop)
    }

    pub fn submit(&self, recording: &mut Recording) -> Result<Event> {
        let idle = self.idle_stopwatches.lock().pop();
        let mut stopwatch = match idle {
            None if self.context.adapter.has_timestamps() => Some(Stopwatch::new(&self.context)?),
            idle => idle,
        };
        let around = stopwatch.as_mut().map(|Stopwatch { start, stop, .. }| (start, stop));
        let ticket = self.encodings.lock().submit(&self.timeline, recording, around)?;
        Ok(Event { ticket, stopwatch, idle_stopwatches: self.idle_stopwatches.clone() })
    }

    pub fn signal(&self, semaphore: &Semaphore, value: u64) -> Result<()> {
        *self.latest_signal.lock() = Some(self.timeline.signal(semaphore, value)?);
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(ticket) = self.latest_signal.get_mut() {
            // A device that fails to wait is lost, and signals nothing more.
            let _ = ticket.wait(None);
        }
    }
}

impl Event {
    /// How long the submission took. It has ended.
    pub fn elapsed(&self) -> Option<Duration> {
        self.stopwatch.as_ref()?.readings.intervals().ok()?.pop()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // Its next use is on the same stream, and so comes after this one.
        self.idle_stopwatches.lock().extend(self.stopwatch.take());
    }
}
