//! Enqueueing commands, and waiting for them.

#![allow(unsafe_code)]

use std::ptr;
use std::thread;
use std::time::{Duration, Instant};

use abreast_hal::Result;
use abreast_kernels::{Binding, Command};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue, enqueue_copy_buffer, enqueue_fill_buffer};
use opencl3::context::Context;
use opencl3::error_codes::{CL_SUCCESS, DLOPEN_FUNCTION_NOT_AVAILABLE};
use opencl3::event::{CL_COMPLETE, Event};
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::types::cl_event;

use crate::driver::OpenClDriver;
use crate::error::failed;

/// The longest sleep between two looks at an event: OpenCL has no wait with a time-out.
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(1);

pub(crate) fn queue(context: &Context, timed: bool) -> Result<CommandQueue> {
    #[allow(deprecated, reason = "its successor is not in OpenCL 1.2")]
    let queue = CommandQueue::create_default(context, if timed { CL_QUEUE_PROFILING_ENABLE } else { 0 });
    queue.map_err(failed("clCreateCommandQueue"))
}

pub(crate) fn submit(queue: &CommandQueue, commands: &[Command<OpenClDriver>]) -> Result<Event> {
    let start = || {
        commands.iter().try_for_each(|command| enqueue(queue, command, false).map(drop))?;
        // SAFETY: there are no events that could be invalid.
        let end = unsafe { queue.enqueue_marker_with_wait_list(&[]) }.map_err(failed("clEnqueueMarkerWithWaitList"))?;
        queue.flush().map_err(failed("clFlush"))?;
        Ok(end)
    };
    // No fence will cover what was enqueued before a failure.
    start().inspect_err(|_| drop(queue.finish()))
}

pub(crate) fn wait(event: &Event, timeout: Option<Duration>) -> Result<bool> {
    let Some(timeout) = timeout else {
        return event.wait().map(|()| true).map_err(failed("clWaitForEvents"));
    };
    let start = Instant::now();
    loop {
        match event.command_execution_status().map_err(failed("clGetEventInfo"))?.0 {
            CL_COMPLETE => return Ok(true),
            status @ ..0 => return Err(failed("a command")(status)),
            _ => {}
        }
        let waited = start.elapsed();
        if waited >= timeout {
            return Ok(false);
        }
        thread::sleep((waited / 4).min(MAX_POLL_INTERVAL).min(timeout - waited));
    }
}

pub(crate) fn time(queue: &CommandQueue, commands: &[Command<OpenClDriver>]) -> Result<Vec<Duration>> {
    let events = commands.iter().map(|command| enqueue(queue, command, true)).collect::<Result<Vec<_>>>();
    queue.finish().map_err(failed("clFinish"))?;
    let duration = |event: Event| -> opencl3::Result<Duration> {
        Ok(Duration::from_nanos(event.profiling_command_end()?.saturating_sub(event.profiling_command_start()?)))
    };
    events?.into_iter().flatten().map(|event| duration(event).map_err(failed("clGetEventProfilingInfo"))).collect()
}

/// Gives the command's event at least if it is `timed`.
fn enqueue(queue: &CommandQueue, command: &Command<OpenClDriver>, timed: bool) -> Result<Option<Event>> {
    let no_events = ptr::null();
    let event = match command {
        Command::Copy { from, to } => {
            let (source, target) = (from.memory.handle(), to.memory.handle());
            // SAFETY: the handles are live, and the driver checks the ranges.
            unsafe { enqueue_copy_buffer(queue.get(), source, target, from.offset, to.offset, to.len, 0, no_events) }
                .map_err(failed("clEnqueueCopyBuffer"))?
        }
        Command::Fill { to, byte } => {
            let pattern = ptr::from_ref(byte).cast();
            // SAFETY: the call copies the one byte of the pattern, and the driver checks the range.
            unsafe { enqueue_fill_buffer(queue.get(), to.memory.handle(), pattern, 1, to.offset, to.len, 0, no_events) }
                .map_err(failed("clEnqueueFillBuffer"))?
        }
        Command::Launch { kernel, groups, group_size, bindings, params } => {
            let kernel = kernel.object.lock();
            set_arguments(&kernel, bindings, params)?;
            launch(queue, &kernel, *groups, *group_size as usize, timed)?
        }
        Command::Native { op, .. } => match **op {},
    };
    Ok((!event.is_null()).then(|| Event::new(event)))
}

fn set_arguments(kernel: &Kernel, bindings: &[Binding<OpenClDriver>], params: &[u32]) -> Result<()> {
    let last = 2 * bindings.len() as u32;
    for (index, Binding { region, .. }) in (0..last).step_by(2).zip(bindings) {
        // SAFETY: these are the types that `Dialect::OpenCl` promises, and the driver copies the values.
        unsafe {
            kernel.set_arg(index, &region.memory.handle()).and(kernel.set_arg(index + 1, &(region.offset as u64)))
        }
        .map_err(failed("clSetKernelArg"))?;
    }
    // SAFETY: the pointer covers that many bytes, which the driver copies.
    unsafe { set_kernel_arg(kernel.get(), last, size_of_val(params), params.as_ptr().cast()) }
        .map_err(failed("clSetKernelArg"))
}

/// Calls the driver directly, since the wrappers always ask for an event, which slows a launch.
fn launch(queue: &CommandQueue, kernel: &Kernel, groups: [u32; 3], group_size: usize, timed: bool) -> Result<cl_event> {
    let local = [group_size, 1, 1];
    let global = [0, 1, 2].map(|axis| groups[axis] as usize * local[axis]);
    let mut event = ptr::null_mut();
    let wanted = if timed { &raw mut event } else { ptr::null_mut() };
    let (global, local) = (global.as_ptr(), local.as_ptr());
    let status = cl3::load_library().as_ref().ok().and_then(|library| {
        library.clEnqueueNDRangeKernel(queue.get(), kernel.get(), 3, ptr::null(), global, local, 0, ptr::null(), wanted)
    });
    match status.unwrap_or(DLOPEN_FUNCTION_NOT_AVAILABLE) {
        CL_SUCCESS => Ok(event),
        status => Err(failed("clEnqueueNDRangeKernel")(status)),
    }
}
