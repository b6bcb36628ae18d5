//! Reads that never mix two versions of a file.
//!
//! A new modification time alone proves nothing, since `touch` and backup tools set it. So a checksum is kept of
//! everything that has been read, and after a change of time the file is accepted only if all of those still match.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parking_lot::Mutex;

use super::handle::{Handle, Reader, Version};

/// Long reads go in blocks of this size, so that each is still in the cache when its checksum is computed.
const BLOCK_BYTES: usize = 256 << 10;

pub(super) struct CheckedFile {
    path: PathBuf,
    handle: Handle,
    size: u64,
    /// The latest version that is known to hold what was read.
    accepted: Mutex<Option<Version>>,
    /// By offset and length.
    checksums: Mutex<BTreeMap<(u64, usize), u32>>,
}

impl CheckedFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        // Opening a named pipe would wait for ever.
        if !path.metadata()?.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let (handle, version) = Handle::open(path)?;
        let (size, accepted) = (version.size, Mutex::new(Some(version)));
        Ok(Self { path: path.to_owned(), handle, size, accepted, checksums: Mutex::default() })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn map(&self, range: Range<u64>) -> io::Result<Bytes> {
        let reader = self.handle.reader();
        // Touching a map of a file that has been cut short would end the process.
        self.check_version(&reader)?;
        reader.map(range)
    }

    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        let reader = self.handle.reader();
        self.check_version(&reader)?;
        let mut checksums = Vec::with_capacity(bytes.len().div_ceil(BLOCK_BYTES));
        for (block, start) in bytes.chunks_mut(BLOCK_BYTES).zip((offset..).step_by(BLOCK_BYTES)) {
            reader.read_at(start, block).map_err(|cause| self.check_version(&reader).err().unwrap_or(cause))?;
            checksums.push(((start, block.len()), crc32fast::hash(block)));
        }
        for (range, checksum) in checksums {
            if *self.checksums.lock().entry(range).or_insert(checksum) != checksum {
                return Err(changed());
            }
        }
        // A writer may have started meanwhile.
        self.check_version(&reader)
    }

    /// Records bytes that were read some other way.
    pub fn note(&self, offset: u64, bytes: &[u8]) {
        for (block, start) in bytes.chunks(BLOCK_BYTES).zip((offset..).step_by(BLOCK_BYTES)) {
            self.checksums.lock().entry((start, block.len())).or_insert_with(|| crc32fast::hash(block));
        }
    }

    fn check_version(&self, reader: &Reader) -> io::Result<()> {
        let version = reader.version()?;
        let mut accepted = self.accepted.lock();
        if version == *accepted {
            return Ok(());
        }
        if version.is_some_and(|version| version.size != self.size) {
            return Err(changed());
        }
        let (checksums, mut block) = (self.checksums.lock().clone(), vec![0; BLOCK_BYTES]);
        for ((offset, len), checksum) in checksums {
            if reader.read_at(offset, &mut block[..len]).is_err() || crc32fast::hash(&block[..len]) != checksum {
                return Err(changed());
            }
        }
        *accepted = version;
        Ok(())
    }
}

fn changed() -> io::Error {
    io::Error::other("it has changed since the model was loaded; load the model again")
}
