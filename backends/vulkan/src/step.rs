//! Commands as Vulkan runs them, and which of them must wait for others.

use std::ops::Range;
use std::sync::Arc;

use abreast_hal::{Error, Result};
use abreast_kernels::{ApplicationLaunch, Argument, Binding, Region};
use ash::vk;

use crate::api::Pipeline;
use crate::driver::Gpu;

pub(crate) enum Step {
    Copy { from: Region<Gpu>, to: Region<Gpu> },
    Fill { to: Region<Gpu>, byte: u8 },
    Dispatch(Dispatch),
}

pub(crate) struct Dispatch {
    pub pipeline: Arc<Pipeline>,
    pub groups: [u32; 3],
    pub bindings: Vec<Binding<Gpu>>,
    /// Whole words. They are a uniform buffer if the pipeline has one more binding, and else push constants.
    pub parameters: Vec<u8>,
}

impl Step {
    /// What it uses, and whether it writes each.
    pub fn regions(&self) -> Vec<(&Region<Gpu>, bool)> {
        match self {
            Self::Copy { from, to } => vec![(from, false), (to, true)],
            Self::Fill { to, .. } => vec![(to, true)],
            Self::Dispatch(dispatch) => dispatch.bindings.iter().map(|each| (&each.region, each.writes)).collect(),
        }
    }
}

impl Dispatch {
    /// Checks what the HAL can't: that the launch is the one that the shader declares.
    pub fn of_application(launch: &ApplicationLaunch<Gpu>, limits: &vk::PhysicalDeviceLimits) -> Result<Self> {
        let (mut kinds, mut parameters) = (Vec::new(), Vec::new());
        let within = |what, requested: usize, limit: u32| match requested as u64 <= limit.into() {
            true => Ok(()),
            false => Err(Error::OverLimit { what, requested: requested as u64, limit: limit.into() }),
        };
        for argument in &launch.arguments {
            match argument {
                Argument::Buffer(binding) => {
                    within("a kernel's buffer", binding.region.len, limits.max_storage_buffer_range)?;
                    kinds.push(vk::DescriptorType::STORAGE_BUFFER);
                }
                Argument::Image(_) => kinds.push(vk::DescriptorType::STORAGE_IMAGE),
                Argument::Value(bytes) => parameters.extend(bytes),
            }
        }
        parameters.resize(parameters.len().next_multiple_of(4), 0);
        within("the size of a kernel's values", parameters.len(), limits.max_push_constants_size)?;
        let declared = &launch.kernel.interface;
        if (&declared.bindings, declared.group_size) != (&kinds, launch.group_size) {
            return Err(Error::InvalidArgument(format!(
                "the kernel declares {:?} and groups of {:?}, but was given {kinds:?} and {:?}",
                declared.bindings, declared.group_size, launch.group_size
            )));
        }
        let bindings = launch.bindings().cloned().collect();
        Ok(Self { pipeline: launch.kernel.clone(), groups: launch.groups, bindings, parameters })
    }
}

/// A use of some bytes of the memory at an address.
struct Access {
    memory: usize,
    bytes: Range<usize>,
    writes: bool,
}

impl Access {
    fn new(region: &Region<Gpu>, writes: bool) -> Self {
        Self { memory: Arc::as_ptr(&region.memory).addr(), bytes: region.offset..region.offset + region.len, writes }
    }

    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.memory == other.memory
            && self.bytes.start < other.bytes.end
            && other.bytes.start < self.bytes.end
    }
}

/// Comparing a step with more accesses than this would cost more than a barrier does.
const MAX_UNORDERED: usize = 256;

/// What the steps since the last barrier use.
#[derive(Default)]
pub(crate) struct Unordered(Vec<Access>);

impl Unordered {
    /// Adds a step, and says whether a barrier must come before it.
    pub fn add(&mut self, step: &Step) -> bool {
        self.add_accesses(step.regions().into_iter().map(|(region, writes)| Access::new(region, writes)).collect())
    }

    fn add_accesses(&mut self, accesses: Vec<Access>) -> bool {
        let conflicts = |new: &Access| self.0.iter().any(|old| old.conflicts_with(new));
        let waits = self.0.len() > MAX_UNORDERED || accesses.iter().any(conflicts);
        if waits {
            self.0.clear();
        }
        self.0.extend(accesses);
        waits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_steps_that_conflict_wait() {
        let (read, write) = (false, true);
        let steps = [
            (0, 0..8, read, false),
            (0, 0..8, read, false),
            (0, 8..16, write, false),
            (1, 8..16, write, false),
            (0, 15..17, read, true),
            (1, 8..16, write, false),
            (0, 16..20, write, true),
            (0, 19..20, write, true),
        ];
        let mut unordered = Unordered::default();
        for (number, (memory, bytes, writes, waits)) in steps.into_iter().enumerate() {
            assert_eq!(unordered.add_accesses(vec![Access { memory, bytes, writes }]), waits, "step {number}");
        }
    }
}
