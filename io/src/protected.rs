//! Keeping a program's outputs off its inputs, and off each other.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::pending::resolve;
use crate::{Error, Result};

/// The files that no output may replace. A file is recognised through links and any other spelling of its path.
#[derive(Debug, Default)]
pub struct ProtectedFiles {
    /// What each file is, in the words of an error.
    roles: HashMap<Identity, String>,
}

#[derive(Debug, Hash, PartialEq, Eq)]
enum Identity {
    Path(PathBuf),
    /// A device and an inode. They also match through hard links, bind mounts and names in another letter case.
    #[cfg(unix)]
    Inode(u64, u64),
}

impl Identity {
    #[cfg(unix)]
    fn of_existing(path: &Path) -> Option<Self> {
        use std::os::unix::fs::MetadataExt;

        path.metadata().ok().map(|metadata| Self::Inode(metadata.dev(), metadata.ino()))
    }

    #[cfg(not(unix))]
    fn of_existing(path: &Path) -> Option<Self> {
        path.canonicalize().ok().map(Self::Path)
    }
}

impl ProtectedFiles {
    /// Protects a file or folder that is read. `role` says what it is, as in `"the model"`.
    pub fn protect(&mut self, path: &Path, role: &str) {
        if let Some(identity) = Identity::of_existing(path) {
            self.roles.entry(identity).or_insert_with(|| format!("{role}, {}", path.display()));
        }
    }

    /// Reserves a path for an output. It is an error if the file is protected, or was claimed before.
    pub fn claim(&mut self, path: &Path, role: &str) -> Result<()> {
        // Outputs are told apart by path, since one that doesn't exist yet has nothing else.
        let target = Identity::Path(resolve(path));
        let existing = Identity::of_existing(path).and_then(|identity| self.roles.get(&identity));
        if let Some(holder) = existing.or(self.roles.get(&target)) {
            return Err(Error::destination(path, format!("it is {holder}; choose another name")));
        }
        self.roles.insert(target, format!("{role}, {}", path.display()));
        Ok(())
    }
}
