//! Streams, and the events that mark them.
//!
//! Work names device memory by bare address. Whoever enqueues it keeps that memory alive until it
//! has run; a mistake there faults the GPU's context, and cannot touch ordinary host memory.

use std::ffi::c_void;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, Instant};

use cudarc::driver::sys;

use super::{Address, Context, Handle, check};
use abreast_hal::{Error, Result};

/// An in-order queue. Apart from [`Stream::enter`], its methods expect the context to be current.
#[derive(Debug)]
pub(crate) struct Stream {
    pub context: Arc<Context>,
    pub raw: Handle<sys::CUstream_st>,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Self> {
        context.enter()?;
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: `stream` outlives the call.
        let raw = Handle::create(|stream| unsafe { call!(cuStreamCreate(stream, flags)) })?;
        Ok(Self { context: context.clone(), raw })
    }

    pub fn enter(&self) -> Result<()> {
        self.context.enter()
    }

    /// Either side may be pinned host memory.
    pub fn copy(&self, from: Address, to: Address, len: usize) -> Result<()> {
        // SAFETY: see the module's note on addresses.
        unsafe { call!(cuMemcpyAsync(to, from, len, self.raw.0)) }
    }

    /// Copies from another context's memory to this one's.
    pub fn copy_from_peer(&self, peer: &Context, from: Address, to: Address, len: usize) -> Result<()> {
        // SAFETY: both contexts are retained; see the module's note on addresses.
        unsafe { call!(cuMemcpyPeerAsync(to, self.context.primary()?, from, peer.primary()?, len, self.raw.0)) }
    }

    pub fn fill(&self, to: Address, len: usize, byte: u8) -> Result<()> {
        // SAFETY: see the module's note on addresses.
        unsafe { call!(cuMemsetD8Async(to, byte, len, self.raw.0)) }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is alive.
        unsafe { call!(cuStreamSynchronize(self.raw.0)) }
    }

    /// An event that fires when the work so far is done.
    pub fn mark(&self) -> Result<Event> {
        self.record(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING, sys::CUevent_record_flags::CU_EVENT_RECORD_DEFAULT)
    }

    /// As [`Stream::mark`], with the time of it.
    pub fn timestamp(&self) -> Result<Event> {
        self.record(sys::CUevent_flags::CU_EVENT_DEFAULT, sys::CUevent_record_flags::CU_EVENT_RECORD_DEFAULT)
    }

    /// During a capture, a [`Stream::timestamp`] that the graph takes when it runs.
    pub fn timestamp_in_graph(&self) -> Result<Event> {
        self.record(sys::CUevent_flags::CU_EVENT_DEFAULT, sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL)
    }

    fn record(&self, flags: sys::CUevent_flags, how: sys::CUevent_record_flags) -> Result<Event> {
        // SAFETY: `event` outlives the call.
        let raw = Handle::create(|event| unsafe { call!(cuEventCreate(event, flags as u32)) })?;
        let event = Event { context: self.context.clone(), raw };
        // SAFETY: both handles are alive.
        unsafe { call!(cuEventRecordWithFlags(event.raw.0, self.raw.0, how as u32))? };
        Ok(event)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the driver lets work in flight finish before it frees the stream.
        self.context.release(|| unsafe { call!(cuStreamDestroy_v2(self.raw.0)) });
    }
}

/// A point in a stream.
#[derive(Debug)]
pub(crate) struct Event {
    context: Arc<Context>,
    raw: Handle<sys::CUevent_st>,
}

impl Event {
    pub fn wait(&self) -> Result<()> {
        self.context.enter()?;
        // SAFETY: the event is alive.
        unsafe { call!(cuEventSynchronize(self.raw.0)) }
    }

    /// Whether it fired within `timeout`. CUDA has no timed wait, so this polls: without a pause
    /// at first, for short work, and then with pauses that stay small beside the time spent.
    pub fn wait_for(&self, timeout: Duration) -> Result<bool> {
        self.context.enter()?;
        let start = Instant::now();
        loop {
            // SAFETY: the event is alive.
            match unsafe { sys::cuEventQuery(self.raw.0) } {
                sys::CUresult::CUDA_ERROR_NOT_READY => {}
                status => return check("cuEventQuery", status).map(|()| true),
            }
            match start.elapsed() {
                spent if spent >= timeout => return Ok(false),
                spent if spent < Duration::from_millis(5) => std::hint::spin_loop(),
                spent => std::thread::sleep((spent / 100).min(timeout - spent)),
            }
        }
    }

    /// Has a thread of the driver's wake `waker` when it has fired, or the context has failed.
    ///
    /// A callback holds up its stream, so it gets one of its own. `cuLaunchHostFunc` would not report a failure.
    pub fn wake_at_end(&self, waker: Waker) -> Result<()> {
        unsafe extern "C" fn notify(_: sys::CUstream, _: sys::CUresult, waker: *mut c_void) {
            // SAFETY: it is the box leaked below, and the driver calls this once.
            unsafe { Box::from_raw(waker.cast::<Waker>()) }.wake();
        }
        let stream = Stream::new(&self.context)?;
        // SAFETY: both handles are alive. If the driver refuses the callback, the box is still ours.
        unsafe {
            call!(cuStreamWaitEvent(stream.raw.0, self.raw.0, 0))?;
            let waker = Box::into_raw(Box::new(waker));
            call!(cuStreamAddCallback(stream.raw.0, Some(notify), waker.cast(), 0))
                .inspect_err(|_| drop(Box::from_raw(waker)))
        }
    }

    /// The device's time between two [`Stream::timestamp`]s. Waits for the later.
    pub fn since(&self, earlier: &Event) -> Result<Duration> {
        type Elapsed = unsafe extern "C" fn(*mut f32, sys::CUevent, sys::CUevent) -> sys::CUresult;
        const NAME: &str = "cuEventElapsedTime";
        self.wait()?;
        let mut milliseconds = 0.0;
        // SAFETY: `Elapsed` is the function's signature. It is looked up here because the bindings
        // have only its successor, which drivers before CUDA 12.8 lack.
        let status = unsafe {
            let elapsed = sys::culib()
                .get::<Elapsed>(NAME.as_bytes())
                .map_err(|error| Error::Driver { call: NAME, message: error.to_string() })?;
            elapsed(&mut milliseconds, earlier.raw.0, self.raw.0)
        };
        check(NAME, status)?;
        Ok(Duration::try_from_secs_f64(f64::from(milliseconds) / 1e3).unwrap_or_default())
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: an event may be destroyed before it fires.
        self.context.release(|| unsafe { call!(cuEventDestroy_v2(self.raw.0)) });
    }
}
