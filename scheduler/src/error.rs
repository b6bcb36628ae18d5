//! Why a model could not be placed or run.

use std::fmt::Write;

use abreast_hal::DeviceId;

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
    /// Tensors can't stay on their devices, since the host must see some of them in every run.
    #[error("the model's shapes or branches depend on its data, so it can't run with its tensors resident")]
    NotResident,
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
