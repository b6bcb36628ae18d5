//! Streams, and the events and copies that go on them.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use abreast_hal::Result;

use crate::context::Context;
use crate::memory::{Pinned, Span};
use crate::sys::{
    ACL_EVENT_RECORDED_STATUS_NOT_READY, ACL_MEMCPY_DEVICE_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST,
    ACL_MEMCPY_HOST_TO_DEVICE, aclrtEvent, aclrtMemcpyKind, aclrtStream, call,
};

pub struct Stream {
    pub handle: aclrtStream,
    pub context: Arc<Context>,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>> {
        let (api, mut handle) = (context.enter()?, aclrtStream::NULL);
        // SAFETY: the context is current.
        unsafe { call!(api.aclrtCreateStream(&mut handle)) }?;
        Ok(Arc::new(Self { handle, context: context.clone() }))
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

    /// Waits for all that is queued, whatever comes of it.
    pub fn drain(&self) {
        // SAFETY: the stream is live.
        self.context.release(|api| unsafe { call!(api.aclrtSynchronizeStream(self.handle)) });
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
    pub fn is_pending(&self) -> Result<bool> {
        let (api, mut status) = (self.context.enter()?, ACL_EVENT_RECORDED_STATUS_NOT_READY);
        // SAFETY: the event is live.
        unsafe { call!(api.aclrtQueryEventStatus(self.handle, &mut status)) }?;
        Ok(status == ACL_EVENT_RECORDED_STATUS_NOT_READY)
    }

    /// Waits for it, and reports any failure of the work before it.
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
