//! A compiled graph as the HAL sees it: profiled, tuned, and carried in native blobs.

use std::sync::Arc;

use abreast_graph::{Graph, Instance};
use abreast_hal::backend::RawExecutable;
use abreast_hal::{Buffer, Error, Result, StepTime};

use crate::Driver;
use crate::blob::Blob;
use crate::command::Queue;
use crate::device::Shared;
use crate::graph::Executable;
use crate::tuning::{Libraries, Workload};

/// Command lists share the workload with it, and the tuner watches the workload without keeping it alive.
pub(crate) struct ExecutableHandle<D: Driver>(pub Arc<Workload<D>>);

impl<D: Driver> ExecutableHandle<D> {
    pub fn compile(device: &Arc<Shared<D>>, graph: &Graph) -> Result<Self> {
        Ok(Self(Arc::new(Workload::new(Executable::compile(device, graph)?, None))))
    }

    pub fn import(device: &Arc<Shared<D>>, graph: &Graph, blob: &[u8]) -> Result<Self> {
        let blob = Blob::parse(device.driver.target(), blob)?;
        device.compiler.import(&blob.kernels);
        let workload = Workload::new(Executable::compile(device, graph)?, Some(Arc::new(blob.choices)));
        if !workload.is_covered_by_blob() {
            return Err(Error::InvalidArgument("the blob is for another graph, or another model of device".into()));
        }
        // This loads its kernels, so that a damaged one fails the import and not a run.
        workload.choose(Libraries::Allowed)?;
        Ok(Self(Arc::new(workload)))
    }
}

impl<D: Driver> RawExecutable for ExecutableHandle<D> {
    fn instantiate(&self, instance: &Instance) -> Result<Box<dyn RawExecutable>> {
        let workload = Workload::new(self.0.executable.at(instance)?, self.0.pinned.clone());
        Ok(Box::new(Self(Arc::new(workload))))
    }

    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        Queue::new(&self.0.executable.device)?.profile(&self.0, inputs, outputs)
    }

    fn allows_aliasing(&self) -> bool {
        true
    }

    fn tune(&self) -> Result<()> {
        self.0.executable.device.tuner.tune(&self.0)
    }

    fn export(&self) -> Result<Vec<u8>> {
        let Shared { compiler, driver, .. } = &*self.0.executable.device;
        let (choices, mut keys) = self.0.pin()?;
        keys.extend(self.0.executable.kernels());
        Blob { kernels: compiler.export(driver, &keys), choices }.to_bytes(driver.target())
    }
}
