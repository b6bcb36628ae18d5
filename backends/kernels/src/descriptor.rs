//! The opaque file descriptors through which drivers share memory and semaphores. Only Unix has them.
#![allow(unsafe_code)]

use std::ffi::c_int;
#[cfg(unix)]
use std::os::fd::{AsRawFd, FromRawFd};

#[cfg(not(unix))]
use abreast_hal::Error;
use abreast_hal::{OsHandle, Result};

/// Whether this system has them. A driver that would need them reports no such aspect elsewhere.
pub const ARE_AVAILABLE: bool = cfg!(unix);

/// Gives a descriptor to a driver's import function. That owns it after a success; after a failure, it is closed here.
#[cfg(unix)]
pub fn give<T>(handle: OsHandle, import: impl FnOnce(c_int) -> Result<T>) -> Result<T> {
    import(handle.as_raw_fd()).inspect(|_| std::mem::forget(handle))
}

/// Owns a descriptor that a driver has exported.
///
/// # Safety
/// It is open, and nothing else owns it.
#[cfg(unix)]
pub unsafe fn take(descriptor: c_int) -> Result<OsHandle> {
    // SAFETY: the caller's.
    Ok(unsafe { OsHandle::from_raw_fd(descriptor) })
}

/// Fails, on this system.
#[cfg(not(unix))]
pub fn give<T>(_handle: OsHandle, _import: impl FnOnce(c_int) -> Result<T>) -> Result<T> {
    Err(Error::Unsupported("file descriptors".into()))
}

/// Fails, on this system.
///
/// # Safety
/// The descriptor is open, and nothing else owns it.
#[cfg(not(unix))]
pub unsafe fn take(_descriptor: c_int) -> Result<OsHandle> {
    Err(Error::Unsupported("file descriptors".into()))
}
