//! The plugin's side: a back end behind the table.
//!
//! Each handle is a box around one of this crate's checked handles, so the back end meets the same
//! promises as when it is built in.

mod subgraph;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::slice;
use std::time::Duration;

use serde::Serialize;

use self::subgraph::{Compiled, Received};
use super::documents::{Choices, Description, decode, encode};
use super::status::answer;
use super::table::{self, Bytes, Failure, Handle, Range, Sink, Status, Subgraph, Table};
use super::transfer::array;
use crate::backend::Backend;
use crate::{Buffer, Command, CommandList, Device, Error, Fence, MemoryKind, Queue, Result};

/// What [`export_plugin!`](crate::export_plugin) implements.
pub trait Export {
    /// Makes the back end.
    fn backend() -> Box<dyn Backend>;
}

/// The table for a back end.
pub const fn table_of<E: Export>() -> Table {
    Table {
        version: table::VERSION,
        release: Some(release),
        open: Some(open::<E>),
        describe: Some(describe),
        devices: Some(devices),
        query: Some(query),
        split: Some(split),
        allocate: Some(allocate),
        write: Some(write),
        read: Some(read),
        map: Some(map),
        survey: Some(survey),
        compile: Some(compile),
        import_blob: Some(import_blob),
        export_blob: Some(export_blob),
        build_log: Some(build_log),
        profile: Some(profile),
        evict: Some(evict),
        queue: Some(queue),
        record: Some(record),
        submit: Some(submit),
        run: Some(run),
        wait: Some(wait),
        elapsed: Some(elapsed),
    }
}

/// Defines entries from their bodies, which may fail or panic.
macro_rules! entries {
    ($(fn $name:ident $(<$export:ident>)? ($($parameter:ident: $ty:ty),+) $body:block)+) => {$(
        unsafe extern "C" fn $name $(<$export: Export>)? ($($parameter: $ty,)+ failure: *mut Failure) -> Status {
            // SAFETY: the host keeps the header's promises: each handle is live and of the kind that its
            // parameter names, and each pointer and sink is valid until the call returns.
            unsafe { answer(failure, || $body) }
        }
    )+};
}

entries! {
    fn open<E>(backend: *mut Handle) {
        give(backend, E::backend())
    }

    fn describe(backend: Handle, json: Sink) {
        let backend = object::<Box<dyn Backend>>(backend);
        show_json(json, &Description { name: backend.name().into(), options: backend.options() })
    }

    fn devices(backend: Handle, settings: Bytes, devices: Sink) {
        let settings = decode::<Choices>("settings", settings.get())?.into();
        give_devices(devices, Device::list(&**object::<Box<dyn Backend>>(backend), &settings)?)
    }

    fn query(device: Handle, what: u32, json: Sink) {
        let device = object::<Device>(device);
        match what {
            table::QUERY_INFO => show_json(json, device.info()),
            table::QUERY_MEMORY_IN_USE => show_json(json, &device.memory_in_use()),
            table::QUERY_MEMORY_FREE => show_json(json, &device.memory_free()),
            table::QUERY_COMPILE_STATISTICS => show_json(json, &device.compile_statistics()),
            _ => Err(Error::Unsupported(format!("query {what}"))),
        }
    }

    fn split(device: Handle, how: Bytes, devices: Sink) {
        give_devices(devices, object::<Device>(device).split(&String::from_utf8_lossy(how.get()).parse()?)?)
    }

    fn allocate(device: Handle, size: usize, kind: u32, buffer: *mut Handle) {
        let kind = match kind {
            table::MEMORY_DEVICE => MemoryKind::Device,
            table::MEMORY_HOST => MemoryKind::Host,
            table::MEMORY_SHARED => MemoryKind::Shared,
            _ => return Err(Error::Unsupported(format!("memory of kind {kind}"))),
        };
        give(buffer, object::<Device>(device).allocate(size, kind)?)
    }

    fn write(range: Range, data: *const u8) {
        view(range)?.write(array(data, range.size))
    }

    fn read(range: Range, data: *mut u8) {
        view(range)?.read(slice::from_raw_parts_mut(data, range.size))
    }

    fn map(range: Range, writable: bool, visit: Sink) {
        match writable {
            true => view(range)?.map_mut(|bytes| visit.show(Bytes { data: bytes.as_mut_ptr(), size: range.size })),
            false => view(range)?.map(|bytes| visit.show(Bytes::of(bytes))),
        }
    }

    fn survey(device: Handle, subgraph: *const Subgraph, json: Sink) {
        show_json(json, &Received::new(&*subgraph)?.survey(object(device)))
    }

    fn compile(device: Handle, subgraph: *const Subgraph, executable: *mut Handle) {
        give(executable, Received::new(&*subgraph)?.compile(object(device), None)?)
    }

    fn import_blob(device: Handle, subgraph: *const Subgraph, blob: Bytes, executable: *mut Handle) {
        give(executable, Received::new(&*subgraph)?.compile(object(device), Some(blob.get()))?)
    }

    fn export_blob(executable: Handle, blob: Sink) {
        show(blob, &object::<Compiled>(executable).executable.export()?)
    }

    fn build_log(executable: Handle, text: Sink) {
        show(text, object::<Compiled>(executable).executable.build_log().as_bytes())
    }

    fn profile(execution: *const table::Command, json: Sink) {
        let (inputs, outputs) = buffers(&*execution)?;
        show_json(json, &object::<Compiled>((*execution).executable).profile(&inputs, &outputs)?)
    }

    fn evict(executable: Handle) {
        object::<Compiled>(executable).executable.evict()
    }

    fn queue(device: Handle, queue: *mut Handle) {
        give(queue, object::<Device>(device).queue()?)
    }

    fn record(queue: Handle, commands: *const table::Command, count: usize, list: *mut Handle) {
        let commands = array(commands, count).iter().map(|given| command(given)).collect::<Result<_>>()?;
        give(list, object::<Queue>(queue).record(commands)?)
    }

    fn submit(list: Handle, fence: *mut Handle) {
        give(fence, object::<CommandList>(list).submit(&[])?)
    }

    fn run(list: Handle) {
        object::<CommandList>(list).run()
    }

    fn wait(fence: Handle, nanoseconds: u64) {
        let fence = object::<Fence>(fence);
        if nanoseconds == u64::MAX { fence.wait() } else { fence.wait_for(Duration::from_nanos(nanoseconds)) }
    }

    fn elapsed(fence: Handle, nanoseconds: *mut u64) {
        let time = object::<Fence>(fence).elapsed().ok_or_else(|| Error::Unsupported("timing a fence".into()))?;
        nanoseconds.write(time.as_nanos() as u64);
        Ok(())
    }
}

unsafe extern "C" fn release(kind: u32, handle: Handle) {
    // SAFETY: the host releases each handle once, as the kind that it was given as.
    let release = || unsafe {
        match kind {
            table::OBJECT_BACKEND => drop(Box::<Box<dyn Backend>>::from_raw(handle.cast())),
            table::OBJECT_DEVICE => drop(Box::<Device>::from_raw(handle.cast())),
            table::OBJECT_BUFFER => drop(Box::<Buffer>::from_raw(handle.cast())),
            table::OBJECT_EXECUTABLE => drop(Box::<Compiled>::from_raw(handle.cast())),
            table::OBJECT_QUEUE => drop(Box::<Queue>::from_raw(handle.cast())),
            table::OBJECT_LIST => drop(Box::<CommandList>::from_raw(handle.cast())),
            table::OBJECT_FENCE => drop(Box::<Fence>::from_raw(handle.cast())),
            _ => {}
        }
    };
    // The panic hook has printed it, and there is no one to return it to.
    let _ = catch_unwind(AssertUnwindSafe(release));
}

fn boxed<T: Send + Sync>(object: T) -> Handle {
    Box::into_raw(Box::new(object)).cast()
}

/// # Safety
/// The handle is a live box of a `T`.
unsafe fn object<'a, T>(handle: Handle) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*handle.cast() }
}

/// # Safety
/// `place` can be written.
unsafe fn give<T: Send + Sync>(place: *mut Handle, object: T) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { place.write(boxed(object)) };
    Ok(())
}

/// # Safety
/// As for [`Sink::show`], here and in the next two.
unsafe fn show(sink: Sink, bytes: &[u8]) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { sink.show(Bytes::of(bytes)) };
    Ok(())
}

unsafe fn show_json(sink: Sink, document: &impl Serialize) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { show(sink, &encode(document)?) }
}

unsafe fn give_devices(sink: Sink, devices: Vec<Device>) -> Result<()> {
    let address = |device| boxed(device).expose_provenance().to_ne_bytes();
    // SAFETY: the caller's promise.
    unsafe { show(sink, &Vec::from_iter(devices.into_iter().flat_map(address))) }
}

/// # Safety
/// Each handle and array that the argument holds is live, here and in the next two.
unsafe fn view(range: Range) -> Result<Buffer> {
    // SAFETY: the caller's promise.
    unsafe { object::<Buffer>(range.buffer) }.view(range.offset, range.size)
}

unsafe fn buffers(given: &table::Command) -> Result<(Vec<Buffer>, Vec<Buffer>)> {
    // SAFETY: the caller's promise.
    let views = |first, count| unsafe { array(first, count).iter().map(|&range| view(range)).collect::<Result<_>>() };
    Ok((views(given.inputs, given.input_count)?, views(given.outputs, given.output_count)?))
}

unsafe fn command(given: &table::Command) -> Result<Command> {
    // SAFETY: the caller's promise.
    let (inputs, outputs) = unsafe { buffers(given) }?;
    Ok(match (given.kind, &inputs[..], &outputs[..]) {
        (table::COMMAND_COPY, [from], [to]) => Command::Copy { from: from.clone(), to: to.clone() },
        (table::COMMAND_FILL, [], [to]) => Command::Fill { to: to.clone(), byte: given.byte },
        (table::COMMAND_EXECUTE, ..) => {
            // SAFETY: the caller's promise.
            let executable = unsafe { object::<Compiled>(given.executable) }.executable.clone();
            Command::Execute { executable, inputs, outputs }
        }
        (kind, ..) => return Err(Error::Unsupported(format!("a command of kind {kind}"))),
    })
}
