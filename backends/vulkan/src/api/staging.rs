//! The host's way to memory that it can't map.

use std::sync::Arc;

use abreast_hal::{ImageType, Result};
use parking_lot::Mutex;

use super::{Buffer, CommandBuffer, Context, Encoder, Image, Location, Timeline};

/// Large enough to hide a submission's cost, and small enough for the host's cache.
const CHUNK_BYTES: usize = 2 << 20;

pub(crate) struct Staging {
    /// Those that no thread is using.
    idle: Mutex<Vec<Ferry>>,
    context: Arc<Context>,
}

/// Two chunks of host memory: the host copies one while the device copies the other.
struct Ferry {
    commands: [CommandBuffer; 2],
    chunks: Buffer,
    timeline: Arc<Timeline>,
}

impl Ferry {
    fn start(&mut self, turn: usize, commands: impl FnOnce(&Encoder, (&Buffer, usize))) -> Result<()> {
        let buffer = &mut self.commands[turn % 2];
        buffer.record(|encoder| {
            encoder.order_all();
            commands(encoder, (&self.chunks, turn % 2 * CHUNK_BYTES));
            encoder.show_host();
        })?;
        self.timeline.submit(&mut [buffer]).map(drop)
    }

    /// Waits for the chunk of this turn, and gives its offset.
    fn arrive(&mut self, turn: usize) -> Result<usize> {
        self.commands[turn % 2].finish().map(|()| turn % 2 * CHUNK_BYTES)
    }
}

impl Staging {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { idle: Mutex::default(), context: context.clone() }
    }

    /// Whatever `work` starts has ended on return.
    fn with_ferry(&self, work: impl FnOnce(&mut Ferry) -> Result<()>) -> Result<()> {
        let (context, idle) = (&self.context, self.idle.lock().pop());
        let mut ferry = match idle {
            Some(ferry) => ferry,
            None => Ferry {
                commands: [CommandBuffer::new(context)?, CommandBuffer::new(context)?],
                chunks: Buffer::new(context, 2 * CHUNK_BYTES, Location::Host)?,
                timeline: Timeline::for_transfers(context)?,
            },
        };
        work(&mut ferry)?;
        ferry.commands.iter_mut().try_for_each(CommandBuffer::finish)?;
        self.idle.lock().push(ferry);
        Ok(())
    }

    pub fn write(&self, buffer: &Buffer, offset: usize, data: &[u8]) -> Result<()> {
        if buffer.is_mapped() {
            return buffer.write(offset, data);
        }
        self.with_ferry(|ferry| {
            for (turn, part) in data.chunks(CHUNK_BYTES).enumerate() {
                let start = ferry.arrive(turn)?;
                ferry.chunks.write(start, part)?;
                ferry.start(turn, |encoder, chunk| {
                    encoder.copy(chunk, (buffer, offset + turn * CHUNK_BYTES), part.len())
                })?;
            }
            Ok(())
        })
    }

    pub fn read(&self, buffer: &Buffer, offset: usize, data: &mut [u8]) -> Result<()> {
        if buffer.is_mapped() {
            return buffer.read(offset, data);
        }
        let total = data.len();
        let fetch = |ferry: &mut Ferry, turn: usize| match total.saturating_sub(turn * CHUNK_BYTES).min(CHUNK_BYTES) {
            0 => Ok(()),
            len => ferry.start(turn, |encoder, chunk| encoder.copy((buffer, offset + turn * CHUNK_BYTES), chunk, len)),
        };
        self.with_ferry(|ferry| {
            fetch(ferry, 0)?;
            for (turn, part) in data.chunks_mut(CHUNK_BYTES).enumerate() {
                fetch(ferry, turn + 1)?;
                let start = ferry.arrive(turn)?;
                ferry.chunks.read(start, part)?;
            }
            Ok(())
        })
    }

    pub fn create_image(&self, ty: ImageType) -> Result<Image> {
        let image = Image::new(&self.context, ty)?;
        self.with_ferry(|ferry| ferry.start(0, |encoder, _| image.prepare(encoder)))?;
        Ok(image)
    }

    /// `rows` are all of its pixels.
    pub fn write_image(&self, image: &Image, rows: &[u8]) -> Result<()> {
        let staged = Buffer::new(&self.context, rows.len(), Location::Host)?;
        staged.write(0, rows)?;
        self.with_ferry(|ferry| ferry.start(0, |encoder, _| image.copy_from(encoder, &staged)))
    }

    /// `rows` are all of its pixels.
    pub fn read_image(&self, image: &Image, rows: &mut [u8]) -> Result<()> {
        let staged = Buffer::new(&self.context, rows.len(), Location::Host)?;
        self.with_ferry(|ferry| ferry.start(0, |encoder, _| image.copy_to(encoder, &staged)))?;
        staged.read(0, rows)
    }
}
