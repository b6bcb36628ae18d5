//! The device.

use std::sync::Arc;

use abreast_graph::{Graph, NodeId};
use abreast_hal::backend::{Accelerator, RawBuffer, RawExecutable, RawQueue};
use abreast_hal::{DeviceInfo, MemoryKind, Result, Support};

use crate::command::Queue;
use crate::graph::Executable;
use crate::kernels::Machine;
use crate::lower::lower;
use crate::memory::{Meter, Pages};
use crate::pool::Pool;
use crate::weights::Weights;

/// What a device's executables and queues share.
pub struct Host {
    pub machine: Machine,
    pub pool: Pool,
    pub meter: Meter,
    pub weights: Weights,
}

pub struct CpuDevice {
    info: DeviceInfo,
    host: Arc<Host>,
}

impl CpuDevice {
    pub fn new(machine: Machine, info: DeviceInfo) -> Self {
        let host =
            Host { machine, pool: Pool::new(machine.threads), meter: Meter::default(), weights: Weights::default() };
        Self { info, host: Arc::new(host) }
    }
}

impl Accelerator for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_in_use(&self) -> Option<u64> {
        Some(self.host.meter.bytes() as u64)
    }

    fn allocate(&self, bytes: usize, _: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        Ok(Box::new(Pages::new(bytes, &self.host.meter)?))
    }

    fn supports(&self, _: &Graph, _: NodeId) -> Support {
        Support::Yes
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        Ok(Box::new(Executable { program: lower(graph, &self.host)?, host: self.host.clone() }))
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        Ok(Box::new(Queue::new(self.host.clone())))
    }
}
