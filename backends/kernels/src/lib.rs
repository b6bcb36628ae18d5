//! Everything that Abreast's kernel back ends share. A back end implements [`Driver`], and
//! [`KernelDevice`] makes an [`Accelerator`](abreast_hal::backend::Accelerator) of it.
//!
//! # Design
//!
//! - A value is lazy until something needs it in memory. Elementwise operators, casts, views, gathers,
//!   padding and concatenation only grow an expression, which the next kernel evaluates as it reads
//!   or the previous one as it writes.
//! - So there are few kernels. A convolution is the matrix product of a view of its windows, and
//!   pooling, depthwise convolution and resampling are reductions of such views.
//! - Kernels are written once, in `source/`, in a dialect that is valid CUDA C, OpenCL C and GLSL.
//!   Extents and strides are arguments, so a new shape needs no new kernel.
//! - A graph is lowered once for its family of shapes. A new shape only evaluates arguments, group counts and offsets.
//! - The driver is offered each heavy [`Task`], fused and typed, before the portable kernel runs it.
//! - One tuner chooses among the methods of each [`Operation`], for ranges of sizes. No request waits for it.
//! - Convolutions leave their results channels-last, and other operators keep the layout that they find.
//! - Weights are packed and uploaded once for all shapes. Temporaries lie in the queue's arena.

mod application;
mod blob;
mod codegen;
mod command;
mod command_list;
mod compiled_graph;
mod compiler;
pub mod descriptor;
mod device;
mod driver;
mod executable;
mod expr;
mod extents;
mod fence;
mod graph;
mod kernels;
mod lower;
mod memory;
mod operation;
mod packed;
mod plan;
mod planner;
mod program;
mod relay;
mod rescaling;
pub mod staging;
mod task;
mod tuning;
mod variants;
mod view;

pub use crate::application::{ApplicationLaunch, Argument};
pub use crate::codegen::{Dialect, GlslLimits};
pub use crate::device::KernelDevice;
pub use crate::driver::{Binding, Choice, Command, Driver, Placement, Region, Source, Target, group_too_large};
pub use crate::operation::{Engine, Method, Operation, Problem};
pub use crate::packed::{PackedMatrix, ZeroPoints};
pub use crate::plan::Label;
pub use crate::planner::Planner;
pub use crate::program::{Macro, Program, Template};
pub use crate::rescaling::{Codes, Rescaling};
pub use crate::task::{
    Attention, Conv, Decode, Epilogue, GATED_RUN, Gate, LayerNorm, MatMul, NewToken, PackedMatMul, Recurrent, RmsNorm,
    Rotary, Task,
};
pub use crate::tuning::{Tuning, TuningOptions};
pub use crate::view::{StorageId, View};
