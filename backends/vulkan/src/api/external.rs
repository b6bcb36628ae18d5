//! Memory that is shared with another API, or another logical device, through opaque file descriptors.

use std::sync::Arc;

use abreast_hal::{Error, ExternalMemory, Result};
use abreast_kernels::descriptor;
use ash::khr::{external_memory_fd, external_semaphore_fd};
use ash::vk;

use super::buffer::Backing;
use super::{Adapter, Buffer, Context, failed, failed_to_allocate};

const OPAQUE_FD: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::OPAQUE_FD;

/// An allocation of one buffer's own, which others may be using too.
pub(super) struct SharedAllocation {
    pub raw: vk::DeviceMemory,
    bytes: usize,
    dedicated: bool,
}

impl Adapter {
    /// What the device can do with descriptors for its buffers' memory.
    pub fn memory_sharing(&self) -> vk::ExternalMemoryFeatureFlags {
        let mut answer = vk::ExternalBufferProperties::default();
        if descriptor::ARE_AVAILABLE && self.has(external_memory_fd::NAME) {
            let info =
                vk::PhysicalDeviceExternalBufferInfo::default().usage(Buffer::usage(self)).handle_type(OPAQUE_FD);
            // SAFETY: the device is live, and the query is part of Vulkan 1.1.
            unsafe { self.instance.raw.get_physical_device_external_buffer_properties(self.raw, &info, &mut answer) };
        }
        answer.external_memory_properties.external_memory_features
    }

    /// What the device can do with descriptors for timeline semaphores.
    pub fn semaphore_sharing(&self) -> vk::ExternalSemaphoreFeatureFlags {
        let mut answer = vk::ExternalSemaphoreProperties::default();
        if descriptor::ARE_AVAILABLE && self.has(external_semaphore_fd::NAME) {
            let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
            let info = vk::PhysicalDeviceExternalSemaphoreInfo::default()
                .handle_type(vk::ExternalSemaphoreHandleTypeFlags::OPAQUE_FD)
                .push_next(&mut kind);
            // SAFETY: as in `memory_sharing`.
            unsafe {
                self.instance.raw.get_physical_device_external_semaphore_properties(self.raw, &info, &mut answer)
            };
        }
        answer.external_semaphore_features
    }
}

/// The device has the matching part of [`Adapter::memory_sharing`] wherever these are called.
impl Buffer {
    pub fn exportable(context: &Arc<Context>, len: usize) -> Result<Self> {
        let (mut buffer, requirements) = Self::unbound(context, len, Some(OPAQUE_FD))?;
        let dedicated = context.adapter.memory_sharing().contains(vk::ExternalMemoryFeatureFlags::DEDICATED_ONLY);
        let mut export = vk::ExportMemoryAllocateInfo::default().handle_types(OPAQUE_FD);
        // SAFETY: the device exports such memory.
        let raw = unsafe { buffer.allocate_shared(context, requirements, dedicated, &mut export) }?;
        buffer.backing = Backing::Shared(SharedAllocation { raw, bytes: requirements.size as usize, dedicated });
        buffer.bound(raw, 0)
    }

    /// # Safety
    /// `memory` describes an allocation on this device truly.
    pub unsafe fn import_memory(context: &Arc<Context>, memory: ExternalMemory, len: usize) -> Result<Self> {
        let ExternalMemory { handle, bytes, dedicated } = memory;
        let (mut buffer, mut requirements) = Self::unbound(context, len, Some(OPAQUE_FD))?;
        if requirements.size > bytes as u64 {
            let needed = requirements.size;
            return Err(Error::InvalidArgument(format!("a buffer of {len} bytes needs {needed}, not {bytes}")));
        }
        requirements.size = bytes as u64;
        let raw = descriptor::give(handle, |fd| {
            let mut import = vk::ImportMemoryFdInfoKHR::default().handle_type(OPAQUE_FD).fd(fd);
            // SAFETY: the caller's.
            unsafe { buffer.allocate_shared(context, requirements, dedicated, &mut import) }
        })?;
        buffer.backing = Backing::Shared(SharedAllocation { raw, bytes, dedicated });
        buffer.bound(raw, 0)
    }

    /// Both sides must use one memory type, and an opaque descriptor doesn't say which. This takes the first that is
    /// local to the device, as the specification's own way of choosing does.
    ///
    /// # Safety
    /// `sharing` is valid for this device and this size.
    unsafe fn allocate_shared(
        &self,
        context: &Context,
        requirements: vk::MemoryRequirements,
        dedicated: bool,
        sharing: &mut impl vk::ExtendsMemoryAllocateInfo,
    ) -> Result<vk::DeviceMemory> {
        let suits = |&(index, ty): &(u32, &vk::MemoryType)| {
            requirements.memory_type_bits >> index & 1 == 1
                && ty.property_flags.contains(vk::MemoryPropertyFlags::DEVICE_LOCAL)
        };
        let (memory_type, _) = (0..)
            .zip(context.adapter.memory.memory_types_as_slice())
            .find(suits)
            .ok_or_else(|| Error::Unsupported("sharing its own memory".into()))?;
        let mut addressed = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut owner = vk::MemoryDedicatedAllocateInfo::default().buffer(self.raw);
        let mut info = vk::MemoryAllocateInfo::default()
            .allocation_size(requirements.size)
            .memory_type_index(memory_type)
            .push_next(sharing);
        if context.adapter.uses_addresses() {
            info = info.push_next(&mut addressed);
        }
        if dedicated {
            info = info.push_next(&mut owner);
        }
        // SAFETY: the caller's, and the chained structures outlive the call.
        unsafe { context.raw.allocate_memory(&info, None) }
            .map_err(failed_to_allocate("vkAllocateMemory", requirements.size as usize))
    }

    /// A new descriptor for a buffer that [`exportable`](Self::exportable) made.
    pub fn export(&self) -> Result<ExternalMemory> {
        let Backing::Shared(SharedAllocation { raw, bytes, dedicated }) = self.backing else {
            return Err(Error::InvalidArgument("the buffer was not made to be exported".into()));
        };
        let extension = external_memory_fd::Device::new(&self.context.adapter.instance.raw, &self.context.raw);
        let info = vk::MemoryGetFdInfoKHR::default().memory(raw).handle_type(OPAQUE_FD);
        // SAFETY: the memory was allocated for this type of handle, and the descriptor is a new one.
        let handle = unsafe { descriptor::take(extension.get_memory_fd(&info).map_err(failed("vkGetMemoryFdKHR"))?) }?;
        Ok(ExternalMemory { handle, bytes, dedicated })
    }

    /// Whether commands must [borrow](super::Encoder::borrowing) it.
    pub fn is_shared(&self) -> bool {
        matches!(self.backing, Backing::Shared(_))
    }
}
