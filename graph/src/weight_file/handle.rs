//! Keeping a file readable after its path has been deleted or replaced.
#![allow(unsafe_code)]

use std::fs::{File, Metadata};
use std::io;
use std::ops::Range;
use std::time::SystemTime;

use bytes::Bytes;

pub(super) use self::system::{Handle, Reader};

/// What the system says of a file's contents.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Version {
    pub size: u64,
    modified: Option<SystemTime>,
}

impl From<Metadata> for Version {
    fn from(metadata: Metadata) -> Self {
        Self { size: metadata.len(), modified: metadata.modified().ok() }
    }
}

fn map(file: &File, range: Range<u64>) -> io::Result<Bytes> {
    let mut options = memmap2::MmapOptions::new();
    // SAFETY: the map is read-only. It is either parsed and dropped at once, or read only by the kernel.
    let map = unsafe { options.offset(range.start).len((range.end - range.start) as usize).map(file) };
    map.map(Bytes::from_owner)
}

/// A process may have few descriptors, often 1,024, and a model may have a file for each weight. So the file is
/// opened anew for each read, and a map that is never touched keeps it alive in between.
#[cfg(unix)]
mod system {
    use std::io::{Read, Write};
    use std::os::unix::fs::{FileExt, MetadataExt};
    use std::path::{Path, PathBuf};

    use super::*;

    /// Every system's pipes hold this much without a reader.
    const PIPE_BYTES: usize = 4096;

    pub struct Handle {
        path: PathBuf,
        /// The device and the inode.
        identity: (u64, u64),
        mapped: Bytes,
    }

    pub enum Reader<'a> {
        Open(File),
        /// The path no longer leads to the file.
        Mapped(&'a Bytes),
    }

    impl Handle {
        pub fn open(path: &Path) -> io::Result<(Self, Version)> {
            let file = File::open(path)?;
            let metadata = file.metadata()?;
            let (identity, mapped) = ((metadata.dev(), metadata.ino()), map(&file, 0..metadata.len())?);
            Ok((Self { path: std::path::absolute(path)?, identity, mapped }, metadata.into()))
        }

        pub fn reader(&self) -> Reader<'_> {
            let is_same = |metadata: io::Result<Metadata>| {
                metadata.is_ok_and(|metadata| (metadata.dev(), metadata.ino()) == self.identity)
            };
            // The path is looked at first, since it might now be a named pipe, which would never open.
            let file = is_same(self.path.metadata()).then(|| File::open(&self.path).ok()).flatten();
            file.filter(|file| is_same(file.metadata())).map_or(Reader::Mapped(&self.mapped), Reader::Open)
        }
    }

    impl Reader<'_> {
        /// `None` if the system can no longer be asked.
        pub fn version(&self) -> io::Result<Option<Version>> {
            match self {
                Self::Open(file) => Ok(Some(file.metadata()?.into())),
                Self::Mapped(_) => Ok(None),
            }
        }

        pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
            match self {
                Self::Open(file) => file.read_exact_at(bytes, offset),
                Self::Mapped(mapped) => copy_through_pipe(&mapped[offset as usize..][..bytes.len()], bytes),
            }
        }

        pub fn map(&self, range: Range<u64>) -> io::Result<Bytes> {
            if let Self::Open(file) = self {
                return map(file, range);
            }
            let mut copy = bytemuck::try_zeroed_vec((range.end - range.start) as usize)
                .map_err(|()| io::Error::from(io::ErrorKind::OutOfMemory))?;
            self.read_at(range.start, &mut copy).map(|()| copy.into())
        }
    }

    /// Lets the kernel read the map. If the file was renamed and then cut short, that is an error and not a signal.
    fn copy_through_pipe(from: &[u8], to: &mut [u8]) -> io::Result<()> {
        let (mut reader, mut writer) = io::pipe()?;
        for (from, to) in from.chunks(PIPE_BYTES).zip(to.chunks_mut(PIPE_BYTES)) {
            writer.write_all(from)?;
            reader.read_exact(to)?;
        }
        Ok(())
    }
}

/// Handles are plentiful on other systems, so the file stays open.
#[cfg(not(unix))]
mod system {
    use std::io::{Read, Seek, SeekFrom};
    use std::path::Path;

    use parking_lot::Mutex;

    use super::*;

    /// A file has one position, so threads take turns with it.
    pub struct Handle(Mutex<File>);

    pub struct Reader<'a>(&'a Mutex<File>);

    impl Handle {
        pub fn open(path: &Path) -> io::Result<(Self, Version)> {
            let file = File::open(path)?;
            let version = file.metadata()?.into();
            Ok((Self(Mutex::new(file)), version))
        }

        pub fn reader(&self) -> Reader<'_> {
            Reader(&self.0)
        }
    }

    impl Reader<'_> {
        pub fn version(&self) -> io::Result<Option<Version>> {
            Ok(Some(self.0.lock().metadata()?.into()))
        }

        pub fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
            let mut file = self.0.lock();
            file.seek(SeekFrom::Start(offset))?;
            file.read_exact(bytes)
        }

        pub fn map(&self, range: Range<u64>) -> io::Result<Bytes> {
            map(&self.0.lock(), range)
        }
    }
}
