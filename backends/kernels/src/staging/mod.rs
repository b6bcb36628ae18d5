//! Copies between ordinary host memory and a discrete GPU, through a ring of pinned chunks.
//!
//! One core copies several times slower than the bus does. So several threads share each chunk, in small pieces, and the
//! thread that finishes a chunk's last piece starts the device's copy for that slot of the ring.

mod non_temporal;
mod spares;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use abreast_hal::{Error, Result, copy_in_parallel};
use parking_lot::Mutex;

pub use self::spares::Spares;

/// The most chunks that a ring holds.
pub const SLOTS: usize = 8;

/// What one thread copies at a time. Chunks are multiples of it.
const PIECE_BYTES: usize = 128 << 10;

/// Waking another thread takes about as long as copying this much.
const BYTES_PER_THREAD: usize = 512 << 10;

/// Enough to fill a PCIe 5 link.
const MOST_THREADS: usize = 8;

/// One of the device's copies, between the ring and its own memory.
#[derive(Clone, Copy, Debug)]
pub struct Chunk {
    /// Which of the ring's [`SLOTS`] it uses. The slot's previous copy has been waited for.
    pub slot: usize,
    /// Where it starts in the ring.
    pub ring_offset: usize,
    /// Where it starts in the transfer.
    pub offset: usize,
    /// How many bytes it has.
    pub len: usize,
}

/// A driver's side of one transfer, in one direction. Several threads use it at once, on different bytes.
pub trait Ring: Sync {
    /// The end of one of the device's copies.
    type Ticket: Send;

    /// Lends some of the ring's host memory.
    fn visit(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()>;

    /// Starts the device's copy of a chunk.
    fn start(&self, chunk: Chunk) -> Result<Self::Ticket>;

    /// Waits for such a copy.
    fn wait(&self, ticket: Self::Ticket) -> Result<()>;
}

/// How a transfer of some length is cut up.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    len: usize,
    chunk_bytes: usize,
}

impl Layout {
    /// `full_chunk` is the power of two, 512 KiB or more, from which the driver's copies run at the bus's rate. A short
    /// transfer has smaller chunks, so that the bus starts sooner.
    pub fn new(len: usize, full_chunk: usize) -> Self {
        Self { len, chunk_bytes: (len / SLOTS).next_power_of_two().clamp(full_chunk / 4, full_chunk) }
    }

    /// The size of the ring that it needs. That is a power of two, so that a few rings serve every length.
    pub fn ring_bytes(&self) -> usize {
        self.len.clamp(PIECE_BYTES, SLOTS * self.chunk_bytes).next_power_of_two()
    }

    /// Copies `data` into the ring, and starts the device's copies. The last of them are still running on return.
    pub fn upload(&self, ring: &impl Ring, data: &[u8]) -> Result<()> {
        let transfer = Transfer::new(*self, ring);
        transfer.for_each_piece(data.chunks(PIECE_BYTES), |index, ring_offset, piece| {
            if let Some(previous) = index.checked_sub(SLOTS) {
                transfer.wait(previous)?;
            }
            ring.visit(ring_offset, piece.len(), &mut |staged| non_temporal::copy(piece, staged))?;
            if transfer.count_piece(index) { transfer.start(index) } else { Ok(()) }
        })
    }

    /// Fills `data` from the device.
    pub fn download(&self, ring: &impl Ring, data: &mut [u8]) -> Result<()> {
        let transfer = Transfer::new(*self, ring);
        (0..SLOTS).try_for_each(|index| transfer.start(index))?;
        transfer.for_each_piece(data.chunks_mut(PIECE_BYTES), |index, ring_offset, piece| {
            transfer.wait(index)?;
            ring.visit(ring_offset, piece.len(), &mut |staged| piece.copy_from_slice(staged))?;
            if transfer.count_piece(index) { transfer.start(index + SLOTS) } else { Ok(()) }
        })
    }

    fn chunk(&self, index: usize) -> Chunk {
        let (slot, offset) = (index % SLOTS, index * self.chunk_bytes);
        Chunk { slot, ring_offset: slot * self.chunk_bytes, offset, len: self.chunk_bytes.min(self.len - offset) }
    }
}

struct Transfer<'a, R: Ring> {
    layout: Layout,
    ring: &'a R,
    chunks: Vec<Progress<R::Ticket>>,
    /// It frees the threads that wait for a copy which will now never start.
    failure: Mutex<Option<Error>>,
}

/// How far one chunk has come.
struct Progress<Ticket> {
    pieces_left: AtomicUsize,
    /// From the start of the device's copy until a thread takes it to wait for.
    ticket: Mutex<Option<Ticket>>,
    is_copied: AtomicBool,
}

impl<'a, R: Ring> Transfer<'a, R> {
    fn new(layout: Layout, ring: &'a R) -> Self {
        let progress = |index| Progress {
            pieces_left: layout.chunk(index).len.div_ceil(PIECE_BYTES).into(),
            ticket: Mutex::new(None),
            is_copied: false.into(),
        };
        let chunks = (0..layout.len.div_ceil(layout.chunk_bytes)).map(progress).collect();
        Self { layout, ring, chunks, failure: Mutex::new(None) }
    }

    /// `copy` is given a piece's chunk, its offset in the ring, and the piece. Pieces are begun in order, so each waits
    /// only for those that some thread already has.
    fn for_each_piece<Piece>(
        &self,
        pieces: impl ExactSizeIterator<Item = Piece> + Send,
        copy: impl Fn(usize, usize, Piece) -> Result<()> + Sync,
    ) -> Result<()> {
        let Layout { len, chunk_bytes } = self.layout;
        let threads = (len / BYTES_PER_THREAD).clamp(1, MOST_THREADS);
        copy_in_parallel(threads, pieces.enumerate(), |(number, piece)| {
            let offset = number * PIECE_BYTES;
            copy(offset / chunk_bytes, offset % (SLOTS * chunk_bytes), piece)
                .inspect_err(|error| *self.failure.lock() = Some(error.clone()))
        })
    }

    /// Notes that the host has copied one of a chunk's pieces, and says whether that was the last.
    fn count_piece(&self, index: usize) -> bool {
        self.chunks[index].pieces_left.fetch_sub(1, Ordering::AcqRel) == 1
    }

    /// Starts the device's copy of a chunk, if there are so many.
    fn start(&self, index: usize) -> Result<()> {
        if let Some(chunk) = self.chunks.get(index) {
            let ticket = self.ring.start(self.layout.chunk(index))?;
            *chunk.ticket.lock() = Some(ticket);
        }
        Ok(())
    }

    /// Waits for the device's copy of a chunk. One thread asks the driver. The others poll, since waking them would take
    /// longer than the copy does.
    fn wait(&self, index: usize) -> Result<()> {
        let chunk = &self.chunks[index];
        while !chunk.is_copied.load(Ordering::Acquire) {
            if let Some(ticket) = chunk.ticket.try_lock().and_then(|mut ticket| ticket.take()) {
                self.ring.wait(ticket)?;
                chunk.is_copied.store(true, Ordering::Release);
            } else if let Some(error) = self.failure.try_lock().and_then(|failure| failure.clone()) {
                return Err(error);
            } else {
                thread::yield_now();
            }
        }
        Ok(())
    }
}
