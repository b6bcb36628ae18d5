//! Memory and semaphores that are shared with another API.

use std::ffi::c_int;
use std::sync::Arc;

use abreast_hal::backend::RawSemaphore;
use abreast_hal::{Error, ExternalMemory, OsHandle, Result};
use abreast_kernels::descriptor;
use cudarc::driver::sys;

use super::memory::allocated;
use super::{Address, Context, Handle, Stream};

const FILE_DESCRIPTOR: sys::CUmemAllocationHandleType =
    sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

/// Physical memory that can be exported, and the addresses at which it is mapped.
#[derive(Debug)]
pub(super) struct Exportable {
    context: Arc<Context>,
    physical: sys::CUmemGenericAllocationHandle,
    /// Zero until the addresses are reserved.
    pub address: Address,
    is_mapped: bool,
    /// A multiple of the driver's granularity, which is 2 MiB.
    bytes: usize,
}

impl Exportable {
    pub fn new(context: &Arc<Context>, len: usize) -> Result<Self> {
        context.enter()?;
        let location =
            sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: context.device };
        let properties = sys::CUmemAllocationProp {
            type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
            requestedHandleTypes: FILE_DESCRIPTOR,
            location,
            // SAFETY: zero is each other field's default.
            ..unsafe { std::mem::zeroed() }
        };
        let access =
            sys::CUmemAccessDesc { location, flags: sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
        let (mut granule, mut physical) = (1, 0);
        // SAFETY: every pointer is to a local. Dropping `memory` undoes those steps that have succeeded.
        unsafe {
            let least = sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
            call!(cuMemGetAllocationGranularity(&mut granule, &properties, least))?;
            let bytes = len.checked_next_multiple_of(granule).ok_or(Error::OutOfMemory { requested: len })?;
            allocated("cuMemCreate", sys::cuMemCreate(&mut physical, bytes, &properties, 0), len)?;
            let mut memory = Self { context: context.clone(), physical, address: 0, is_mapped: false, bytes };
            allocated("cuMemAddressReserve", sys::cuMemAddressReserve(&mut memory.address, bytes, 0, 0, 0), len)?;
            allocated("cuMemMap", sys::cuMemMap(memory.address, bytes, 0, physical, 0), len)?;
            memory.is_mapped = true;
            allocated("cuMemSetAccess", sys::cuMemSetAccess(memory.address, bytes, &access, 1), len)?;
            Ok(memory)
        }
    }

    pub fn export(&self) -> Result<ExternalMemory> {
        self.context.enter()?;
        let mut exported: c_int = -1;
        // SAFETY: for this type of handle, the driver writes one new descriptor.
        let handle = unsafe {
            call!(cuMemExportToShareableHandle((&raw mut exported).cast(), self.physical, FILE_DESCRIPTOR, 0))?;
            descriptor::take(exported)?
        };
        Ok(ExternalMemory { handle, bytes: self.bytes, dedicated: false })
    }
}

impl Drop for Exportable {
    fn drop(&mut self) {
        // SAFETY: all three are ours, and whatever used the memory held it until that work had ended.
        self.context.release(|| unsafe {
            if self.is_mapped {
                call!(cuMemUnmap(self.address, self.bytes))?;
            }
            if self.address != 0 {
                call!(cuMemAddressFree(self.address, self.bytes))?;
            }
            call!(cuMemRelease(self.physical))
        });
    }
}

/// Another API's allocation, and the address at which it is mapped.
#[derive(Debug)]
pub(super) struct Foreign {
    context: Arc<Context>,
    raw: Handle<sys::CUextMemory_st>,
    /// Zero until it is mapped.
    pub address: Address,
}

impl Foreign {
    /// # Safety
    /// `memory` describes an allocation on this GPU truly.
    pub unsafe fn import(context: &Arc<Context>, memory: ExternalMemory) -> Result<Self> {
        context.enter()?;
        let size = memory.bytes as u64;
        let raw = descriptor::give(memory.handle, |fd| {
            let description = sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC {
                type_: sys::CUexternalMemoryHandleType::CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD,
                handle: sys::CUDA_EXTERNAL_MEMORY_HANDLE_DESC_st__bindgen_ty_1 { fd },
                size,
                flags: if memory.dedicated { sys::CUDA_EXTERNAL_MEMORY_DEDICATED } else { 0 },
                reserved: [0; _],
            };
            // SAFETY: the caller's.
            Handle::create(|raw| unsafe { call!(cuImportExternalMemory(raw, &description)) })
        })?;
        let mut foreign = Self { context: context.clone(), raw, address: 0 };
        let whole = sys::CUDA_EXTERNAL_MEMORY_BUFFER_DESC { offset: 0, size, flags: 0, reserved: [0; _] };
        // SAFETY: the handle is alive, and the range is the allocation's.
        unsafe { call!(cuExternalMemoryGetMappedBuffer(&mut foreign.address, foreign.raw.0, &whole))? };
        Ok(foreign)
    }
}

impl Drop for Foreign {
    fn drop(&mut self) {
        // SAFETY: both are ours, and whatever used the memory held it until that work had ended.
        self.context.release(|| unsafe {
            if self.address != 0 {
                call!(cuMemFree_v2(self.address))?;
            }
            call!(cuDestroyExternalMemory(self.raw.0))
        });
    }
}

/// Another API's timeline semaphore. CUDA can't make one.
pub(crate) struct Semaphore {
    context: Arc<Context>,
    raw: Handle<sys::CUextSemaphore_st>,
}

impl Semaphore {
    /// # Safety
    /// The handle is of a timeline semaphore on this GPU.
    pub unsafe fn import(context: &Arc<Context>, handle: OsHandle) -> Result<Self> {
        context.enter()?;
        let raw = descriptor::give(handle, |fd| {
            let description = sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC {
                type_: sys::CUexternalSemaphoreHandleType::CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD,
                handle: sys::CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC_st__bindgen_ty_1 { fd },
                flags: 0,
                reserved: [0; _],
            };
            // SAFETY: the caller's.
            Handle::create(|raw| unsafe { call!(cuImportExternalSemaphore(raw, &description)) })
        })?;
        Ok(Self { context: context.clone(), raw })
    }

    /// Holds the stream's later work until the semaphore has reached `value`.
    pub fn wait_on(&self, stream: &Stream, value: u64) -> Result<()> {
        // SAFETY: zero is each field's default. Both handles are alive, and `hal` drops the stream first.
        unsafe {
            let mut wait: sys::CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS = std::mem::zeroed();
            wait.params.fence.value = value;
            call!(cuWaitExternalSemaphoresAsync(&self.raw.0, &wait, 1, stream.raw.0))
        }
    }

    /// Sets the semaphore to `value` after the stream's work so far.
    pub fn signal_on(&self, stream: &Stream, value: u64) -> Result<()> {
        // SAFETY: as in `wait_on`.
        unsafe {
            let mut signal: sys::CUDA_EXTERNAL_SEMAPHORE_SIGNAL_PARAMS = std::mem::zeroed();
            signal.params.fence.value = value;
            call!(cuSignalExternalSemaphoresAsync(&self.raw.0, &signal, 1, stream.raw.0))
        }
    }
}

impl RawSemaphore for Semaphore {
    fn export(&self) -> Result<OsHandle> {
        Err(Error::Unsupported("exporting semaphores".into()))
    }

    fn raise(&self, _value: u64) -> Result<()> {
        Err(Error::Unsupported("signalling a semaphore from the host".into()))
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        // SAFETY: the queues that used it have been dropped, and they waited for their work.
        self.context.release(|| unsafe { call!(cuDestroyExternalSemaphore(self.raw.0)) });
    }
}
