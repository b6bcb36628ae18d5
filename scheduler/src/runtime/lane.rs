//! What one run needs to itself.

use std::sync::Arc;

use abreast_hal::{Buffer, BufferPool, MemoryKind, Queue};
use parking_lot::Mutex;

use crate::devices::{DeviceIndex, DeviceSet};
use crate::error::on;
use crate::{Error, Result};

/// Reusable buffers on each of a session's devices.
#[derive(Default)]
pub(crate) struct Pools(Vec<((DeviceIndex, MemoryKind), BufferPool)>);

impl Pools {
    /// A buffer on `device`. If it `is_shared`, the devices that share memory with that one can use it too.
    pub(super) fn take(
        &mut self,
        devices: &DeviceSet,
        device: DeviceIndex,
        is_shared: bool,
        bytes: usize,
    ) -> Result<Buffer> {
        let source = match is_shared.then(|| devices.shared_allocator(device)).flatten() {
            Some(allocator) => (allocator, MemoryKind::Shareable),
            None => (device, MemoryKind::Device),
        };
        let buffer = self.take_from(devices, source, bytes)?;
        if source.0 == device {
            Ok(buffer)
        } else {
            buffer.mapped_on(&devices.all[device]).map_err(on(&devices.all[device]))
        }
    }

    /// A buffer of `device` that the host reads and writes at no cost.
    pub(super) fn take_in_host_memory(
        &mut self,
        devices: &DeviceSet,
        device: DeviceIndex,
        bytes: usize,
    ) -> Result<Buffer> {
        self.take_from(devices, (device, MemoryKind::Host), bytes)
    }

    fn take_from(&mut self, devices: &DeviceSet, source: (DeviceIndex, MemoryKind), bytes: usize) -> Result<Buffer> {
        let position = self.0.iter().position(|(known, _)| *known == source).unwrap_or_else(|| {
            self.0.push((source, BufferPool::new(&devices.all[source.0], source.1)));
            self.0.len() - 1
        });
        self.0[position].1.take(bytes).map_err(on(&devices.all[source.0]))
    }
}

/// A queue and a pool of buffers on each device. All plans share them, so a new input shape takes no more memory unless
/// it is the largest yet.
#[derive(Default)]
pub(crate) struct Lane {
    queues: Vec<Option<LaneQueue>>,
    pub(super) pools: Pools,
}

struct LaneQueue {
    /// Recordings hold this weakly, to learn when the lane has gone.
    queue: Arc<Queue>,
    reports_progress: bool,
}

impl Lane {
    /// Gives up its queues and memory, after a failure or to make room.
    pub fn clear(&mut self) {
        *self = Self::default();
    }

    /// Its queue on a device. One that `signals` lets another API on the same card wait for it without the host.
    pub(super) fn queue(&mut self, devices: &DeviceSet, device: DeviceIndex, signals: bool) -> Result<&Arc<Queue>> {
        let handle = &devices.all[device];
        self.queues.resize_with(devices.all.len(), || None);
        let own = match &mut self.queues[device] {
            Some(own) => own,
            none => {
                none.insert(LaneQueue { queue: Arc::new(handle.queue().map_err(on(handle))?), reports_progress: false })
            }
        };
        if signals && !std::mem::replace(&mut own.reports_progress, true) {
            let maker = &devices.all[devices.shared_allocator(device).unwrap_or(device)];
            if let Err(cause) = maker.semaphore().and_then(|semaphore| own.queue.report_progress(&semaphore)) {
                tracing::debug!("{} has no semaphore, so the host will wait for it: {cause}", handle.id());
            }
        }
        Ok(&own.queue)
    }
}

/// The lanes that no run is using. There are as many as there have been runs at once.
///
/// Each serves one replica, so that it holds memory only on that replica's devices.
#[derive(Default)]
pub(crate) struct Lanes(Mutex<Vec<(usize, Lane)>>);

impl Lanes {
    /// Frees the memory of those that no run is using.
    pub fn clear(&self) {
        let _idle = std::mem::take(&mut *self.0.lock());
    }

    pub fn with<T>(&self, replica: usize, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        let idle = {
            let mut idle = self.0.lock();
            idle.iter().rposition(|(serves, _)| *serves == replica).map(|position| idle.swap_remove(position).1)
        };
        let mut lane = idle.unwrap_or_default();
        let outcome = work(&mut lane);
        if matches!(outcome, Err(Error::Device { .. })) {
            lane.clear();
        }
        self.0.lock().push((replica, lane));
        outcome
    }
}
