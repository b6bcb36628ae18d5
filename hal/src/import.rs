//! The application's own memory as a buffer.

#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;

use memmap2::{MmapMut, MmapRaw};

use crate::allocation::{Mapping, Sharing};
use crate::error::require;
use crate::{Buffer, Device, Error, Result};

/// Host memory for several devices is aligned to this, which is as much as any driver asks.
const SHARED_ALIGNMENT: usize = 64 << 10;

/// Host memory that an allocation keeps valid.
#[derive(Clone, Copy)]
pub(crate) struct HostRange(NonNull<[u8]>);

// SAFETY: it is only an address. The allocation that holds it orders all access to the memory.
unsafe impl Send for HostRange {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostRange {}

impl HostRange {
    pub fn memory(self) -> NonNull<[u8]> {
        self.0
    }

    /// Whether it is aligned as the device's imports must be.
    pub fn suits(self, device: &Device) -> bool {
        let alignment = device.info().import_alignment.unwrap_or(1) as usize;
        self.0.addr().get().is_multiple_of(alignment) && self.0.len().is_multiple_of(alignment)
    }
}

impl Device {
    /// Makes a buffer of host memory, such as a camera's frame, without copying it. Its address and
    /// size must be multiples of [`DeviceInfo::import_alignment`](crate::DeviceInfo::import_alignment).
    ///
    /// `owner` is dropped once neither a buffer nor a submission uses the memory.
    ///
    /// # Safety
    /// The memory is valid for reads and writes for as long as `owner` lives. The application touches it
    /// only while the buffer is idle: after [`Buffer::invalidate`], and with [`Buffer::flush`] after a write.
    pub unsafe fn import_host(&self, memory: NonNull<[u8]>, owner: impl Any + Send + Sync) -> Result<Buffer> {
        require!(!memory.is_empty(), "imported memory can't be empty");
        let (range, alignment) = (HostRange(memory), self.info().import_alignment.unwrap_or(1));
        require!(range.suits(self), "the address and the size of imported memory must be multiples of {alignment}");
        // SAFETY: the caller's promise holds while `owner` lives, and the buffer drops that last.
        let own = Mapping { raw: unsafe { self.accelerator().import_host(memory) }?, device: self.clone() };
        Ok(Buffer::shareable(own, memory.len(), Sharing::Host(range), Some(Box::new(owner))))
    }

    /// A buffer of host memory that any device can import.
    pub(crate) fn allocate_host_pages(&self, bytes: usize) -> Result<Buffer> {
        let exhausted = || Error::OutOfMemory { requested: bytes };
        let len = bytes.max(1).checked_next_multiple_of(SHARED_ALIGNMENT).ok_or_else(exhausted)?;
        // Pages that are never touched cost nothing, so neither does the room for aligning.
        let pages = MmapMut::map_anon(len.checked_add(SHARED_ALIGNMENT).ok_or_else(exhausted)?);
        let pages = MmapRaw::from(pages.map_err(|_| exhausted())?);
        // Only advice. Huge pages spare the TLB when a large tensor streams past, as in the CPU's own buffers.
        #[cfg(target_os = "linux")]
        if len >= 2 << 20 {
            let _ = pages.advise(memmap2::Advice::HugePage);
        }
        let start = pages.as_mut_ptr().map_addr(|address| address.next_multiple_of(SHARED_ALIGNMENT));
        let memory = NonNull::slice_from_raw_parts(NonNull::new(start).ok_or_else(exhausted)?, len);
        // SAFETY: the range lies inside the pages, which nothing but the buffer holds.
        unsafe { self.import_host(memory, pages) }?.view(0, bytes)
    }
}
