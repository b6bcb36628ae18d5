//! `abreast cache`.

use std::path::PathBuf;

use abreast::Config;
use abreast::hal::ArtifactCache;
use serde_json::json;

use super::{count, size};
use crate::console::Console;
use crate::failure::{Result, in_file, refuse};

pub fn show(folder: Option<PathBuf>, clear: bool, console: &mut Console) -> Result<()> {
    let Some(folder) = folder.or(Config::default().cache_dir) else {
        refuse!("you have no cache folder, so nothing is kept; name one with --cache-dir")
    };
    // What run files keep there is in a folder of its own.
    let caches = [Some(folder.clone()), crate::private_folder::existing_in(&folder)];
    let (mut entries, mut bytes) = (0, 0);
    for cache in caches.into_iter().flatten().map(ArtifactCache::at) {
        let usage = cache.usage().map_err(in_file(&folder))?;
        (entries, bytes) = (entries + usage.entries, bytes + usage.bytes);
        if clear {
            cache.clear().map_err(in_file(&folder))?;
        }
    }
    let (contents, place) = (format!("{}, {}", count(entries, "item"), size(bytes)), folder.display());
    if console.json {
        console.document(&json!({
            "folder": place.to_string(),
            "entries": entries,
            "bytes": bytes,
            "limit_bytes": ArtifactCache::LIMIT,
            "cleared": clear,
        }));
    } else if clear {
        console.line(format!("Removed {contents}, from {place}."));
    } else {
        console.line(format!("{place} holds {contents} of at most {}.", size(ArtifactCache::LIMIT)));
    }
    Ok(())
}
