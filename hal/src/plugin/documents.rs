//! What crosses as JSON. Both sides ignore keys that they don't know.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::status::failed;
use crate::backend::{BackendOption, Settings};
use crate::{ArtifactCache, Result};

pub(super) fn encode(document: &impl Serialize) -> Result<Vec<u8>> {
    serde_json::to_vec(document).map_err(|cause| failed(cause.to_string()))
}

pub(super) fn decode<T: DeserializeOwned>(what: &str, json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(|cause| failed(format!("its {what} can't be read: {cause}")))
}

#[derive(Serialize, Deserialize)]
pub(super) struct Description {
    pub name: String,
    #[serde(default)]
    pub options: Vec<BackendOption>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Choices {
    threads: Option<NonZeroUsize>,
    cache_dir: Option<String>,
    options: BTreeMap<String, String>,
}

impl From<&Settings> for Choices {
    fn from(settings: &Settings) -> Self {
        let cache_dir = settings.cache.folder().and_then(|folder| folder.to_str()).map(String::from);
        Self { threads: settings.threads, cache_dir, options: settings.options.clone() }
    }
}

impl From<Choices> for Settings {
    fn from(Choices { threads, cache_dir, options }: Choices) -> Self {
        Self { threads, cache: cache_dir.map(ArtifactCache::at).unwrap_or_default(), options }
    }
}

/// A device's answer about one node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Answer {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub declined: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
}

/// One step of a profile.
#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    pub label: String,
    /// Positions among the subgraph's nodes.
    pub nodes: Vec<usize>,
    pub nanoseconds: u64,
}
