//! Builds each kernel once: later it comes from memory, from the disk, or from an imported blob.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use abreast_hal::{ArtifactCache, Error, Result};
use parking_lot::Mutex;

use crate::{Driver, Source};

const KEY_BYTES: usize = blake3::OUT_LEN;

/// A digest, which stands for what it was made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key([u8; KEY_BYTES]);

impl Key {
    /// A key for use within this process.
    pub fn of(value: &impl Hash) -> Self {
        struct Digest(blake3::Hasher);
        impl Hasher for Digest {
            fn write(&mut self, bytes: &[u8]) {
                self.0.update(bytes);
            }

            fn finish(&self) -> u64 {
                self.0.count()
            }
        }
        let mut digest = Digest(blake3::Hasher::new());
        value.hash(&mut digest);
        Self(digest.0.finalize().into())
    }

    pub fn of_source(source: &Source) -> Self {
        Self(blake3::Hasher::new().update(source.text.as_bytes()).update(source.name.as_bytes()).finalize().into())
    }
}

pub(crate) struct Compiled<D: Driver> {
    key: Key,
    pub kernel: Arc<D::Kernel>,
    binary: Vec<u8>,
}

/// Locked while its kernel is built, so that others who want it wait.
type Slot<D> = Arc<Mutex<Option<Arc<Compiled<D>>>>>;

pub(crate) struct Compiler<D: Driver> {
    cache: ArtifactCache,
    cache_keeps_entries: OnceLock<bool>,
    slots: Mutex<HashMap<Key, Slot<D>>>,
    imported: Mutex<HashMap<Key, Vec<u8>>>,
    built: AtomicU64,
}

impl<D: Driver> Compiler<D> {
    pub fn new(cache: ArtifactCache) -> Self {
        Self {
            cache,
            cache_keeps_entries: OnceLock::new(),
            slots: Mutex::default(),
            imported: Mutex::default(),
            built: AtomicU64::new(0),
        }
    }

    /// How many kernels the driver has compiled from source.
    pub fn built(&self) -> u64 {
        self.built.load(Ordering::Relaxed)
    }

    /// The kernel, if it is in memory.
    pub fn find(&self, key: Key) -> Option<Arc<Compiled<D>>> {
        let slot = self.slots.lock().get(&key)?.clone();
        slot.lock().clone()
    }

    pub fn get(&self, driver: &D, key: Key, source: &Source) -> Result<Arc<Compiled<D>>> {
        let slot = self.slots.lock().entry(key).or_default().clone();
        let mut slot = slot.lock();
        if let Some(compiled) = &*slot {
            return Ok(compiled.clone());
        }
        let disk_key = [b"kernel", driver.target().fingerprint.as_bytes(), &key.0];
        let imported = self.imported.lock().remove(&key);
        let stored = imported.or_else(|| self.cache.get(&disk_key)).filter(|binary| !binary.is_empty());
        let (kernel, binary) = match stored.and_then(|binary| Some((driver.load(source, &binary).ok()?, binary))) {
            Some(loaded) => loaded,
            None => {
                tracing::debug!("compiling {}", source.name);
                let (kernel, mut binary) = driver.compile(source)?;
                self.built.fetch_add(1, Ordering::Relaxed);
                if self.cache_keeps_entries() {
                    binary = whole_binary(driver, &kernel, binary);
                    self.cache.put(&disk_key, &binary);
                }
                (kernel, binary)
            }
        };
        Ok(slot.insert(Arc::new(Compiled { key, kernel: Arc::new(kernel), binary })).clone())
    }

    fn cache_keeps_entries(&self) -> bool {
        *self.cache_keeps_entries.get_or_init(|| {
            self.cache.put(&[b"probe"], &[]);
            self.cache.get(&[b"probe"]).is_some()
        })
    }

    /// A blob of these kernels: for each its key, length and binary, and then a checksum that covers the target too.
    pub fn export(&self, driver: &D, keys: &[Key]) -> Vec<u8> {
        let mut blob = Vec::new();
        for compiled in keys.iter().filter_map(|&key| self.find(key)) {
            let binary = whole_binary(driver, &compiled.kernel, compiled.binary.clone());
            blob.extend(compiled.key.0);
            blob.extend((binary.len() as u64).to_le_bytes());
            blob.extend(binary);
        }
        blob.extend(checksum(driver, &blob));
        blob
    }

    pub fn import(&self, driver: &D, blob: &[u8]) -> Result<()> {
        let refusal = || Error::InvalidArgument("the blob is damaged, or from another device or driver".into());
        let whole = blob.split_last_chunk::<KEY_BYTES>().filter(|(entries, sum)| **sum == checksum(driver, entries));
        let (mut entries, _) = whole.ok_or_else(refusal)?;
        while let Some((&key, rest)) = entries.split_first_chunk() {
            let (&length, rest) = rest.split_first_chunk().ok_or_else(refusal)?;
            let (binary, rest) = rest.split_at_checked(u64::from_le_bytes(length) as usize).ok_or_else(refusal)?;
            if self.find(Key(key)).is_none() {
                self.imported.lock().insert(Key(key), binary.to_vec());
            }
            entries = rest;
        }
        Ok(())
    }
}

fn whole_binary<D: Driver>(driver: &D, kernel: &D::Kernel, binary: Vec<u8>) -> Vec<u8> {
    if binary.is_empty() { driver.binary(kernel).unwrap_or_default() } else { binary }
}

fn checksum(driver: &impl Driver, entries: &[u8]) -> [u8; KEY_BYTES] {
    blake3::Hasher::new().update(driver.target().fingerprint.as_bytes()).update(entries).finalize().into()
}
