//! The files beside a model that hold its weights.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result, ensure, invalid};
use crate::weight_file::WeightFile;

/// Where a model's data files are.
pub(super) enum DataFiles {
    None,
    /// In the folder of the model with this path; with those that are open, since a file can have many names.
    Beside(PathBuf, HashMap<PathBuf, Arc<WeightFile>>),
    Packed(HashMap<String, Arc<WeightFile>>),
}

impl DataFiles {
    pub(super) fn open(&mut self, location: &str) -> Result<Arc<WeightFile>> {
        match self {
            Self::None => Err(invalid!("the model's weights are in {location:?}: load it from its path")),
            Self::Beside(model, open) => Ok(match open.entry(resolve(model, location)?) {
                Entry::Occupied(entry) => entry.get().clone(),
                Entry::Vacant(entry) => {
                    let file = Arc::new(WeightFile::open(entry.key())?);
                    entry.insert(file).clone()
                }
            }),
            Self::Packed(files) => {
                files.get(location).cloned().ok_or_else(|| invalid!("the model's data file {location:?} is missing"))
            }
        }
    }
}

/// A link may lead only into the model's folder, or where the model's own link does, as in a hub's cache.
fn resolve(model: &Path, location: &str) -> Result<PathBuf> {
    let is_plain = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    ensure!(
        Path::new(location).components().all(is_plain),
        "the model's data file {location:?} is outside the model's folder"
    );
    let real = |path: &Path| path.canonicalize().map_err(|cause| Error::io(path, cause));
    let folder = model.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let file = real(&folder.join(location))?;
    let is_inside = file.starts_with(real(folder)?) || real(model)?.parent().is_some_and(|own| file.starts_with(own));
    ensure!(
        is_inside,
        "the model's data file {location:?} is a link to {}, outside the model's folder: if you trust it, copy it in",
        file.display()
    );
    Ok(file)
}

/// What people get in place of a large file, if `start` is the start of that.
pub(super) fn stand_in_for_download(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start).trim_ascii_start();
    if text.starts_with(b"version https://git-lfs") {
        Some("it is a Git LFS pointer; run `git lfs pull` to get the file itself")
    } else if text.starts_with(b"<") {
        Some("it is a web page; download the file itself")
    } else {
        None
    }
}
