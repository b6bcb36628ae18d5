//! Compiled kernels and measurements, kept on disk between processes.

use std::fs::{self, DirBuilder, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Once};
use std::time::{Duration, SystemTime};

/// The ends of the names of whole entries, and of those being written. No other file is ever touched.
const ENTRY_SUFFIX: &str = ".artifact";
const DRAFT_SUFFIX: &str = ".artifact-draft";

/// A draft this old was left by a process that was killed.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// The least room that a file takes on a disk.
const BLOCK_BYTES: u64 = 4096;

/// A folder of byte strings, found by content. It only ever saves time: an entry that is missing,
/// damaged or can't be written is made again. Any number of processes may share the folder.
///
/// A key is a list of everything that the value depends on, such as the source, the options, the device
/// and the driver's version. Abreast's own version is added. The default keeps nothing.
///
/// Entries are code that devices run, so one that another user could have written is ignored.
#[derive(Clone, Debug, Default)]
pub struct ArtifactCache(Option<Arc<Folder>>);

#[derive(Debug)]
struct Folder {
    path: PathBuf,
    limit: u64,
    /// How much more may be written before the folder is measured again.
    until_trimming: AtomicU64,
}

/// What a cache holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheUsage {
    /// The number of entries.
    pub entries: usize,
    /// The room that they take.
    pub bytes: u64,
}

impl ArtifactCache {
    /// The size past which [`at`](Self::at) removes the least recently used entries.
    pub const LIMIT: u64 = 4 << 30;

    /// A cache in `folder`, which is made when first written to.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self::with_limit(folder.into(), Self::LIMIT)
    }

    fn with_limit(path: PathBuf, limit: u64) -> Self {
        Self(Some(Arc::new(Folder { path, limit, until_trimming: AtomicU64::new(0) })))
    }

    pub(crate) fn folder(&self) -> Option<&Path> {
        self.0.as_deref().map(|folder| folder.path.as_path())
    }

    /// The value stored under `key`, if it is there and whole.
    pub fn get(&self, key: &[&[u8]]) -> Option<Vec<u8>> {
        let name = digest(key);
        let mut entry = read(&self.0.as_ref()?.path_of(name)).ok()?;
        let checksum = entry.split_off(entry.len().checked_sub(blake3::OUT_LEN)?);
        (blake3::keyed_hash(name.as_bytes(), &entry) == checksum[..]).then_some(entry)
    }

    /// Stores `value` under `key`, whole or not at all.
    pub fn put(&self, key: &[&[u8]], value: &[u8]) {
        static WARNING: Once = Once::new();
        if let Some(folder) = &self.0
            && let Err(cause) = folder.write(digest(key), value)
        {
            WARNING.call_once(|| tracing::warn!("cannot write to the cache in {}: {cause}", folder.path.display()));
        }
    }

    /// How much it holds.
    pub fn usage(&self) -> io::Result<CacheUsage> {
        let files = self.0.as_deref().map(Folder::files).transpose()?.unwrap_or_default();
        let entries = files.iter().filter(|file| !file.is_draft).count();
        Ok(CacheUsage { entries, bytes: files.iter().map(|file| file.bytes).sum() })
    }

    /// Removes every entry. Processes that are using them are not disturbed.
    pub fn clear(&self) -> io::Result<()> {
        let files = self.0.as_deref().map(Folder::files).transpose()?.unwrap_or_default();
        files.iter().try_for_each(Stored::remove)
    }
}

fn digest(key: &[&[u8]]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for part in [env!("CARGO_PKG_VERSION").as_bytes()].iter().chain(key) {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize()
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let vet = |metadata: Metadata| match metadata.is_file() && is_private(&metadata) {
        true => Ok(()),
        false => Err(io::Error::from(io::ErrorKind::PermissionDenied)),
    };
    // Before opening it, since a pipe would block; and after, since it may have been replaced.
    vet(path.symlink_metadata()?)?;
    let (mut file, mut contents) = (File::open(path)?, Vec::new());
    vet(file.metadata()?)?;
    file.read_to_end(&mut contents)?;
    // It marks the entry as used, unless the disk is read-only.
    let _ = file.set_modified(SystemTime::now());
    Ok(contents)
}

/// Whether only this user, or the administrator, can have written it.
#[cfg(unix)]
fn is_private(file: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;

    [0, rustix::process::geteuid().as_raw()].contains(&file.uid()) && file.mode() & 0o022 == 0
}

/// A file takes its permissions from its folder, which by default is in the user's profile.
#[cfg(not(unix))]
fn is_private(_: &Metadata) -> bool {
    true
}

impl Folder {
    fn path_of(&self, name: blake3::Hash) -> PathBuf {
        self.path.join(format!("{name}{ENTRY_SUFFIX}"))
    }

    fn write(&self, name: blake3::Hash, value: &[u8]) -> io::Result<()> {
        let bytes = (value.len() as u64 + blake3::OUT_LEN as u64).next_multiple_of(BLOCK_BYTES);
        if bytes > self.limit / 2 {
            return Ok(());
        }
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.path)?;
        self.make_room(bytes)?;
        let mut draft = tempfile::Builder::new().suffix(DRAFT_SUFFIX).tempfile_in(&self.path)?;
        draft.write_all(value)?;
        draft.write_all(blake3::keyed_hash(name.as_bytes(), value).as_bytes())?;
        draft.persist(self.path_of(name))?;
        Ok(())
    }

    /// Listing the folder is slow, so each listing makes room for many entries.
    fn make_room(&self, bytes: u64) -> io::Result<()> {
        let spend = |left: u64| left.checked_sub(bytes);
        if self.until_trimming.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_ok() {
            return Ok(());
        }
        let (mut files, spare) = (self.files()?, self.limit / 16);
        files.sort_by_key(|file| std::cmp::Reverse(file.used));
        let mut kept = bytes + spare;
        for file in files {
            kept += file.bytes;
            let is_abandoned = file.used.elapsed().is_ok_and(|age| age > ABANDONED_AFTER);
            if file.is_draft && is_abandoned || !file.is_draft && kept > self.limit {
                file.remove()?;
            }
        }
        self.until_trimming.store(spare, Ordering::Relaxed);
        Ok(())
    }

    fn files(&self) -> io::Result<Vec<Stored>> {
        match fs::read_dir(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listing => Ok(listing?.flatten().filter_map(Stored::of).collect()),
        }
    }
}

struct Stored {
    path: PathBuf,
    bytes: u64,
    used: SystemTime,
    is_draft: bool,
}

impl Stored {
    fn of(entry: fs::DirEntry) -> Option<Self> {
        let name = entry.file_name().into_string().ok()?;
        let is_draft = name.ends_with(DRAFT_SUFFIX);
        let is_entry = name.strip_suffix(ENTRY_SUFFIX).is_some_and(|stem| blake3::Hash::from_hex(stem).is_ok());
        let metadata =
            entry.metadata().ok().filter(|file| (is_draft || is_entry) && file.is_file() && is_private(file))?;
        let bytes = metadata.len().next_multiple_of(BLOCK_BYTES);
        Some(Self { path: entry.path(), bytes, used: metadata.modified().ok()?, is_draft })
    }

    fn remove(&self) -> io::Result<()> {
        match fs::remove_file(&self.path) {
            // Another process was first.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }
}

#[cfg(test)]
mod tests;
