//! A large table in a file that is only gathered from, such as a model's embeddings.
//!
//! Its rows are read when a run first asks for them, into memory that the system backs only as it is written.

use abreast_graph::{Constant, Result};
use parking_lot::{RwLock, RwLockReadGuard, RwLockWriteGuard};

use crate::memory::{Meter, Pages};

/// Short rows are read together, in lines of at least this many bytes.
const LINE_BYTES: usize = 4 << 10;
/// The most that is kept of a table whose values the device also holds in another form.
const TIED_BYTES: usize = 1 << 20;

pub struct Table {
    constant: Constant,
    row_bytes: usize,
    line_rows: usize,
    slots: Pages,
    /// For each slot, one more than the number of the line that it holds, or zero. A line's slot is its number modulo
    /// theirs. A slot is read under a shared lock, and written under the exclusive one.
    tags: RwLock<Vec<usize>>,
}

impl Table {
    /// Unless it `is_tied`, it has a slot for every line, and so reads none twice.
    pub fn new(constant: &Constant, row_bytes: usize, is_tied: bool, meter: &Meter) -> abreast_hal::Result<Self> {
        let line_rows = LINE_BYTES.div_ceil(row_bytes);
        let kept_bytes = if is_tied { TIED_BYTES } else { constant.ty().bytes() };
        let count = kept_bytes.div_ceil(line_rows * row_bytes);
        let slots = Pages::sparse(count * line_rows * row_bytes, meter)?;
        Ok(Self { constant: constant.clone(), row_bytes, line_rows, slots, tags: RwLock::new(vec![0; count]) })
    }

    pub fn row_bytes(&self) -> usize {
        self.row_bytes
    }

    pub fn reader(&self) -> Reader<'_> {
        Reader { table: self, tags: Some(self.tags.read()) }
    }
}

/// Holds the table's shared lock from one row to the next.
pub struct Reader<'a> {
    table: &'a Table,
    tags: Option<RwLockReadGuard<'a, Vec<usize>>>,
}

impl Reader<'_> {
    /// One of the table's rows.
    pub fn row(&mut self, row: usize) -> Result<&[u8]> {
        let Table { constant, row_bytes, line_rows, slots, tags: lock } = self.table;
        let (line, line_bytes) = (row / line_rows, line_rows * row_bytes);
        let slot = line % (slots.len() / line_bytes);
        let start = slots.at(slot * line_bytes);
        if self.tags.as_ref().is_none_or(|tags| tags[slot] != line + 1) {
            // Other threads go on while this one waits for the file.
            self.tags = None;
            let mut bytes = vec![0; line_bytes.min(constant.ty().bytes() - line * line_bytes)];
            constant.read_part(line * line_bytes, &mut bytes)?;
            let mut tags = lock.write();
            // SAFETY: the slot has room for a line, and the lock keeps everyone else away from it.
            unsafe { start.0.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            tags[slot] = line + 1;
            self.tags = Some(RwLockWriteGuard::downgrade(tags));
        }
        // SAFETY: the slot holds this row's line, and the lock is held for as long as the result is borrowed.
        Ok(unsafe { std::slice::from_raw_parts(start.at(row % line_rows * row_bytes), *row_bytes) })
    }
}
