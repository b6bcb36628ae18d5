//! Why a model could not be fetched.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why a model could not be fetched from the hub.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum HubError {
    /// The address, a data file's name or an environment variable is not valid.
    #[error("{0}")]
    Invalid(String),
    /// The hub says that there is no such file or revision.
    #[error("{0}")]
    Absent(String),
    /// The hub can't be reached, denies access or is switched off by `HF_HUB_OFFLINE`, and the cache lacks the file.
    #[error("{0}")]
    Unavailable(String),
    /// The download stopped early. The next attempt goes on from there.
    #[error("the download stopped ({0}); try again to go on with it")]
    Incomplete(String),
    /// The download has the wrong size or SHA-256, and was dropped.
    #[error("the download is not the file that the hub describes; try again")]
    Damaged,
    /// The caller's listener stopped the download. The next attempt goes on from there.
    #[error("the download was cancelled")]
    Cancelled,
    /// A file of the cache could not be read or written.
    #[error("{}: {cause}", path.display())]
    Cache {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        cause: Arc<io::Error>,
    },
    /// The model came, but could not be read for the names of its data files.
    #[error(transparent)]
    Model(abreast_graph::Error),
    /// Another error, in one of the model's data files.
    #[error("its data file {name:?}: {cause}")]
    DataFile {
        /// The file's name in the model.
        name: String,
        /// What went wrong with it.
        cause: Box<HubError>,
    },
}

/// Blames a file of the cache.
pub(super) fn at(path: &Path) -> impl Fn(io::Error) -> HubError + '_ {
    move |cause| HubError::Cache { path: path.into(), cause: Arc::new(cause) }
}
