//! Keeping rings between transfers, since pinning memory takes far longer than copying it.

use abreast_hal::Result;
use parking_lot::Mutex;

/// One transfer through a ring larger than this fills the bus by itself.
const LARGE_RING_BYTES: usize = 4 << 20;

/// A device's rings. It has as many of a size as were ever in use at once.
pub struct Spares<T> {
    /// Those that no transfer is using, with their sizes, the smallest first.
    idle: Mutex<Vec<(usize, T)>>,
    /// Two transfers at a time have large rings, which is enough for both directions and bounds the pinned memory.
    large_turns: [Mutex<()>; 2],
}

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self { idle: Mutex::default(), large_turns: Default::default() }
    }
}

impl<T> Spares<T> {
    /// Lends `work` the smallest ring that has this many bytes, or else one that `make` gives. After a failure, the
    /// ring is dropped.
    pub fn lend(
        &self,
        bytes: usize,
        make: impl FnOnce() -> Result<T>,
        work: impl FnOnce(&mut T) -> Result<()>,
    ) -> Result<()> {
        let [first, second] = &self.large_turns;
        let is_large = bytes > LARGE_RING_BYTES;
        let _turn = is_large.then(|| first.try_lock().unwrap_or_else(|| second.lock()));
        // A short transfer leaves the large rings to those that have a turn.
        let suits = |&(size, _): &(usize, T)| size >= bytes && (size > LARGE_RING_BYTES) == is_large;
        let spare = {
            let mut idle = self.idle.lock();
            idle.iter().position(suits).map(|position| idle.remove(position))
        };
        let (size, mut ring) = match spare {
            Some(spare) => spare,
            None => (bytes, make()?),
        };
        work(&mut ring)?;
        let mut idle = self.idle.lock();
        let position = idle.partition_point(|&(other, _)| other < size);
        idle.insert(position, (size, ring));
        Ok(())
    }
}
