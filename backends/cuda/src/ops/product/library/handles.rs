//! What the calls into both libraries have in common.

use abreast_hal::{Error, Result};

use crate::api::Handle;

/// What cuBLASLt recommends on Hopper. Algorithms that want more are passed over.
pub(super) const WORKSPACE_BYTES: usize = 32 << 20;

/// A library's object, with the function that destroys it.
pub(super) struct Owned<T, Status> {
    handle: Handle<T>,
    destroy: unsafe fn(*mut T) -> Status,
}

impl<T, Status> Owned<T, Status> {
    pub fn create(
        create: impl FnOnce(*mut *mut T) -> Result<()>,
        destroy: unsafe fn(*mut T) -> Status,
    ) -> Result<Self> {
        Ok(Self { handle: Handle::create(create)?, destroy })
    }

    pub fn raw(&self) -> *mut T {
        self.handle.0
    }
}

impl<T, Status> Drop for Owned<T, Status> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and `destroy` is the counterpart of what made it.
        unsafe { (self.destroy)(self.handle.0) };
    }
}

pub(super) fn declined(call: &'static str) -> Error {
    Error::Driver { call, message: "it has no such algorithm for this problem".into() }
}
