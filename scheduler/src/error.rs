//! Why a model could not be placed or run.

use std::fmt::{self, Write};

use abreast_hal::DeviceId;
use serde::Serialize;

use crate::NodePattern;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to place or to run a model.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A fault in the model or its inputs.
    #[error(transparent)]
    Graph(#[from] abreast_graph::Error),
    /// A device failed.
    #[error("{device}: {cause}")]
    Device {
        /// Which.
        device: DeviceId,
        /// How.
        cause: abreast_hal::Error,
    },
    /// No device that may run these nodes takes them.
    #[error("{}", list_refusals(.0))]
    Unplaced(Vec<Refusal>),
    /// A pin names no node of the model.
    #[error("the pin {0} matches no node of the model; `abreast plan` lists the nodes")]
    UnmatchedPin(NodePattern),
    /// Under [`Precision::F16`](crate::Precision::F16), a tensor of this run does not fit `f16`.
    #[error("{tensor} {}; run the model in its own precision", describe_overflow(*.magnitude))]
    HalfRange {
        /// Which, as in `input "price"`.
        tensor: String,
        /// Its greatest absolute value, if that is the fault.
        magnitude: Option<f64>,
    },
    /// An input, or a part of a [`State`](crate::State), was only on a device that has been lost.
    #[error("{tensor} was on {device}, which has been lost: give it again, or reset the state that held it")]
    Lost {
        /// Which, as in `input "state"`.
        tensor: String,
        /// Where it was.
        device: DeviceId,
    },
    /// One device's queue can't run the model, since it is split.
    #[error("the model is split over {0} partitions, so the host must run it: use `run`")]
    Split(usize),
    /// A thread could not be started, or ended before its work did.
    #[error("a thread failed: {0}")]
    Thread(String),
}

/// A device's failure, from which a run recovered by placing its nodes again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Which device.
    pub device: DeviceId,
    /// How it failed.
    pub cause: String,
    /// Whether the session has stopped using it, and not only for these shapes.
    pub lost: bool,
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed, and its nodes were placed again: {}", self.device, self.cause)
    }
}

/// A node that has nowhere to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The node's name and operator.
    pub node: String,
    /// Whether a pin left it one device only.
    pub pinned: bool,
    /// What each device that may run it said.
    pub reasons: Vec<(DeviceId, String)>,
}

fn describe_overflow(magnitude: Option<f64>) -> String {
    match magnitude {
        Some(magnitude) => format!("reaches {magnitude:.3e}, and f16 holds no more than 65504"),
        None => "is not finite in f16, though it is in float32".into(),
    }
}

fn list_refusals(refusals: &[Refusal]) -> String {
    let mut text = String::from("no device that may run these nodes takes them:");
    for refusal in refusals {
        let reasons: Vec<_> = refusal.reasons.iter().map(|(device, reason)| format!("{device}: {reason}")).collect();
        let pinned = if refusal.pinned { ", pinned" } else { "" };
        let _ = write!(text, "\n  {}{pinned}: {}", refusal.node, reasons.join("; "));
    }
    if refusals.iter().any(|refusal| !refusal.pinned) {
        text.push_str("\nAllow falling back to the CPU, or name another device.");
    }
    text
}

/// Names the device in its failures. A fault in the data is the same error wherever it is found.
pub(crate) fn on(device: &abreast_hal::Device) -> impl Fn(abreast_hal::Error) -> Error + '_ {
    |cause| match cause {
        abreast_hal::Error::Graph(cause) => Error::Graph(cause),
        cause => Error::Device { device: device.id().clone(), cause },
    }
}
