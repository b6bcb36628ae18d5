//! A compiled graph as the HAL sees it: profiled, tuned, and carried in native blobs.

use std::sync::Arc;

use abreast_graph::{Graph, Instance};
use abreast_hal::backend::RawExecutable;
use abreast_hal::{Buffer, Error, Result, StepTime};
use parking_lot::Mutex;

use crate::Driver;
use crate::blob::Blob;
use crate::command::Queue;
use crate::device::Shared;
use crate::graph::Executable;
use crate::tuning::{Libraries, Pins, Workload};

pub(crate) struct ExecutableHandle<D: Driver> {
    /// Command lists share it, and the tuner watches it without keeping it alive.
    pub workload: Arc<Workload<D>>,
    /// The choices at each size of its family that has been tuned or exported. A blob carries them all.
    pins: Arc<Mutex<Pins>>,
}

impl<D: Driver> ExecutableHandle<D> {
    pub fn compile(device: &Arc<Shared<D>>, graph: &Graph) -> Result<Self> {
        Self::new(Workload::new(Executable::compile(device, graph)?, None))
    }

    pub fn import(device: &Arc<Shared<D>>, graph: &Graph, blob: &[u8]) -> Result<Self> {
        let blob = Blob::parse(device.driver.target(), blob)?;
        device.compiler.import(&blob.kernels);
        let workload = Workload::new(Executable::compile(device, graph)?, Some(Arc::new(blob.choices)));
        if !workload.is_covered_by_blob() {
            return Err(Error::InvalidArgument("the blob is for another graph, or another model of device".into()));
        }
        Self::new(workload)
    }

    fn new(workload: Workload<D>) -> Result<Self> {
        // This builds its kernels, so that a failure is compilation's and not a run's.
        workload.choose(Libraries::Allowed)?;
        Ok(Self { workload: Arc::new(workload), pins: Arc::default() })
    }
}

impl<D: Driver> RawExecutable for ExecutableHandle<D> {
    fn instantiate(&self, instance: &Instance) -> Result<Box<dyn RawExecutable>> {
        let workload = Workload::new(self.workload.executable.at(instance)?, self.workload.pinned.clone());
        Ok(Box::new(Self { workload: Arc::new(workload), pins: self.pins.clone() }))
    }

    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        Queue::new(&self.workload.executable.device)?.profile(&self.workload, inputs, outputs)
    }

    fn allows_aliasing(&self) -> bool {
        true
    }

    fn tune(&self) -> Result<()> {
        self.workload.executable.device.tuner.tune(&self.workload)?;
        self.workload.pin(&mut self.pins.lock())
    }

    fn export(&self) -> Result<Vec<u8>> {
        let Shared { compiler, driver, .. } = &*self.workload.executable.device;
        let mut pins = self.pins.lock();
        self.workload.pin(&mut pins)?;
        let keys: Vec<_> = pins.kernels.iter().chain(self.workload.executable.kernels()).copied().collect();
        Blob { kernels: compiler.export(driver, &keys), choices: pins.table.clone() }.to_bytes(driver.target())
    }
}
