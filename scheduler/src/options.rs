//! What the user decides about placement.

use std::fmt;
use std::sync::Arc;

use abreast_graph::Source;
use abreast_graph::rewrite::{self, Rewrite};
use abreast_hal::Device;

/// Where a model may run, and how it is prepared.
#[derive(Clone)]
#[non_exhaustive]
pub struct Options {
    /// Each node goes to the first of these that takes it.
    pub devices: Vec<Device>,
    /// The device that computes in the host's own memory.
    pub host: Device,
    /// Whether `host` takes the nodes that none of `devices` does.
    pub fallback: bool,
    /// Forced placements. Of those that match a node, one by name wins over one by operator, and
    /// then the last.
    pub pins: Vec<Pin>,
    /// The precision of `f32` arithmetic.
    pub precision: Precision,
    /// What simplifies each graph before it is placed.
    pub rewrites: Vec<Arc<dyn Rewrite>>,
}

impl Options {
    /// These devices, then `host`, with no pins, the model's own precision and the standard rewrites.
    pub fn new(devices: Vec<Device>, host: Device) -> Self {
        Self {
            devices,
            host,
            fallback: true,
            pins: Vec::new(),
            precision: Precision::Model,
            rewrites: rewrite::standard(),
        }
    }
}

/// The precision in which a model's `f32` arithmetic is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// The model's own.
    #[default]
    Model,
    /// `f16` for the heavy operators, with sums in `f32`. Inputs and outputs keep their types.
    F16,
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NodePattern {
    /// Those of this name.
    Name(String),
    /// Those of this ONNX operator.
    Operator(String),
}

impl NodePattern {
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
