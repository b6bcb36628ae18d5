//! The end of an enqueued command.

use std::ffi::c_void;
use std::ptr;
use std::task::Waker;
use std::thread;
use std::time::{Duration, Instant};

use abreast_hal::Result;
use opencl_sys as sys;

use super::{Handle, Library, check};

/// The longest sleep between two looks at an event: OpenCL has no wait with a time-out.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) struct Event {
    library: &'static Library,
    handle: Handle,
}

impl Event {
    /// The event that `enqueue` writes through its argument.
    pub(super) fn of(
        library: &'static Library,
        enqueue: impl FnOnce(*mut sys::cl_event) -> Result<()>,
    ) -> Result<Self> {
        let mut raw = ptr::null_mut();
        enqueue(&mut raw)?;
        Ok(Self { library, handle: Handle { raw, release: library.clReleaseEvent } })
    }

    pub fn wait(&self) -> Result<()> {
        // SAFETY: the list is this one live event.
        unsafe { call!(self.library, clWaitForEvents(1, &self.handle.raw)) }
    }

    /// Whether it ended within `timeout`.
    pub fn wait_for(&self, timeout: Duration) -> Result<bool> {
        let start = Instant::now();
        loop {
            let mut status: sys::cl_int = 0;
            let (what, place) = (sys::CL_EVENT_COMMAND_EXECUTION_STATUS, (&raw mut status).cast());
            // SAFETY: the answer is one `cl_int`.
            unsafe { call!(self.library, clGetEventInfo(self.handle.raw, what, 4, place, ptr::null_mut()))? };
            if status <= sys::CL_COMPLETE {
                return check("a command", status).map(|()| true);
            }
            let waited = start.elapsed();
            if waited >= timeout {
                return Ok(false);
            }
            thread::sleep((waited / 4).min(MAX_POLL_INTERVAL).min(timeout - waited));
        }
    }

    /// Has a thread of the driver's wake `waker` when the command has ended, well or badly.
    pub fn wake_at_end(&self, waker: Waker) -> Result<()> {
        unsafe extern "C" fn notify(_: sys::cl_event, _: sys::cl_int, waker: *mut c_void) {
            // SAFETY: it is the box leaked below, and the driver calls this once.
            unsafe { Box::from_raw(waker.cast::<Waker>()) }.wake();
        }
        let waker = Box::into_raw(Box::new(waker));
        // SAFETY: the driver keeps the event until it has called. If it refuses, the box is still ours.
        unsafe {
            call!(self.library, clSetEventCallback(self.handle.raw, sys::CL_COMPLETE, Some(notify), waker.cast()))
                .inspect_err(|_| drop(Box::from_raw(waker)))
        }
    }

    /// The device's time from the start of `first` to the end of this. Both have ended.
    pub fn since_start_of(&self, first: &Self) -> Result<Duration> {
        let (start, end) = (first.time(sys::CL_PROFILING_COMMAND_START)?, self.time(sys::CL_PROFILING_COMMAND_END)?);
        Ok(Duration::from_nanos(end.saturating_sub(start)))
    }

    fn time(&self, which: sys::cl_profiling_info) -> Result<u64> {
        let mut nanoseconds = 0u64;
        let place = (&raw mut nanoseconds).cast();
        // SAFETY: the answer is one `cl_ulong`.
        unsafe { call!(self.library, clGetEventProfilingInfo(self.handle.raw, which, 8, place, ptr::null_mut()))? };
        Ok(nanoseconds)
    }
}
