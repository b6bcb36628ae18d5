//! The application's own memory as a buffer.

#![allow(unsafe_code)]

use std::any::Any;
use std::ptr::NonNull;

use crate::error::require;
use crate::{Buffer, Device, Result};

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
        let alignment = self.info().import_alignment.unwrap_or(1) as usize;
        let aligned = memory.addr().get().is_multiple_of(alignment) && memory.len().is_multiple_of(alignment);
        require!(aligned, "the address and the size of imported memory must be multiples of {alignment}");
        // SAFETY: the caller's promise holds while `owner` lives, and the buffer drops that last.
        let raw = unsafe { self.accelerator().import_host(memory) }?;
        Ok(Buffer::with_owner(self.clone(), raw, memory.len(), Some(Box::new(owner))))
    }
}
