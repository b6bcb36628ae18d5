//! Memory that the host reaches in place: mapped, shared and imported.

#![allow(unsafe_code)]

use std::ptr::NonNull;
use std::sync::Arc;

use abreast_hal::{Aspect, Buffer, Command, Device, MemoryKind};

use super::increment::Increment;
use super::{Clause, contents, needs, offered, pattern, require};
use crate::check::Verdict;

pub(super) const CLAUSES: &[Clause] = &[
    ("host_memory_maps", |device| needs(device, Aspect::HostMemory).and_then(|()| maps(device, MemoryKind::Host))),
    ("shared_memory_maps", |device| {
        needs(device, Aspect::SharedMemory).and_then(|()| maps(device, MemoryKind::Shared))
    }),
    ("device_memory_maps", device_memory),
    ("imported_memory_is_the_applications", imported),
];

fn device_memory(device: &Device) -> Verdict<()> {
    offered(device.allocate(8, MemoryKind::Device)?.map(|_| ()))?;
    maps(device, MemoryKind::Device)
}

fn maps(device: &Device, kind: MemoryKind) -> Verdict<()> {
    let (buffer, mut expected) = (device.allocate(1001, kind)?, pattern(1001));
    buffer.write(&expected)?;
    require!(buffer.view(3, 500)?.map(|bytes| bytes == &expected[3..503])?, "a mapped view shows the wrong bytes");
    buffer.view(13, 7)?.map_mut(<[u8]>::reverse)?;
    expected[13..20].reverse();
    require!(contents(&buffer)? == expected, "a write to a mapped view changed the wrong bytes");
    if kind == MemoryKind::Shared {
        let address = |offset| buffer.view(offset, 1)?.map(|bytes| bytes.as_ptr().addr());
        require!(address(0)? + 700 == address(700)?, "shared memory has no fixed address");
    }

    let increment = Increment::new(device, 1 << 16)?;
    let buffer = device.allocate(increment.ty().bytes(), kind)?;
    let list = increment.there_and_back(&device.queue()?, &buffer, 2)?;
    for value in [10, 20] {
        let (given, expected) = (increment.tensor(value)?, increment.tensor(value + 4)?);
        buffer.map_mut(|bytes| bytes.copy_from_slice(given.bytes()))?;
        // Mapping waits for the submission.
        list.submit(&[])?;
        require!(buffer.map(|bytes| bytes == expected.bytes())?, "a mapping doesn't show what the device wrote");
    }
    Ok(())
}

/// A buffer of the check's own memory, and the address of that. `owner` lives as long as the memory.
fn import(device: &Device, bytes: usize, owner: Arc<()>) -> Verdict<(Buffer, NonNull<[u8]>)> {
    let alignment = device.info().import_alignment.unwrap_or(1).max(8) as usize;
    let len = bytes.next_multiple_of(alignment);
    let mut storage = vec![0u8; len + alignment];
    let skipped = storage.as_ptr().align_offset(alignment);
    let memory = NonNull::from(&mut storage[skipped..][..len]);
    // SAFETY: the buffer owns the storage, and the caller flushes and invalidates around its accesses.
    Ok((unsafe { device.import_host(memory, (storage, owner)) }?, memory))
}

fn imported(device: &Device) -> Verdict<()> {
    needs(device, Aspect::ImportedMemory)?;
    let (increment, owner) = (Increment::new(device, 1 << 14)?, Arc::new(()));
    let bytes = increment.ty().bytes();
    let (whole, mut memory) = import(device, 2 * bytes, owner.clone())?;
    let (from, to) = (whole.view(0, bytes)?, whole.view(bytes, bytes)?);
    let commands = vec![Command::Fill { to: to.clone(), byte: 0xff }, increment.command(&from, &to)];
    let list = device.queue()?.record(commands)?;
    for value in [10, 20] {
        // SAFETY: the buffer is alive and idle.
        unsafe { memory.as_mut()[..bytes].copy_from_slice(increment.tensor(value)?.bytes()) };
        from.flush()?;
        list.submit(&[])?;
        whole.invalidate()?;
        // SAFETY: the buffer is alive, and `invalidate` has waited for it.
        let written = unsafe { &memory.as_ref()[bytes..][..bytes] };
        require!(written == increment.tensor(value + 1)?.bytes(), "the application's memory doesn't hold the result");
        increment.expect(&to, value + 1)?;
    }
    drop((whole, from, to));
    require!(Arc::strong_count(&owner) == 2, "the memory was given back while a command list uses it");
    drop(list);
    require!(Arc::strong_count(&owner) == 1, "the memory was never given back");
    Ok(())
}
