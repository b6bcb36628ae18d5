//! A model's folder, on this machine or on the hub.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use abreast_io::hub::{self, Event, RemoteFolder};
use abreast_io::{extension, read_json};
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Where transformers.js keeps the ONNX files, below the folder that has the configuration.
pub(super) const ONNX_FOLDER: &str = "onnx";

type Listener<'a> = &'a mut dyn FnMut(Event<'_>) -> ControlFlow<()>;

/// The folder that has a model's configuration.
pub(super) struct Folder<'a> {
    name: PathBuf,
    remote: Option<(RemoteFolder, Listener<'a>)>,
    /// The ONNX file that the caller named, by its path in the folder.
    pub chosen: Option<String>,
}

impl<'a> Folder<'a> {
    pub fn open(target: &Path, listener: Listener<'a>) -> Result<Self> {
        let is_remote = hub::as_address(target).is_some();
        // The first parts of an address name a repository, whatever they look like.
        let is_inside = |path: &Path| !is_remote || path.components().count() > 3;
        let names_a_file = if is_remote { extension(target) == "onnx" && is_inside(target) } else { !target.is_dir() };
        let (mut name, mut chosen) = (target.to_path_buf(), None);
        if names_a_file {
            if !is_remote {
                let unread =
                    |cause: std::io::Error| abreast_io::Error::Read { path: target.into(), cause: cause.into() };
                std::fs::metadata(target).map_err(unread)?;
            }
            let file = target.file_name().and_then(|name| name.to_str());
            chosen = Some(file.ok_or_else(|| Error::file(target, "its name is not UTF-8"))?.to_owned());
            name.pop();
        }
        if !is_remote {
            let folder = if name.as_os_str().is_empty() { Path::new(".") } else { &name };
            name = std::path::absolute(folder).map_err(|cause| Error::file(folder, cause))?;
        }
        let has_own_config = ["config.json", "genai_config.json"].iter().any(|config| name.join(config).is_file());
        if name.ends_with(ONNX_FOLDER) && is_inside(&name) && !has_own_config {
            chosen = chosen.map(|file| format!("{ONNX_FOLDER}/{file}"));
            name.pop();
        }
        let remote = hub::as_address(&name).map(RemoteFolder::open).transpose()?;
        Ok(Self { name, remote: remote.map(|remote| (remote, listener)), chosen })
    }

    /// Its path or its address.
    pub fn name(&self) -> &Path {
        &self.name
    }

    /// The local path of one of its files, if it has that file. An ONNX file's data files are beside it.
    pub fn file(&mut self, name: &str) -> Result<Option<PathBuf>> {
        match &mut self.remote {
            Some((remote, listener)) => Ok(remote.fetch(name, listener)?),
            None => Ok(Some(self.name.join(name)).filter(|path| path.exists())),
        }
    }

    /// Like [`file`](Self::file), for one that the model needs.
    pub fn required(&mut self, name: &str) -> Result<PathBuf> {
        self.file(name)?.ok_or_else(|| self.lacks(name))
    }

    /// The error for something that the folder lacks, or that could not be looked for.
    pub fn lacks(&self, what: &str) -> Error {
        match self.remote.as_ref().and_then(|(remote, _)| remote.unavailable()) {
            Some(error) => error.into(),
            None => Error::file(&self.name, format!("it has no {what}")),
        }
    }

    /// Reads a JSON file, or gives the defaults if there is none.
    pub fn json<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T> {
        Ok(self.file(name)?.map(read_json).transpose()?.unwrap_or_default())
    }

    /// The names of its ONNX files, if it is on this machine.
    pub fn onnx_files(&self) -> Vec<String> {
        let mut names = Vec::new();
        for prefix in [String::new(), format!("{ONNX_FOLDER}/")] {
            let entries = std::fs::read_dir(self.name.join(&prefix)).into_iter().flatten().flatten();
            let files = entries.filter_map(|entry| entry.file_name().into_string().ok());
            names.extend(files.filter(|name| extension(name.as_ref()) == "onnx").map(|name| prefix.clone() + &name));
        }
        names.sort();
        names
    }
}
