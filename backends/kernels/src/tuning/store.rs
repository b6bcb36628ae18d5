//! A device's table of choices, in memory and in the disk cache.

use std::sync::Arc;

use abreast_hal::{ArtifactCache, DeviceInfo};
use parking_lot::Mutex;

use super::table::{Row, Table};
use crate::Target;

/// Beyond this many kinds of problem, the table in memory starts again from the disk.
const MOST_KINDS: usize = 8192;

/// Requests read the table while one thread at a time changes it. A change is made to a copy, so they never wait for it.
pub(super) struct Store {
    table: Mutex<Arc<Table>>,
    cache: ArtifactCache,
    /// What every choice depends on: the hardware, its driver and its compiler.
    device: String,
}

impl Store {
    pub fn new(cache: ArtifactCache, info: &DeviceInfo, target: &Target) -> Self {
        let device = format!("{:?}", (&info.name, &info.driver_version, &target.fingerprint, target.compute_units));
        Self { table: Mutex::default(), cache, device }
    }

    pub fn table(&self) -> Arc<Table> {
        self.table.lock().clone()
    }

    /// Reads from the disk those of these kinds that have not been read. It returns whether any had a row there.
    pub fn restore(&self, kinds: impl Iterator<Item = u64> + Clone) -> bool {
        let present = self.table();
        if kinds.clone().all(|kind| present.has_kind(kind)) {
            return false;
        }
        let mut table = if present.kinds() < MOST_KINDS { Table::clone(&present) } else { Table::default() };
        let mut has_found = false;
        for kind in kinds {
            if !table.has_kind(kind) {
                table.merge(kind, self.read(kind));
                has_found |= !table.rows(kind).is_empty();
            }
        }
        *self.table.lock() = Arc::new(table);
        has_found
    }

    pub fn insert(&self, kind: u64, row: Row) {
        let mut table = Table::clone(&self.table());
        // Another process may have tuned other sizes meanwhile.
        table.merge(kind, self.read(kind).into_iter().chain([row]));
        if let Ok(rows) = serde_json::to_vec(table.rows(kind)) {
            self.cache.put(&[b"tuning", self.device.as_bytes(), &kind.to_le_bytes()], &rows);
        }
        *self.table.lock() = Arc::new(table);
    }

    fn read(&self, kind: u64) -> Vec<Row> {
        let stored = self.cache.get(&[b"tuning", self.device.as_bytes(), &kind.to_le_bytes()]);
        stored.and_then(|rows| serde_json::from_slice(&rows).ok()).unwrap_or_default()
    }
}
