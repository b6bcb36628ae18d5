//! Streams, and the events and copies that go on them.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use abreast_hal::{Error, Result};
use parking_lot::Mutex;

use crate::context::Context;
use crate::memory::{Pinned, Span};
use crate::sys::{
    ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST, ACL_MEMCPY_HOST_TO_DEVICE, ACL_STREAM_STATUS_NOT_READY,
    aclrtEvent, aclrtMemcpyKind, aclrtStream, call,
};

pub struct Stream {
    pub handle: aclrtStream,
    /// AscendCL reports a failed task once, and doesn't say which it was. So the failure is kept here, and is
    /// the outcome of all the work that had not been seen to succeed by then, and of all that follows.
    failure: Mutex<Option<Error>>,
    pub context: Arc<Context>,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let (api, mut handle) = (context.enter()?, aclrtStream::NULL);
        // SAFETY: the context is current.
        unsafe { call!(api.aclrtCreateStream(&mut handle)) }?;
        Ok(Arc::new(Self { handle, failure: Mutex::default(), context: context.clone() }))
    }

    /// An event that ends with all that is queued so far.
    pub fn mark(&self) -> Result<Arc<Event>> {
        let (api, mut handle) = (self.context.enter()?, aclrtEvent::NULL);
        // SAFETY: the context is current.
        unsafe { call!(api.aclrtCreateEvent(&mut handle)) }?;
        let event = Event { handle, stream: self.handle, context: self.context.clone() };
        // SAFETY: both are live.
        unsafe { call!(api.aclrtRecordEvent(handle, self.handle)) }?;
        Ok(Arc::new(event))
    }

    /// Holds back what is queued from now on until `event` has ended.
    ///
    /// # Safety
    /// The event lives until the stream has passed this point.
    pub unsafe fn follow(&self, event: &Event) -> Result<()> {
        if event.stream == self.handle {
            return Ok(());
        }
        let api = self.context.enter()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { call!(api.aclrtStreamWaitEvent(self.handle, event.handle)) }?)
    }

    /// # Safety
    /// Both spans are of the kinds named and of one size, and live until the stream has passed this point.
    pub unsafe fn copy(&self, from: Span, to: Span, kind: aclrtMemcpyKind) -> Result<()> {
        let api = self.context.enter()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { call!(api.aclrtMemcpyAsync(to.start, to.len, from.start, from.len, kind, self.handle)) }?)
    }

    /// # Safety
    /// The span is the device's, and lives until the stream has passed this point.
    pub unsafe fn fill(&self, to: Span, byte: u8) -> Result<()> {
        let api = self.context.enter()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { call!(api.aclrtMemsetAsync(to.start, to.len, byte.into(), to.len, self.handle)) }?)
    }

    /// Whether anything that is queued has yet to end.
    pub fn is_busy(&self) -> Result<bool> {
        let (api, mut status) = (self.context.enter()?, ACL_STREAM_STATUS_NOT_READY);
        // SAFETY: the stream is live.
        unsafe { call!(api.aclrtStreamQuery(self.handle, &mut status)) }?;
        Ok(status == ACL_STREAM_STATUS_NOT_READY)
    }

    /// Waits for all that is queued, and fails if any of the stream's tasks has.
    ///
    /// No other call tells: an event ends well after a failed kernel. `ACL_STOP_ON_FAILURE` is no remedy, since it
    /// stops every stream of the context, and an event that has already ended still reports nothing.
    pub fn synchronize(&self) -> Result<()> {
        // The lock keeps another thread from finding no failure between this one's reading it and storing it.
        let (api, mut failure) = (self.context.enter()?, self.failure.lock());
        // SAFETY: the stream is live.
        if let Err(reported) = unsafe { call!(api.aclrtSynchronizeStream(self.handle)) } {
            failure.get_or_insert(reported.into());
        }
        failure.clone().map_or(Ok(()), Err)
    }

    /// Waits for all that is queued. A failure is kept for the fences.
    pub fn drain(&self) {
        let _ = self.synchronize();
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.drain();
        // SAFETY: it is idle.
        self.context.release(|api| unsafe { call!(api.aclrtDestroyStream(self.handle)) });
    }
}

/// A point on a stream. Whoever records one holds it until the stream has passed it.
pub struct Event {
    handle: aclrtEvent,
    stream: aclrtStream,
    context: Arc<Context>,
}

impl Event {
    /// Waits for it. That says nothing of whether the work before it succeeded.
    pub fn wait(&self) -> Result<()> {
        let api = self.context.enter()?;
        // SAFETY: the event is live.
        Ok(unsafe { call!(api.aclrtSynchronizeEvent(self.handle)) }?)
    }

    pub fn since(&self, start: &Self) -> Option<Duration> {
        let (api, mut milliseconds) = (self.context.enter().ok()?, 0.0);
        // SAFETY: both events are live.
        unsafe { call!(api.aclrtEventElapsedTime(&mut milliseconds, start.handle, self.handle)) }.ok()?;
        Duration::try_from_secs_f32(milliseconds / 1e3).ok()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: no stream has yet to record it or wait for it.
        self.context.release(|api| unsafe { call!(api.aclrtDestroyEvent(self.handle)) });
    }
}

/// A copy within the device.
pub struct Transfer {
    from: Span,
    to: Span,
    /// The way through the host, for ends that are not aligned.
    detour: Option<Pinned>,
}

impl Transfer {
    pub fn new(context: &Arc<Context>, from: Span, to: Span) -> Result<Self> {
        let is_direct = from.is_aligned() && to.is_aligned();
        Ok(Self { from, to, detour: (!is_direct).then(|| Pinned::new(context, from.len)).transpose()? })
    }

    /// # Safety
    /// This and both its ends live until the stream has passed this point.
    pub unsafe fn enqueue(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            let Some(detour) = &self.detour else {
                return stream.copy(self.from, self.to, ACL_MEMCPY_DEVICE_TO_DEVICE);
            };
            stream.copy(self.from, detour.whole, ACL_MEMCPY_DEVICE_TO_HOST)?;
            stream.copy(detour.whole, self.to, ACL_MEMCPY_HOST_TO_DEVICE)
        }
    }
}
