//! What the user chose for a back end.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::num::NonZeroUsize;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::backend::Backend;
use crate::{ArtifactCache, Error, Result};

/// What the user chose for one back end's devices.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Settings {
    /// How many threads may compute on the host; by default, one for each core.
    pub threads: Option<NonZeroUsize>,
    /// Where compiled kernels and measurements are kept between processes; by default, nowhere.
    pub cache: ArtifactCache,
    /// Values for some of [`Backend::options`], by name.
    pub options: BTreeMap<String, String>,
}

/// Something that users may set for one back end, as `BACKEND.NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct BackendOption {
    /// Its name, in `snake_case`.
    pub name: String,
    /// What it does, what it takes and its default.
    pub description: String,
    /// Whether it names code to load or run, so that a run file from elsewhere may not set it.
    pub runs_code: bool,
}

impl BackendOption {
    /// An option that any run file may set.
    pub fn new(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self { name: name.into(), description: description.into(), runs_code: false }
    }

    /// An option that names a library or a program.
    pub fn path_to_code(name: impl Into<String>, description: impl Into<String>) -> Self {
        Self { runs_code: true, ..Self::new(name, description) }
    }
}

impl Settings {
    /// The value of an option, if the user set it.
    pub fn option<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |value: &String| {
            value
                .parse()
                .map_err(|cause| Error::InvalidArgument(format!("the option {name} can't be {value:?}: {cause}")))
        };
        self.options.get(name).map(parse).transpose()
    }

    /// Refuses any option that the back end doesn't take. It loads no driver.
    pub(crate) fn check_options(&self, backend: &dyn Backend) -> Result<()> {
        let known: Vec<String> = backend.options().into_iter().map(|option| option.name).collect();
        let Some(unknown) = self.options.keys().find(|name| !known.contains(name)) else { return Ok(()) };
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Err(Error::InvalidArgument(format!("{} has no option {unknown:?}; it takes {known}", backend.name())))
    }
}
