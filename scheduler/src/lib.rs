//! Decides where each node of a model runs, and runs it there.
//!
//! # Design
//!
//! - The scheduler names no back end. It learns what a device takes by asking it about each node.
//! - For each set of input shapes, the steps are a straight line from value to value: pin, simplify,
//!   lower the precision, place, partition, compile.
//! - Three things have three lifetimes. Devices are shared by everyone. A plan is shared by all runs
//!   of one shape. A lane, with its queues and edge buffers, serves one run at a time, of any shape.
//! - Copies between devices are steps of the plan, so the plan can say what they cost.

mod error;
mod lane;
mod options;
mod partition;
mod placement;
mod plan;
mod report;
mod scheduler;

pub use crate::error::{Error, Refusal, Result};
pub use crate::options::{NodePattern, Options, Pin, Precision};
pub use crate::report::{NodeReport, PartitionReport, Report};
pub use crate::scheduler::{Resident, Run, Scheduler};
