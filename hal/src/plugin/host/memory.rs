//! A plugin's buffers.

use std::slice;

use super::object::{Object, call};
use crate::backend::RawBuffer;
use crate::plugin::table::{Bytes, Range};
use crate::plugin::transfer::with_sink;
use crate::{Buffer, Result};

pub(super) struct Memory(pub Object);

impl Memory {
    pub fn range_of(buffer: &Buffer) -> Result<Range> {
        Ok(buffer.raw::<Self>()?.range(buffer.offset(), buffer.len()))
    }

    fn range(&self, offset: usize, size: usize) -> Range {
        Range { buffer: self.0.handle, offset, size }
    }

    fn visit(&self, range: Range, writable: bool, visit: impl FnMut(Bytes)) -> Result<()> {
        with_sink(visit, |sink| call!(self.0.table, map(range, writable, sink)))
    }
}

impl RawBuffer for Memory {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        call!(self.0.table, write(self.range(offset, data.len()), data.as_ptr()))
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        call!(self.0.table, read(self.range(offset, data.len()), data.as_mut_ptr()))
    }

    fn map(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        // SAFETY: the plugin shows the range until the sink returns.
        self.visit(self.range(offset, len), false, |bytes| visit(unsafe { bytes.get() }))
    }

    fn map_mut(&self, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        // SAFETY: as above. It is not empty, may be written, and is used by nothing else meanwhile.
        let in_place = |bytes: Bytes| visit(unsafe { slice::from_raw_parts_mut(bytes.data.cast_mut(), bytes.size) });
        self.visit(self.range(offset, len), true, in_place)
    }
}
