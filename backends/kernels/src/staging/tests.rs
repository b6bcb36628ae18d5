//! The ring's order, against a device that copies as late as it may.

use super::*;

const FULL_CHUNK: usize = 512 << 10;

/// A chunk is copied only when someone waits for it, so a slot that is reused too soon spoils the data.
struct LateDevice {
    ring: Mutex<Vec<u8>>,
    memory: Mutex<Vec<u8>>,
    uploads: bool,
    running: Mutex<[Option<Chunk>; SLOTS]>,
    fails_from: usize,
}

impl LateDevice {
    fn new(layout: Layout, memory: Vec<u8>, uploads: bool) -> Self {
        let ring = vec![0; layout.ring_bytes()].into();
        Self { ring, memory: memory.into(), uploads, running: Mutex::default(), fails_from: usize::MAX }
    }
}

impl Ring for LateDevice {
    type Ticket = usize;

    fn visit(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        visit(&mut self.ring.lock()[offset..][..len]);
        Ok(())
    }

    fn start(&self, chunk: Chunk) -> Result<usize> {
        if chunk.offset >= self.fails_from {
            return Err(Error::DeviceLost("unplugged".into()));
        }
        assert!(self.running.lock()[chunk.slot].replace(chunk).is_none(), "slot {} is in use", chunk.slot);
        Ok(chunk.slot)
    }

    fn wait(&self, slot: usize) -> Result<()> {
        let Some(chunk) = self.running.lock()[slot].take() else { return Ok(()) };
        let (mut ring, mut memory) = (self.ring.lock(), self.memory.lock());
        let (staged, held) = (&mut ring[chunk.ring_offset..][..chunk.len], &mut memory[chunk.offset..][..chunk.len]);
        if self.uploads {
            held.copy_from_slice(staged)
        } else {
            staged.copy_from_slice(held)
        }
        Ok(())
    }
}

#[test]
fn every_length_arrives_whole() -> Result<()> {
    let mut bytes = vec![0; 21 * FULL_CHUNK];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    for len in [1, 63, PIECE_BYTES + 1, FULL_CHUNK, SLOTS * FULL_CHUNK, SLOTS * FULL_CHUNK + 1, 20 * FULL_CHUNK + 77] {
        let (layout, data) = (Layout::new(len, FULL_CHUNK), &bytes[3..][..len]);
        let device = LateDevice::new(layout, vec![0; len], true);
        layout.upload(&device, data)?;
        (0..SLOTS).try_for_each(|slot| device.wait(slot))?;
        assert!(*device.memory.lock() == data, "an upload of {len} bytes");

        let mut read = vec![0; len];
        layout.download(&LateDevice::new(layout, data.to_vec(), false), &mut read)?;
        assert!(read == data, "a download of {len} bytes");
    }
    Ok(())
}

#[test]
fn a_failure_frees_every_thread() {
    let mut data = vec![0; 30 * FULL_CHUNK];
    let layout = Layout::new(data.len(), FULL_CHUNK);
    let failing = |uploads| LateDevice {
        fails_from: 10 * FULL_CHUNK,
        ..LateDevice::new(layout, vec![0; 30 * FULL_CHUNK], uploads)
    };
    assert!(matches!(layout.upload(&failing(true), &data), Err(Error::DeviceLost(_))));
    assert!(matches!(layout.download(&failing(false), &mut data), Err(Error::DeviceLost(_))));
}
