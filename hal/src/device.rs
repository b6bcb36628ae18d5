//! The handle to a device.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use abreast_graph::{Builder, Graph, NodeId, Tensor};

use crate::backend::{Accelerator, Backend, Settings};
use crate::error::require;
use crate::{Buffer, Command, DeviceId, DeviceInfo, Error, Executable, MemoryKind, Queue, Result};

/// A device's answer about one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Support {
    /// It runs the node as it is.
    Yes,
    /// It runs the node's decomposition.
    AsParts,
    /// It doesn't, for this reason, as in "no float64".
    No(String),
}

/// A device, with every argument checked. Clones are the same device.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    id: DeviceId,
    accelerator: Arc<dyn Accelerator>,
}

impl Device {
    /// Wraps an accelerator.
    pub fn new(id: DeviceId, accelerator: Arc<dyn Accelerator>) -> Self {
        Self(Arc::new(Inner { id, accelerator }))
    }

    /// Loads a back end's driver and lists its devices: at least one, or the reason why not.
    pub fn list(backend: &dyn Backend, settings: &Settings) -> Result<Vec<Self>> {
        let accelerators = backend.devices(settings)?;
        if accelerators.is_empty() {
            return Err(Error::Unavailable("the driver reports no device".into()));
        }
        let id = |index| DeviceId { backend: backend.name().into(), index };
        Ok(accelerators.into_iter().enumerate().map(|(index, accelerator)| Self::new(id(index), accelerator)).collect())
    }

    /// Its name in plans and selectors.
    pub fn id(&self) -> &DeviceId {
        &self.0.id
    }

    /// What it is and what its limits are.
    pub fn info(&self) -> &DeviceInfo {
        self.0.accelerator.info()
    }

    /// Whether both are known to be one piece of hardware, perhaps through different APIs.
    pub fn is_same_hardware(&self, other: &Self) -> bool {
        self == other || self.info().uuid.is_some_and(|uuid| other.info().uuid == Some(uuid))
    }

    /// Bytes that its live buffers, executables and queues hold, if it counts them.
    pub fn memory_in_use(&self) -> Option<u64> {
        self.0.accelerator.memory_in_use()
    }

    /// How many kernels its compiler has built so far, if it has a compiler.
    pub fn kernels_compiled(&self) -> Option<u64> {
        self.0.accelerator.kernels_compiled()
    }

    /// Allocates a buffer, of arbitrary contents.
    pub fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Buffer> {
        let limit = self.info().max_allocation_bytes.unwrap_or(isize::MAX as u64);
        if bytes as u64 > limit {
            return Err(Error::OverLimit { what: "a buffer size", requested: bytes as u64, limit });
        }
        Ok(Buffer::new(self.clone(), self.0.accelerator.allocate(bytes.max(1), kind)?, bytes))
    }

    /// Allocates a buffer that holds a copy of `tensor`.
    pub fn upload(&self, tensor: &Tensor) -> Result<Buffer> {
        let buffer = self.allocate(tensor.bytes().len(), MemoryKind::Device)?;
        buffer.write(tensor.bytes())?;
        Ok(buffer)
    }

    /// Whether it runs a node, whole or as its parts.
    pub fn supports(&self, graph: &Graph, node: NodeId) -> Support {
        let answer = self.0.accelerator.supports(graph, node);
        if answer == Support::Yes {
            return answer;
        }
        let Ok(Some(parts)) = parts_of(graph, node) else {
            return if answer == Support::AsParts { Support::No("the operator has no parts".into()) } else { answer };
        };
        let refusal = (0..parts.nodes().len())
            .map(|part| self.supports(&parts, part))
            .find(|part| matches!(part, Support::No(_)));
        match refusal {
            None => Support::AsParts,
            Some(refusal) if answer == Support::AsParts => refusal,
            Some(_) => answer,
        }
    }

    /// Compiles a graph, all of whose nodes it must support.
    pub fn compile(&self, graph: &Graph) -> Result<Executable> {
        let parts = self.decomposed(graph)?;
        let graph = parts.as_ref().unwrap_or(graph);
        Ok(Executable::new(self.clone(), graph, self.0.accelerator.compile(graph)?))
    }

    /// Like [`compile`](Self::compile), with a blob that [`Executable::export`] gave for this graph.
    pub fn import(&self, graph: &Graph, blob: &[u8]) -> Result<Executable> {
        let parts = self.decomposed(graph)?;
        let graph = parts.as_ref().unwrap_or(graph);
        Ok(Executable::new(self.clone(), graph, self.0.accelerator.import(graph, blob)?))
    }

    /// Makes a queue.
    pub fn queue(&self) -> Result<Queue> {
        Ok(Queue::new(self.clone(), self.0.accelerator.queue()?))
    }

    /// Compiles a graph and runs it once, from host tensors to host tensors.
    pub fn evaluate(&self, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let executable = self.compile(graph)?;
        require!(inputs.iter().map(Tensor::ty).eq(executable.inputs()), "the graph takes other inputs than these");
        let inputs = inputs.iter().map(|input| self.upload(input)).collect::<Result<_>>()?;
        let outputs = executable.outputs().iter().map(|ty| self.allocate(ty.bytes(), MemoryKind::Device));
        let outputs = outputs.collect::<Result<Vec<_>>>()?;
        let command = Command::Execute { executable: executable.clone(), inputs, outputs: outputs.clone() };
        self.queue()?.record(vec![command])?.run()?;
        outputs.iter().zip(executable.outputs()).map(|(buffer, ty)| buffer.to_tensor(ty)).collect()
    }

    /// The graph as the accelerator takes it, if that differs.
    fn decomposed(&self, graph: &Graph) -> Result<Option<Graph>> {
        let mut in_parts = Vec::new();
        for (id, node) in graph.nodes().iter().enumerate() {
            match self.supports(graph, id) {
                Support::Yes => {}
                Support::AsParts => in_parts.push(id),
                Support::No(reason) => return Err(Error::Unsupported(format!("node {node}: {reason}"))),
            }
        }
        if in_parts.is_empty() {
            return Ok(None);
        }
        let parts = graph.decompose(|node| in_parts.binary_search(&node).is_ok())?;
        Ok(self.decomposed(&parts)?.or(Some(parts)))
    }

    pub(crate) fn check_owns(&self, what: &str, owner: &Self) -> Result<()> {
        require!(
            self == owner,
            "{what} belongs to another device ({}) than the one in use ({})",
            owner.id(),
            self.id()
        );
        Ok(())
    }
}

/// One node's decomposition, as a graph of its own.
fn parts_of(graph: &Graph, node: NodeId) -> abreast_graph::Result<Option<Graph>> {
    let mut builder = Builder::new();
    let operand = |&input| match graph.constant(input) {
        Some(constant) => Ok(builder.constant(constant.clone())),
        None => builder.input(graph.ty(input).clone()),
    };
    let operands = graph[node].inputs.iter().map(operand).collect::<abreast_graph::Result<Vec<_>>>()?;
    graph[node].op.decompose(&mut builder, &operands)?.map(|result| builder.finish(&[result])).transpose()
}

/// Equal devices can use each other's buffers. Listing a back end twice gives unequal devices.
impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl Hash for Device {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id().hash(state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.id(), self.info().name)
    }
}
