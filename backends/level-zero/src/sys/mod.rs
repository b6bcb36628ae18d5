//! As much of Level Zero and its NPU extensions as this back end calls.
#![allow(unsafe_code)]

mod functions;
mod status;
mod structures;

pub use self::functions::{Core, GraphTable, ProfilingTable, RegistryTable};
pub use self::status::{Failure, Status};
pub use self::structures::*;

use std::ffi::CStr;
use std::ptr;

/// Allocations, and blobs that the driver uses in place, start and end at multiples of this.
pub const PAGE: usize = 4096;

/// A list that the driver gives in two calls: first its length, then its items, which start as `blank`.
pub fn list<N, T>(blank: T, mut call: impl FnMut(*mut N, *mut T) -> Status) -> Result<Vec<T>, Failure>
where
    N: Copy + Default + TryInto<usize>,
    T: Clone,
{
    let mut count = N::default();
    call(&mut count, ptr::null_mut())?;
    let mut items = vec![blank; count.try_into().unwrap_or(0)];
    if !items.is_empty() {
        call(&mut count, items.as_mut_ptr())?;
        items.truncate(count.try_into().unwrap_or(0));
    }
    Ok(items)
}

/// The text in `bytes`, which may or may not end in a NUL.
pub fn text(bytes: &[u8]) -> String {
    let bytes = CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes);
    String::from_utf8_lossy(bytes).trim().to_owned()
}
