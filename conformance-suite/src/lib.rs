//! Checks any accelerator, in this repository or another, against Abreast's reference.
//!
//! # Design
//!
//! - A [`Check`] is passed, failed, or unsupported with the device's reason. A device that says yes
//!   and then gets it wrong has failed.
//! - A case passes only if the device computed it: not if it was folded away, or left to the host.
//! - Every run has its outputs poisoned first and guard bytes around each tensor, so that an
//!   unwritten element or an overrun is caught even when the values come out right.
//! - A case with weights runs twice, with them as inputs and as constants, since devices pack constants.

mod check;
mod folder;
mod guarded;
mod runner;
mod tolerance;

pub use crate::check::{Check, Outcome, Part};
pub use crate::folder::{DataSet, OnnxCase};
pub use crate::runner::check_graph;
pub use crate::tolerance::Tolerance;

/// The suite's own checks.
pub fn checks() -> Vec<Check> {
    Vec::new()
}
