//! A driver that only notes the sources that it is asked to compile.

use std::sync::Arc;
use std::time::Duration;

use abreast_graph::Graph;
use abreast_hal::backend::Settings;
use abreast_hal::{Device, DeviceId, DeviceInfo, DeviceKind, Result};
use abreast_kernels::{Command, Driver, KernelDevice, Placement, Source, Target};
use parking_lot::Mutex;

/// The distinct kernels that a graph needs on such a device, in a fixed order.
pub fn sources_of(graph: &Graph, target: Target) -> Result<Vec<Source>> {
    let sources = Arc::new(Mutex::new(Vec::new()));
    let driver = Recorder { info: DeviceInfo::new("recorder", DeviceKind::Gpu), target, sources: sources.clone() };
    Device::new(DeviceId::new("recorder", 0), Arc::new(KernelDevice::new(driver, &Settings::default())))
        .compile(graph)?;
    let mut sources: Vec<Source> = sources.lock().clone();
    sources.sort_by(|a, b| (&a.name, &a.text).cmp(&(&b.name, &b.text)));
    Ok(sources)
}

struct Recorder {
    info: DeviceInfo,
    target: Target,
    sources: Arc<Mutex<Vec<Source>>>,
}

impl Driver for Recorder {
    type Memory = ();
    type Kernel = ();
    type Native = std::convert::Infallible;
    type Stream = ();
    type Recording = ();
    type Event = ();

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn compile(&self, source: &Source) -> Result<((), Vec<u8>)> {
        self.sources.lock().push(source.clone());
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
        unreachable!("it has no cache")
    }

    fn stream(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, (): &(), _: Vec<Command<Self>>) -> Result<()> {
        unreachable!("nothing runs")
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
