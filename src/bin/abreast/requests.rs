//! A stream of requests, as folders of files.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use crate::console::note;
use crate::failure::{Result, in_file, refuse};
use crate::files::{INPUT_EXTENSIONS, extension};
use crate::run_file::Input;

/// A folder with one file for each request.
pub struct Folder {
    /// The input that its files are; `None` if each is an `.npz` of several.
    pub name: Option<String>,
    pub input: Input,
}

/// The files of one name.
pub struct Request {
    /// That name, without the extension.
    pub stem: OsString,
    /// One in each folder.
    pub files: Vec<PathBuf>,
}

/// In order of their names. Every folder must have each.
pub fn requests(folders: &[Folder]) -> Result<Vec<Request>> {
    let listings = folders.iter().map(Folder::files).collect::<Result<Vec<_>>>()?;
    for (folder, listing) in folders.iter().zip(&listings) {
        if let Some((_, file)) = listings.iter().flatten().find(|(stem, _)| !listing.contains_key(*stem)) {
            refuse!("{} has no file to go with {}", folder.input.file.display(), file.display());
        }
    }
    let request = |stem: &OsString| Request {
        stem: stem.clone(),
        files: listings.iter().map(|listing| listing[stem].clone()).collect(),
    };
    Ok(listings.first().into_iter().flat_map(BTreeMap::keys).map(request).collect())
}

impl Folder {
    fn files(&self) -> Result<BTreeMap<OsString, PathBuf>> {
        let (folder, kinds) = (&self.input.file, if self.name.is_some() { &INPUT_EXTENSIONS[..] } else { &["npz"] });
        let (mut files, mut others) = (BTreeMap::new(), Vec::new());
        for entry in fs::read_dir(folder).map_err(in_file(folder))? {
            let path = entry.map_err(in_file(folder))?.path();
            let stem = path.file_stem().unwrap_or_default().to_owned();
            // File managers leave hidden files of their own.
            if stem.as_encoded_bytes().starts_with(b".") {
                continue;
            }
            if path.is_dir() || !kinds.contains(&extension(&path).as_str()) {
                others.push(path);
            } else if let Some(twin) = files.insert(stem, path.clone()) {
                refuse!("{} and {} would have the same output file: rename one", twin.display(), path.display());
            }
        }
        if files.is_empty() {
            refuse!("{} has no input: no .{} file", folder.display(), kinds.join(" or ."));
        }
        if let Some(first) = others.iter().min() {
            let more = if others.len() > 1 { format!(" and {} more", others.len() - 1) } else { String::new() };
            note(&format!("note: skipping {}{more}: an input is a .{} file", first.display(), kinds.join(" or .")));
        }
        Ok(files)
    }
}
