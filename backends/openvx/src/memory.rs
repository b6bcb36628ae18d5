//! Buffers: the host's own memory, or on the NNA the device's.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use abreast_hal::backend::RawBuffer;
use abreast_hal::{Buffer, Error, Result};
use parking_lot::RwLock;

use crate::context::Context;
use crate::nna::{Handle, LINE};

pub struct Memory {
    place: Place,
    bytes: usize,
    context: Arc<Context>,
}

enum Place {
    /// Words, so that any element is aligned.
    Host(RwLock<Vec<u64>>),
    Device {
        handle: Handle,
        address: usize,
    },
}

impl Memory {
    pub fn new(context: &Arc<Context>, requested: usize) -> Result<Self> {
        // With whole lines, no other allocation shares one.
        let bytes = requested.checked_next_multiple_of(LINE).ok_or(Error::OutOfMemory { requested })?;
        let place = if context.nna.is_some() {
            let handle = Handle::allocate(context, bytes)?;
            // SAFETY: the handle is new, and is not used after it is freed.
            unsafe { Place::Device { handle, address: handle.address(context).inspect_err(|_| handle.free(context))? } }
        } else {
            Place::Host(RwLock::new(
                bytemuck::try_zeroed_vec(bytes / 8).map_err(|()| Error::OutOfMemory { requested })?,
            ))
        };
        context.bytes_in_use.fetch_add(bytes as u64, Relaxed);
        Ok(Self { place, bytes, context: context.clone() })
    }

    /// The memory behind a buffer, whose use `hal` has already ordered.
    pub fn of(buffer: &Buffer) -> Result<&Self> {
        buffer.raw()
    }

    pub fn reading<T>(&self, offset: usize, len: usize, visit: impl FnOnce(&[u8]) -> T) -> Result<T> {
        match self.place {
            Place::Host(ref words) => Ok(visit(&bytemuck::cast_slice(&words.read())[offset..][..len])),
            // SAFETY: the handle lives as long as this, the range lies inside it, and `hal` keeps writers away.
            Place::Device { handle, address } => unsafe {
                handle.invalidate(&self.context, lines(offset, len))?;
                Ok(visit(std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address + offset), len)))
            },
        }
    }

    pub fn writing<T>(&self, offset: usize, len: usize, visit: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
        match self.place {
            Place::Host(ref words) => Ok(visit(&mut bytemuck::cast_slice_mut(&mut words.write())[offset..][..len])),
            // SAFETY: the handle lives as long as this, the range lies inside it, and `hal` keeps everyone else away.
            Place::Device { handle, address } => unsafe {
                // A flush writes whole lines back, so the bytes around the range must be fresh too.
                handle.invalidate(&self.context, lines(offset, len))?;
                let result =
                    visit(std::slice::from_raw_parts_mut(std::ptr::with_exposed_provenance_mut(address + offset), len));
                handle.flush(&self.context, lines(offset, len)).map(|()| result)
            },
        }
    }
}

fn lines(offset: usize, len: usize) -> std::ops::Range<usize> {
    offset / LINE * LINE..(offset + len).next_multiple_of(LINE)
}

impl RawBuffer for Memory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        self.writing(offset, data.len(), |bytes| bytes.copy_from_slice(data))
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        self.reading(offset, data.len(), |bytes| data.copy_from_slice(bytes))
    }

    fn map(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        self.reading(offset, len, visit)
    }

    fn map_mut(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        self.writing(offset, len, visit)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.context.bytes_in_use.fetch_sub(self.bytes as u64, Relaxed);
        if let Place::Device { handle, .. } = self.place {
            // SAFETY: nothing else has the handle.
            unsafe { handle.free(&self.context) };
        }
    }
}
