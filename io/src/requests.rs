//! A stream of requests, as folders of files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use crate::{Error, Result, extension, list_extensions};

/// What the folders of a stream hold.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Listing {
    /// The requests, in order of their names.
    pub requests: Vec<Request>,
    /// The entries that belong to no request, in order of their paths. Hidden ones are not listed.
    pub skipped: Vec<Skipped>,
}

/// The files that share one name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// That name, without its extension.
    pub name: OsString,
    /// One file from each folder, in the folders' order.
    pub files: Vec<PathBuf>,
}

/// An entry of a folder that is not an input.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// The file or folder.
    pub path: PathBuf,
    /// Why it is not one.
    pub reason: String,
}

/// Matches the files of several folders by name. Each folder comes with the extensions of its inputs.
///
/// It is an error if a folder has no input, has two with one name, or lacks a name that another folder has.
pub fn list_requests(folders: &[(&Path, &[&str])]) -> Result<Listing> {
    let (mut listing, mut contents) = (Listing::default(), Vec::new());
    for (folder, extensions) in folders {
        contents.push(inputs_by_name(folder, extensions, &mut listing.skipped)?);
    }
    for ((folder, _), files) in folders.iter().zip(&contents) {
        if let Some((_, file)) = contents.iter().flatten().find(|(name, _)| !files.contains_key(*name)) {
            return Err(Error::invalid(folder, format!("it has no file to go with {}", file.display())));
        }
    }
    for name in contents.first().into_iter().flat_map(BTreeMap::keys) {
        let files = contents.iter().map(|files| files[name].clone()).collect();
        listing.requests.push(Request { name: name.clone(), files });
    }
    listing.skipped.sort_by(|a, b| a.path.cmp(&b.path));
    listing.skipped.dedup_by(|a, b| a.path == b.path);
    Ok(listing)
}

fn inputs_by_name(
    folder: &Path,
    extensions: &[&str],
    skipped: &mut Vec<Skipped>,
) -> Result<BTreeMap<OsString, PathBuf>> {
    let (mut files, kinds) = (BTreeMap::new(), list_extensions(extensions));
    for entry in fs::read_dir(folder).map_err(|cause| Error::read(folder, cause))? {
        let path = entry.map_err(|cause| Error::read(folder, cause))?.path();
        let name = path.file_stem().unwrap_or_default().to_owned();
        // File managers leave hidden files of their own.
        if name.as_encoded_bytes().starts_with(b".") {
            continue;
        }
        if path.is_dir() {
            skipped.push(Skipped { path, reason: "it is a folder".into() });
        } else if !extensions.contains(&extension(&path).as_str()) {
            skipped.push(Skipped { path, reason: format!("an input is a {kinds} file") });
        } else if let Some(twin) = files.insert(name, path.clone()) {
            let reason = format!("it would have the same output file as {}: rename one", twin.display());
            return Err(Error::invalid(&path, reason));
        }
    }
    if files.is_empty() {
        return Err(Error::invalid(folder, format!("it has no input: no {kinds} file")));
    }
    Ok(files)
}
