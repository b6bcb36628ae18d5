//! The layer between Abreast and an accelerator.
//!
//! # Design
//!
//! - There are two sides. A back end implements the object-safe traits in [`backend`]. Applications
//!   and the scheduler use the handles at this crate's root: [`Device`], [`Buffer`], [`Executable`],
//!   [`Queue`], [`CommandList`] and [`Fence`].
//! - The handles check sizes, ownership and overlap, and order every access to a buffer, once for all
//!   back ends. So a back end never sees a bad argument or a race.
//! - A device sees only graphs of concrete shapes. It says which nodes it takes, with a reason for each
//!   that it doesn't, and compiles graphs of those. A new input shape is a new graph, so compiling must
//!   be cheap: [`WeightCache`] and [`ArtifactCache`] keep what doesn't depend on the shape.
//! - Tensors in buffers are dense and row-major. Inside an executable, layout is the back end's affair.
//! - Work is recorded once and submitted many times. A failure in a run arrives through its fence.
//! - Only two of the handles' calls are `unsafe`: [`Kernel::launch`] and [`Device::import_host`].
//! - A back end may also be a shared library: see [`plugin`].

pub mod arena;
mod artifact_cache;
pub mod backend;
mod buffer;
mod caveat;
mod command;
mod device;
mod error;
mod executable;
mod fence;
mod id;
mod image;
mod import;
mod info;
mod interrupt;
mod kernel;
mod parallel;
pub mod plugin;
mod queue;
mod selector;
mod settings;
mod split;
mod support;
mod weight_cache;

pub use crate::artifact_cache::{ArtifactCache, CacheUsage};
pub use crate::buffer::{Buffer, MemoryKind};
pub use crate::caveat::Caveat;
pub use crate::command::Command;
pub use crate::device::Device;
pub use crate::error::{Error, Result};
pub use crate::executable::{Executable, StepTime};
pub use crate::fence::Fence;
pub use crate::id::DeviceId;
pub use crate::image::{Channel, Image, ImageType};
pub use crate::info::{Aspect, CacheKind, CompileStatistics, DeviceInfo, DeviceKind, ImageLimits, VectorWidths};
pub use crate::interrupt::{ExitGuard, clean_up_for_exit};
pub use crate::kernel::{Argument, Kernel, Language, Launch};
pub use crate::parallel::{in_parallel, try_in_parallel};
pub use crate::queue::{CommandList, Queue};
pub use crate::selector::Selector;
pub use crate::split::{Affinity, Split};
pub use crate::support::Support;
pub use crate::weight_cache::WeightCache;
