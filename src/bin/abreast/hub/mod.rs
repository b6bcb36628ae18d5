//! Models on the Hugging Face Hub.

mod address;
mod cache;
mod client;
mod settings;

use std::path::{Path, PathBuf};

use abreast::graph::onnx::data_file_names;

use self::address::{Address, SCHEME, is_commit};
use self::cache::Repository;
use self::client::{Client, Refusal};
use self::settings::Settings;
use crate::console::note;
use crate::failure::{Result, in_file};
use crate::files::extension;
use crate::job::{COMPILED_EXTENSION, names_a_run};

/// Whether a target names a file on the hub.
pub fn is_address(target: &Path) -> bool {
    target.to_str().is_some_and(|text| text.starts_with(SCHEME))
}

/// Where the cache has the model at an address, once it has been fetched with its data files.
pub fn fetch(target: &Path) -> Result<PathBuf> {
    let fetch = || {
        let address = Address::parse(target.to_string_lossy().trim_start_matches(SCHEME))?;
        if names_a_run(target) {
            return Err("only a model can come from the hub: download the run, and read it first".into());
        }
        let settings = Settings::from_environment()?;
        let repository = Repository::new(&settings.cache, &address);
        Hub { client: Client::new(&settings)?, repository, offline: settings.offline }.model(&address)
    };
    fetch().map_err(in_file(target))
}

struct Hub<'a> {
    client: Client<'a>,
    repository: Repository,
    offline: bool,
}

impl Hub<'_> {
    fn model(&self, address: &Address) -> Result<PathBuf, String> {
        let commit = self.file(address)?;
        let path = self.repository.file(&commit, &address.path);
        // Its weights must be those of the same commit, though the branch may move meanwhile.
        let pinned = Address { revision: commit, ..address.clone() };
        if extension(&path) != COMPILED_EXTENSION {
            for name in data_file_names(&path).map_err(|cause| cause.to_string())? {
                self.file(&pinned.beside(&name)?).map_err(|cause| format!("its data file {name:?}: {cause}"))?;
            }
        }
        // Last, so that a run with no network finds a whole model.
        self.repository.remember(&address.revision, &pinned.revision);
        Ok(path)
    }

    /// The commit in whose snapshot the file now is.
    fn file(&self, address: &Address) -> Result<String, String> {
        let has_file = |commit: &String| self.repository.file(commit, &address.path).is_file();
        let cached = self.repository.commit_of(&address.revision).filter(has_file);
        match cached {
            Some(commit) if self.offline || is_commit(&address.revision) => return Ok(commit),
            None if self.offline => return Err("it is not in the cache, and HF_HUB_OFFLINE is set".into()),
            _ => {}
        }
        match (self.client.version(address), cached) {
            (Ok(version), _) => self.repository.add(&self.client, &version, &address.path).map(|()| version.commit),
            (Err(Refusal::Unanswered(cause)), Some(commit)) => {
                note(&format!("note: using the cached {address}, since {cause}"));
                Ok(commit)
            }
            (Err(refusal), _) => Err(refusal.message()),
        }
    }
}
