//! In-order command queues. The driver checks every range of a buffer.

use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::slice;

use abreast_hal::{Error, Result};
use opencl_sys as sys;

use super::memory::Storage;
use super::{Argument, Context, Event, Handle, Kernel, Library, Memory, for_size};

const NO_EVENTS: *const sys::cl_event = ptr::null();
const ORIGIN: [usize; 3] = [0; 3];

pub(crate) struct Queue {
    library: &'static Library,
    pub(super) handle: Handle,
}

/// Calls an `clEnqueue…` function on a queue, with no events to wait for.
macro_rules! enqueue {
    ($queue:expr, $function:ident($($argument:expr),*), $event:expr) => {
        call!($queue.library, $function($queue.handle.raw, $($argument,)* 0, NO_EVENTS, $event))
    };
}

/// Commands. Each gives its event only if that is `wanted`, since an event slows a launch.
impl Queue {
    pub fn new(context: &Context, timed: bool) -> Result<Self> {
        let (library, properties) = (context.library(), if timed { sys::CL_QUEUE_PROFILING_ENABLE } else { 0 });
        // SAFETY: the device is the context's.
        let raw = unsafe {
            create!(library, clCreateCommandQueue(context.handle.raw, context.device.handle.raw, properties))?
        };
        Ok(Self { library, handle: Handle { raw, release: library.clReleaseCommandQueue } })
    }

    pub fn copy(
        &self,
        from: (&Memory, usize),
        to: (&Memory, usize),
        len: usize,
        wanted: bool,
    ) -> Result<Option<Event>> {
        let (source, target) = (from.0.handle.raw, to.0.handle.raw);
        // SAFETY: the handles are alive.
        self.command(wanted, |event| unsafe {
            enqueue!(self, clEnqueueCopyBuffer(source, target, from.1, to.1, len), event)
        })
    }

    pub fn fill(&self, to: (&Memory, usize), len: usize, byte: u8, wanted: bool) -> Result<Option<Event>> {
        let (target, pattern) = (to.0.handle.raw, (&raw const byte).cast());
        // SAFETY: the call copies the one byte of the pattern.
        self.command(wanted, |event| unsafe {
            enqueue!(self, clEnqueueFillBuffer(target, pattern, 1, to.1, len), event)
        })
    }

    /// # Safety
    /// The arguments are those that the kernel declares, and it stays inside them.
    pub unsafe fn launch<'a>(
        &self,
        kernel: &Kernel,
        [groups, group_size]: [[u32; 3]; 2],
        arguments: impl Iterator<Item = Argument<'a>>,
        wanted: bool,
    ) -> Result<Option<Event>> {
        let object = kernel.object.lock();
        for (index, argument) in (0..).zip(arguments) {
            // SAFETY: the caller's, and the kernel is locked.
            unsafe { argument.set(self.library, &object, index)? };
        }
        let local = group_size.map(|extent| extent as usize);
        let global = [0, 1, 2].map(|axis| local[axis].saturating_mul(groups[axis] as usize));
        // SAFETY: the caller's, and both sizes have three axes.
        self.command(wanted, |event| unsafe {
            enqueue!(self, clEnqueueNDRangeKernel(object.raw, 3, ptr::null(), global.as_ptr(), local.as_ptr()), event)
        })
    }

    /// An event that follows all the commands so far.
    pub fn mark(&self) -> Result<Event> {
        // SAFETY: the queue is alive.
        Event::of(self.library, |event| unsafe { enqueue!(self, clEnqueueMarkerWithWaitList(), event) })
    }

    pub fn flush(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self.library, clFlush(self.handle.raw)) }
    }

    pub fn finish(&self) -> Result<()> {
        // SAFETY: the queue is alive.
        unsafe { call!(self.library, clFinish(self.handle.raw)) }
    }

    fn command(&self, wanted: bool, enqueue: impl FnOnce(*mut sys::cl_event) -> Result<()>) -> Result<Option<Event>> {
        if wanted { Event::of(self.library, enqueue).map(Some) } else { enqueue(ptr::null_mut()).map(|()| None) }
    }
}

/// The host's access to memory, which is complete on return. An image is read and written whole.
impl Queue {
    pub fn write(&self, memory: &Memory, offset: usize, data: &[u8]) -> Result<()> {
        check_range(memory, offset, data.len())?;
        let (raw, from) = (memory.handle.raw, data.as_ptr().cast());
        // SAFETY: the call blocks until it has read `data`, which has an image's size if this is one.
        let event = Event::of(self.library, |event| unsafe {
            match &memory.storage {
                Storage::Image(size) => {
                    enqueue!(
                        self,
                        clEnqueueWriteImage(raw, sys::CL_BLOCKING, ORIGIN.as_ptr(), size.as_ptr(), 0, 0, from),
                        event
                    )
                }
                _ => enqueue!(self, clEnqueueWriteBuffer(raw, sys::CL_BLOCKING, offset, data.len(), from), event),
            }
        });
        // A blocking write may return before other queues can see it.
        event.and_then(|event| event.wait()).map_err(for_size(memory.bytes))
    }

    pub fn read(&self, memory: &Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        check_range(memory, offset, data.len())?;
        let (raw, to, no_event) = (memory.handle.raw, data.as_mut_ptr().cast(), ptr::null_mut());
        // SAFETY: the call blocks until it has filled `data`, which has an image's size if this is one.
        let read = unsafe {
            match &memory.storage {
                Storage::Image(size) => {
                    enqueue!(
                        self,
                        clEnqueueReadImage(raw, sys::CL_BLOCKING, ORIGIN.as_ptr(), size.as_ptr(), 0, 0, to),
                        no_event
                    )
                }
                _ => enqueue!(self, clEnqueueReadBuffer(raw, sys::CL_BLOCKING, offset, data.len(), to), no_event),
            }
        };
        read.map_err(for_size(memory.bytes))
    }

    pub fn map(&self, memory: &Memory, offset: usize, len: usize, visit: &mut dyn FnMut(&[u8])) -> Result<()> {
        // SAFETY: that many bytes are mapped, and nothing writes them meanwhile.
        self.mapped(memory, sys::CL_MAP_READ, offset, len, |start| visit(unsafe { slice::from_raw_parts(start, len) }))
    }

    pub fn map_mut(&self, memory: &Memory, offset: usize, len: usize, visit: &mut dyn FnMut(&mut [u8])) -> Result<()> {
        let flags = sys::CL_MAP_READ | sys::CL_MAP_WRITE;
        // SAFETY: that many bytes are mapped, and nothing else uses them meanwhile.
        self.mapped(memory, flags, offset, len, |start| visit(unsafe { slice::from_raw_parts_mut(start, len) }))
    }

    /// A driver may keep its own copy of imported memory. Writing a buffer from its own address updates that.
    pub fn publish(&self, memory: &Memory, offset: usize, len: usize) -> Result<()> {
        let Storage::Imported(address) = &memory.storage else { return Ok(()) };
        check_range(memory, offset, len)?;
        // SAFETY: the range is inside the imported memory, which nothing else uses meanwhile.
        self.write(memory, offset, unsafe { slice::from_raw_parts(address.raw.cast::<u8>().add(offset), len) })
    }

    /// Mapping imported memory brings it up to date.
    pub fn refresh(&self, memory: &Memory, offset: usize, len: usize) -> Result<()> {
        match memory.storage {
            Storage::Imported(_) => self.map(memory, offset, len, &mut |_| {}),
            _ => Ok(()),
        }
    }

    fn mapped(
        &self,
        memory: &Memory,
        flags: sys::cl_map_flags,
        offset: usize,
        len: usize,
        visit: impl FnOnce(*mut u8),
    ) -> Result<()> {
        let (queue, raw, no_event) = (self.handle.raw, memory.handle.raw, ptr::null_mut());
        // SAFETY: the handles are alive.
        let start = unsafe {
            create!(
                self.library,
                clEnqueueMapBuffer(queue, raw, sys::CL_BLOCKING, flags, offset, len, 0, NO_EVENTS, no_event)
            )
        };
        let start =
            NonNull::new(start.map_err(for_size(memory.bytes))?).ok_or(Error::OutOfMemory { requested: len })?;
        let mut mapping = Mapping { queue: self, memory, start: Some(start) };
        visit(start.as_ptr().cast());
        mapping.end()
    }
}

/// Ends also if the application's code panics.
struct Mapping<'a> {
    queue: &'a Queue,
    memory: &'a Memory,
    start: Option<NonNull<c_void>>,
}

impl Mapping<'_> {
    fn end(&mut self) -> Result<()> {
        let Some(start) = self.start.take() else { return Ok(()) };
        // SAFETY: this buffer is mapped there, and no reference to the bytes is left.
        let unmap = |event| unsafe {
            enqueue!(self.queue, clEnqueueUnmapMemObject(self.memory.handle.raw, start.as_ptr()), event)
        };
        Event::of(self.queue.library, unmap)?.wait()
    }
}

impl Drop for Mapping<'_> {
    fn drop(&mut self) {
        let _ = self.end();
    }
}

fn check_range(memory: &Memory, offset: usize, len: usize) -> Result<()> {
    let fits = match memory.storage {
        Storage::Image(_) => (offset, len) == (0, memory.bytes),
        _ => offset.checked_add(len).is_some_and(|end| end <= memory.bytes),
    };
    fits.then_some(()).ok_or_else(|| Error::InvalidArgument(format!("{len} bytes at {offset} are not in the memory")))
}
