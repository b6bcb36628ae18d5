//! The device's memory, which the host can't touch, and the host's pinned memory.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use abreast_hal::backend::RawBuffer;
use abreast_hal::{Buffer, Result};

use crate::context::Context;
use crate::sys::{ACL_MEM_MALLOC_HUGE_FIRST, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, call};

/// What a model's arguments, and both ends of a queued copy within the device, must start at a multiple of.
const ALIGNMENT: usize = 64;

/// Kernels move whole blocks of this size, and so may write beyond a tensor's end.
const BLOCK: usize = 32;

/// The room that `aclrtMalloc` really gives for so many bytes.
pub fn padded(bytes: usize) -> usize {
    bytes.next_multiple_of(BLOCK) + BLOCK
}

/// Some bytes of an allocation, which someone else keeps alive.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: *mut c_void,
    pub len: usize,
}

// SAFETY: it is only an address. Whoever reads or writes there answers for the order of access.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    pub fn of(buffer: &Buffer) -> Result<Self> {
        Ok(buffer.raw::<Memory>()?.whole.part(buffer.offset(), buffer.len()))
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        Self { start: self.start.wrapping_byte_add(offset), len }
    }

    pub fn is_aligned(self) -> bool {
        self.start.addr().is_multiple_of(ALIGNMENT)
    }
}

/// One allocation on the device.
pub struct Memory {
    pub whole: Span,
    context: Arc<Context>,
}

impl Memory {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (api, mut start) = (context.enter()?, ptr::null_mut());
        // SAFETY: the context is current.
        unsafe { call!(api.aclrtMalloc(&mut start, len, ACL_MEM_MALLOC_HUGE_FIRST)) }
            .map_err(|failure| failure.allocating(len))?;
        context.in_use.fetch_add(len as u64, Ordering::Relaxed);
        Ok(Self { whole: Span { start, len }, context: context.clone() })
    }

    /// Whether a kernel that writes this buffer's last block whole would spoil nothing else.
    pub fn ends_with(buffer: &Buffer) -> Result<bool> {
        Ok(buffer.offset() + buffer.len() == buffer.raw::<Self>()?.whole.len)
    }
}

impl RawBuffer for Memory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let (api, to) = (self.context.enter()?, self.whole.part(offset, data.len()));
        // SAFETY: `hal` has checked the range, and orders all access to it.
        Ok(unsafe {
            call!(api.aclrtMemcpy(to.start, to.len, data.as_ptr().cast(), to.len, ACL_MEMCPY_HOST_TO_DEVICE))
        }?)
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let (api, from, to) = (self.context.enter()?, self.whole.part(offset, data.len()), data.as_mut_ptr().cast());
        // SAFETY: as above.
        Ok(unsafe { call!(api.aclrtMemcpy(to, from.len, from.start, from.len, ACL_MEMCPY_DEVICE_TO_HOST)) }?)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.context.in_use.fetch_sub(self.whole.len as u64, Ordering::Relaxed);
        // SAFETY: the context gave this address, and nothing that is queued still uses it.
        self.context.release(|api| unsafe { call!(api.aclrtFree(self.whole.start)) });
    }
}

/// Host memory that a stream can copy to and from.
pub struct Pinned {
    pub whole: Span,
    context: Arc<Context>,
}

impl Pinned {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (api, mut start) = (context.enter()?, ptr::null_mut());
        // SAFETY: the context is current.
        unsafe { call!(api.aclrtMallocHost(&mut start, len)) }.map_err(|failure| failure.allocating(len))?;
        Ok(Self { whole: Span { start, len }, context: context.clone() })
    }

    /// # Safety
    /// A copy that has ended wrote all of it, and no other is queued.
    pub unsafe fn bytes(&self) -> &[u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.whole.start.cast(), self.whole.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: the context gave this address, and nothing that is queued still uses it.
        self.context.release(|api| unsafe { call!(api.aclrtFreeHost(self.whole.start)) });
    }
}
