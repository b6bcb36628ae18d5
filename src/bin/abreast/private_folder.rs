//! The cache that a run file names. Whoever sent the file could have filled that folder with code,
//! so only a folder inside it is used, whose name is a secret of this user's.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use abreast::Config;

const SECRET: &str = "folder-name";

/// The user's own folder in `parent`, or `None` if the user has nowhere to keep a secret.
pub fn inside(parent: &Path) -> Option<PathBuf> {
    existing_in(parent).or_else(|| {
        // If another process was first, its secret stands.
        let _ = make_secret(&Config::default().cache_dir?);
        existing_in(parent)
    })
}

/// Like [`inside`], if any run file has had one.
pub fn existing_in(parent: &Path) -> Option<PathBuf> {
    let secret = fs::read(Config::default().cache_dir?.join(SECRET)).ok()?;
    Some(parent.join(&blake3::hash(&secret).to_hex()[..32]))
}

fn make_secret(folder: &Path) -> io::Result<()> {
    let (mut secret, mut builder) = ([0; 32], fs::DirBuilder::new());
    getrandom::fill(&mut secret).map_err(|cause| io::Error::other(cause.to_string()))?;
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(&secret)?;
    draft.persist_noclobber(folder.join(SECRET))?;
    Ok(())
}
