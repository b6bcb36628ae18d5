//! The back end and its devices.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use abreast_graph::{Graph, NodeId};
use abreast_hal::backend::{Accelerator, Backend, BackendOption, RawBuffer, RawExecutable, RawQueue, Settings};
use abreast_hal::{Aspect, CompileStatistics, DeviceInfo, DeviceKind, Error, MemoryKind, Result, Support};

use crate::atc::Atc;
use crate::command::Queue;
use crate::compiler::Compiler;
use crate::context::Context;
use crate::memory::Memory;
use crate::options::Options;
use crate::stream::Stream;
use crate::support::{self, Surveyor};
use crate::sys::{self, ACL_DEV_ATTR_AICORE_CORE_NUM, ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE, ACL_SUCCESS, Api, call};

/// Huawei's Ascend NPUs, as `ascend`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct AscendBackend;

impl Backend for AscendBackend {
    fn name(&self) -> &str {
        "ascend"
    }

    fn options(&self) -> Vec<BackendOption> {
        Options::described()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let (options, api) = (Options::read(settings)?, Api::get()?);
        let (mut count, [mut major, mut minor, mut patch]) = (0, [0; 3]);
        // SAFETY: the library is initialised.
        unsafe {
            call!(api.aclrtGetDeviceCount(&mut count))
                .and(call!(api.aclrtGetVersion(&mut major, &mut minor, &mut patch)))
        }
        .map_err(|failure| Error::Unavailable(format!("is the Ascend driver installed? {}", Error::from(failure))))?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let (soc, version) = (soc_name(api)?, format!("{major}.{minor}.{patch}"));
        if options.batches.is_some() && soc.starts_with("Ascend310B") {
            return Err(Error::Unsupported("the option batch: an Ascend 310B takes no shape ranges".into()));
        }
        let atc = Arc::new(Atc::new(&options, &soc, &version));
        let surveyor = Arc::new(Surveyor::new(atc.clone(), options.opp, settings.cache.clone()));
        let device = |index| -> Arc<dyn Accelerator> {
            Arc::new(Npu {
                info: describe(api, index, &soc, &version),
                api,
                index,
                context: OnceLock::new(),
                compiler: Compiler::new(atc.clone(), options.batches, settings.cache.clone()),
                surveyor: surveyor.clone(),
            })
        };
        Ok((0..count).map(device).collect())
    }
}

/// The chip's name, as in `Ascend310P3`. A machine has one kind.
fn soc_name(api: &'static Api) -> Result<String> {
    // SAFETY: the text is null or static.
    let ask = || Some(unsafe { sys::text((api.aclrtGetSocName)()) }).filter(|name| !name.is_empty());
    // The library may not know until a device is open.
    let name = ask().or_else(|| Context::new(api, 0).ok().and_then(|_open| ask()));
    name.ok_or_else(|| Error::Unavailable("AscendCL doesn't name the chip".into()))
}

/// It says nothing of `atc`, so that a compiled file also suits a machine that has only the runtime.
fn describe(api: &Api, index: u32, soc: &str, version: &str) -> DeviceInfo {
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the library is initialised.
        let status = unsafe { api.aclrtGetDeviceInfo?(index, attribute, &mut value) };
        (status == ACL_SUCCESS && value > 0).then_some(value as u64)
    };
    let mut info = DeviceInfo::new(soc, DeviceKind::Npu);
    info.software = !soc.starts_with("Ascend");
    info.vendor = (!info.software).then(|| "Huawei".into());
    info.platform = Some("CANN".into());
    info.driver_version = Some(version.into());
    info.architecture = Some(soc.into());
    info.compute_units = attribute(ACL_DEV_ATTR_AICORE_CORE_NUM).map(|cores| cores as u32);
    info.memory_bytes = attribute(ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE);
    info.aspects.extend([Aspect::F16, Aspect::Int64, Aspect::MatrixUnits, Aspect::Timers]);
    info
}

struct Npu {
    info: DeviceInfo,
    api: &'static Api,
    index: u32,
    context: OnceLock<Result<Arc<Context>>>,
    compiler: Compiler,
    surveyor: Arc<Surveyor>,
}

impl Npu {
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

    fn caveat(&self, graph: &Graph, node: NodeId) -> Option<String> {
        support::caveat(graph, &graph[node])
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
