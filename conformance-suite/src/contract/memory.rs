//! Buffers, copies and fills.

use std::sync::Arc;

use abreast_graph::{Graph, NodeId};
use abreast_hal::backend::{Accelerator, RawBuffer, RawExecutable, RawQueue};
use abreast_hal::{Command, Device, DeviceInfo, Error, MemoryKind, Result, Support};

use super::{Clause, contents, pattern, require};
use crate::check::Verdict;

pub(super) const CLAUSES: &[Clause] = &[
    ("buffers_and_views", buffers_and_views),
    ("zero_sizes", zero_sizes),
    ("an_absurd_allocation_is_an_error", absurd_allocation),
    ("copies_and_fills_run_in_order", copies_and_fills),
    ("foreign_and_overlapping_buffers_are_refused", bad_buffers),
];

fn buffers_and_views(device: &Device) -> Verdict<()> {
    for (kind, size) in [(MemoryKind::Device, 1001), (MemoryKind::Host, 1001), (MemoryKind::Device, 9_000_001)] {
        let (buffer, mut expected) = (device.allocate(size, kind)?, pattern(size));
        buffer.write(&expected)?;
        let inner = buffer.view(3, 500)?.view(10, 7)?;
        require!(contents(&inner)? == expected[13..20], "a view of a {kind:?} buffer reads the wrong bytes");
        inner.write(&[0xee; 7])?;
        expected[13..20].fill(0xee);
        require!(contents(&buffer)? == expected, "a view of a {kind:?} buffer writes the wrong bytes");
    }
    Ok(())
}

fn zero_sizes(device: &Device) -> Verdict<()> {
    let (empty, other) = (device.allocate(0, MemoryKind::Device)?, device.allocate(8, MemoryKind::Device)?);
    empty.write(&[])?;
    other.write(&[1; 8])?;
    let queue = device.queue()?;
    queue.record(Vec::new())?.submit(&[])?.wait()?;
    queue
        .record(vec![
            Command::Copy { from: empty.clone(), to: other.view(8, 0)? },
            Command::Fill { to: empty, byte: 0 },
        ])?
        .run()?;
    require!(contents(&other)? == [1; 8], "an empty copy changed a buffer");
    Ok(())
}

fn absurd_allocation(device: &Device) -> Verdict<()> {
    let outcome = device.allocate(usize::MAX / 4, MemoryKind::Device);
    require!(matches!(outcome, Err(Error::OutOfMemory { .. } | Error::OverLimit { .. })), "it gave {outcome:?}");
    device.allocate(8, MemoryKind::Device)?.write(&[0; 8])?;
    Ok(())
}

fn copies_and_fills(device: &Device) -> Verdict<()> {
    let (host, local) = (device.allocate(300, MemoryKind::Host)?, device.allocate(300, MemoryKind::Device)?);
    host.write(&pattern(300))?;
    let commands = vec![
        Command::Copy { from: host.clone(), to: local.clone() },
        Command::Fill { to: local.view(5, 13)?, byte: 0xcd },
        Command::Copy { from: local.view(1, 99)?, to: local.view(201, 99)? },
        Command::Fill { to: local.view(0, 9)?, byte: 1 },
        Command::Copy { from: local, to: host.clone() },
    ];
    device.queue()?.record(commands)?.submit(&[])?.wait()?;
    let mut expected = pattern(300);
    expected[5..18].fill(0xcd);
    expected.copy_within(1..100, 201);
    expected[..9].fill(1);
    require!(contents(&host)? == expected, "the bytes are not those of running the commands in order");
    Ok(())
}

fn bad_buffers(device: &Device) -> Verdict<()> {
    let stranger = Device::new(device.id().clone(), Arc::new(Stranger(device.info().clone())));
    let (own, foreign) = (device.allocate(16, MemoryKind::Device)?, stranger.allocate(16, MemoryKind::Device)?);
    for (from, to) in [(foreign, own.clone()), (own.view(0, 8)?, own.view(4, 8)?), (own.view(0, 4)?, own.view(8, 8)?)] {
        let refused =
            matches!(device.queue()?.record(vec![Command::Copy { from, to }]), Err(Error::InvalidArgument(_)));
        require!(refused, "a bad copy was recorded");
    }
    Ok(())
}

/// Claims to be the device under test, and gives out buffers that hold nothing.
struct Stranger(DeviceInfo);

struct Nothing;

fn unsupported<T>() -> Result<T> {
    Err(Error::Unsupported("anything".into()))
}

impl Accelerator for Stranger {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn allocate(&self, _bytes: usize, _kind: MemoryKind) -> Result<Box<dyn RawBuffer>> {
        Ok(Box::new(Nothing))
    }

    fn supports(&self, _graph: &Graph, _node: NodeId) -> Support {
        Support::No("it runs nothing".into())
    }

    fn compile(&self, _graph: &Graph) -> Result<Box<dyn RawExecutable>> {
        unsupported()
    }

    fn queue(&self) -> Result<Box<dyn RawQueue>> {
        unsupported()
    }
}

impl RawBuffer for Nothing {
    fn write(&self, _offset: usize, _data: &[u8]) -> Result<()> {
        unsupported()
    }

    fn read(&self, _offset: usize, _data: &mut [u8]) -> Result<()> {
        unsupported()
    }
}
