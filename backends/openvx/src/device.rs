//! The device.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use abreast_graph::{Graph, NodeId};
use abreast_hal::backend::{Accelerator, RawBuffer, RawExecutable, RawQueue};
use abreast_hal::{Aspect, Caveat, CompileStatistics, DeviceInfo, DeviceKind, Error, MemoryKind, Result, Support};
use parking_lot::Mutex;

use crate::command::Queue;
use crate::context::Context;
use crate::dialect::Dialect;
use crate::graph::Executable;
use crate::lower::{caveats, lower};
use crate::memory::Memory;
use crate::native::{NativeGraph, Purpose};
use crate::nna::Nna;
use crate::{emulator, sys};

/// Past this many, the trials' answers are forgotten, so that ever new shapes don't fill memory.
const KEPT_TRIALS: usize = 1 << 14;

pub struct VxDevice {
    info: DeviceInfo,
    /// Whose layers are used: the driver's own vendor's, or the standard's alone.
    layers: Dialect,
    /// By [`Network::outline`](crate::network::Network::outline), what the driver said of single nodes.
    trials: Mutex<HashMap<String, Result<(), String>>>,
    verified: AtomicU64,
    context: Arc<Context>,
}

impl VxDevice {
    pub fn new(context: Context, uses_vendor_calls: bool) -> Result<Self> {
        let layers =
            if uses_vendor_calls || context.dialect != Dialect::Vivante { context.dialect } else { Dialect::Standard };
        let mut info = describe(&context)?;
        info.details.insert("layers".into(), layers.name().into());
        Ok(Self { info, layers, trials: Mutex::default(), verified: AtomicU64::new(0), context: Arc::new(context) })
    }

    fn check(&self, graph: &Graph, node: NodeId) -> Result<(), String> {
        let network = lower(&graph.subgraph(&[node]).map_err(|error| error.to_string())?.graph, self.layers)?;
        let outline = network.outline();
        if let Some(answer) = self.trials.lock().get(&outline) {
            return answer.clone();
        }
        let refusal = |said: String| Err(format!("its driver refuses it: {}", said.replace('\n', " ")));
        let answer = match NativeGraph::new(&self.context, &network, Purpose::Trial) {
            Ok(_) => Ok(()),
            // There may be room later, so this answer is not kept.
            Err(Error::OutOfMemory { .. }) => return Err("no room in its memory".into()),
            Err(Error::Compile { log }) => refusal(log),
            Err(cause) => refusal(cause.to_string()),
        };
        let mut trials = self.trials.lock();
        if trials.len() >= KEPT_TRIALS {
            trials.clear();
        }
        trials.insert(outline, answer.clone());
        answer
    }
}

fn describe(context: &Context) -> Result<DeviceInfo> {
    let name: [u8; 64] = context.attribute(sys::VX_CONTEXT_IMPLEMENTATION)?;
    let name = String::from_utf8_lossy(name.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned();
    let (vendor, kind) = match context.dialect {
        Dialect::Standard => (None, DeviceKind::Accelerator),
        Dialect::Vivante => (Some("VeriSilicon"), DeviceKind::Npu),
        Dialect::Amd => (Some("AMD"), DeviceKind::Gpu),
        Dialect::Nna => (None, DeviceKind::Npu),
    };
    let mut info = DeviceInfo::new(if name.is_empty() { "OpenVX" } else { &name }, kind);
    info.software = context.is_emulated || name == "khronos.sample";
    info.memory_bytes = context.is_emulated.then_some(emulator::USABLE_BYTES as u64);
    info.vendor = vendor.map(String::from);
    let version = context.attribute(sys::VX_CONTEXT_VERSION).ok();
    info.architecture = version.map(|version: u16| format!("OpenVX {}.{}", version >> 8, version & 0xFF));
    info.aspects
        .extend([Aspect::HostMemory].into_iter().chain((context.dialect != Dialect::Standard).then_some(Aspect::F16)));
    let details = [
        ("dialect", Some(context.dialect.name().into())),
        ("kernels", context.attribute(sys::VX_CONTEXT_UNIQUE_KERNELS).ok().map(|count: u32| count.to_string())),
        (
            "max_tensor_axes",
            context.attribute(sys::VX_CONTEXT_MAX_TENSOR_DIMS).ok().map(|count: usize| count.to_string()),
        ),
    ];
    info.details.extend(details.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
    if context.nna.is_some() {
        Nna::describe(context, &mut info);
    }
    Ok(info)
}

impl Accelerator for VxDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_in_use(&self) -> Option<u64> {
        Some(self.context.bytes_in_use.load(Relaxed))
    }

    fn compile_statistics(&self) -> CompileStatistics {
        let mut statistics = CompileStatistics::default();
        statistics.compiled = self.verified.load(Relaxed);
        statistics
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        if kind == MemoryKind::Shared {
            return Err(Error::Unsupported("shared memory".into()));
        }
        Ok(Box::new(Memory::new(&self.context, bytes)?))
    }

    fn supports(&self, graph: &Graph, node: NodeId) -> Support {
        self.check(graph, node).map_or_else(Support::No, |()| Support::Yes)
    }

    fn caveats(&self, graph: &Graph, node: NodeId) -> Vec<Caveat> {
        caveats(graph, node)
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        let executable =
            Executable::new(&self.context, lower(graph, self.layers).map_err(|log| Error::Compile { log })?)?;
        self.verified.fetch_add(1, Relaxed);
        Ok(Box::new(executable))
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        Ok(Box::new(Queue::new()?))
    }
}
