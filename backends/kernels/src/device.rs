//! A driver as an accelerator.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use abreast_graph::{Graph, NodeId};
use abreast_hal::backend::{Accelerator, RawBuffer, RawExecutable, RawQueue, Settings};
use abreast_hal::{CompileStatistics, DeviceInfo, MemoryKind, Result, Support, WeightCache};
use parking_lot::Mutex;

use crate::command::Queue;
use crate::compiler::{Compiler, Key};
use crate::graph::Executable;
use crate::lower::check_support;
use crate::memory::Allocation;
use crate::{Driver, Placement};

/// The [`Accelerator`] that runs graphs through a [`Driver`].
pub struct KernelDevice<D: Driver>(Arc<Shared<D>>);

/// What a device's buffers, executables and queues have in common.
pub(crate) struct Shared<D: Driver> {
    pub compiler: Compiler<D>,
    pub weights: WeightCache<Key, Allocation<D>>,
    /// Fault words that nothing uses at present. Freeing host-visible memory can stall a device.
    pub spare_words: Mutex<Vec<Arc<D::Memory>>>,
    pub bytes_in_use: AtomicU64,
    /// Last, so that it outlives the kernels and the memory.
    pub driver: D,
}

impl<D: Driver> KernelDevice<D> {
    /// Wraps a driver, without calling it.
    pub fn new(driver: D, settings: &Settings) -> Self {
        Self(Arc::new(Shared {
            compiler: Compiler::new(settings.cache.clone()),
            weights: WeightCache::default(),
            spare_words: Mutex::default(),
            bytes_in_use: AtomicU64::new(0),
            driver,
        }))
    }

    /// The driver.
    pub fn driver(&self) -> &D {
        &self.0.driver
    }
}

impl<D: Driver> Accelerator for KernelDevice<D> {
    fn info(&self) -> &DeviceInfo {
        self.driver().info()
    }

    fn memory_in_use(&self) -> Option<u64> {
        Some(self.0.bytes_in_use.load(Ordering::Relaxed))
    }

    fn compile_statistics(&self) -> CompileStatistics {
        let mut statistics = CompileStatistics::default();
        statistics.compiled = self.0.compiler.built() + self.driver().kernels_compiled();
        statistics
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        let placement = if kind == MemoryKind::Host { Placement::Host } else { Placement::Device };
        Ok(Box::new(Allocation::new(&self.0, bytes, placement)?))
    }

    fn supports(&self, graph: &Graph, node: NodeId) -> Support {
        check_support(self.driver().target(), graph, &graph[node]).map_or_else(Support::No, |()| Support::Yes)
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        Ok(Box::new(Executable::compile(&self.0, graph)?))
    }

    fn import(&self, graph: &Graph, blob: &[u8]) -> Result<Box<dyn RawExecutable>> {
        self.0.compiler.import(self.driver(), blob)?;
        self.compile(graph)
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        Ok(Box::new(Queue::new(&self.0)?))
    }
}
