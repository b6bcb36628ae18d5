//! The end of a submission, and the report of an index out of range.
//!
//! Kernels report into a host-visible word of their command list, so that a run needs no extra command
//! to clear it or read it back.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use abreast_graph::NodeId;
use abreast_hal::backend::RawFence;
use abreast_hal::{Error, Result};
use parking_lot::Mutex;

use crate::device::Shared;
use crate::plan::ALIGNMENT;
use crate::relay::relayed;
use crate::{Command, Driver, Placement, Region};

const CLEAR: [u8; 4] = [0; 4];

/// Allocating host-visible memory takes longer than a small model's run, so words are cut from blocks where that is safe.
const WORDS_PER_BLOCK: usize = 256;

/// Zero, or one more than the first node of an execution that was given an index out of range.
pub(crate) struct FaultWord<D: Driver> {
    region: Region<D>,
    nodes: Arc<HashMap<NodeId, String>>,
    device: Arc<Shared<D>>,
}

impl<D: Driver> FaultWord<D> {
    pub fn new(device: &Arc<Shared<D>>, nodes: Arc<HashMap<NodeId, String>>) -> Result<Self> {
        let spare = device.spare_words.lock().pop();
        let region = spare.map_or_else(|| Self::allocate(device), Ok)?;
        device.driver.write(&region.memory, region.offset, &CLEAR)?;
        Ok(Self { region, nodes, device: device.clone() })
    }

    /// The first word of a new block. The others become spares.
    fn allocate(device: &Shared<D>) -> Result<Region<D>> {
        let count = if device.driver.has_coherent_host_memory() { WORDS_PER_BLOCK } else { 1 };
        let memory = Arc::new(device.driver.allocate((count - 1) * ALIGNMENT + CLEAR.len(), Placement::Host)?);
        let word = |index| Region { memory: memory.clone(), offset: index * ALIGNMENT, len: CLEAR.len() };
        device.spare_words.lock().extend((1..count).map(word));
        Ok(word(0))
    }

    pub fn region(&self) -> Region<D> {
        self.region.clone()
    }

    /// The first error that any holds. All are clear afterward.
    pub fn take_all(words: &[Self]) -> Result<()> {
        words.iter().map(Self::take).fold(Ok(()), Result::and)
    }

    fn take(&self) -> Result<()> {
        let mut word = CLEAR;
        self.device.driver.read(&self.region.memory, self.region.offset, &mut word)?;
        let Some(node) = u32::from_ne_bytes(word).checked_sub(1) else { return Ok(()) };
        self.device.driver.write(&self.region.memory, self.region.offset, &CLEAR)?;
        let error = abreast_graph::Error::IndexOutOfRange;
        Err(match self.nodes.get(&(node as NodeId)) {
            Some(name) => error.at(name).into(),
            None => error.into(),
        })
    }
}

impl<D: Driver> Drop for FaultWord<D> {
    fn drop(&mut self) {
        self.device.spare_words.lock().push(self.region());
    }
}

/// An event after which some words hold a submission's faults.
struct Report<D: Driver> {
    event: Arc<D::Event>,
    faults: Arc<[FaultWord<D>]>,
    /// The commands that moved the faults there, if any did.
    _recording: Mutex<Option<D::Recording>>,
}

pub(crate) struct Submission<D: Driver> {
    event: Arc<D::Event>,
    /// `None` once the faults have been read.
    report: Mutex<Option<Arc<Report<D>>>>,
    device: Arc<Shared<D>>,
}

impl<D: Driver> Submission<D> {
    pub fn new(device: &Arc<Shared<D>>, event: D::Event, faults: Arc<[FaultWord<D>]>) -> Arc<Self> {
        let event = Arc::new(event);
        let report = Report { event: event.clone(), faults, _recording: Mutex::new(None) };
        Arc::new(Self { event, report: Mutex::new(Some(Arc::new(report))), device: device.clone() })
    }

    /// Frees the list's words for its next submission, if they have not been read yet, by having the
    /// device move them to words of this submission's own.
    pub fn move_faults_aside(&self, stream: &D::Stream) -> Result<()> {
        let mut report = self.report.lock();
        let Some(old) = report.as_ref().filter(|report| !report.faults.is_empty()) else { return Ok(()) };
        let faults = old.faults.iter().map(|word| FaultWord::new(&self.device, word.nodes.clone()));
        let faults: Arc<[_]> = faults.collect::<Result<_>>()?;
        let moves = old.faults.iter().zip(faults.iter()).flat_map(|(old, new)| {
            [Command::Copy { from: old.region(), to: new.region() }, Command::Fill { to: old.region(), byte: 0 }]
        });
        let mut recording = self.device.driver.record(stream, moves.collect())?;
        let event = Arc::new(self.device.driver.submit(stream, &mut recording)?);
        *report = Some(Arc::new(Report { event, faults, _recording: Mutex::new(Some(recording)) }));
        Ok(())
    }
}

pub(crate) struct Fence<D: Driver>(pub Arc<Submission<D>>);

impl<D: Driver> RawFence for Fence<D> {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        // Only polling for the end is no sign that a request is running.
        let _request = (timeout != Some(Duration::ZERO)).then(|| self.0.device.tuner.activity.request());
        // The report is replaced at most once, perhaps while this waits.
        loop {
            let Some(awaited) = self.0.report.lock().clone() else { return Ok(()) };
            if !self.0.device.driver.wait(&awaited.event, timeout)? {
                return Err(Error::Timeout);
            }
            let mut report = self.0.report.lock();
            if report.take_if(|report| Arc::ptr_eq(report, &awaited)).is_some() {
                return FaultWord::take_all(&awaited.faults);
            }
        }
    }

    fn wake_when_done(&self, waker: Waker) -> bool {
        let event = self.0.report.lock().as_ref().map_or(&self.0.event, |report| &report.event).clone();
        relayed(waker).is_some_and(|waker| self.0.device.driver.wake_when_done(&event, waker))
    }

    fn elapsed(&self) -> Option<Duration> {
        self.0.device.driver.elapsed(&self.0.event)
    }
}
