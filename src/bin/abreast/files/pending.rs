//! Files that are written whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use abreast::hal::ExitGuard;
use tempfile::NamedTempFile;

use crate::failure::{Failure, Result, refuse};

/// A file on its way to a path. Nothing is there until it is whole.
pub struct PendingFile(PathBuf);

impl PendingFile {
    /// Fails at once if the file could not be written later.
    pub fn create(path: &Path) -> Result<Self> {
        // Moving the file into place would replace a link, or a device such as /dev/null.
        let file = Self(path.canonicalize().unwrap_or_else(|_| path.into()));
        if file.0.exists() && !file.0.is_file() {
            refuse!("cannot write {}: it is not an ordinary file", path.display());
        }
        match file.draft() {
            Ok(_) => Ok(file),
            Err(cause) => refuse!("cannot write {}: {}", path.display(), cause.kind()),
        }
    }

    fn draft(&self) -> io::Result<(NamedTempFile, ExitGuard)> {
        let mut builder = tempfile::Builder::new();
        // An ordinary file's permissions, which the umask then narrows.
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
        let removal = |draft: &NamedTempFile| {
            let path = draft.path().to_owned();
            move || _ = fs::remove_file(path)
        };
        let (draft, guard) =
            ExitGuard::around(|| builder.tempfile_in(self.0.parent().unwrap_or(Path::new(""))), removal)?;
        if let Ok(earlier) = self.0.metadata() {
            draft.as_file().set_permissions(earlier.permissions())?;
        }
        Ok((draft, guard))
    }

    pub fn write(&self, contents: impl AsRef<[u8]>) -> Result<()> {
        self.write_with(|mut draft| draft.write_all(contents.as_ref()).map_err(|cause| self.failure(cause)))
    }

    pub fn write_with(&self, fill: impl FnOnce(&File) -> Result<()>) -> Result<()> {
        let (draft, _guard) = self.draft().map_err(|cause| self.failure(cause))?;
        fill(draft.as_file())?;
        draft.persist(&self.0).map(drop).map_err(|failure| self.failure(failure.error))
    }

    pub fn failure(&self, cause: io::Error) -> Failure {
        Failure::Run(format!("cannot write {}: {cause}", self.0.display()))
    }
}
