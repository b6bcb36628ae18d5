//! What a queue can be told to do, and the rules that each command must meet.

use std::slice;
use std::sync::Arc;

use abreast_graph::TensorType;

use crate::buffer::{Access, Allocation};
use crate::error::require;
use crate::{Buffer, Device, Executable, Fence, Launch, Result};

/// One step of a [`CommandList`](crate::CommandList). What it writes may overlap nothing else that it uses.
#[derive(Clone, Debug)]
pub enum Command {
    /// Copies between two buffers of one size.
    Copy {
        /// What is read.
        from: Buffer,
        /// What is written.
        to: Buffer,
    },
    /// Sets every byte of a buffer.
    Fill {
        /// What is written.
        to: Buffer,
        /// The value.
        byte: u8,
    },
    /// Runs a compiled graph. Each buffer has its tensor's size, and starts at a multiple of its element's.
    Execute {
        /// The graph.
        executable: Executable,
        /// One buffer for each of its inputs.
        inputs: Vec<Buffer>,
        /// One buffer for each of its outputs.
        outputs: Vec<Buffer>,
    },
    /// Runs one of the application's own kernels.
    Launch(Launch),
}

impl Command {
    fn reads(&self) -> &[Buffer] {
        match self {
            Self::Copy { from, .. } => slice::from_ref(from),
            Self::Fill { .. } => &[],
            Self::Execute { inputs, .. } => inputs,
            Self::Launch(launch) => &launch.reads,
        }
    }

    fn writes(&self) -> &[Buffer] {
        match self {
            Self::Copy { to, .. } | Self::Fill { to, .. } => slice::from_ref(to),
            Self::Execute { outputs, .. } => outputs,
            Self::Launch(launch) => &launch.writes,
        }
    }

    pub(crate) fn has_effect(&self) -> bool {
        match self {
            Self::Launch(launch) => !launch.groups().contains(&0),
            _ => self.writes().iter().any(|buffer| !buffer.is_empty()),
        }
    }

    /// Whether both run one executable, whatever their buffers.
    pub(crate) fn executes_the_same(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Execute { executable: a, .. }, Self::Execute { executable: b, .. }) if a == b)
    }

    pub(crate) fn validate(&self, device: &Device) -> Result<()> {
        for buffer in self.reads().iter().chain(self.writes()) {
            device.check_owns("a buffer", buffer.device())?;
        }
        for (index, written) in self.writes().iter().enumerate() {
            let mut others = self.reads().iter().chain(&self.writes()[..index]);
            require!(!others.any(|other| other.overlaps(written)), "a buffer that a command writes overlaps another");
        }
        match self {
            Self::Copy { from, to } => to.check_len(from.len()),
            Self::Fill { .. } => Ok(()),
            Self::Launch(launch) => device.check_owns("a kernel", launch.kernel().device()),
            Self::Execute { executable, inputs, outputs } => {
                device.check_owns("an executable", executable.device())?;
                check_arguments("input", executable.inputs(), inputs)?;
                check_arguments("output", executable.outputs(), outputs)
            }
        }
    }
}

fn check_arguments(role: &str, types: &[TensorType], buffers: &[Buffer]) -> Result<()> {
    require!(types.len() == buffers.len(), "the executable has {} {role}s, not {}", types.len(), buffers.len());
    for (index, (ty, buffer)) in types.iter().zip(buffers).enumerate() {
        require!(buffer.len() == ty.bytes(), "{role} {index} is {ty}, of {} bytes, not {}", ty.bytes(), buffer.len());
        let aligned = buffer.offset().is_multiple_of(ty.dtype.size());
        require!(aligned, "{role} {index} is {ty}, which can't start at byte {}", buffer.offset());
    }
    Ok(())
}

/// The allocations that some commands use, and whether they write them. They are sorted by
/// address, so that all threads lock them in one order.
pub(crate) struct Uses(Vec<(Arc<Allocation>, bool)>);

impl Uses {
    pub(crate) fn of(commands: &[Command]) -> Self {
        let mut uses = Vec::new();
        for command in commands {
            uses.extend(command.reads().iter().map(|buffer| (buffer.allocation.clone(), false)));
            uses.extend(command.writes().iter().map(|buffer| (buffer.allocation.clone(), true)));
        }
        uses.sort_by_key(|(allocation, writes)| (Arc::as_ptr(allocation), !writes));
        uses.dedup_by_key(|(allocation, _)| Arc::as_ptr(allocation));
        Self(uses)
    }

    pub(crate) fn acquire(&self, queue: Option<usize>) -> Vec<Access<'_>> {
        self.0.iter().map(|(allocation, writes)| allocation.acquire(*writes, queue)).collect()
    }

    pub(crate) fn note(&self, fence: &Fence, queue: usize) {
        for (allocation, writes) in &self.0 {
            allocation.note_use(fence, queue, *writes);
        }
    }
}
