//! A driver that runs nothing, and only notes the sources and the commands that it is given.

#[path = "target.rs"]
mod target;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::Graph;
use abreast_hal::backend::Settings;
use abreast_hal::{Device, DeviceId, DeviceInfo, DeviceKind, Result};
use abreast_kernels::{Command, Driver, KernelDevice, Operation, Placement, Planner, Source, Target, Task};
use parking_lot::Mutex;

pub use self::target::large_gpu;

/// Stands for [`Driver::take`].
pub type Take<N> = fn(&Task, &mut Planner<'_, Recorder<N>>) -> Result<bool>;

/// What a [`Recorder`] has been given.
pub struct Notes<N: Operation> {
    pub sources: Vec<Source>,
    /// Those of the latest list.
    pub commands: Vec<Command<Recorder<N>>>,
}

pub struct Recorder<N: Operation> {
    info: DeviceInfo,
    target: Target,
    take: Take<N>,
    notes: Arc<Mutex<Notes<N>>>,
}

pub fn device<N: Operation>(target: Target, take: Take<N>) -> (Device, Arc<Mutex<Notes<N>>>) {
    let notes = Arc::new(Mutex::new(Notes { sources: Vec::new(), commands: Vec::new() }));
    let driver = Recorder { info: DeviceInfo::new("recorder", DeviceKind::Gpu), target, take, notes: notes.clone() };
    (Device::new(DeviceId::new("recorder", 0), Arc::new(KernelDevice::new(driver, &Settings::default()))), notes)
}

/// The distinct portable kernels that a graph needs on such a device, in a fixed order.
pub fn sources_of(graph: &Graph, target: Target) -> Result<Vec<Source>> {
    let (device, notes) = device::<Infallible>(target, |_, _| Ok(false));
    device.compile(graph)?;
    let mut sources: Vec<Source> = notes.lock().sources.clone();
    sources.sort_by(|a, b| (&a.name, &a.text).cmp(&(&b.name, &b.text)));
    Ok(sources)
}

impl<N: Operation> Driver for Recorder<N> {
    type Memory = ();
    type Kernel = ();
    type Native = N;
    type Stream = ();
    type Recording = ();
    type Event = ();

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn take(&self, task: &Task, planner: &mut Planner<'_, Self>) -> Result<bool> {
        (self.take)(task, planner)
    }

    fn compile(&self, source: &Source) -> Result<((), Vec<u8>)> {
        self.notes.lock().sources.push(source.clone());
        Ok(((), Vec::new()))
    }

    fn allocate(&self, _: usize, _: Placement) -> Result<()> {
        Ok(())
    }

    fn write(&self, (): &(), _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn read(&self, (): &(), _: usize, _: &mut [u8]) -> Result<()> {
        unreachable!("nothing runs")
    }

    fn load(&self, _: &Source, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn stream(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, (): &(), commands: Vec<Command<Self>>) -> Result<()> {
        self.notes.lock().commands = commands;
        Ok(())
    }

    fn submit(&self, (): &(), (): &mut ()) -> Result<()> {
        unreachable!("nothing runs")
    }

    fn wait(&self, (): &(), _: Option<Duration>) -> Result<bool> {
        unreachable!("nothing runs")
    }

    fn time(&self, (): &(), _: &[Command<Self>]) -> Result<Vec<Duration>> {
        unreachable!("nothing runs")
    }
}
