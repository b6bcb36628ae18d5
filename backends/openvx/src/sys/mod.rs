//! OpenVX's C interface. The tests compile all of it against the SDK's headers.

mod constants;
mod functions;
#[cfg(test)]
mod headers;
mod structures;

use std::ffi::c_void;

pub use self::constants::*;
pub use self::functions::Functions;
pub use self::structures::*;

/// Any of the driver's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Reference(*mut c_void);

// SAFETY: a reference is only a name, and only the drivers' thread uses one.
#[allow(unsafe_code)]
unsafe impl Send for Reference {}
// SAFETY: as above.
#[allow(unsafe_code)]
unsafe impl Sync for Reference {}

impl Reference {
    pub const NULL: Self = Self(std::ptr::null_mut());
}

/// Zero, or a negative error.
pub type Status = i32;

pub fn status_name(status: Status) -> String {
    const NAMES: [&str; 24] = [
        "failure",
        "not implemented",
        "not supported",
        "not sufficient",
        "not allocated",
        "not compatible",
        "no resources",
        "no memory",
        "optimised away",
        "invalid parameters",
        "invalid module",
        "invalid reference",
        "invalid link",
        "invalid format",
        "invalid dimension",
        "invalid value",
        "invalid type",
        "invalid graph",
        "invalid node",
        "invalid scope",
        "graph already scheduled",
        "graph abandoned",
        "multiple writers",
        "reference still in use",
    ];
    let name = usize::try_from(-1 - status).ok().and_then(|position| NAMES.get(position));
    format!("{} ({status})", name.unwrap_or(&"unknown status"))
}
