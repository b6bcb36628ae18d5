//! Memory that another API has exported, through `cl_khr_external_memory_opaque_fd`.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use abreast_hal::{ExternalMemory, Result};
use abreast_kernels::descriptor;
use opencl_sys as sys;

use super::memory::Storage;
use super::{Context, Memory, Queue, check, missing};

const ACQUIRE: &CStr = c"clEnqueueAcquireExternalMemObjectsKHR";
const RELEASE: &CStr = c"clEnqueueReleaseExternalMemObjectsKHR";

/// The signature of both.
type HandOver = unsafe extern "C" fn(
    sys::cl_command_queue,
    sys::cl_uint,
    *const sys::cl_mem,
    sys::cl_uint,
    *const sys::cl_event,
    *mut sys::cl_event,
) -> sys::cl_int;

/// The functions with which a queue takes such memory before its commands, and gives it back after them.
pub(super) struct Ownership {
    acquire: HandOver,
    release: HandOver,
}

impl Memory {
    /// # Safety
    /// `memory` describes an allocation on this device truly, and the device has the extension.
    pub unsafe fn external(context: &Arc<Context>, memory: ExternalMemory) -> Result<Self> {
        let library = context.library();
        let find = function!(library, clGetExtensionFunctionAddressForPlatform)?;
        let hand_over = |name: &CStr| {
            // SAFETY: the platform is alive, and gives null or the function of that name.
            let found = unsafe {
                std::mem::transmute::<*mut c_void, Option<HandOver>>(find(
                    context.device.platform.handle.raw,
                    name.as_ptr(),
                ))
            };
            found.ok_or_else(|| missing(&name.to_string_lossy()))
        };
        let ownership = Ownership { acquire: hand_over(ACQUIRE)?, release: hand_over(RELEASE)? };
        let (flags, bytes) = (sys::CL_MEM_READ_WRITE, memory.bytes);
        let raw = descriptor::give(memory.handle, |fd| {
            let properties = [sys::CL_EXTERNAL_MEMORY_HANDLE_OPAQUE_FD_KHR.into(), fd as sys::cl_mem_properties, 0];
            // SAFETY: the caller's, and the properties end in a zero.
            unsafe {
                create!(
                    library,
                    clCreateBufferWithProperties(
                        context.handle.raw,
                        properties.as_ptr(),
                        flags,
                        bytes,
                        ptr::null_mut()
                    )
                )
            }
        })?;
        Ok(Self::new(context, raw, bytes, Storage::External(ownership)))
    }

    pub fn is_external(&self) -> bool {
        matches!(self.storage, Storage::External(_))
    }
}

impl Queue {
    /// Lets `enqueue` use these memories. Those that are external are acquired before its commands, and released after.
    pub fn borrowing<T>(&self, memories: &[&Memory], enqueue: impl FnOnce() -> Result<T>) -> Result<T> {
        let external = memories.iter().filter(|memory| memory.is_external());
        let Some(Storage::External(ownership)) = external.clone().next().map(|memory| &memory.storage) else {
            return enqueue();
        };
        let mut handles: Vec<sys::cl_mem> = external.map(|memory| memory.handle.raw).collect();
        handles.sort_unstable();
        handles.dedup();
        // SAFETY: the handles are alive, and are all of this context's external memory.
        let hand_over = |function: HandOver| unsafe {
            function(self.handle.raw, handles.len() as u32, handles.as_ptr(), 0, ptr::null(), ptr::null_mut())
        };
        check("clEnqueueAcquireExternalMemObjectsKHR", hand_over(ownership.acquire))?;
        let outcome = enqueue();
        check("clEnqueueReleaseExternalMemObjectsKHR", hand_over(ownership.release)).and(outcome)
    }
}
