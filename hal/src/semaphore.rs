//! Timeline semaphores, with which one API waits for another on the device.
#![allow(unsafe_code)]

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::backend::RawSemaphore;
use crate::error::require;
use crate::{Aspect, Device, Error, OsHandle, Result};

/// A counter that queues [raise](crate::Queue::signal) and [wait for](crate::Queue::wait). It starts at zero.
/// Clones share it.
///
/// Submit the signal before the work that waits for it, or from another thread: a driver may block any call, such as an
/// allocation, until its queues are idle.
#[derive(Clone)]
pub struct Semaphore {
    /// It is dropped before the rest.
    handle: Arc<Handle>,
    /// One for each device that has it, its maker's first.
    all: Arc<Mutex<Vec<Arc<Handle>>>>,
    /// Whether one of these devices made it, and not the application.
    is_exportable: bool,
}

struct Handle {
    raw: Box<dyn RawSemaphore>,
    device: Device,
}

impl Device {
    /// Makes a semaphore that other APIs can import. The device must have [`Aspect::SemaphoreExport`](crate::Aspect).
    pub fn semaphore(&self) -> Result<Semaphore> {
        self.check_has(Aspect::SemaphoreExport, "exporting semaphores")?;
        Ok(Semaphore::new(self, self.accelerator().semaphore()?))
    }

    /// Takes another API's timeline semaphore. The device must have [`Aspect::SemaphoreImport`](crate::Aspect).
    ///
    /// # Safety
    /// `handle` is of a timeline semaphore on this device's hardware, as from `vkGetSemaphoreFdKHR`.
    pub unsafe fn import_semaphore(&self, handle: OsHandle) -> Result<Semaphore> {
        self.check_has(Aspect::SemaphoreImport, "importing semaphores")?;
        // SAFETY: the caller's.
        Ok(Semaphore {
            is_exportable: false,
            ..Semaphore::new(self, unsafe { self.accelerator().import_semaphore(handle) }?)
        })
    }
}

impl Semaphore {
    fn new(device: &Device, raw: Box<dyn RawSemaphore>) -> Self {
        let handle = Arc::new(Handle { raw, device: device.clone() });
        Self { all: Arc::new(Mutex::new(vec![handle.clone()])), handle, is_exportable: true }
    }

    /// The device whose queues can use it.
    pub fn device(&self) -> &Device {
        &self.handle.device
    }

    /// A handle that another API can import. Only one from [`Device::semaphore`] has that.
    pub fn export(&self) -> Result<OsHandle> {
        require!(self.is_exportable, "an imported semaphore can't be exported");
        self.all.lock()[0].raw.export()
    }

    /// The same counter, for the queues of another device on the same hardware.
    pub fn share_with(&self, device: &Device) -> Result<Self> {
        let mut all = self.all.lock();
        if let Some(handle) = all.iter().find(|handle| handle.device == *device) {
            return Ok(Self { handle: handle.clone(), ..self.clone() });
        }
        require!(device.is_same_hardware(self.device()), "{} and {} are not one card", device.id(), self.device().id());
        device.check_has(Aspect::SemaphoreImport, "importing semaphores")?;
        require!(self.is_exportable, "an imported semaphore can't be shared with another device");
        // SAFETY: a driver has just exported it, on the same hardware.
        let raw = unsafe { device.accelerator().import_semaphore(all[0].raw.export()?) }?;
        let handle = Arc::new(Handle { raw, device: device.clone() });
        all.push(handle.clone());
        Ok(Self { handle, ..self.clone() })
    }

    /// For back ends: the type that [`semaphore`](crate::backend::Accelerator::semaphore) made.
    pub fn raw<T: RawSemaphore>(&self) -> Result<&T> {
        let raw: &dyn Any = &*self.handle.raw;
        raw.downcast_ref().ok_or_else(|| Error::InvalidArgument("the semaphore belongs to another back end".into()))
    }

    /// Frees the queues that wait for a value which failed work may never signal.
    pub(crate) fn release_waiters(&self, value: u64) {
        // If this fails too, the whole card is lost, and its queues fail by themselves.
        let _ = self.all.lock()[0].raw.raise(value);
    }
}

/// Clones are equal.
impl PartialEq for Semaphore {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.handle, &other.handle)
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a semaphore on {}", self.device().id())
    }
}
