//! Decides where each node of a model runs, and runs it there.
//!
//! # Design
//!
//! - The scheduler names no back end. It learns what a device takes by asking it about each node,
//!   and what that costs by running it.
//! - For each set of input shapes, the steps are a straight line from value to value: pin, simplify,
//!   lower the precision, place, partition, compile.
//! - A prediction only nominates. A split is kept only if, timed whole, it beats every single device.
//! - Three things have three lifetimes. Devices are shared by everyone. A plan is shared by all runs
//!   of one shape. A lane, with its queues and edge buffers, serves one run at a time, of any shape.
//! - Copies between devices are steps of the plan, so the plan can say what they cost.
//! - Whatever goes wrong on a device becomes that device's answer for some nodes. Placing again then
//!   needs nothing special, and the plan shows what happened.

mod bound;
mod compare;
mod compile;
mod engine;
mod error;
mod execute;
mod explain;
mod half_range;
mod lane;
mod measure;
mod memory;
mod options;
mod partition;
mod placement;
mod plan;
mod planner;
mod profile;
mod report;
mod roster;
mod saved;
mod scheduler;
mod search;
mod stage;
mod work;
mod workers;

pub use crate::bound::{Bound, DeviceTensor, Input};
pub use crate::compare::{Case, Cause, Comparison, Difference};
pub use crate::error::{Error, Event, Refusal, Result};
pub use crate::options::{NodePattern, Options, Pin, Policy, Precision, Progress, ProgressListener};
pub use crate::profile::{NodeTime, PartitionTime, Profile};
pub use crate::report::{NodeReport, PartitionReport, Report, TimingReport, TransferReport};
pub use crate::saved::Saved;
pub use crate::scheduler::{Resident, Run, Scheduler, Statistics};
pub use crate::workers::{Pending, bytes_of};
