//! Compiled kernels and measurements, kept on disk between processes.

use std::fs::{self, DirBuilder};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// A folder of byte strings, found by content. It only ever saves time: an entry that is missing,
/// damaged or can't be written is made again.
///
/// A key is a list of everything that the value depends on, such as the source, the options, the device
/// and the driver's version. Abreast's own version is added. The default keeps nothing.
#[derive(Clone, Debug, Default)]
pub struct ArtifactCache {
    folder: Option<PathBuf>,
}

impl ArtifactCache {
    /// A cache in `folder`, which is made when first written to.
    pub fn at(folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()) }
    }

    /// The value stored under `key`, if it is there and whole.
    pub fn get(&self, key: &[&[u8]]) -> Option<Vec<u8>> {
        let name = digest(key);
        let mut entry = fs::read(self.folder.as_ref()?.join(name.to_hex().as_str())).ok()?;
        let checksum = entry.split_off(entry.len().checked_sub(blake3::OUT_LEN)?);
        (blake3::keyed_hash(name.as_bytes(), &entry) == checksum[..]).then_some(entry)
    }

    /// Stores `value` under `key`, whole or not at all.
    pub fn put(&self, key: &[&[u8]], value: &[u8]) {
        if let Some(folder) = &self.folder
            && let Err(cause) = write(folder, digest(key), value)
        {
            tracing::warn!("cannot write to the cache in {}: {cause}", folder.display());
        }
    }
}

fn digest(key: &[&[u8]]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    for part in [env!("CARGO_PKG_VERSION").as_bytes()].iter().chain(key) {
        hasher.update(&(part.len() as u64).to_le_bytes()).update(part);
    }
    hasher.finalize()
}

fn write(folder: &Path, name: blake3::Hash, value: &[u8]) -> io::Result<()> {
    let mut builder = DirBuilder::new();
    // Entries are code that devices run, so no other user may plant one.
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(value)?;
    file.write_all(blake3::keyed_hash(name.as_bytes(), value).as_bytes())?;
    file.persist(folder.join(name.to_hex().as_str()))?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_back_only_a_whole_entry_under_its_own_key() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ArtifactCache::at(folder.path().join("new"));
        cache.put(&[b"ab", b"c"], b"value");
        assert_eq!(cache.get(&[b"ab", b"c"]).unwrap(), b"value");
        assert_eq!(cache.get(&[b"a", b"bc"]), None);

        let path = fs::read_dir(folder.path().join("new")).unwrap().next().unwrap().unwrap().path();
        let mut entry = fs::read(&path).unwrap();
        entry[0] ^= 1;
        fs::write(&path, entry).unwrap();
        assert_eq!(cache.get(&[b"ab", b"c"]), None);
    }
}
