//! The variables that Hugging Face's own client reads.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

const ENDPOINT: &str = "https://huggingface.co";
const TIMEOUT_SECONDS: u64 = 10;

pub struct Settings {
    pub endpoint: String,
    pub cache: PathBuf,
    pub offline: bool,
    pub token: Option<String>,
    /// How long the hub may stay silent when asked about a file, and while sending one.
    pub metadata_timeout: Duration,
    pub download_timeout: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Self, String> {
        // It is under `.cache` on every system.
        let caches = || path(&["XDG_CACHE_HOME"]).or_else(|| Some(dirs::home_dir()?.join(".cache")));
        let home = path(&["HF_HOME"]).or_else(|| Some(caches()?.join("huggingface")));
        let cache = path(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).or_else(|| Some(home.as_ref()?.join("hub")));
        let saved_token = || fs::read_to_string(path(&["HF_TOKEN_PATH"]).or(Some(home?.join("token")))?).ok();
        let token = match is_true(&["HF_HUB_DISABLE_IMPLICIT_TOKEN"]) {
            true => None,
            false => text(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]).or_else(saved_token),
        };
        let token = token.map(|token| token.trim_start_matches('\u{feff}').trim().to_owned());
        Ok(Self {
            endpoint: text(&["HF_ENDPOINT"]).as_deref().unwrap_or(ENDPOINT).trim_end_matches('/').into(),
            cache: cache.ok_or("there is no home folder to keep it in: set HF_HOME")?,
            offline: is_true(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]),
            token: token.filter(|token| !token.is_empty()),
            metadata_timeout: timeout("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: timeout("HF_HUB_DOWNLOAD_TIMEOUT"),
        })
    }
}

/// The first of these variables that is not empty.
fn text(names: &[&str]) -> Option<String> {
    names.iter().filter_map(|name| env::var(name).ok()).find(|value| !value.is_empty())
}

fn path(names: &[&str]) -> Option<PathBuf> {
    let value = names.iter().filter_map(env::var_os).find(|value| !value.is_empty())?;
    let in_home = Path::new(&value).strip_prefix("~").ok().and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    Some(in_home.unwrap_or_else(|| value.into()))
}

fn is_true(names: &[&str]) -> bool {
    text(names).is_some_and(|value| ["1", "on", "yes", "true"].contains(&value.to_lowercase().as_str()))
}

fn timeout(name: &str) -> Duration {
    let seconds = text(&[name]).and_then(|value| value.parse::<u32>().ok()).filter(|&seconds| seconds > 0);
    Duration::from_secs(seconds.map_or(TIMEOUT_SECONDS, u64::from))
}
