//! A file from which weights are read when a back end first needs them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;

use crate::error::{Error, Result, ensure};

/// One of the files that a model was read from.
pub struct ModelFile {
    pub(crate) name: String,
    pub(crate) file: Arc<WeightFile>,
}

impl ModelFile {
    /// A data file's name in the model; empty for the model's own file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its size in bytes.
    pub fn size(&self) -> u64 {
        self.file.size()
    }

    /// Fills `bytes` with its contents from `offset` on, as they were when the model was loaded.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        self.file.part(offset..offset.saturating_add(bytes.len() as u64))?.read(0, bytes)
    }
}

/// A range of a file, or of bytes in memory.
pub(crate) struct WeightFile {
    store: Arc<Store>,
    range: Range<u64>,
}

enum Store {
    /// Stays open, so the path may be deleted or replaced. Writing over the file makes later reads fail
    /// rather than mix two models.
    File {
        path: PathBuf,
        file: File,
        version: Version,
    },
    Memory(Bytes),
}

#[derive(PartialEq)]
struct Version {
    size: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        Ok(Self { size: metadata.len(), modified: metadata.modified().ok() })
    }
}

impl WeightFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || {
            // Opening a named pipe would wait for ever.
            if !path.metadata()?.is_file() {
                return Err(io::Error::other("it is not a file"));
            }
            let file = File::open(path)?;
            let version = Version::of(&file)?;
            Ok(Self { range: 0..version.size, store: Arc::new(Store::File { path: path.to_owned(), file, version }) })
        };
        open().map_err(|cause| Error::io(path, cause))
    }

    pub(crate) fn in_memory(bytes: Bytes) -> Self {
        Self { range: 0..bytes.len() as u64, store: Arc::new(Store::Memory(bytes)) }
    }

    pub(crate) fn part(&self, range: Range<u64>) -> Result<Self> {
        ensure!(range.start <= range.end && range.end <= self.size(), "the file is truncated");
        Ok(Self { store: self.store.clone(), range: self.range.start + range.start..self.range.start + range.end })
    }

    pub(crate) fn size(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// All of it, for parsing its structure without touching the weights. Don't keep it.
    #[allow(unsafe_code)]
    pub(crate) fn map(&self) -> Result<Bytes> {
        match &*self.store {
            Store::Memory(bytes) => Ok(bytes.slice(self.range.start as usize..self.range.end as usize)),
            Store::File { path, file, .. } => {
                let mut options = memmap2::MmapOptions::new();
                // SAFETY: the map is read-only and is dropped when parsing ends; nothing borrows from it later.
                let map = unsafe { options.offset(self.range.start).len(self.size() as usize).map(file) };
                map.map(Bytes::from_owner).map_err(|cause| Error::io(path, cause))
            }
        }
    }

    /// Reads a range that lies inside it.
    pub(crate) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let offset = self.range.start + offset;
        match &*self.store {
            Store::Memory(all) => {
                bytes.copy_from_slice(&all[offset as usize..][..bytes.len()]);
                Ok(())
            }
            Store::File { path, file, version } => {
                let read = read_at(file, offset, bytes);
                let checked = match Version::of(file) {
                    Ok(now) if now == *version => read,
                    Ok(_) => Err(io::Error::other("it has changed since the model was loaded; load the model again")),
                    Err(cause) => Err(cause),
                };
                checked.map_err(|cause| Error::io(path, cause))
            }
        }
    }
}

#[cfg(unix)]
fn read_at(file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    std::os::unix::fs::FileExt::read_exact_at(file, bytes, offset)
}

#[cfg(not(unix))]
fn read_at(mut file: &File, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    use std::io::{Read, Seek, SeekFrom};

    // A file has one position, which threads must take turns with.
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    file.seek(SeekFrom::Start(offset))?;
    file.read_exact(bytes)
}
