//! A plugin's devices.

use std::ptr;
use std::sync::{Arc, OnceLock};

use abreast_graph::{Graph, NodeId};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::command::{Compiled, Queue};
use super::memory::Memory;
use super::object::{Object, call, output};
use super::subgraph::Written;
use crate::backend::{Accelerator, RawBuffer, RawExecutable, RawQueue};
use crate::plugin::documents::{Answer, decode};
use crate::plugin::status::failed;
use crate::plugin::table::{self, Bytes, Handle, Sink, Subgraph};
use crate::{Aspect, Caveat, CompileStatistics, DeviceInfo, Error, MemoryKind, Result, Split, Support};

/// What a device may have, but the table has no way to use.
const OUT_OF_REACH: [Aspect; 11] = [
    Aspect::Compiler,
    Aspect::Images,
    Aspect::ImportedMemory,
    Aspect::Linker,
    Aspect::MemoryExport,
    Aspect::MemoryImport,
    Aspect::PeerCopies,
    Aspect::SemaphoreExport,
    Aspect::SemaphoreImport,
    Aspect::SharedAtomics,
    Aspect::SystemMemory,
];

struct Device {
    object: Arc<Object>,
    info: DeviceInfo,
    /// Why a survey failed. The trait has no way to say so but through the next compilation.
    fault: OnceLock<Error>,
}

/// The devices whose handles a call puts in its sink.
pub(super) fn listed(parent: &Arc<Object>, call: impl FnOnce(Sink) -> Result<()>) -> Result<Vec<Arc<dyn Accelerator>>> {
    let adopt = |address: &[u8; size_of::<Handle>()]| {
        parent.adopt(table::OBJECT_DEVICE, ptr::with_exposed_provenance_mut(usize::from_ne_bytes(*address)))
    };
    let objects: Vec<Object> = output(call)?.as_chunks().0.iter().map(adopt).collect();
    let device = |object: Object| -> Result<Arc<dyn Accelerator>> {
        Ok(Arc::new(Device { info: info(&object)?, object: Arc::new(object), fault: OnceLock::new() }))
    };
    objects.into_iter().map(device).collect()
}

fn query<T: DeserializeOwned>(device: &Object, what: u32) -> Result<T> {
    decode("answer to a query", &output(|json| call!(device.table, query(device.handle, what, json)))?)
}

fn info(device: &Object) -> Result<DeviceInfo> {
    let mut info: Value = query(device, table::QUERY_INFO)?;
    if let Some(Value::Array(aspects)) = info.get_mut("aspects") {
        // A newer plugin may name more than this Abreast knows.
        aspects.retain(|name| Aspect::deserialize(name).is_ok_and(|aspect| !OUT_OF_REACH.contains(&aspect)));
    }
    let info = DeviceInfo::deserialize(info).map_err(|cause| failed(format!("its device's description: {cause}")))?;
    Ok(DeviceInfo { images: None, import_alignment: None, ..info })
}

impl Device {
    fn ask(&self, graph: &Graph, written: &Written) -> Result<Vec<Answer>> {
        let device = &self.object;
        let json =
            written.pass(|subgraph| output(|json| call!(device.table, survey(device.handle, subgraph, json))))?;
        let answers: Vec<Answer> = decode("survey", &json)?;
        if answers.len() != graph.nodes().len() {
            return Err(failed(format!("its survey has {} answers for {} nodes", answers.len(), graph.nodes().len())));
        }
        Ok(answers)
    }

    fn answers(&self, graph: &Graph) -> Result<Vec<Answer>> {
        let nodes = 0..graph.nodes().len();
        match Written::of(graph) {
            Ok(written) => self.ask(graph, &written),
            // ONNX can't say one of them, so each is asked about alone.
            Err(_) => nodes.map(|node| self.answer(graph, node)).collect(),
        }
    }

    fn answer(&self, graph: &Graph, node: NodeId) -> Result<Answer> {
        let alone = graph.subgraph(&[node])?.graph;
        match Written::of(&alone) {
            Ok(written) => Ok(self.ask(&alone, &written)?.swap_remove(0)),
            Err(error) => Ok(Answer::declining(format!("for a plugin, {}", error.cause()))),
        }
    }

    /// A device that can't answer takes every node, so that its failure is an error and not a quiet fall back.
    fn remembering_failure<T>(&self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|error| self.fault.get_or_init(|| error)).ok()
    }

    fn build(
        &self,
        graph: &Graph,
        call: impl FnOnce(*const Subgraph, *mut Handle) -> Result<()>,
    ) -> Result<Box<dyn RawExecutable>> {
        match self.fault.get() {
            Some(lost @ Error::DeviceLost(_)) => return Err(lost.clone()),
            Some(fault) => return Err(Error::DeviceLost(fault.to_string())),
            None => {}
        }
        let make = |subgraph| self.object.make(table::OBJECT_EXECUTABLE, |made| call(subgraph, made));
        Ok(Box::new(Compiled::new(Written::of(graph)?.pass(make)?, graph)))
    }
}

fn support(answer: Answer) -> Support {
    answer.declined.map_or(Support::Yes, Support::No)
}

impl Accelerator for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn memory_in_use(&self) -> Option<u64> {
        query(&self.object, table::QUERY_MEMORY_IN_USE).ok()?
    }

    fn memory_free(&self) -> Option<u64> {
        query(&self.object, table::QUERY_MEMORY_FREE).ok()?
    }

    fn compile_statistics(&self) -> CompileStatistics {
        query(&self.object, table::QUERY_COMPILE_STATISTICS).unwrap_or_default()
    }

    fn split(&self, how: &Split) -> Result<Vec<Arc<dyn Accelerator>>> {
        let (device, how) = (&self.object, how.to_string());
        listed(device, |parts| call!(device.table, split(device.handle, Bytes::of(how.as_bytes()), parts)))
    }

    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        let kind = match kind {
            MemoryKind::Device => table::MEMORY_DEVICE,
            MemoryKind::Host => table::MEMORY_HOST,
            MemoryKind::Shared => table::MEMORY_SHARED,
            MemoryKind::Shareable => return Err(Error::Unsupported("memory that other devices can use".into())),
        };
        let device = &self.object;
        let allocate = |made| call!(device.table, allocate(device.handle, bytes, kind, made));
        Ok(Box::new(Memory(device.make(table::OBJECT_BUFFER, allocate)?)))
    }

    fn supports(&self, graph: &Graph, node: NodeId) -> Support {
        self.remembering_failure(self.answer(graph, node)).map_or(Support::Yes, support)
    }

    fn survey(&self, graph: &Graph) -> Vec<Support> {
        match self.remembering_failure(self.answers(graph)) {
            Some(answers) => answers.into_iter().map(support).collect(),
            None => vec![Support::Yes; graph.nodes().len()],
        }
    }

    fn caveats(&self, graph: &Graph, node: NodeId) -> Vec<Caveat> {
        self.remembering_failure(self.answer(graph, node)).map(Answer::into_caveats).unwrap_or_default()
    }

    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        let device = &self.object;
        self.build(graph, |subgraph, made| call!(device.table, compile(device.handle, subgraph, made)))
    }

    fn import(&self, graph: &Graph, blob: &[u8]) -> Result<Box<dyn RawExecutable>> {
        let (device, blob) = (&self.object, Bytes::of(blob));
        self.build(graph, |subgraph, made| call!(device.table, import_blob(device.handle, subgraph, blob, made)))
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        Ok(Box::new(Queue::new(&self.object)?))
    }
}
