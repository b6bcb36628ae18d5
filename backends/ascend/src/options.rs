//! What users may set.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use abreast_hal::Result;
use abreast_hal::backend::{BackendOption, Settings};
use serde_json::json;

/// Each `atc` starts several processes of its own, and takes gigabytes.
const DEFAULT_JOBS: usize = 2;
const DEFAULT_TIMEOUT_SECONDS: u64 = 1800;

pub struct Options {
    pub atc: PathBuf,
    pub opp: Option<PathBuf>,
    pub jobs: usize,
    pub timeout: Duration,
    pub batches: Option<Batches>,
    /// The contents of a fusion switch file, if any switch is set.
    pub fusion_switches: Option<String>,
}

impl Options {
    pub fn described() -> Vec<BackendOption> {
        vec![
            BackendOption::path_to_code("atc", "Huawei's compiler [default: atc, on the PATH]"),
            BackendOption::path_to_code("opp", "CANN's operator package [default: ASCEND_OPP_PATH]"),
            BackendOption::new("jobs", "How many compilers may run at once [default: 2]"),
            BackendOption::new("compile_timeout", "Seconds after which a compiler is killed [default: 1800]"),
            BackendOption::new("batch", "The batch sizes that share one build, as LEAST~MOST"),
            BackendOption::new("graph_fusion", "Graph fusion passes, as PASS=on,PASS=off. ALL names every pass"),
            BackendOption::new("ub_fusion", "Buffer fusion passes, as PASS=on,PASS=off. ALL names every pass"),
        ]
    }

    pub fn read(settings: &Settings) -> Result<Self> {
        let Switches(graph) = settings.option("graph_fusion")?.unwrap_or_default();
        let Switches(buffer) = settings.option("ub_fusion")?.unwrap_or_default();
        let fusion_switches = (!graph.is_empty() || !buffer.is_empty())
            .then(|| json!({ "Switch": { "GraphFusion": graph, "UBFusion": buffer } }).to_string());
        let seconds = settings.option("compile_timeout")?.map_or(DEFAULT_TIMEOUT_SECONDS, NonZeroU64::get);
        Ok(Self {
            atc: settings.option("atc")?.unwrap_or_else(|| "atc".into()),
            opp: settings.option("opp")?.or_else(|| std::env::var_os("ASCEND_OPP_PATH").map(PathBuf::from)),
            jobs: settings.option("jobs")?.map_or(DEFAULT_JOBS, NonZeroUsize::get),
            timeout: Duration::from_secs(seconds),
            batches: settings.option("batch")?,
            fusion_switches,
        })
    }
}

/// A range of batch sizes, with both its ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Batches {
    least: usize,
    most: usize,
}

impl Batches {
    pub fn contains(self, size: usize) -> bool {
        (self.least..=self.most).contains(&size)
    }
}

impl FromStr for Batches {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, &'static str> {
        match text.split_once('~').map(|(least, most)| (least.parse(), most.parse())) {
            Some((Ok(least), Ok(most))) if 0 < least && least < most => Ok(Self { least, most }),
            _ => Err("it takes two sizes in rising order, as in 1~16"),
        }
    }
}

/// As `atc` writes it.
impl fmt::Display for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}~{}", self.least, self.most)
    }
}

#[derive(Default)]
struct Switches(BTreeMap<String, String>);

impl FromStr for Switches {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let switch = |entry: &str| match entry.trim().split_once('=') {
            Some((pass, state @ ("on" | "off"))) if !pass.is_empty() => Ok((pass.to_owned(), state.to_owned())),
            _ => Err(format!("{entry:?} is not PASS=on or PASS=off")),
        };
        text.split(',').map(switch).collect::<Result<_, _>>().map(Self)
    }
}
