//! What crosses as JSON. Both sides ignore keys that they don't know.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::status::failed;
use crate::backend::{BackendOption, Settings};
use crate::{ArtifactCache, Caveat, Result};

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
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<Caveat>,
    /// One caveat in the plugin's own words, as plugins built for Abreast 0.1.0 give it.
    #[serde(skip_serializing)]
    caveat: Option<String>,
}

impl Answer {
    pub fn declining(reason: String) -> Self {
        Self { declined: Some(reason), ..Self::default() }
    }

    pub fn into_caveats(self) -> Vec<Caveat> {
        self.caveats.into_iter().chain(self.caveat.map(Caveat::Other)).collect()
    }
}

/// One step of a profile.
#[derive(Serialize, Deserialize)]
pub(super) struct Step {
    pub label: String,
    /// Positions among the subgraph's nodes.
    pub nodes: Vec<usize>,
    pub nanoseconds: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_caveat_is_a_known_name_or_the_plugins_own_words() {
        let json = br#"{"caveats": ["loses_nan", "it is slow"], "caveat": "NaN may be lost"}"#;
        let caveats = decode::<Answer>("survey", json).unwrap().into_caveats();
        let own = |words: &str| Caveat::Other(words.into());
        assert_eq!(caveats, [Caveat::LosesNan, own("it is slow"), own("NaN may be lost")]);
        assert_eq!(encode(&caveats).unwrap(), br#"["loses_nan","it is slow","NaN may be lost"]"#);
    }
}
