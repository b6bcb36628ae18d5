//! Owning wrappers over an OpenCL library that is opened at run time.
//!
//! Any function may be missing from a library, which is an error only when it is called.

#![allow(unsafe_code)]

/// A function of a [`Library`], or the error that says that it lacks it.
macro_rules! function {
    ($library:expr, $function:ident) => {
        $library.$function.ok_or_else(|| $crate::api::missing(stringify!($function)))
    };
}

/// Calls a function that returns a status, and turns that into a `Result` that names it.
macro_rules! call {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        function!($library, $function)
            .and_then(|function| $crate::api::check(stringify!($function), function($($argument),*)))
    };
}

/// Calls a function that returns something new, and its status through a last argument.
macro_rules! create {
    ($library:expr, $function:ident($($argument:expr),* $(,)?)) => {
        function!($library, $function).and_then(|function| {
            let mut status = 0;
            let created = function($($argument,)* &mut status);
            $crate::api::check(stringify!($function), status).map(|()| created)
        })
    };
}

mod context;
mod device;
mod event;
mod external;
mod library;
mod memory;
mod program;
mod queue;

use std::ffi::c_void;

use abreast_hal::{Error, Result};
use opencl_sys as sys;

pub(crate) use self::context::Context;
pub(crate) use self::device::{Device, Platform};
pub(crate) use self::event::Event;
pub(crate) use self::library::{LIBRARY_NAMES, Library};
pub(crate) use self::memory::Memory;
pub(crate) use self::program::{Argument, Kernel};
pub(crate) use self::queue::Queue;

/// An object's name, which OpenCL lets any thread use. It releases the object when dropped.
pub(crate) struct Handle {
    raw: *mut c_void,
    release: Option<unsafe extern "C" fn(*mut c_void) -> sys::cl_int>,
}

// SAFETY: only OpenCL dereferences it, and all its calls are thread-safe but `clSetKernelArg`, around
// which `Kernel` locks.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: this holds one reference to the object, and libraries are never closed.
            unsafe { release(self.raw) };
        }
    }
}

fn missing(function: &str) -> Error {
    Error::Unsupported(format!("{function}, which its OpenCL library lacks"))
}

/// For `map_err`: says what size there was no room for.
fn for_size(requested: usize) -> impl Fn(Error) -> Error {
    move |error| if matches!(error, Error::OutOfMemory { .. }) { Error::OutOfMemory { requested } } else { error }
}

fn check(call: &'static str, status: sys::cl_int) -> Result<()> {
    match status {
        sys::CL_SUCCESS => Ok(()),
        // Many drivers allocate at first use, so any call may find that there is no room.
        sys::CL_MEM_OBJECT_ALLOCATION_FAILURE | sys::CL_OUT_OF_HOST_MEMORY => Err(Error::OutOfMemory { requested: 0 }),
        _ => Err(Error::Driver { call, message: format!("{} ({status})", cl3::error_codes::error_text(status)) }),
    }
}

/// The answer of a `clGet…Info` function, which `ask` calls with the room, the place and the size wanted.
fn answer(ask: impl Fn(usize, *mut c_void, *mut usize) -> Result<()>) -> Result<Vec<u8>> {
    let mut size = 0;
    ask(0, std::ptr::null_mut(), &mut size)?;
    // Drivers store whole words into it.
    let mut words = vec![0u64; size.div_ceil(size_of::<u64>())];
    if size > 0 {
        ask(size, words.as_mut_ptr().cast(), std::ptr::null_mut())?;
    }
    Ok(bytemuck::cast_slice(&words)[..size].to_vec())
}

fn text_of(answer: &[u8]) -> String {
    String::from_utf8_lossy(answer.split(|&byte| byte == 0).next().unwrap_or_default()).trim().to_owned()
}

fn list_of<T: bytemuck::Pod>(answer: &[u8]) -> Vec<T> {
    answer.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned).collect()
}

/// The entries from a function that `ask` calls with the room, the place and the count wanted.
fn listed<T: Clone>(blank: T, ask: impl Fn(u32, *mut T, *mut u32) -> Result<()>) -> Result<Vec<T>> {
    let mut count = 0;
    ask(0, std::ptr::null_mut(), &mut count)?;
    let mut entries = vec![blank; count as usize];
    if count > 0 {
        ask(count, entries.as_mut_ptr(), std::ptr::null_mut())?;
    }
    Ok(entries)
}
