//! Device memory, and the order of access to it.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use abreast_graph::{Tensor, TensorType};
use parking_lot::{Mutex, RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::backend::RawBuffer;
use crate::error::require;
use crate::{Device, Error, Fence, Result};

/// Where a buffer lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum MemoryKind {
    /// Wherever the device computes fastest.
    Device,
    /// In host memory that the device can reach, where the host reads and writes fastest.
    Host,
    /// At one address for both the host and the device, if it has [`Aspect::SharedMemory`](crate::Aspect).
    Shared,
}

/// A range of one device's memory. Clones and views share it.
///
/// The host's reads and writes wait for the submissions that use the same allocation.
#[derive(Clone)]
pub struct Buffer {
    pub(crate) allocation: Arc<Allocation>,
    offset: usize,
    len: usize,
}

pub(crate) struct Allocation {
    raw: Box<dyn RawBuffer>,
    /// Keeps imported memory valid, so it is dropped after `raw`.
    _owner: Option<Box<dyn Any + Send + Sync>>,
    device: Device,
    /// Held while the host, or a blocking run, uses the memory, and while a submission starts.
    gate: RwLock<()>,
    /// Submissions that may still be using it.
    pending: Mutex<Vec<Use>>,
}

#[derive(Clone)]
struct Use {
    fence: Fence,
    queue: usize,
    writes: bool,
}

/// The right to use an allocation, until dropped.
#[allow(dead_code, reason = "the guards are only held")]
pub(crate) enum Access<'a> {
    Read(RwLockReadGuard<'a, ()>),
    Write(RwLockWriteGuard<'a, ()>),
}

impl Allocation {
    /// Waits until nothing conflicts with this use. A queue already orders its own submissions.
    pub(crate) fn acquire(&self, writes: bool, queue: Option<usize>) -> Access<'_> {
        let access = if writes { Access::Write(self.gate.write()) } else { Access::Read(self.gate.read()) };
        let conflicts = |other: &&Use| (writes || other.writes) && Some(other.queue) != queue;
        let earlier: Vec<Use> = self.pending.lock().iter().filter(conflicts).cloned().collect();
        for other in earlier {
            // A failure is for whoever waits on that fence to hear of.
            let _ = other.fence.wait();
        }
        access
    }

    /// Notes a submission, which stands for all earlier ones to the same queue.
    pub(crate) fn note_use(&self, fence: &Fence, queue: usize, mut writes: bool) {
        let mut pending = self.pending.lock();
        pending.retain(|other| !other.fence.is_known_done());
        writes |= pending.iter().any(|other| other.queue == queue && other.writes);
        pending.retain(|other| other.queue != queue);
        pending.push(Use { fence: fence.clone(), queue, writes });
    }
}

impl Buffer {
    pub(crate) fn new(device: Device, raw: Box<dyn RawBuffer>, len: usize) -> Self {
        Self::with_owner(device, raw, len, None)
    }

    pub(crate) fn with_owner(
        device: Device,
        raw: Box<dyn RawBuffer>,
        len: usize,
        owner: Option<Box<dyn Any + Send + Sync>>,
    ) -> Self {
        let allocation = Allocation { raw, _owner: owner, device, gate: RwLock::new(()), pending: Mutex::default() };
        Self { allocation: Arc::new(allocation), offset: 0, len }
    }

    /// The device that it belongs to.
    pub fn device(&self) -> &Device {
        &self.allocation.device
    }

    /// Its size in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether its size is zero.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Where it starts in its allocation.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// For back ends: the allocation, as the type that [`allocate`](crate::backend::Accelerator::allocate) made.
    pub fn raw<T: RawBuffer>(&self) -> Result<&T> {
        let raw: &dyn Any = &*self.allocation.raw;
        raw.downcast_ref().ok_or_else(|| Error::InvalidArgument("the buffer belongs to another back end".into()))
    }

    /// `len` bytes of it, from `offset`.
    pub fn view(&self, offset: usize, len: usize) -> Result<Self> {
        let fits = offset.checked_add(len).is_some_and(|end| end <= self.len);
        require!(fits, "{len} bytes at offset {offset} don't fit in a buffer of {}", self.len);
        Ok(Self { allocation: self.allocation.clone(), offset: self.offset + offset, len })
    }

    /// Replaces its contents with `data`, which has the same size.
    pub fn write(&self, data: &[u8]) -> Result<()> {
        self.check_len(data.len())?;
        let _access = self.allocation.acquire(true, None);
        if data.is_empty() { Ok(()) } else { self.allocation.raw.write(self.offset, data) }
    }

    /// Copies its contents into `data`, which has the same size.
    pub fn read(&self, data: &mut [u8]) -> Result<()> {
        self.check_len(data.len())?;
        let _access = self.allocation.acquire(false, None);
        if data.is_empty() { Ok(()) } else { self.allocation.raw.read(self.offset, data) }
    }

    /// Reads it in place, with no copy where the device allows. Buffers of [`MemoryKind::Device`] may refuse.
    ///
    /// The allocation is locked meanwhile, so `visit` must not use it or its other views.
    pub fn map<T>(&self, visit: impl FnOnce(&[u8]) -> T) -> Result<T> {
        if self.is_empty() {
            return Ok(visit(&[]));
        }
        let _access = self.allocation.acquire(false, None);
        let (mut visit, mut result) = (Some(visit), None);
        self.allocation.raw.map(self.offset, self.len, &mut |bytes| result = visit.take().map(|visit| visit(bytes)))?;
        result.ok_or_else(|| Error::Unsupported("mapping this buffer".into()))
    }

    /// Like [`map`](Self::map), for writing too.
    pub fn map_mut<T>(&self, visit: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        if self.is_empty() {
            return Ok(visit(&mut []));
        }
        let _access = self.allocation.acquire(true, None);
        let (mut visit, mut result) = (Some(visit), None);
        self.allocation
            .raw
            .map_mut(self.offset, self.len, &mut |bytes| result = visit.take().map(|visit| visit(bytes)))?;
        result.ok_or_else(|| Error::Unsupported("mapping this buffer".into()))
    }

    /// For imported memory: shows the device what the application has written through its own pointer.
    pub fn flush(&self) -> Result<()> {
        let _access = self.allocation.acquire(true, None);
        if self.is_empty() { Ok(()) } else { self.allocation.raw.flush(self.offset, self.len) }
    }

    /// For imported memory: waits for the device, and shows the application's own pointer what it wrote.
    pub fn invalidate(&self) -> Result<()> {
        let _access = self.allocation.acquire(true, None);
        if self.is_empty() { Ok(()) } else { self.allocation.raw.invalidate(self.offset, self.len) }
    }

    /// Its contents as a host tensor of this type.
    pub fn to_tensor(&self, ty: &TensorType) -> Result<Tensor> {
        self.check_len(ty.bytes())?;
        Tensor::build(ty.clone(), |bytes| self.read(bytes))
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let shared = (self.offset + self.len).min(other.offset + other.len) > self.offset.max(other.offset);
        shared && Arc::ptr_eq(&self.allocation, &other.allocation)
    }

    pub(crate) fn check_len(&self, len: usize) -> Result<()> {
        require!(len == self.len, "the buffer has {} bytes, but {len} are needed", self.len);
        Ok(())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes at {} on {}", self.len, self.offset, self.device().id())
    }
}
