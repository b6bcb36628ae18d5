//! Abreast's back end for Intel's NPUs, through Level Zero's graph extension.
//!
//! # Design
//!
//! - A graph is lowered to OpenVINO IR, which the compiler inside the driver turns into a blob. OpenVINO
//!   itself is not needed: only the Level Zero loader, which is opened at run time.
//! - The NPU computes in `f16`, so it takes `f32` nodes only where the user allows that. It takes no
//!   integer arithmetic, which its compiler would narrow. Indices are checked on their way in.
//! - The extension's table only grows. Slots newer than the driver's version are never read, and each
//!   feature falls back to an older call or is left out.
//! - The calls follow the order in which Intel's own runtime makes them: each execution is one driver
//!   list with one fence, and is never submitted while it is running. The order between executions
//!   is kept here, since the NPU's queues don't promise one.
//! - The NPU shares the host's memory, so every buffer can be mapped, and copies are the host's.

mod command;
mod compiler;
mod context;
mod device;
mod driver;
mod execution;
mod graph;
mod ir;
mod lower;
mod memory;
mod native;
mod options;
mod profile;
mod queue;
mod sys;

pub use crate::driver::LevelZeroBackend;
