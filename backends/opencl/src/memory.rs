//! Buffers, and the host's access to them.

#![allow(unsafe_code)]

use std::ptr;

use abreast_hal::{Error, Result};
use abreast_kernels::Placement;
use opencl3::command_queue::{CommandQueue, enqueue_write_buffer};
use opencl3::context::Context;
use opencl3::error_codes::{
    CL_INVALID_BUFFER_SIZE, CL_MEM_OBJECT_ALLOCATION_FAILURE, CL_OUT_OF_HOST_MEMORY, CL_OUT_OF_RESOURCES, ClError,
};
use opencl3::event::Event;
use opencl3::memory::{Buffer, CL_MEM_ALLOC_HOST_PTR, CL_MEM_READ_WRITE, ClMem};
use opencl3::types::{CL_BLOCKING, cl_mem};

use crate::error::failed;

pub(crate) struct Memory {
    buffer: Buffer<u8>,
    bytes: usize,
}

/// Many drivers allocate at first use, so any call on a buffer may find that there is no room for it.
fn failure(call: &'static str, requested: usize, status: ClError) -> Error {
    match status.0 {
        CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_HOST_MEMORY | CL_INVALID_BUFFER_SIZE => {
            Error::OutOfMemory { requested }
        }
        CL_OUT_OF_RESOURCES if call == "clCreateBuffer" => Error::OutOfMemory { requested },
        _ => failed(call)(status),
    }
}

impl Memory {
    pub fn new(context: &Context, bytes: usize, placement: Placement) -> Result<Self> {
        let flags = CL_MEM_READ_WRITE | if placement == Placement::Host { CL_MEM_ALLOC_HOST_PTR } else { 0 };
        // SAFETY: these flags take no host pointer.
        let buffer = unsafe { Buffer::create(context, flags, bytes, ptr::null_mut()) };
        Ok(Self { buffer: buffer.map_err(|status| failure("clCreateBuffer", bytes, status))?, bytes })
    }

    pub fn handle(&self) -> cl_mem {
        self.buffer.get()
    }

    pub fn write(&self, queue: &CommandQueue, offset: usize, data: &[u8]) -> Result<()> {
        let (source, no_events) = (data.as_ptr().cast(), ptr::null());
        // SAFETY: the call blocks until it has read `data`, and the driver checks the range.
        let event = unsafe {
            enqueue_write_buffer(queue.get(), self.handle(), CL_BLOCKING, offset, data.len(), source, 0, no_events)
        };
        // A blocking write may return before other queues can see it.
        let done = event.map_err(ClError).and_then(|event| Event::new(event).wait());
        done.map_err(|status| failure("clEnqueueWriteBuffer", self.bytes, status))
    }

    pub fn read(&self, queue: &CommandQueue, offset: usize, data: &mut [u8]) -> Result<()> {
        // SAFETY: the call blocks until it has filled `data`, and the driver checks the range.
        let event = unsafe { queue.enqueue_read_buffer(&self.buffer, CL_BLOCKING, offset, data, &[]) };
        event.map(drop).map_err(|status| failure("clEnqueueReadBuffer", self.bytes, status))
    }
}
