//! What a queue can be told to do, and the rules that each command must meet.

use std::slice;
use std::sync::Arc;

use crate::allocation::{Access, Allocation};
use crate::error::require;
use crate::{Buffer, Device, Executable, Fence, Launch, Result};

/// One step of a [`CommandList`](crate::CommandList). What it writes may overlap nothing else that it uses,
/// except that an output may be the buffer of its [aliased input](Executable::aliased_input).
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
        if let Self::Execute { executable, inputs, outputs } = self {
            device.check_owns("an executable", executable.device())?;
            executable.check_counts(inputs.len(), outputs.len())?;
            return executable.check_buffers(inputs.iter().map(Some), outputs.iter().map(Some));
        }
        for buffer in self.reads().iter().chain(self.writes()) {
            device.check_owns("a buffer", buffer.device())?;
        }
        for (index, written) in self.writes().iter().enumerate() {
            let mut others = self.reads().iter().chain(&self.writes()[..index]);
            require!(!others.any(|other| other.overlaps(written)), "a buffer that a command writes overlaps another");
        }
        match self {
            Self::Copy { from, to } => to.check_len(from.len()),
            Self::Launch(launch) => device.check_owns("a kernel", launch.kernel().device()),
            Self::Fill { .. } | Self::Execute { .. } => Ok(()),
        }
    }
}

/// The allocations that some commands use, and whether they write them. They are sorted by
/// address, so that all threads lock them in one order.
pub(crate) struct Uses(Vec<(Arc<Allocation>, bool)>);

impl Uses {
    pub(crate) fn of(commands: &[Command]) -> Self {
        Self::of_buffers(commands.iter().flat_map(Command::reads), commands.iter().flat_map(Command::writes))
    }

    pub(crate) fn of_buffers<'a>(
        reads: impl IntoIterator<Item = &'a Buffer>,
        writes: impl IntoIterator<Item = &'a Buffer>,
    ) -> Self {
        let mut uses: Vec<_> = reads.into_iter().map(|buffer| (buffer.allocation.clone(), false)).collect();
        uses.extend(writes.into_iter().map(|buffer| (buffer.allocation.clone(), true)));
        uses.sort_by_key(|(allocation, writes)| (Arc::as_ptr(allocation), !writes));
        uses.dedup_by_key(|(allocation, _)| Arc::as_ptr(allocation));
        Self(uses)
    }

    /// Waits until nothing conflicts with the host's use of them.
    pub(crate) fn acquire(&self) -> Vec<Access<'_>> {
        self.acquire_unless(|_, _| false)
    }

    /// See [`Allocation::acquire_unless`].
    pub(crate) fn acquire_unless(&self, mut is_ordered: impl FnMut(usize, &Fence) -> bool) -> Vec<Access<'_>> {
        self.0.iter().map(|(allocation, writes)| allocation.acquire_unless(*writes, &mut is_ordered)).collect()
    }

    pub(crate) fn note(&self, fence: &Fence, queue: usize) {
        for (allocation, writes) in &self.0 {
            allocation.note_use(fence, queue, *writes);
        }
    }
}
