//! The context of one device.

use std::ptr;

use abreast_hal::Result;
use opencl_sys as sys;

use super::{Device, Handle, Library};

pub(crate) struct Context {
    pub(super) handle: Handle,
    pub(super) device: Device,
}

impl Context {
    pub fn new(device: &Device) -> Result<Self> {
        let library = device.library();
        let properties = [sys::CL_CONTEXT_PLATFORM, device.platform.handle.raw as sys::cl_context_properties, 0];
        // SAFETY: the properties end in a zero, and the list is this one live device.
        let raw = unsafe {
            create!(library, clCreateContext(properties.as_ptr(), 1, &device.handle.raw, None, ptr::null_mut()))?
        };
        Ok(Self { handle: Handle { raw, release: library.clReleaseContext }, device: device.clone() })
    }

    pub(super) fn library(&self) -> &'static Library {
        self.device.library()
    }
}
