//! Buffers that are lent by a pool.

use abreast_hal::{BufferPool, Device, MemoryKind};

use super::increment::Increment;
use super::{Clause, require};
use crate::check::Verdict;

pub(super) const CLAUSES: &[Clause] =
    &[("pools_lend_the_same_memory_again", reuses), ("pooled_buffers_wait_for_their_last_user", orders_borrowers)];

fn reuses(device: &Device) -> Verdict<()> {
    let pool = BufferPool::new(device, MemoryKind::Device);
    let round = || -> Verdict<Vec<(usize, usize)>> {
        let mut buffers = Vec::new();
        for bytes in [1000, 0, 1000, 70_000] {
            let buffer = pool.take(bytes)?;
            require!(buffer.len() == bytes, "a buffer is not of {bytes} bytes");
            buffers.push(buffer);
        }
        Ok(buffers.iter().map(|buffer| buffer.identity()).collect())
    };
    let first = round()?;
    require!(first[0] != first[2], "one buffer was lent twice at once");
    let in_use = device.memory_in_use();
    require!(round()? == first && device.memory_in_use() == in_use, "the same requests got other memory");

    let view = pool.take(1000)?.view(0, 8)?;
    require!(pool.take(1000)?.identity() != view.identity(), "a buffer was lent while a view of it lives");
    let cached = view.unclaimed();
    drop(view);
    require!(pool.take(1000)?.identity() == cached.identity(), "an unclaimed handle kept a buffer from its pool");
    require!(!cached.is_abandoned(), "a buffer in a pool is abandoned");
    drop(pool);
    require!(cached.is_abandoned(), "a buffer whose pool has gone is not abandoned");
    Ok(())
}

/// A recorded list holds unclaimed handles, so its buffer may be lent again while it still runs.
fn orders_borrowers(device: &Device) -> Verdict<()> {
    let (pool, increment) = (BufferPool::new(device, MemoryKind::Device), Increment::new(device, 1 << 16)?);
    let buffer = pool.take(increment.ty().bytes())?;
    buffer.write(increment.tensor(10)?.bytes())?;
    let list = increment.there_and_back(&device.queue()?, &buffer.unclaimed(), 8)?;
    let fence = list.submit(&[])?;
    drop(buffer);
    let next = pool.take(increment.ty().bytes())?;
    next.write(increment.tensor(3)?.bytes())?;
    require!(fence.is_done(), "a buffer was written while its last borrower's work ran");
    increment.expect(&next, 3)
}
