//! The device.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use abreast_graph::{Graph, NodeId};
use abreast_hal::backend::{Accelerator, RawBuffer, RawExecutable, RawQueue};
use abreast_hal::{Caveat, CompileStatistics, DeviceInfo, Error, MemoryKind, Result, Support};

use crate::command::Queue;
use crate::compiler::Compiler;
use crate::context::Context;
use crate::memory::Memory;
use crate::stream::Stream;
use crate::support::{self, Surveyor};
use crate::sys::Api;

pub struct Npu {
    info: DeviceInfo,
    api: &'static Api,
    index: u32,
    context: OnceLock<Result<Arc<Context>>>,
    compiler: Compiler,
    surveyor: Arc<Surveyor>,
}

impl Npu {
    pub fn new(api: &'static Api, index: u32, info: DeviceInfo, compiler: Compiler, surveyor: Arc<Surveyor>) -> Self {
        Self { info, api, index, context: OnceLock::new(), compiler, surveyor }
    }

    fn context(&self) -> Result<&Arc<Context>> {
        self.context.get_or_init(|| Context::new(self.api, self.index)).as_ref().map_err(Clone::clone)
    }
}

impl Accelerator for Npu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_in_use(&self) -> Option<u64> {
        Some(self.context.get().into_iter().flatten().map(|context| context.in_use.load(Ordering::Relaxed)).sum())
    }

    fn memory_free(&self) -> Option<u64> {
        self.context().ok()?.memory_free()
    }

    fn compile_statistics(&self) -> CompileStatistics {
        self.compiler.statistics.lock().clone()
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        if kind == MemoryKind::Shared {
            return Err(Error::Unsupported("shared memory".into()));
        }
        Ok(Box::new(Memory::new(self.context()?, bytes)?))
    }

    fn supports(&self, graph: &Graph, node: NodeId) -> Support {
        self.surveyor.answers(graph, node..node + 1).swap_remove(0)
    }

    fn survey(&self, graph: &Graph) -> Vec<Support> {
        self.surveyor.survey(graph)
    }

    fn caveats(&self, graph: &Graph, node: NodeId) -> Vec<Caveat> {
        support::caveats(graph, &graph[node])
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        Ok(Box::new(self.compiler.compile(self.context()?, graph)?))
    }

    fn import(&self, graph: &Graph, blob: &[u8]) -> Result<Box<dyn RawExecutable>> {
        Ok(Box::new(self.compiler.import(self.context()?, graph, blob)?))
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        Ok(Box::new(Queue(Stream::new(self.context()?)?)))
    }
}
