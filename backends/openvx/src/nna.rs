//! What the NNA adds: device memory that is not coherent, one area for all graphs' inputs and outputs,
//! and its own way to run. Those of its functions that take C++ types can't be called from here.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::ops::Range;

use abreast_hal::backend::Settings;
use abreast_hal::{DeviceInfo, Error, Result};
use parking_lot::Mutex;

use crate::context::{Context, call};
use crate::sys::Reference;
use crate::thread::on_driver_thread;

/// The neural unit's name, beside the video unit's.
const UNIT: &CStr = c"nu";
/// Caches are flushed and invalidated in lines of at most this size.
pub const LINE: usize = 128;

/// Some device memory, by the driver's handle.
#[derive(Clone, Copy)]
pub struct Handle(usize);

pub struct Nna {
    /// The area that all graphs share, and its size.
    shared: Mutex<Option<(Handle, usize)>>,
}

impl Nna {
    pub fn new(context: &Context, settings: &Settings) -> Result<Self> {
        if let Some(mhz) = settings.option::<u16>("frequency_mhz")? {
            // SAFETY: the name is terminated.
            on_driver_thread(|| unsafe { call!(context, vxSetDeviceFreq(context.handle, UNIT.as_ptr(), mhz.into())) })?;
        }
        if let Some(ms) = settings.option::<u32>("timeout_ms")? {
            let ms = ms.try_into().unwrap_or(i32::MAX);
            // SAFETY: the name is terminated.
            on_driver_thread(|| unsafe { call!(context, vxSetDeviceTimeOut(context.handle, UNIT.as_ptr(), ms)) })?;
        }
        Ok(Self { shared: Mutex::default() })
    }

    pub fn describe(context: &Context, info: &mut DeviceInfo) {
        let (mut mhz, mut ms) = (0, 0);
        // SAFETY: the name is terminated, and each call writes one number.
        let _ = on_driver_thread(|| unsafe {
            info.max_clock_mhz =
                call!(context, vxGetDeviceFreq(context.handle, UNIT.as_ptr(), &mut mhz)).ok().and(mhz.try_into().ok());
            let timeout = call!(context, vxGetDeviceTimeOut(context.handle, UNIT.as_ptr(), &mut ms)).ok();
            info.details.extend(timeout.map(|()| ("timeout_ms".into(), ms.to_string())));
            let version = context.api.vxGetDeviceVersion(context.handle).ok();
            info.details.extend(version.map(|version| ("hardware_version".into(), format!("{version:#x}"))));
            Ok(())
        });
    }

    /// Makes the shared area large enough for a graph.
    ///
    /// # Safety
    /// This is the drivers' thread, and `graph` is verified.
    pub unsafe fn make_room(&self, context: &Context, graph: Reference) -> Result<()> {
        // SAFETY: the caller's promise. On this thread, no graph is using the old area.
        unsafe {
            let (needed, mut shared) = (context.api.vxGetGraphInOutMemorySize(graph)?, self.shared.lock());
            let Some(needed) =
                usize::try_from(needed).ok().filter(|&needed| needed > shared.map_or(0, |(_, size)| size))
            else {
                return Ok(());
            };
            let larger = Handle::allocate(context, needed)?;
            call!(context, vxConfigInOutSharedMemory(context.handle, larger.0))
                .inspect_err(|_| larger.free(context))?;
            shared.replace((larger, needed)).into_iter().for_each(|(outgrown, _)| outgrown.free(context));
        }
        Ok(())
    }

    /// Calls `run` while the shared area is this graph's.
    ///
    /// # Safety
    /// As for [`make_room`](Self::make_room), which has been called.
    pub unsafe fn with_shared_area(
        &self,
        context: &Context,
        graph: Reference,
        run: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        if self.shared.lock().is_none() {
            return run();
        }
        // SAFETY: the caller's promise.
        unsafe {
            call!(context, vxLockInOutSharedMemory(graph))?;
            run().and(call!(context, vxUnLockInOutSharedMemory(graph)))
        }
    }

    /// Runs a graph to its end. Processing it only starts it.
    ///
    /// # Safety
    /// This is the drivers' thread, and `graph` is verified.
    pub unsafe fn run(&self, context: &Context, graph: Reference) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if context.schedules {
                call!(context, vxQueueCommand(context.handle, graph))?;
                call!(context, vxExecuteCommand(context.handle))?;
            } else {
                call!(context, vxProcessGraph(graph))?;
            }
            call!(context, vxFinish(context.handle))
        }
    }

    pub fn release(self, context: &Context) {
        // SAFETY: the context is being dropped, so no graph is left to use the area.
        self.shared.into_inner().into_iter().for_each(|(area, _)| unsafe { area.free(context) });
    }
}

impl Handle {
    pub fn allocate(context: &Context, bytes: usize) -> Result<Self> {
        // SAFETY: the context is alive.
        let handle = on_driver_thread(|| unsafe { context.api.vxAllocateDeviceMemory(context.handle, bytes) })?;
        if handle == 0 { Err(Error::OutOfMemory { requested: bytes }) } else { Ok(Self(handle)) }
    }

    /// # Safety
    /// It has not been freed, as for each method below.
    pub unsafe fn address(self, context: &Context) -> Result<usize> {
        // SAFETY: the caller's promise.
        match on_driver_thread(|| unsafe { context.api.vxGetDeviceMemoryVirtualAddress(self.0) })? {
            0 => Err(Error::Driver {
                call: "vxGetDeviceMemoryVirtualAddress",
                message: "the memory is not mapped".into(),
            }),
            address => Ok(address),
        }
    }

    /// Drops what the host's caches hold of some whole lines, so that it sees what the device wrote.
    pub unsafe fn invalidate(self, context: &Context, lines: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise, and `with_view` runs this on the drivers' thread.
        unsafe {
            self.with_view(context, lines, |view| call!(context, vxInvalidateDeviceMemoryCache(context.handle, view)))
        }
    }

    /// Writes back what the host's caches hold of some whole lines, so that the device sees it.
    pub unsafe fn flush(self, context: &Context, lines: Range<usize>) -> Result<()> {
        // SAFETY: the caller's promise, and `with_view` runs this on the drivers' thread.
        unsafe { self.with_view(context, lines, |view| call!(context, vxFlushDeviceMemoryCache(context.handle, view))) }
    }

    unsafe fn with_view(
        self,
        context: &Context,
        range: Range<usize>,
        work: impl FnOnce(usize) -> Result<()> + Send,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the view is released once.
        on_driver_thread(|| unsafe {
            match context.api.vxCreateHandleFromDeviceMemory(context.handle, range.start, range.len(), self.0)? {
                0 => Err(Error::Driver { call: "vxCreateHandleFromDeviceMemory", message: "it made no view".into() }),
                view => work(view).and(call!(context, vxReleaseDeviceMemoryHandle(context.handle, view))),
            }
        })
    }

    pub unsafe fn free(self, context: &Context) {
        // SAFETY: the caller uses the handle no more.
        let _ = on_driver_thread(|| unsafe { context.api.vxFreeDeviceMemory(context.handle, self.0) });
    }
}
