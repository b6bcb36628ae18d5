//! What a back end implements.
//!
//! The handles at the crate's root stand between these traits and their callers, and promise that:
//!
//! - every buffer and executable passed in was made by this same [`Accelerator`];
//! - ranges lie inside their buffers, and sizes match;
//! - what a command writes overlaps nothing else that it uses;
//! - nothing else touches a buffer while the host or a submission writes it, except later
//!   submissions to the same queue;
//! - calls on one queue and its command lists come one at a time, though from any thread;
//! - a command list, and all that it uses, outlives its submissions.

use std::any::Any;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::{Graph, NodeId};

use crate::{ArtifactCache, Buffer, Command, DeviceInfo, Error, MemoryKind, Result, StepTime, Support};

/// What the user chose for every device.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// How many threads may compute on the host; by default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Where compiled kernels and measurements are kept between processes; by default, nowhere.
    pub cache: ArtifactCache,
}

/// One way to reach devices, usually one driver API. Making it loads nothing.
pub trait Backend: Send + Sync {
    /// Its name in selectors, as in `cuda`.
    fn name(&self) -> &str;

    /// Loads the driver and lists its devices, cheaply: contexts and threads wait for first use.
    /// If there are none, [`Error::Unavailable`] says why and what to install.
    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>>;
}

/// One device.
pub trait Accelerator: Send + Sync {
    /// What it is and what its limits are.
    fn info(&self) -> &DeviceInfo;

    /// Bytes that its live buffers, executables and queues hold, if it counts them.
    fn memory_in_use(&self) -> Option<u64> {
        None
    }

    /// How many kernels its compiler has built so far, not counting those from a cache, if it has a compiler.
    fn kernels_compiled(&self) -> Option<u64> {
        None
    }

    /// Allocates at least one byte. The contents are arbitrary, but reading them is safe.
    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn RawBuffer>>;

    /// Whether [`compile`](Self::compile) takes this node. It is asked of every node for every new shape,
    /// so it must be quick. After a `No` for a composite, the caller asks about the parts by itself.
    fn supports(&self, graph: &Graph, node: NodeId) -> Support;

    /// Compiles a graph to whose every node it has said `Yes`.
    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>>;

    /// Like [`compile`](Self::compile), with a blob that [`RawExecutable::export`] gave for this graph.
    /// A blob that is damaged, or from another device or driver, is an error.
    fn import(&self, _graph: &Graph, _blob: &[u8]) -> Result<Box<dyn RawExecutable>> {
        Err(Error::Unsupported("native blobs".into()))
    }

    /// Makes a queue. Its submissions run in order, and may overlap those of other queues.
    fn queue(&self) -> Result<Box<dyn RawQueue>>;
}

/// One allocation, freed when dropped.
pub trait RawBuffer: Any + Send + Sync {
    /// Copies from the host. Later submissions see the data.
    fn write(&self, offset: usize, data: &[u8]) -> Result<()>;

    /// Copies to the host.
    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()>;
}

/// A compiled graph. Several queues may run it at once, so scratch memory belongs to the queue.
pub trait RawExecutable: Any + Send + Sync {
    /// Runs once, blocking, and times each step with the device's own clock.
    fn profile(&self, _inputs: &[Buffer], _outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        Err(Error::Unsupported("profiling".into()))
    }

    /// What the device's compiler made, from which [`Accelerator::import`] compiles nothing.
    fn export(&self) -> Result<Vec<u8>> {
        Err(Error::Unsupported("native blobs".into()))
    }
}

/// An in-order queue. A session shares one among all its input shapes.
pub trait RawQueue: Send {
    /// Prepares commands, which run in order, for any number of submissions to this queue.
    ///
    /// An execution's buffers have exactly their tensors' sizes, which may be zero, and are aligned
    /// for their element types only. Copies and fills are never empty.
    fn record(&mut self, commands: &[Command]) -> Result<Box<dyn RawCommandList>>;
}

/// Recorded commands, tied to the queue that recorded them.
pub trait RawCommandList: Send {
    /// Starts the commands after the queue's earlier submissions, without waiting for them to finish.
    fn submit(&mut self) -> Result<Box<dyn RawFence>>;

    /// Runs the commands and waits. The queue is idle, so the host's device may use the calling thread.
    fn run(&mut self) -> Result<()> {
        self.submit()?.wait(None)
    }
}

/// The end of one submission.
pub trait RawFence: Send + Sync {
    /// Waits for it, and gives its outcome, or [`Error::Timeout`]. A zero time-out polls.
    /// Once it has given an outcome, it is not called again.
    fn wait(&self, timeout: Option<Duration>) -> Result<()>;
}
