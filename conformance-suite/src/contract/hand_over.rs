//! Sharing a buffer with another device, and copying one from it.

use abreast_hal::{Aspect, Buffer, Command, Device, Error, MemoryKind, Route};

use super::increment::Increment;
use super::{Clause, PairClause, contents, needs, pattern, require};
use crate::check::{Outcome, Verdict};

/// Longer than any back end's staging ring, and no multiple of a chunk.
const LONG: usize = (37 << 20) + 1001;

pub(super) const CLAUSES: &[Clause] = &[
    ("shareable_memory_is_as_its_aspects_say", shareable),
    ("copies_from_its_own_buffers", |device| copies(device, device)),
    ("long_writes_are_seen_at_once", long_writes),
];

pub(super) const PAIR_CLAUSES: &[PairClause] =
    &[("copies_by_the_cheapest_route", copies), ("shared_buffers_are_the_same_bytes", shares)];

fn shareable(device: &Device) -> Verdict<()> {
    if !device.computes_in_host_memory() && !device.has(Aspect::MemoryExport) {
        let refusal = device.allocate(8, MemoryKind::Shareable);
        require!(matches!(refusal, Err(Error::Unsupported(_))), "shareable memory with no aspect gave {refusal:?}");
        return needs(device, Aspect::MemoryExport);
    }
    for bytes in [0, 1, 1001] {
        let buffer = device.allocate(bytes, MemoryKind::Shareable)?;
        buffer.write(&pattern(bytes))?;
        require!(contents(&buffer.share_with(device)?)? == pattern(bytes), "{bytes} shareable bytes were not kept");
    }
    let increment = Increment::new(device, 1 << 14)?;
    let buffer = device.allocate(increment.ty().bytes(), MemoryKind::Shareable)?;
    buffer.write(increment.tensor(10)?.bytes())?;
    increment.there_and_back(&device.queue()?, &buffer, 1)?.submit(&[])?;
    increment.expect(&buffer, 12)
}

/// A long write goes in chunks, and whatever follows it must see the last of them.
fn long_writes(device: &Device) -> Verdict<()> {
    let (buffer, copy) = (device.allocate(LONG, MemoryKind::Device)?, device.allocate(100, MemoryKind::Device)?);
    let (end, data) = (buffer.view(LONG - 100, 100)?, pattern(LONG + 3));
    let list = device.queue()?.record(vec![Command::Copy { from: end.clone(), to: copy.clone() }])?;
    buffer.write(&data[..LONG])?;
    list.run()?;
    require!(contents(&copy)? == data[LONG - 100..LONG], "a submission missed the end of a write");
    buffer.write(&data[1..][..LONG])?;
    require!(contents(&end)? == data[LONG - 99..][..100], "a read missed the end of a write");
    buffer.write(&data[3..])?;
    end.write(&[7; 100])?;
    require!(contents(&buffer)? == [&data[3..LONG - 97], &[7; 100]].concat(), "two writes changed places");
    Ok(())
}

fn copy(from: &Buffer, to: &Buffer) -> Verdict<Route> {
    to.copy_from(from).map_err(|(device, error)| Outcome::Failed(format!("{}: {error}", device.id())))
}

fn copies(first: &Device, second: &Device) -> Verdict<()> {
    let are_peers = first.id().backend == second.id().backend && first.has(Aspect::PeerCopies);
    let expected = if first == second || are_peers { Route::PeerCopy } else { Route::Staged };
    for len in [1, 1001, LONG] {
        let (source, target) =
            (first.allocate(len + 3, MemoryKind::Device)?, second.allocate(len + 9, MemoryKind::Device)?);
        let data = pattern(len + 3);
        target.write(&vec![255; len + 9])?;
        source.write(&data)?;
        let route = copy(&source.view(3, len)?, &target.view(5, len)?)?;
        require!(route == expected, "the route was {route}, not {expected}");
        require!(contents(&target)? == [&[255; 5], &data[3..], &[255; 4]].concat(), "{len} bytes were copied wrongly");
        require!(target.copy_from(&source).is_err(), "buffers of different sizes were copied");
    }
    copy(&first.allocate(0, MemoryKind::Device)?, &second.allocate(0, MemoryKind::Device)?)?;

    // The copy waits for the work that writes its source, which is in host memory this time.
    let increment = Increment::new(first, 1 << 16)?;
    let source = first.allocate(increment.ty().bytes(), MemoryKind::Host)?;
    let target = second.allocate(source.len(), MemoryKind::Device)?;
    source.write(increment.tensor(10)?.bytes())?;
    let list = increment.there_and_back(&first.queue()?, &source, 4)?;
    list.submit(&[])?;
    copy(&source, &target)?;
    increment.expect(&target, 18)
}

fn shares(first: &Device, second: &Device) -> Verdict<()> {
    let route = Route::between(first, second);
    let private = first.allocate(8, MemoryKind::Device)?;
    require!(private.share_with(second).is_err(), "a buffer that is not shareable was shared");
    if route.copies() {
        return Err(Outcome::Unsupported(format!("their route is {route}")));
    }
    if route == Route::ExportedMemory {
        needs(first, Aspect::MemoryExport)?;
        needs(second, Aspect::MemoryImport)?;
    }
    let [on_first, on_second] = Increment::pair(first, second, 1 << 16)?;
    let bytes = on_first.ty().bytes();
    let whole = first.allocate(bytes + 1000, MemoryKind::Shareable)?;
    require!(whole.sharing_route(second) == Some(route), "its route is {:?}", whole.sharing_route(second));
    whole.write(&pattern(whole.len()))?;
    let own = whole.view(512, bytes)?;
    own.write(on_first.tensor(10)?.bytes())?;

    let shared = own.mapped_on(second)?;
    require!(shared.device() == second, "the shared buffer is {shared:?}");
    let there = on_first.there_and_back(&first.queue()?, &own, 2)?;
    let back = on_second.there_and_back(&second.queue()?, &shared, 1)?;
    // Nothing here waits: each use is ordered after the other device's.
    for _ in 0..5 {
        there.submit(&[])?;
        own.share_with(second)?;
        back.submit(&[])?;
        shared.share_with(first)?;
    }
    on_first.expect(&own, 40)?;

    shared.write(on_first.tensor(3)?.bytes())?;
    let mut expected = pattern(whole.len());
    expected[512..][..bytes].copy_from_slice(on_first.tensor(3)?.bytes());
    shared.share_with(first)?;
    require!(contents(&whole)? == expected, "a write to the shared view changed the wrong bytes");
    require!(own.copy_from(&shared).is_err(), "a buffer was copied onto itself");
    drop((whole, own, there, back));
    on_second.expect(&shared, 3)?;

    let (long, data) = (first.allocate(LONG, MemoryKind::Shareable)?, pattern(LONG));
    let (seen, end) = (long.mapped_on(second)?, LONG - 100);
    long.write(&data)?;
    require!(contents(&long.view(end, 100)?.share_with(second)?)? == data[end..], "the end of a long write was missed");
    long.share_with(second)?;
    require!(contents(&seen)? == data, "a long shared buffer holds the wrong bytes");
    Ok(())
}
