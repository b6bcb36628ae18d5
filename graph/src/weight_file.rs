//! A file from which weights are read when a back end first needs them.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;

use crate::error::{Error, Result};

/// Stays open, so the path may be deleted or replaced. Writing over the file makes later reads fail
/// rather than mix two models.
pub(crate) struct WeightFile {
    path: PathBuf,
    file: File,
    version: Version,
}

#[derive(PartialEq)]
struct Version {
    size: u64,
    modified: Option<SystemTime>,
}

impl Version {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        Ok(Self { size: metadata.len(), modified: metadata.modified().ok() })
    }
}

impl WeightFile {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            Ok(Self { path: path.to_owned(), version: Version::of(&file)?, file })
        };
        open().map_err(|cause| Error::io(path, cause))
    }

    pub(crate) fn size(&self) -> u64 {
        self.version.size
    }

    /// The whole file, for parsing its structure without touching the weights. Don't keep it.
    #[allow(unsafe_code)]
    pub(crate) fn map(&self) -> Result<Bytes> {
        // SAFETY: the map is read-only and is dropped when parsing ends; nothing borrows from it later.
        let map = unsafe { memmap2::Mmap::map(&self.file) };
        map.map(Bytes::from_owner).map_err(|cause| Error::io(&self.path, cause))
    }

    pub(crate) fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<()> {
        let read = read_at(&self.file, offset, bytes);
        let checked = match Version::of(&self.file) {
            Ok(version) if version == self.version => read,
            Ok(_) => Err(io::Error::other("it has changed since the model was loaded; load the model again")),
            Err(cause) => Err(cause),
        };
        checked.map_err(|cause| Error::io(&self.path, cause))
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
