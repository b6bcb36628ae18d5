//! Timeline semaphores: a timeline's own, and those that are shared with another API.

use std::sync::Arc;
use std::time::Duration;

use abreast_hal::backend::RawSemaphore;
use abreast_hal::{OsHandle, Result};
use abreast_kernels::descriptor;
use ash::khr::external_semaphore_fd;
use ash::vk;

use super::{Context, failed};

const OPAQUE_FD: vk::ExternalSemaphoreHandleTypeFlags = vk::ExternalSemaphoreHandleTypeFlags::OPAQUE_FD;

/// Its owner keeps it until the submissions that name it have ended.
pub(crate) struct Semaphore {
    pub(super) raw: vk::Semaphore,
    context: Arc<Context>,
}

impl Semaphore {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        Self::create(context, false)
    }

    /// The device can export such semaphores.
    pub fn exportable(context: &Arc<Context>) -> Result<Self> {
        Self::create(context, true)
    }

    /// # Safety
    /// The handle is of a timeline semaphore on this device, which can import those.
    pub unsafe fn import(context: &Arc<Context>, handle: OsHandle) -> Result<Self> {
        let semaphore = Self::new(context)?;
        descriptor::give(handle, |fd| {
            let info = vk::ImportSemaphoreFdInfoKHR::default().semaphore(semaphore.raw).handle_type(OPAQUE_FD).fd(fd);
            // SAFETY: the caller's.
            unsafe { semaphore.extension().import_semaphore_fd(&info) }.map_err(failed("vkImportSemaphoreFdKHR"))
        })?;
        Ok(semaphore)
    }

    fn create(context: &Arc<Context>, is_exportable: bool) -> Result<Self> {
        let mut kind = vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let mut export = vk::ExportSemaphoreCreateInfo::default().handle_types(OPAQUE_FD);
        let mut info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        if is_exportable {
            info = info.push_next(&mut export);
        }
        // SAFETY: the device is live and has timeline semaphores.
        let raw = unsafe { context.raw.create_semaphore(&info, None) }.map_err(failed("vkCreateSemaphore"))?;
        Ok(Self { raw, context: context.clone() })
    }

    fn extension(&self) -> external_semaphore_fd::Device {
        external_semaphore_fd::Device::new(&self.context.adapter.instance.raw, &self.context.raw)
    }

    pub fn has_reached(&self, value: u64) -> Result<bool> {
        // SAFETY: the semaphore is live.
        let reached = unsafe { self.context.raw.get_semaphore_counter_value(self.raw) };
        Ok(reached.map_err(failed("vkGetSemaphoreCounterValue"))? >= value)
    }

    /// `Ok(false)` means that the time ran out.
    pub fn sleep_until(&self, value: u64, timeout: Duration) -> Result<bool> {
        let (semaphores, values) = ([self.raw], [value]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is live.
        match unsafe { self.context.raw.wait_semaphores(&info, timeout.as_nanos().try_into().unwrap_or(u64::MAX)) } {
            Ok(()) => Ok(true),
            Err(vk::Result::TIMEOUT) => Ok(false),
            Err(status) => Err(failed("vkWaitSemaphores")(status)),
        }
    }
}

impl RawSemaphore for Semaphore {
    fn export(&self) -> Result<OsHandle> {
        let info = vk::SemaphoreGetFdInfoKHR::default().semaphore(self.raw).handle_type(OPAQUE_FD);
        // SAFETY: `hal` asks this only of an exportable semaphore, and the descriptor is a new one.
        unsafe { descriptor::take(self.extension().get_semaphore_fd(&info).map_err(failed("vkGetSemaphoreFdKHR"))?) }
    }

    fn raise(&self, value: u64) -> Result<()> {
        if self.has_reached(value)? {
            return Ok(());
        }
        let info = vk::SemaphoreSignalInfo::default().semaphore(self.raw).value(value);
        // SAFETY: the semaphore is live and below the value, and the work that was to signal it has failed.
        unsafe { self.context.raw.signal_semaphore(&info) }.map_err(failed("vkSignalSemaphore"))
    }
}

impl Drop for Semaphore {
    fn drop(&mut self) {
        // SAFETY: see the type's contract.
        unsafe { self.context.raw.destroy_semaphore(self.raw, None) };
    }
}
