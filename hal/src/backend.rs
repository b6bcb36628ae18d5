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
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use abreast_graph::{Graph, NodeId};

pub use crate::settings::{BackendOption, Settings};
use crate::{
    Buffer, Caveat, Command, CompileStatistics, DeviceInfo, Error, ImageType, Language, MemoryKind, Result, Split,
    StepTime, Support,
};

/// One way to reach devices, usually one driver API. Making it loads nothing.
pub trait Backend: Send + Sync {
    /// Its name in selectors, as in `cuda`.
    fn name(&self) -> &str;

    /// The options that it reads from [`Settings`]. Any other is refused before it is called.
    fn options(&self) -> Vec<BackendOption> {
        Vec::new()
    }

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

    /// Bytes that the driver says are free, whoever uses the rest.
    fn memory_free(&self) -> Option<u64> {
        None
    }

    /// What its compiler has done so far.
    fn compile_statistics(&self) -> CompileStatistics {
        CompileStatistics::default()
    }

    /// Divides it into sub-devices. It is asked only if it states [`DeviceInfo::max_sub_devices`],
    /// and for counts within its limits.
    fn split(&self, _how: &Split) -> Result<Vec<Arc<dyn Accelerator>>> {
        Err(Error::Unsupported("sub-devices".into()))
    }

    /// Allocates at least one byte. The contents are arbitrary, but reading them is safe.
    fn allocate(&self, bytes: usize, kind: MemoryKind) -> Result<Box<dyn RawBuffer>>;

    /// Makes a buffer of the application's memory, which is not empty and is aligned to
    /// [`DeviceInfo::import_alignment`].
    ///
    /// # Safety
    /// The memory is valid for reads and writes until the buffer is dropped.
    #[allow(unsafe_code)]
    unsafe fn import_host(&self, _memory: NonNull<[u8]>) -> Result<Box<dyn RawBuffer>> {
        Err(Error::Unsupported("imported host memory".into()))
    }

    /// Whether [`compile`](Self::compile) takes this node. It is asked of every node for every new shape,
    /// so it must be quick. After a `No` for a composite, the caller asks about the parts by itself.
    fn supports(&self, graph: &Graph, node: NodeId) -> Support;

    /// [`supports`](Self::supports) for every node, for a driver that answers for a whole graph at once.
    fn survey(&self, graph: &Graph) -> Vec<Support> {
        (0..graph.nodes().len()).map(|node| self.supports(graph, node)).collect()
    }

    /// The promises that it can't keep for a node that it takes. Plans show them.
    fn caveats(&self, _graph: &Graph, _node: NodeId) -> Vec<Caveat> {
        Vec::new()
    }

    /// Compiles a graph to whose every node it has said `Yes`.
    fn compile(&self, graph: &Graph) -> Result<Box<dyn RawExecutable>>;

    /// Like [`compile`](Self::compile), with a blob that [`RawExecutable::export`] gave for this graph.
    /// A blob that is damaged, or from another device or driver, is an error.
    fn import(&self, _graph: &Graph, _blob: &[u8]) -> Result<Box<dyn RawExecutable>> {
        Err(Error::Unsupported("native blobs".into()))
    }

    /// Makes a queue. Its submissions run in order, and may overlap those of other queues.
    fn queue(&self) -> Result<Box<dyn RawQueue>>;

    /// The way to the application's own kernels, if it runs them. Only then do its queues see [`Command::Launch`].
    fn programmable(&self) -> Option<&dyn Programmable> {
        None
    }
}

/// A device that runs the application's own kernels.
pub trait Programmable {
    /// What they are written in.
    fn language(&self) -> Language;

    /// Builds the kernel named `entry`. [`Error::Compile`] carries the compiler's log.
    fn compile_kernel(&self, source: &str, entry: &str) -> Result<Box<dyn RawKernel>>;

    /// Allocates an image within [`DeviceInfo::images`]. It is read and written whole, as dense rows.
    fn allocate_image(&self, _ty: ImageType) -> Result<Box<dyn RawBuffer>> {
        Err(Error::Unsupported("images".into()))
    }
}

/// One of the application's kernels, compiled.
pub trait RawKernel: Any + Send + Sync {}

/// One allocation, freed when dropped.
pub trait RawBuffer: Any + Send + Sync {
    /// Copies from the host. Later submissions see the data.
    fn write(&self, offset: usize, data: &[u8]) -> Result<()>;

    /// Copies to the host.
    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()>;

    /// Calls `visit` once with the bytes in place, which are not empty and show what the device last wrote.
    fn map(&self, _offset: usize, _len: usize, _visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        Err(Error::Unsupported("mapping this buffer".into()))
    }

    /// Like [`map`](Self::map). Later submissions see what `visit` writes.
    fn map_mut(&self, _offset: usize, _len: usize, _visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        Err(Error::Unsupported("mapping this buffer".into()))
    }

    /// Shows the device what the host wrote through its own pointer. Coherent memory needs nothing.
    fn flush(&self, _offset: usize, _len: usize) -> Result<()> {
        Ok(())
    }

    /// Shows the host's own pointer what the device wrote. Coherent memory needs nothing.
    fn invalidate(&self, _offset: usize, _len: usize) -> Result<()> {
        Ok(())
    }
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

    /// What the device's compiler said while building it.
    fn build_log(&self) -> String {
        String::new()
    }

    /// Gives up what it can of its device memory until it next runs. It may be running now.
    fn evict(&self) -> Result<()> {
        Ok(())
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

    /// Points the list, which is idle, at other buffers: the commands are executions of the same
    /// executables as before. After `false` or an error, the list is dropped and recorded anew.
    fn rebind(&mut self, _commands: &[Command]) -> Result<bool> {
        Ok(false)
    }
}

/// The end of one submission.
pub trait RawFence: Send + Sync {
    /// Waits for it, and gives its outcome, or [`Error::Timeout`]. A zero time-out polls.
    /// Once it has given an outcome, it is not called again.
    fn wait(&self, timeout: Option<Duration>) -> Result<()>;

    /// Has the driver wake `waker`, from any thread, once it has finished. After `false`, a thread waits instead.
    fn wake_when_done(&self, _waker: Waker) -> bool {
        false
    }

    /// How long the submission took by the device's clock. It is asked only after `wait` has succeeded.
    fn elapsed(&self) -> Option<Duration> {
        None
    }
}
