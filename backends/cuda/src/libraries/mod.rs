//! cuBLASLt and cuDNN, loaded only when a problem is tuned or one of them has won it.

#![allow(unsafe_code)]

/// Calls a function of the `sys` module in scope, whose status is zero on success.
macro_rules! library {
    ($function:ident($($argument:expr),* $(,)?)) => {
        match sys::$function($($argument),*) as u32 {
            0 => Ok(()),
            status => Err(abreast_hal::Error::Driver {
                call: stringify!($function),
                message: format!("status {status}"),
            }),
        }
    };
}

pub(crate) mod cublas;
pub(crate) mod cudnn;

use std::sync::{Arc, OnceLock};

use crate::api::{Context, Handle, Memory};
use abreast_hal::{Error, Result};

/// What cuBLASLt recommends on Hopper. Algorithms that want more are passed over.
const WORKSPACE_BYTES: usize = 32 << 20;

/// One stream's handles and the workspace that they share.
pub(crate) struct Libraries {
    context: Arc<Context>,
    workspace: OnceLock<Result<Arc<Memory>>>,
    cublas: OnceLock<Result<Arc<cublas::Cublas>>>,
    cudnn: OnceLock<Result<Arc<cudnn::Cudnn>>>,
}

impl Libraries {
    pub fn new(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), workspace: OnceLock::new(), cublas: OnceLock::new(), cudnn: OnceLock::new() }
    }

    pub fn cublas(&self) -> Result<Arc<cublas::Cublas>> {
        self.cublas.get_or_init(|| cublas::Cublas::load(self).map(Arc::new)).clone()
    }

    pub fn cudnn(&self) -> Result<Arc<cudnn::Cudnn>> {
        self.cudnn.get_or_init(|| cudnn::Cudnn::load(self).map(Arc::new)).clone()
    }

    fn workspace(&self) -> Result<Arc<Memory>> {
        self.workspace.get_or_init(|| Memory::on_device(&self.context, WORKSPACE_BYTES).map(Arc::new)).clone()
    }
}

/// A library's object, with the function that destroys it.
struct Owned<T, Status> {
    handle: Handle<T>,
    destroy: unsafe fn(*mut T) -> Status,
}

impl<T, Status> Owned<T, Status> {
    fn create(create: impl FnOnce(*mut *mut T) -> Result<()>, destroy: unsafe fn(*mut T) -> Status) -> Result<Self> {
        Ok(Self { handle: Handle::create(create)?, destroy })
    }

    fn raw(&self) -> *mut T {
        self.handle.0
    }
}

impl<T, Status> Drop for Owned<T, Status> {
    fn drop(&mut self) {
        // SAFETY: the object is ours, and `destroy` is the counterpart of what made it.
        unsafe { (self.destroy)(self.handle.0) };
    }
}

fn declined(call: &'static str) -> Error {
    Error::Driver { call, message: "it has no such algorithm for this problem".into() }
}
