//! A device's context.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use abreast_hal::{Error, Result};

use crate::sys::{ACL_DDR_MEM, ACL_HBM_MEM, Api, Failure, aclrtContext, call};

/// Whatever is made in a context holds it, so that it goes last.
pub struct Context {
    api: &'static Api,
    handle: aclrtContext,
    /// Bytes of the device's memory that its buffers and models take.
    pub in_use: AtomicU64,
}

impl Context {
    /// The device stays open afterwards, since resetting it would end the application's own contexts too.
    pub fn new(api: &'static Api, device: u32) -> Result<Arc<Self>> {
        let mut handle = aclrtContext::NULL;
        // SAFETY: the library is initialised.
        unsafe {
            call!(api.aclrtSetDevice(device as i32))?;
            call!(api.aclrtCreateContext(&mut handle, device as i32))?;
        }
        Ok(Arc::new(Self { api, handle, in_use: AtomicU64::new(0) }))
    }

    /// Makes this the calling thread's context.
    pub fn enter(&self) -> Result<&'static Api> {
        let api = self.api;
        // SAFETY: the context is live.
        unsafe { call!(api.aclrtSetCurrentContext(self.handle)) }?;
        Ok(api)
    }

    /// For `Drop`, which has no one to tell of a failure.
    pub fn release(&self, release: impl FnOnce(&'static Api) -> Result<(), Failure>) {
        if let Err(error) = self.enter().and_then(|api| release(api).map_err(Error::from)) {
            tracing::debug!("{error}");
        }
    }

    /// A chip has one kind of memory or the other.
    pub fn memory_free(&self) -> Option<u64> {
        let api = self.enter().ok()?;
        [ACL_HBM_MEM, ACL_DDR_MEM].into_iter().find_map(|kind| {
            let (mut free, mut total) = (0, 0);
            // SAFETY: the context is current.
            unsafe { call!(api.aclrtGetMemInfo(kind, &mut free, &mut total)) }.ok()?;
            (total > 0).then_some(free as u64)
        })
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: nothing that was made in it is left.
        self.release(|api| unsafe { call!(api.aclrtDestroyContext(self.handle)) });
    }
}
