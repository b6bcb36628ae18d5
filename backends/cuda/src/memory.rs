//! Copies between the GPU and ordinary host memory, through pinned staging rings, and copies from other GPUs.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::staging::{Chunk, Layout, Ring, Spares};

use crate::api::{Address, Context, Event, Memory, Stream};

/// Shorter copies don't fill a PCIe 5 link.
const FULL_CHUNK: usize = 2 << 20;

pub(crate) struct Transfers {
    context: Arc<Context>,
    stagers: Spares<Stager>,
}

/// Pinned memory, and the stream that copies to and from it.
struct Stager {
    stream: Stream,
    ring: Memory,
}

impl Transfers {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), stagers: Spares::default() }
    }

    pub fn write(&self, memory: &Memory, offset: usize, data: &[u8]) -> Result<()> {
        if memory.is_pinned() {
            return memory.write_pinned(offset, data);
        }
        let (layout, start) = (Layout::new(data.len(), FULL_CHUNK), memory.address() + offset as Address);
        self.with_stager(layout.ring_bytes(), |stager| {
            layout.upload(&Copies { stager, start, len: data.len(), uploads: true }, data)?;
            stager.stream.synchronize()
        })
    }

    pub fn read(&self, memory: &Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        if memory.is_pinned() {
            return memory.read_pinned(offset, data);
        }
        let (layout, start) = (Layout::new(data.len(), FULL_CHUNK), memory.address() + offset as Address);
        self.with_stager(layout.ring_bytes(), |stager| {
            layout.download(&Copies { stager, start, len: data.len(), uploads: false }, data)
        })
    }

    /// Copies from the GPU that `peer` serves, and waits.
    pub fn copy_from_peer(&self, peer: &Self, from: Address, to: Address, len: usize) -> Result<()> {
        self.context.enable_access_to(&peer.context);
        self.with_stager(1, |Stager { stream, .. }| {
            stream.copy_from_peer(&peer.context, from, to, len)?;
            stream.synchronize()
        })
    }

    fn with_stager(&self, ring_bytes: usize, transfer: impl FnOnce(&Stager) -> Result<()>) -> Result<()> {
        let context = &self.context;
        let make = || Ok(Stager { stream: Stream::new(context)?, ring: Memory::pinned(context, ring_bytes)? });
        self.stagers.lend(ring_bytes, make, |stager| {
            stager.stream.enter()?;
            // The copies that were started before a failure must end before the caller's buffer can go.
            transfer(stager).inspect_err(|_| drop(stager.stream.synchronize()))
        })
    }
}

/// The GPU's side of one transfer.
struct Copies<'a> {
    stager: &'a Stager,
    start: Address,
    len: usize,
    uploads: bool,
}

impl Ring for Copies<'_> {
    /// `None` stands for the stream's end, which costs less to wait for than an event.
    type Ticket = Option<Event>;

    fn visit(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        self.stager.ring.map_mut(offset, len, visit)
    }

    fn start(&self, chunk: Chunk) -> Result<Option<Event>> {
        let Stager { stream, ring, .. } = self.stager;
        let (staged, held) = (ring.address() + chunk.ring_offset as Address, self.start + chunk.offset as Address);
        let (from, to) = if self.uploads { (staged, held) } else { (held, staged) };
        stream.enter()?;
        stream.copy(from, to, chunk.len)?;
        let is_last = chunk.offset + chunk.len == self.len;
        if is_last { Ok(None) } else { stream.mark().map(Some) }
    }

    fn wait(&self, ticket: Option<Event>) -> Result<()> {
        match ticket {
            Some(end) => end.wait(),
            None => self.stager.stream.enter().and_then(|()| self.stager.stream.synchronize()),
        }
    }
}
