//! Copies between ordinary host memory and the GPU, through pinned staging buffers.

use std::sync::Arc;

use abreast_hal::{Result, try_in_parallel};
use parking_lot::Mutex;

use crate::api::{Address, Context, Event, Memory, Stream};

/// Small enough to stay in the host's cache, large enough to hide the cost of starting a copy.
const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS: usize = 4;

/// One core copies several times slower than the bus does, so a long transfer is shared among a few.
const THREADS: usize = 4;

fn share_of(len: usize) -> usize {
    len.div_ceil(THREADS).max(CHUNKS * CHUNK_BYTES)
}

/// Stagers that no transfer is using. There are as many as have ever been needed at once.
pub(crate) struct Transfers {
    context: Arc<Context>,
    idle: Mutex<Vec<Stager>>,
}

impl Transfers {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), idle: Mutex::default() }
    }

    pub fn write(&self, memory: &Memory, offset: usize, data: &[u8]) -> Result<()> {
        if memory.is_pinned() {
            return memory.write_pinned(offset, data);
        }
        let (start, share) = (memory.address() + offset as Address, share_of(data.len()));
        try_in_parallel(THREADS, data.chunks(share).enumerate(), |(index, part)| {
            self.with_stager(|stager| stager.upload(part, start + (index * share) as Address))
        })
        .map(drop)
    }

    pub fn read(&self, memory: &Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        if memory.is_pinned() {
            return memory.read_pinned(offset, data);
        }
        let (start, share) = (memory.address() + offset as Address, share_of(data.len()));
        try_in_parallel(THREADS, data.chunks_mut(share).enumerate(), |(index, part)| {
            self.with_stager(|stager| stager.download(start + (index * share) as Address, part))
        })
        .map(drop)
    }

    fn with_stager(&self, transfer: impl FnOnce(&Stager) -> Result<()>) -> Result<()> {
        let idle = self.idle.lock().pop();
        let stager = idle.map_or_else(|| Stager::new(&self.context), Ok)?;
        stager.stream.enter()?;
        transfer(&stager)?;
        self.idle.lock().push(stager);
        Ok(())
    }
}

/// A ring of pinned chunks: the host copies one while the bus moves others.
struct Stager {
    stream: Stream,
    ring: Memory,
}

impl Stager {
    fn new(context: &Arc<Context>) -> Result<Self> {
        Ok(Self { stream: Stream::new(context)?, ring: Memory::pinned(context, CHUNKS * CHUNK_BYTES)? })
    }

    fn upload(&self, data: &[u8], to: Address) -> Result<()> {
        let mut sent: [Option<Event>; CHUNKS] = Default::default();
        for (index, chunk) in data.chunks(CHUNK_BYTES).enumerate() {
            let slot = index % CHUNKS;
            sent[slot].as_ref().map_or(Ok(()), Event::wait)?;
            self.ring.write_pinned(slot * CHUNK_BYTES, chunk)?;
            self.stream.copy(self.slot_address(slot), to + (index * CHUNK_BYTES) as Address, chunk.len())?;
            if (index + CHUNKS) * CHUNK_BYTES < data.len() {
                sent[slot] = Some(self.stream.mark()?);
            }
        }
        self.stream.synchronize()
    }

    fn download(&self, from: Address, data: &mut [u8]) -> Result<()> {
        let len = data.len();
        let request = |index: usize| {
            let start = index * CHUNK_BYTES;
            if start >= len {
                return Ok(None);
            }
            self.stream.copy(
                from + start as Address,
                self.slot_address(index % CHUNKS),
                CHUNK_BYTES.min(len - start),
            )?;
            self.stream.mark().map(Some)
        };
        let mut received = (0..CHUNKS).map(request).collect::<Result<Vec<_>>>()?;
        for (index, chunk) in data.chunks_mut(CHUNK_BYTES).enumerate() {
            let slot = index % CHUNKS;
            received[slot].as_ref().map_or(Ok(()), Event::wait)?;
            self.ring.read_pinned(slot * CHUNK_BYTES, chunk)?;
            received[slot] = request(index + CHUNKS)?;
        }
        Ok(())
    }

    fn slot_address(&self, slot: usize) -> Address {
        self.ring.address() + (slot * CHUNK_BYTES) as Address
    }
}
