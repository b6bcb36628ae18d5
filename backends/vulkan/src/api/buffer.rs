//! Buffers: cut from the allocator's blocks, or over the application's own memory.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{mem, slice};

use abreast_hal::{Error, Result};
use ash::vk;
use gpu_allocator::MemoryLocation;
use gpu_allocator::vulkan::Allocation;

use super::external::SharedAllocation;
use super::{Adapter, Context, failed, failed_to_allocate};

/// What `abreast-kernels` assumes of every allocation.
const ALIGNMENT: u64 = 256;

const HOST_ALLOCATION: vk::ExternalMemoryHandleTypeFlags = vk::ExternalMemoryHandleTypeFlags::HOST_ALLOCATION_EXT;

/// Where a buffer's memory lies.
#[derive(Clone, Copy)]
pub(crate) enum Location {
    /// On the device. The host reaches it only if the two share their memory.
    Device,
    /// In the host's cached memory.
    Host,
    /// Where the host can write it, and the device reads it quickly.
    Constants,
}

pub(super) enum Backing {
    None,
    Allocated(Allocation),
    Imported(vk::DeviceMemory),
    Shared(SharedAllocation),
}

pub(crate) struct Buffer {
    pub(super) raw: vk::Buffer,
    len: usize,
    pub(super) backing: Backing,
    /// Its bytes, if the host can reach them with no flush.
    host: Option<NonNull<u8>>,
    pub(super) context: Arc<Context>,
}

// SAFETY: the pointer is to memory that the buffer holds, and the HAL orders all access to it.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

impl Buffer {
    pub fn new(context: &Arc<Context>, len: usize, location: Location) -> Result<Self> {
        let (mut buffer, mut requirements) = Self::unbound(context, len, None)?;
        requirements.alignment = requirements.alignment.max(ALIGNMENT);
        let location = match location {
            Location::Device => MemoryLocation::GpuOnly,
            Location::Host => MemoryLocation::GpuToCpu,
            Location::Constants => MemoryLocation::CpuToGpu,
        };
        let allocation = context.allocate(requirements, location, true)?;
        // The host reads uncached memory far more slowly than the device copies it.
        let mut wanted = vk::MemoryPropertyFlags::HOST_COHERENT;
        if location == MemoryLocation::GpuOnly {
            wanted |= vk::MemoryPropertyFlags::HOST_CACHED;
        }
        buffer.host =
            allocation.mapped_ptr().filter(|_| allocation.memory_properties().contains(wanted)).map(NonNull::cast);
        // SAFETY: the handle is only bound to this buffer, at the allocation's own offset.
        let (memory, offset) = (unsafe { allocation.memory() }, allocation.offset());
        buffer.backing = Backing::Allocated(allocation);
        buffer.bound(memory, offset)
    }

    /// # Safety
    /// The memory is aligned as the device asks, and is valid until the buffer is dropped.
    pub unsafe fn import(context: &Arc<Context>, host: NonNull<[u8]>) -> Result<Self> {
        let adapter = &context.adapter;
        if !adapter.has(ash::ext::external_memory_host::NAME) {
            return Err(Error::Unsupported("imported host memory".into()));
        }
        let (mut buffer, requirements) = Self::unbound(context, host.len(), Some(HOST_ALLOCATION))?;
        let extension = ash::ext::external_memory_host::Device::new(&adapter.instance.raw, &context.raw);
        let (start, mut offered) = (host.as_ptr().cast(), vk::MemoryHostPointerPropertiesEXT::default());
        // SAFETY: the extension is on, and the caller vouches for the pointer.
        unsafe {
            (extension.fp().get_memory_host_pointer_properties_ext)(
                context.raw.handle(),
                HOST_ALLOCATION,
                start,
                &mut offered,
            )
        }
        .result()
        .map_err(failed("vkGetMemoryHostPointerPropertiesEXT"))?;

        let suits = |&(index, ty): &(u32, &vk::MemoryType)| {
            (offered.memory_type_bits & requirements.memory_type_bits) >> index & 1 == 1
                && ty.property_flags.contains(vk::MemoryPropertyFlags::HOST_COHERENT)
                && requirements.size <= host.len() as u64
        };
        let (memory_type, _) = (0..)
            .zip(adapter.memory.memory_types_as_slice())
            .find(suits)
            .ok_or_else(|| Error::Unsupported("importing this kind of host memory".into()))?;
        let mut source = vk::ImportMemoryHostPointerInfoEXT::default().handle_type(HOST_ALLOCATION).host_pointer(start);
        let mut addressed = vk::MemoryAllocateFlagsInfo::default().flags(vk::MemoryAllocateFlags::DEVICE_ADDRESS);
        let mut info = vk::MemoryAllocateInfo::default()
            .allocation_size(host.len() as u64)
            .memory_type_index(memory_type)
            .push_next(&mut source);
        if adapter.uses_addresses() {
            info = info.push_next(&mut addressed);
        }
        // SAFETY: as above.
        let memory = unsafe { context.raw.allocate_memory(&info, None) }
            .map_err(failed_to_allocate("vkAllocateMemory", host.len()))?;
        (buffer.backing, buffer.host) = (Backing::Imported(memory), Some(host.cast()));
        buffer.bound(memory, 0)
    }

    /// What every buffer may be used for.
    pub(super) fn usage(adapter: &Adapter) -> vk::BufferUsageFlags {
        let usage = vk::BufferUsageFlags::STORAGE_BUFFER
            | vk::BufferUsageFlags::UNIFORM_BUFFER
            | vk::BufferUsageFlags::TRANSFER_SRC
            | vk::BufferUsageFlags::TRANSFER_DST;
        if adapter.uses_addresses() { usage | vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS } else { usage }
    }

    /// `handle_type` is that of its memory, if that will be imported or exported.
    pub(super) fn unbound(
        context: &Arc<Context>,
        len: usize,
        handle_type: Option<vk::ExternalMemoryHandleTypeFlags>,
    ) -> Result<(Self, vk::MemoryRequirements)> {
        let (requested, limit) = (len as u64, context.adapter.max_allocation_bytes());
        if requested > limit {
            return Err(Error::OverLimit { what: "a buffer size", requested, limit });
        }
        let mut external = vk::ExternalMemoryBufferCreateInfo::default().handle_types(handle_type.unwrap_or_default());
        let mut info = vk::BufferCreateInfo::default().size(requested).usage(Self::usage(&context.adapter));
        if handle_type.is_some() {
            info = info.push_next(&mut external);
        }
        // SAFETY: the device is live, and the size is within its limit.
        let raw =
            unsafe { context.raw.create_buffer(&info, None) }.map_err(failed_to_allocate("vkCreateBuffer", len))?;
        // SAFETY: the buffer is live.
        let requirements = unsafe { context.raw.get_buffer_memory_requirements(raw) };
        Ok((Self { raw, len, backing: Backing::None, host: None, context: context.clone() }, requirements))
    }

    pub(super) fn bound(self, memory: vk::DeviceMemory, offset: u64) -> Result<Self> {
        // SAFETY: the memory is this buffer's backing, which meets its requirements.
        unsafe { self.context.raw.bind_buffer_memory(self.raw, memory, offset) }
            .map_err(failed_to_allocate("vkBindBufferMemory", self.len))?;
        Ok(self)
    }

    /// Where kernels find it, if buffers have addresses.
    pub fn address(&self) -> Option<u64> {
        let info = vk::BufferDeviceAddressInfo::default().buffer(self.raw);
        // SAFETY: on such a device every buffer is made to have one.
        self.context.adapter.uses_addresses().then(|| unsafe { self.context.raw.get_buffer_device_address(&info) })
    }

    pub fn bytes(&self) -> usize {
        self.len
    }

    pub fn is_mapped(&self) -> bool {
        self.host.is_some()
    }

    fn start_of(&self, offset: usize, len: usize) -> Result<*mut u8> {
        let host = self.host.ok_or_else(|| Error::Unsupported("mapping a buffer in the device's own memory".into()))?;
        match offset.checked_add(len).is_some_and(|end| end <= self.len) {
            true => Ok(host.as_ptr().wrapping_add(offset)),
            false => Err(Error::InvalidArgument("a range is outside its buffer".into())),
        }
    }

    /// Calls `visit` with some of the bytes, which nothing is writing.
    pub fn map(&self, offset: usize, len: usize, visit: impl FnOnce(&[u8])) -> Result<()> {
        // SAFETY: the range is inside coherent mapped memory, and the HAL orders all access to it.
        visit(unsafe { slice::from_raw_parts(self.start_of(offset, len)?, len) });
        Ok(())
    }

    /// Calls `visit` with some of the bytes, which nothing else is using.
    pub fn map_mut(&self, offset: usize, len: usize, visit: impl FnOnce(&mut [u8])) -> Result<()> {
        // SAFETY: as in `map`.
        visit(unsafe { slice::from_raw_parts_mut(self.start_of(offset, len)?, len) });
        Ok(())
    }

    /// Copies into mapped memory.
    pub fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        // SAFETY: as in `map`. The two may overlap if the memory is the application's.
        unsafe { ptr::copy(data.as_ptr(), self.start_of(offset, data.len())?, data.len()) };
        Ok(())
    }

    /// Copies out of mapped memory.
    pub fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        unsafe { ptr::copy(self.start_of(offset, data.len())?, data.as_mut_ptr(), data.len()) };
        Ok(())
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: whatever records a use of the buffer holds it until that use has ended.
        unsafe { self.context.raw.destroy_buffer(self.raw, None) };
        match mem::replace(&mut self.backing, Backing::None) {
            Backing::None => {}
            Backing::Allocated(allocation) => self.context.free(allocation),
            // SAFETY: only the buffer used it.
            Backing::Imported(memory) | Backing::Shared(SharedAllocation { raw: memory, .. }) => unsafe {
                self.context.raw.free_memory(memory, None)
            },
        }
    }
}
