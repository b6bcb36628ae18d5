//! Exported memory and semaphores, as another API on the same card or the application uses them.
//!
//! A device that can both export and import is also checked against itself, through a second queue.

#![allow(unsafe_code)]

use std::time::Duration;

use abreast_hal::{Aspect, Command, Device, Error, MemoryKind, Semaphore};

use super::increment::Increment;
use super::{Clause, PairClause, needs, require};
use crate::check::{Outcome, Verdict};

/// Far longer than the work here takes. A lost signal then fails the check.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) const CLAUSES: &[Clause] = &[
    ("exported_memory_feeds_an_execution", |device| feeds(device, device)),
    ("exported_semaphores_order_queues", |device| application_orders(device, device)),
    ("progress_orders_queues", |device| progress_orders(device, device)),
    ("only_shareable_memory_is_exported", refusals),
];

pub(super) const PAIR_CLAUSES: &[PairClause] = &[
    ("exported_memory_feeds_an_execution", feeds),
    ("exported_semaphores_order_queues", application_orders),
    ("progress_orders_queues", progress_orders),
];

/// Ends the check unless the two are one card, and have these aspects.
fn one_card(first: &Device, exports: Aspect, second: &Device, imports: Aspect) -> Verdict<()> {
    if !first.is_same_hardware(second) {
        return Err(Outcome::Unsupported("the two are different hardware".into()));
    }
    needs(first, exports).and_then(|()| needs(second, imports))
}

fn refusals(device: &Device) -> Verdict<()> {
    require!(device.allocate(8, MemoryKind::Device)?.export().is_err(), "an ordinary buffer was exported");
    let semaphore = device.semaphore();
    require!(semaphore.is_ok() == device.has(Aspect::SemaphoreExport), "making a semaphore gave {semaphore:?}");
    Ok(())
}

/// `first` stands for the application's decoder, whose frames `second` reads and overwrites with no copy.
fn feeds(first: &Device, second: &Device) -> Verdict<()> {
    one_card(first, Aspect::MemoryExport, second, Aspect::MemoryImport)?;
    let [on_first, on_second] = Increment::pair(first, second, 100_000)?;
    let bytes = on_first.ty().bytes();
    let frame = first.allocate(bytes, MemoryKind::Shareable)?;
    let memory = frame.export()?;
    require!(memory.bytes >= bytes, "an allocation of {bytes} bytes was exported as {}", memory.bytes);
    // SAFETY: it has just been exported on this card, and each side waits for its own work before the other starts.
    let (imported, too_long) = unsafe {
        let too_long = second.import_memory(frame.export()?, memory.bytes + 1);
        (second.import_memory(memory, bytes)?, too_long)
    };
    require!(matches!(too_long, Err(Error::InvalidArgument(_))), "importing more than there is gave {too_long:?}");

    let (source, result) = (on_first.buffer(0)?, on_second.buffer(0)?);
    let decode = first.queue()?.record(vec![on_first.command(&source, &frame)])?;
    let commands = vec![on_second.command(&imported, &result), on_second.command(&result, &imported)];
    let infer = second.queue()?.record(commands)?;
    for value in [10, 20, 30, 40, 50] {
        source.write(on_first.tensor(value)?.bytes())?;
        decode.run()?;
        infer.run()?;
        on_second.expect(&result, value + 2)?;
        on_first.expect(&frame, value + 3)?;
    }
    drop((frame, decode));
    on_second.expect(&imported, 53)
}

/// The two sides' buffers are unrelated as far as `hal` knows, so only the semaphores order them.
fn application_orders(first: &Device, second: &Device) -> Verdict<()> {
    one_card(first, Aspect::MemoryExport, second, Aspect::MemoryImport)?;
    one_card(first, Aspect::SemaphoreExport, second, Aspect::SemaphoreImport)?;
    let [on_first, on_second] = Increment::pair(first, second, 1 << 20)?;
    let frame = first.allocate(on_first.ty().bytes(), MemoryKind::Shareable)?;
    frame.write(on_first.tensor(0)?.bytes())?;
    let own = first.semaphore()?;
    // SAFETY: both have just been exported on this card, and the semaphore orders every use of the memory.
    let (imported, theirs) =
        unsafe { (second.import_memory(frame.export()?, frame.len())?, second.import_semaphore(own.export()?)?) };
    require!(theirs.export().is_err(), "an imported semaphore was exported");

    let (producer, consumer) = (first.queue()?, second.queue()?);
    let produce = on_first.there_and_back(&producer, &frame, 8)?;
    let consume = on_second.there_and_back(&consumer, &imported, 4)?;
    for turn in 0..6 {
        producer.wait(&own, 2 * turn)?;
        produce.submit(&[])?;
        producer.signal(&own, 2 * turn + 1)?;
        consumer.wait(&theirs, 2 * turn + 1)?;
        consume.submit(&[])?;
        consumer.signal(&theirs, 2 * turn + 2)?;
    }
    let result = on_first.buffer(0)?;
    producer.wait(&own, 12)?;
    producer.record(vec![Command::Copy { from: frame, to: result.clone() }])?.submit(&[])?.wait_for(PATIENCE)?;
    on_first.expect(&result, 6 * 24)
}

/// As a plan does: there and back, many times over, with one wait at the end.
fn progress_orders(first: &Device, second: &Device) -> Verdict<()> {
    one_card(first, Aspect::MemoryExport, second, Aspect::MemoryImport)?;
    one_card(first, Aspect::SemaphoreImport, second, Aspect::SemaphoreImport)?;
    let semaphore = || -> Verdict<Semaphore> {
        let maker = if first.has(Aspect::SemaphoreExport) { first } else { second };
        needs(maker, Aspect::SemaphoreExport)?;
        Ok(maker.semaphore()?)
    };
    let (first_queue, second_queue) = (first.queue()?, second.queue()?);
    first_queue.report_progress(&semaphore()?)?;
    second_queue.report_progress(&semaphore()?)?;

    let [on_first, on_second] = Increment::pair(first, second, 1 << 20)?;
    let buffer = first.allocate(on_first.ty().bytes(), MemoryKind::Shareable)?;
    buffer.write(on_first.tensor(0)?.bytes())?;
    let there = on_first.there_and_back(&first_queue, &buffer, 8)?;
    let back = on_second.there_and_back(&second_queue, &buffer.mapped_on(second)?, 4)?;
    for _ in 0..6 {
        there.submit(&[])?;
        back.submit(&[])?;
    }
    there.submit(&[])?.wait_for(PATIENCE)?;
    on_first.expect(&buffer, 6 * 24 + 16)
}
