//! What the user decides about placement.

use std::fmt;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::DataType;
use abreast_graph::Source;
use abreast_graph::rewrite::{self, Rewrite};
use abreast_hal::{ArtifactCache, Device};
use serde::{Deserialize, Serialize};

/// Where a model may run, and how it is prepared.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// The devices to use, in order of preference.
    pub devices: Vec<Device>,
    /// The device that computes in the host's own memory.
    pub host: Device,
    /// Whether `host` takes the nodes that none of `devices` does, and a run goes on after a device fails.
    pub fallback: bool,
    /// How nodes are shared among the devices.
    pub policy: Policy,
    /// Forced placements. Of those that match a node, one by name wins over one by operator, and
    /// then the last.
    pub pins: Vec<Pin>,
    /// The precision of `f32` arithmetic.
    pub precision: Precision,
    /// What simplifies each graph before it is placed.
    pub rewrites: Vec<Arc<dyn Rewrite>>,
    /// The most bytes that the model may take on a device.
    pub memory_limits: Vec<(Device, u64)>,
    /// How long a device other than `host` may take over one partition, and how long one step of planning or one
    /// of the model's loops may take.
    pub timeout: Option<Duration>,
    /// How many passes one run may make through the model's loops.
    pub loop_limit: u64,
    /// Fixes the random operators that have no seed of their own.
    pub seed: Option<u64>,
    /// How long measuring may go on, in all.
    pub measuring_budget: Duration,
    /// How many submitted requests may wait.
    pub queue_depth: NonZeroUsize,
    /// Where measurements are kept.
    pub cache: ArtifactCache,
    /// Whatever changes the devices' speed and is not in their descriptions, such as their options.
    pub device_settings: String,
    /// Told of slow work as it goes.
    pub progress: Option<ProgressListener>,
}

impl Options {
    /// The default [`measuring_budget`](Self::measuring_budget).
    pub const MEASURING_BUDGET: Duration = Duration::from_secs(60);
    /// The default [`queue_depth`](Self::queue_depth): enough that a slow replica doesn't stall a fast one.
    pub const QUEUE_DEPTH: NonZeroUsize = NonZeroUsize::new(64).unwrap();

    /// How many bytes of inputs may wait, however deep the queue. One request may always wait.
    pub const QUEUE_BYTES: usize = 256 << 20;

    /// These devices by priority, then `host`, with no pins, the model's own precision and the standard rewrites.
    pub fn new(devices: Vec<Device>, host: Device) -> Self {
        Self {
            devices,
            host,
            fallback: true,
            policy: Policy::Priority,
            pins: Vec::new(),
            precision: Precision::Model,
            rewrites: rewrite::standard(),
            memory_limits: Vec::new(),
            timeout: None,
            loop_limit: abreast_graph::LOOP_LIMIT,
            seed: None,
            measuring_budget: Self::MEASURING_BUDGET,
            queue_depth: Self::QUEUE_DEPTH,
            cache: ArtifactCache::default(),
            device_settings: String::new(),
            progress: None,
        }
    }

    pub(crate) fn tell(&self, progress: Progress) {
        if let Some(listener) = &self.progress {
            listener(progress);
        }
    }
}

/// How nodes are shared among devices.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Policy {
    /// Each node goes to the first device that takes it. Nothing is measured.
    #[default]
    Priority,
    /// The placement with which one run finishes soonest, by measurement.
    Latency,
    /// The most runs a second, with several at once on replicas or pipeline stages, by measurement.
    Throughput,
}

/// How measuring or comparing is going.
#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    /// A step has started.
    Step {
        /// What it is, as in "timing cuda:0".
        doing: &'a str,
        /// The share of the work that is done, from 0 to 1.
        done: f64,
    },
    /// It has ended, for now.
    Done,
}

/// What is told of [`Progress`], on whichever thread does the work.
pub type ProgressListener = Arc<dyn Fn(Progress) + Send + Sync>;

/// The precision in which a model's `f32` arithmetic is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Precision {
    /// The model's own.
    #[default]
    Model,
    /// `f16` for the heavy operators, with sums in `f32`. Inputs and outputs keep their types.
    F16,
    /// The same with `bf16`, which has the range of `f32` and an eighth of the precision of `f16`.
    Bf16,
}

impl Precision {
    /// The type that the heavy operators take in place of `f32`.
    pub(crate) fn half(self) -> Option<DataType> {
        match self {
            Self::Model => None,
            Self::F16 => Some(DataType::F16),
            Self::Bf16 => Some(DataType::BF16),
        }
    }
}

/// Forces some of the model's nodes onto one device.
#[derive(Clone, Debug)]
pub struct Pin {
    /// Which nodes.
    pub nodes: NodePattern,
    /// Where they run. It need not be one of the listed devices.
    pub device: Device,
}

/// Some of the model's own nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodePattern {
    /// Those of this name.
    Name(String),
    /// Those of this ONNX operator.
    Operator(String),
}

impl NodePattern {
    /// The pattern for `nodes`, if it matches any. Plans name the parts of a node `NAME#2` and so on: such a name
    /// stands for the node.
    pub(crate) fn resolve(&self, nodes: &[Arc<Source>]) -> Option<Self> {
        let whole_node = match self {
            Self::Name(name) => name.rsplit_once('#').filter(|(_, number)| number.parse::<usize>().is_ok()),
            Self::Operator(_) => None,
        };
        let mut candidates = [self.clone()].into_iter().chain(whole_node.map(|(name, _)| Self::Name(name.into())));
        candidates.find(|pattern| nodes.iter().any(|node| pattern.matches(node)))
    }

    pub(crate) fn matches(&self, source: &Source) -> bool {
        match self {
            Self::Name(name) => source.name == *name,
            Self::Operator(operator) => source.op_type == *operator,
        }
    }
}

/// `op:TYPE` is an operator, and anything else a name.
impl From<&str> for NodePattern {
    fn from(text: &str) -> Self {
        text.strip_prefix("op:").map_or_else(|| Self::Name(text.into()), |operator| Self::Operator(operator.into()))
    }
}

impl fmt::Display for NodePattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => write!(f, "{name:?}"),
            Self::Operator(operator) => write!(f, "\"op:{}\"", operator.escape_debug()),
        }
    }
}
