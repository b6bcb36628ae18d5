//! Text files.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

use crate::{Error, Result};

const MAX_LABEL_MEBIBYTES: u32 = 64;
const MAX_JSON_MEBIBYTES: u32 = 64;

/// Reads a UTF-8 file of limited size, without the byte order mark that Windows editors add.
pub fn read_text(path: impl AsRef<Path>, max_mebibytes: u32) -> Result<String> {
    let (path, limit) = (path.as_ref(), u64::from(max_mebibytes) << 20);
    match File::open(path).and_then(|file| io::read_to_string(file.take(limit + 1))) {
        Ok(text) if text.len() as u64 > limit => {
            Err(Error::invalid(path, format!("it is over the limit of {max_mebibytes} MiB")))
        }
        Ok(text) => Ok(text.trim_start_matches('\u{feff}').into()),
        Err(cause) if cause.kind() == ErrorKind::InvalidData => {
            Err(Error::invalid(path, "it is not UTF-8 text: save it as UTF-8"))
        }
        Err(cause) => Err(Error::read(path, cause)),
    }
}

/// Reads a classifier's labels, one a line, without the spaces around each. Empty lines at the end are dropped.
pub fn read_labels(path: impl AsRef<Path>) -> Result<Vec<String>> {
    let text = read_text(path, MAX_LABEL_MEBIBYTES)?;
    Ok(text.trim_end().lines().map(|label| label.trim().into()).collect())
}

/// Reads a JSON file, such as a model's configuration. An error gives the line and column of the fault.
pub fn read_json<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<T> {
    let path = path.as_ref();
    serde_json::from_str(&read_text(path, MAX_JSON_MEBIBYTES)?).map_err(|cause| match cause.is_data() {
        true => Error::invalid(path, cause),
        false => Error::invalid(path, format!("it is not valid JSON: {cause}")),
    })
}
