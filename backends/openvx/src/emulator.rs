//! The memory of VeriSilicon's emulator.
//!
//! When that runs out, its allocator searches past the end of its page table and may crash. So graphs are
//! refused here well before then.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use abreast_hal::{Error, Result};

use crate::network::Network;

/// Only the emulator, which the driver links in place of a kernel module, has this.
pub const SYMBOL: &str = "CreateEmulator";
/// It has at least 307 MiB, however it is set up. The driver may hold each tensor twice, and leaves gaps.
pub const USABLE_BYTES: usize = 128 << 20;
const PAGE_BYTES: usize = 4096;

/// A process has one emulator, whatever its contexts.
static RESERVED: AtomicUsize = AtomicUsize::new(0);

/// The room for one graph, until it is dropped.
pub struct Reservation(usize);

impl Reservation {
    pub fn new(network: &Network) -> Result<Self> {
        // The driver pads each tensor, and gives it pages of its own.
        let pages = network.tensors.iter().map(|tensor| tensor.ty.bytes().div_ceil(PAGE_BYTES) + 1);
        let requested = pages.fold(0, usize::saturating_add).saturating_mul(PAGE_BYTES);
        let take = |reserved: usize| reserved.checked_add(requested).filter(|&total| total <= USABLE_BYTES);
        RESERVED.fetch_update(Relaxed, Relaxed, take).map_err(|_| Error::OutOfMemory { requested })?;
        Ok(Self(requested))
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        RESERVED.fetch_sub(self.0, Relaxed);
    }
}
