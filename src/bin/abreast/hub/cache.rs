//! One repository's folder in the cache that Hugging Face's own clients share.
//!
//! `blobs/ETAG` holds a file's contents, `snapshots/COMMIT/PATH` links to that, and `refs/REVISION` names a commit.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};

use super::address::{Address, is_commit};
use super::client::{Client, Version};
use crate::files::PendingFile;
use crate::progress;

pub struct Repository {
    folder: PathBuf,
    locks: PathBuf,
}

fn at(path: &Path) -> impl Fn(io::Error) -> String + '_ {
    move |cause| format!("{}: {cause}", path.display())
}

fn make_parent(path: &Path) -> Result<(), String> {
    path.parent().map_or(Ok(()), |folder| fs::create_dir_all(folder).map_err(at(folder)))
}

impl Repository {
    pub fn new(cache: &Path, address: &Address) -> Self {
        let name = format!("models--{}--{}", address.owner, address.name);
        Self { folder: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub fn file(&self, commit: &str, path: &str) -> PathBuf {
        path.split('/').fold(self.folder.join("snapshots").join(commit), |folder, part| folder.join(part))
    }

    /// The commit that a revision is, or last stood for.
    pub fn commit_of(&self, revision: &str) -> Option<String> {
        let saved = || Some(fs::read_to_string(self.folder.join("refs").join(revision)).ok()?.trim().to_owned());
        if is_commit(revision) { Some(revision.into()) } else { saved().filter(|commit| is_commit(commit)) }
    }

    /// A cache that can't be written to still serves.
    pub fn remember(&self, revision: &str, commit: &str) {
        let path = self.folder.join("refs").join(revision);
        if self.commit_of(revision).as_deref() != Some(commit) && make_parent(&path).is_ok() {
            let _ = PendingFile::create(&path).and_then(|file| file.write(commit));
        }
    }

    /// Puts a file in its snapshot, downloading it unless another snapshot has the same.
    pub fn add(&self, client: &Client, version: &Version, path: &str) -> Result<(), String> {
        let (file, blob) = (self.file(&version.commit, path), self.folder.join("blobs").join(&version.etag));
        if file.is_file() {
            return Ok(());
        }
        let lock_path = self.locks.join(format!("{}.lock", version.etag));
        [&file, &blob, &lock_path].into_iter().try_for_each(|path| make_parent(path))?;
        let lock = File::options().create(true).append(true).read(true).open(&lock_path).map_err(at(&lock_path))?;
        lock.lock().map_err(at(&lock_path))?;
        if file.is_file() {
            return Ok(());
        }
        if !blob.is_file() {
            download(client, version, path, &blob)?;
        }
        // A link may be there whose blob was deleted.
        let _ = fs::remove_file(&file);
        let target = format!("{}blobs/{}", "../".repeat(path.split('/').count() + 1), version.etag);
        link(&target, &file)
            .or_else(|_| fs::hard_link(&blob, &file))
            .or_else(|_| fs::rename(&blob, &file))
            .map_err(at(&file))
    }
}

#[cfg(unix)]
fn link(target: &str, file: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, file)
}

/// Windows lets few users make symbolic links.
#[cfg(not(unix))]
fn link(_target: &str, _file: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Goes on from where an earlier attempt stopped. The blob appears only when it is whole.
fn download(client: &Client, version: &Version, name: &str, blob: &Path) -> Result<(), String> {
    let path = blob.with_extension("incomplete");
    let mut draft =
        File::options().create(true).truncate(false).read(true).write(true).open(&path).map_err(at(&path))?;
    let held = draft.metadata().map_err(at(&path))?.len();
    let (contents, start) =
        client.download(version, if version.size.is_some_and(|size| held < size) { held } else { 0 })?;
    draft.set_len(start).and_then(|()| draft.seek(io::SeekFrom::End(0))).map_err(at(&path))?;

    let bar = progress::download_bar(name, start, version.size);
    let copied = io::copy(&mut bar.wrap_read(contents), &mut draft);
    bar.finish_and_clear();
    let stopped = |cause| format!("the download stopped ({cause}); run the command again to go on with it");
    let size = start + copied.map_err(|cause| stopped(cause.to_string()))?;
    if version.size.is_some_and(|expected| size < expected) {
        return Err(stopped(format!("after {size} bytes")));
    }
    let is_damaged = version.size.is_some_and(|expected| size > expected)
        || version.etag_is_sha256 && sha256(&mut draft).map_err(at(&path))? != version.etag;
    draft.sync_all().map_err(at(&path))?;
    drop(draft);
    if is_damaged {
        fs::remove_file(&path).map_err(at(&path))?;
        return Err("the download is not the file that the hub describes; try again".into());
    }
    fs::rename(&path, blob).map_err(at(blob))
}

fn sha256(file: &mut File) -> io::Result<String> {
    let (mut digest, mut chunk) = (Context::new(&SHA256), vec![0; 1 << 20]);
    file.rewind()?;
    loop {
        match io::Read::read(file, &mut chunk)? {
            0 => return Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect()),
            length => digest.update(&chunk[..length]),
        }
    }
}
