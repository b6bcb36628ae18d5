//! Checksums of the model and its data files, block by block, so that every core can check a share of them.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::Path;
use std::thread;

use serde::{Deserialize, Serialize};

/// The size of the blocks in a new file. A reader goes by each block's own range.
pub(super) const BLOCK_BYTES: u64 = 16 << 20;

/// More threads than this only wait for memory or the disk.
const MAX_THREADS: usize = 16;

/// A range of a compiled file, with the BLAKE3 sum of its bytes.
#[derive(Serialize, Deserialize)]
pub(super) struct Section {
    #[serde(flatten)]
    pub range: Range<u64>,
    blake3: String,
}

impl Section {
    pub fn new(range: Range<u64>, sum: blake3::Hash) -> Self {
        Self { range, blake3: sum.to_string() }
    }

    pub fn has_sum(&self, sum: blake3::Hash) -> bool {
        self.blake3 == *sum.to_hex()
    }
}

/// Whether each block of the file has its sum. No thread holds more than a small buffer.
pub(super) fn all_match(path: &Path, blocks: &[Section]) -> io::Result<bool> {
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MAX_THREADS);
    let mut shares = blocks.chunks(blocks.len().div_ceil(threads).max(1));
    let own_share = shares.next().unwrap_or_default();
    thread::scope(|scope| {
        let spawn = |share| thread::Builder::new().spawn_scoped(scope, move || share_matches(path, share));
        let helpers = Vec::from_iter(shares.map(|share| (share, spawn(share))));
        let mut all_match = share_matches(path, own_share)?;
        for (share, helper) in helpers {
            // The share of a thread that could not be started is checked here.
            let verdict = helper.ok().and_then(|helper| helper.join().ok());
            all_match &= verdict.unwrap_or_else(|| share_matches(path, share))?;
        }
        Ok(all_match)
    })
}

fn share_matches(path: &Path, blocks: &[Section]) -> io::Result<bool> {
    // An open file has one position, so each thread opens its own.
    let mut file = File::open(path)?;
    for block in blocks {
        file.seek(SeekFrom::Start(block.range.start))?;
        let contents = (&file).take(block.range.end.saturating_sub(block.range.start));
        if !block.has_sum(blake3::Hasher::new().update_reader(contents)?.finalize()) {
            return Ok(false);
        }
    }
    Ok(true)
}
