//! Buffers and images.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use abreast_hal::{Channel, Error, ImageType, Result};
use opencl_sys as sys;

use super::external::Ownership;
use super::{Context, Handle};

/// A buffer, a sub-buffer or an image.
pub(crate) struct Memory {
    pub(super) handle: Handle,
    /// After the handle, which may lie on it.
    pub(super) storage: Storage,
    pub bytes: usize,
    context: Arc<Context>,
}

pub(super) enum Storage {
    Driver,
    /// The application's memory. The handle is its address, and frees nothing.
    Imported(Handle),
    Shared {
        _allocation: SharedAllocation,
    },
    /// Another API's memory.
    External(Ownership),
    /// Its width, height and depth.
    Image([usize; 3]),
}

pub(super) struct SharedAllocation {
    address: Handle,
    context: Arc<Context>,
}

impl Memory {
    pub fn on_device(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: there is no host pointer.
        unsafe { Self::buffer(context, 0, bytes, ptr::null_mut(), Storage::Driver) }
    }

    pub fn on_host(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        // SAFETY: there is no host pointer.
        unsafe { Self::buffer(context, sys::CL_MEM_ALLOC_HOST_PTR, bytes, ptr::null_mut(), Storage::Driver) }
    }

    /// A buffer that lies on shared virtual memory, so that every call on buffers serves for it too.
    /// The device has that: a loader has the functions whether or not its driver does.
    pub fn shared(context: &Arc<Context>, bytes: usize) -> Result<Self> {
        let allocate = function!(context.library(), clSVMAlloc)?;
        // SAFETY: the context is alive.
        let raw = unsafe { allocate(context.handle.raw, sys::CL_MEM_READ_WRITE, bytes, 0) };
        if raw.is_null() {
            return Err(Error::OutOfMemory { requested: bytes });
        }
        let _allocation = SharedAllocation { address: Handle { raw, release: None }, context: context.clone() };
        // SAFETY: the storage keeps the allocation, which has that size.
        unsafe { Self::buffer(context, sys::CL_MEM_USE_HOST_PTR, bytes, raw, Storage::Shared { _allocation }) }
    }

    /// # Safety
    /// The memory is valid for reads and writes until the result is dropped.
    pub unsafe fn imported(context: &Arc<Context>, memory: NonNull<[u8]>) -> Result<Self> {
        let raw = memory.as_ptr().cast();
        let storage = Storage::Imported(Handle { raw, release: None });
        // SAFETY: the caller's.
        unsafe { Self::buffer(context, sys::CL_MEM_USE_HOST_PTR, memory.len(), raw, storage) }
    }

    /// # Safety
    /// If the flags take a host pointer, it covers `bytes` for as long as the result lives.
    unsafe fn buffer(
        context: &Arc<Context>,
        flags: sys::cl_mem_flags,
        bytes: usize,
        host: *mut c_void,
        storage: Storage,
    ) -> Result<Self> {
        let create = function!(context.library(), clCreateBuffer)?;
        let mut status = 0;
        // SAFETY: the caller's.
        let raw = unsafe { create(context.handle.raw, sys::CL_MEM_READ_WRITE | flags, bytes, host, &mut status) };
        check_creation("clCreateBuffer", status, bytes)?;
        Ok(Self::new(context, raw, bytes, storage))
    }

    pub fn image(context: &Arc<Context>, ty: ImageType) -> Result<Self> {
        let unsupported = || Error::Unsupported(format!("images of {} {:?} channels", ty.channels, ty.channel));
        let format = format_of(ty).filter(|format| has_format(context, format)).ok_or_else(unsupported)?;
        let (width, height) = (ty.width as usize, ty.height as usize);
        let description = sys::cl_image_desc {
            image_type: sys::CL_MEM_OBJECT_IMAGE2D,
            image_width: width,
            image_height: height,
            // SAFETY: zero, or null, is what each other field should be.
            ..unsafe { std::mem::zeroed() }
        };
        let create = function!(context.library(), clCreateImage)?;
        let (flags, mut status) = (sys::CL_MEM_READ_WRITE, 0);
        // SAFETY: there is no host pointer.
        let raw = unsafe { create(context.handle.raw, flags, &format, &description, ptr::null_mut(), &mut status) };
        check_creation("clCreateImage", status, ty.bytes())?;
        Ok(Self::new(context, raw, ty.bytes(), Storage::Image([width, height, 1])))
    }

    /// Part of a buffer, from a multiple of the device's base alignment. The caller keeps this one meanwhile.
    pub fn sub_buffer(&self, origin: usize, size: usize) -> Result<Self> {
        let region = sys::cl_buffer_region { origin, size };
        let (kind, region) = (sys::CL_BUFFER_CREATE_TYPE_REGION, (&raw const region).cast());
        // SAFETY: the description is of that kind, and the driver checks the range.
        let raw = unsafe { create!(self.context.library(), clCreateSubBuffer(self.handle.raw, 0, kind, region))? };
        Ok(Self::new(&self.context, raw, size, Storage::Driver))
    }

    pub(super) fn new(context: &Arc<Context>, raw: sys::cl_mem, bytes: usize, storage: Storage) -> Self {
        let handle = Handle { raw, release: context.library().clReleaseMemObject };
        Self { handle, storage, bytes, context: context.clone() }
    }
}

impl Drop for SharedAllocation {
    fn drop(&mut self) {
        if let Some(free) = self.context.library().clSVMFree {
            // SAFETY: it came from this context, and no command that uses it is still running.
            unsafe { free(self.context.handle.raw, self.address.raw) };
        }
    }
}

fn check_creation(call: &'static str, status: sys::cl_int, requested: usize) -> Result<()> {
    match status {
        sys::CL_OUT_OF_RESOURCES | sys::CL_INVALID_BUFFER_SIZE => Err(Error::OutOfMemory { requested }),
        _ => super::check(call, status).map_err(super::for_size(requested)),
    }
}

/// As `cl_image_format` has them: the channels' order, and their type.
fn format_of(ty: ImageType) -> Option<sys::cl_image_format> {
    let image_channel_order = match ty.channels {
        1 => sys::CL_R,
        2 => sys::CL_RG,
        _ => sys::CL_RGBA,
    };
    let image_channel_data_type = match ty.channel {
        Channel::Unorm8 => sys::CL_UNORM_INT8,
        Channel::F16 => sys::CL_HALF_FLOAT,
        Channel::F32 => sys::CL_FLOAT,
        _ => return None,
    };
    Some(sys::cl_image_format { image_channel_order, image_channel_data_type })
}

fn has_format(context: &Context, format: &sys::cl_image_format) -> bool {
    let (flags, kind) = (sys::CL_MEM_READ_WRITE, sys::CL_MEM_OBJECT_IMAGE2D);
    // SAFETY: a format is two words, and `listed` gives room for as many as it says.
    let formats = super::listed([0u32; 2], |room, place, count| unsafe {
        call!(context.library(), clGetSupportedImageFormats(context.handle.raw, flags, kind, room, place.cast(), count))
    });
    formats.is_ok_and(|formats| formats.contains(&[format.image_channel_order, format.image_channel_data_type]))
}
