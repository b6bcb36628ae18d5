//! Memory that the host and the NPU both reach, coherently.
#![allow(unsafe_code)]

use std::ptr::{self, NonNull};
use std::sync::Arc;

use abreast_hal::backend::RawBuffer;
use abreast_hal::{Buffer, Error, Result};

use crate::context::Context;
use crate::sys::{self, PAGE};

/// Some bytes of an allocation, which someone else keeps alive.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: *mut u8,
    pub len: usize,
}

// SAFETY: it is only an address. Whoever reads or writes there answers for the order of access.
unsafe impl Send for Span {}
// SAFETY: as above.
unsafe impl Sync for Span {}

impl Span {
    pub fn of(buffer: &Buffer) -> Result<Self> {
        Ok(buffer.raw::<Memory>()?.span(buffer.offset(), buffer.len()))
    }

    /// # Safety
    /// The allocation is alive, and nothing writes these bytes, for as long as the result is used.
    pub unsafe fn bytes<'a>(self) -> &'a [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    /// # Safety
    /// The allocation is alive, and nothing else touches these bytes, for as long as the result is used.
    pub unsafe fn bytes_mut<'a>(self) -> &'a mut [u8] {
        // SAFETY: the caller's promise.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

/// One allocation. The driver accepts no other memory as an argument.
pub struct Memory {
    pub whole: Span,
    context: Arc<Context>,
}

impl Memory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: nothing is chained.
        unsafe { Self::allocate(context, &Default::default(), bytes) }
    }

    /// # Safety
    /// The memory is whole pages, and is valid until the result is dropped.
    pub unsafe fn import(context: &Arc<Context>, memory: NonNull<[u8]>) -> Result<Self> {
        let size = memory.len() as u64;
        let pages = sys::SystemMemoryDesc { address: memory.as_ptr().cast(), size, ..Default::default() };
        let mut desc = sys::HostMemoryDesc::default();
        desc.header.chain(&pages);
        // SAFETY: the chained structure is live.
        unsafe { Self::allocate(context, &desc, memory.len()) }
    }

    unsafe fn allocate(context: &Arc<Context>, desc: &sys::HostMemoryDesc, len: usize) -> Result<Self> {
        let mut start = ptr::null_mut();
        // SAFETY: the context is live, and the caller vouches for the description.
        match unsafe {
            context.driver.core.allocate(context.handle(), desc, len.next_multiple_of(PAGE), PAGE, &mut start)
        } {
            Ok(()) if !start.is_null() => Ok(Self { whole: Span { start, len }, context: context.clone() }),
            Err(failure) if !failure.is_out_of_memory() => Err(failure.into()),
            _ => Err(Error::OutOfMemory { requested: len }),
        }
    }

    fn span(&self, offset: usize, len: usize) -> Span {
        Span { start: self.whole.start.wrapping_add(offset), len }
    }
}

impl RawBuffer for Memory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.map_mut(offset, data.len(), &mut |bytes| bytes.copy_from_slice(data))
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.map(offset, data.len(), &mut |bytes| data.copy_from_slice(bytes))
    }

    fn map(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        // SAFETY: `hal` has checked the range, and orders all access to it.
        visit(unsafe { self.span(offset, len).bytes() });
        Ok(())
    }

    fn map_mut(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        // SAFETY: as above.
        visit(unsafe { self.span(offset, len).bytes_mut() });
        Ok(())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the context gave this address, and nothing that runs still uses it.
        if let Err(failure) = unsafe { self.context.driver.core.free(self.context.handle(), self.whole.start) } {
            tracing::debug!("{failure}");
        }
    }
}
