//! Getting one device's bytes to another: by sharing the memory, or by the cheapest copy.
#![allow(unsafe_code)]

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::allocation::{Mapping, Sharing};
use crate::command::Uses;
use crate::error::require;
use crate::{Aspect, Buffer, Command, Device, Error, Result, copy_in_parallel};

/// A staged copy moves in chunks of this size, so that one is uploaded while the next is downloaded.
const CHUNK_BYTES: usize = 2 << 20;
const CHUNKS_AT_ONCE: usize = 4;

/// How bytes get from one device to another, the cheapest way first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Route {
    /// Both compute in the same host memory. Nothing is copied.
    SameMemory,
    /// Two APIs on one card use the same exported memory. Nothing is copied.
    ExportedMemory,
    /// The driver copies from one device's memory straight to the other's.
    PeerCopy,
    /// The bytes are copied to or from host memory, which a discrete GPU does through pinned chunks.
    Staged,
}

impl Route {
    /// The cheapest that two devices offer, by what they say of themselves.
    pub fn between(a: &Device, b: &Device) -> Self {
        let exports_to = |from: &Device, to: &Device| from.has(Aspect::MemoryExport) && to.has(Aspect::MemoryImport);
        if a.computes_in_host_memory() && b.computes_in_host_memory() {
            Self::SameMemory
        } else if a.is_same_hardware(b) && (exports_to(a, b) || exports_to(b, a)) {
            Self::ExportedMemory
        } else if a.id().backend == b.id().backend && a.has(Aspect::PeerCopies) && b.has(Aspect::PeerCopies) {
            Self::PeerCopy
        } else {
            Self::Staged
        }
    }

    /// Whether it moves any bytes.
    pub fn copies(self) -> bool {
        matches!(self, Self::PeerCopy | Self::Staged)
    }
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SameMemory => "same memory",
            Self::ExportedMemory => "exported memory",
            Self::PeerCopy => "peer copy",
            Self::Staged => "staged",
        })
    }
}

impl Device {
    /// Whether it works on imported host memory in place and at full speed, as the CPU and integrated GPUs do.
    pub fn computes_in_host_memory(&self) -> bool {
        self.has(Aspect::UnifiedMemory) && self.has(Aspect::ImportedMemory)
    }
}

impl Buffer {
    /// The route by which [`share_with`](Self::share_with) would give it to another device, if there is one.
    pub fn sharing_route(&self, device: &Device) -> Option<Route> {
        let maker = &self.allocation.own.device;
        match self.allocation.sharing {
            Sharing::Host(range) if device.computes_in_host_memory() && range.suits(device) => Some(Route::SameMemory),
            Sharing::Exported if device == maker => Some(Route::ExportedMemory),
            Sharing::Exported if device.is_same_hardware(maker) && device.has(Aspect::MemoryImport) => {
                Some(Route::ExportedMemory)
            }
            _ => None,
        }
    }

    /// The same bytes as a buffer of another device. It must be of [`MemoryKind::Shareable`](crate::MemoryKind), or
    /// imported host memory. Uses of the two are ordered as those of one buffer are.
    ///
    /// The result shows what this buffer's device has written so far. After it writes again, share the buffer again:
    /// that is cheap.
    pub fn share_with(&self, device: &Device) -> Result<Self> {
        let shared = self.mapped_on(device)?;
        if matches!(self.allocation.sharing, Sharing::Host(_)) && device != self.device() && !self.is_empty() {
            let _access = self.allocation.acquire(false);
            self.mapping().raw.invalidate(self.offset(), self.len())?;
            shared.mapping().raw.flush(self.offset(), self.len())?;
        }
        Ok(shared)
    }

    /// Like [`share_with`](Self::share_with), for a buffer whose contents don't matter.
    pub fn mapped_on(&self, device: &Device) -> Result<Self> {
        let mut shared = self.clone();
        if device == &self.allocation.own.device {
            shared.imported = None;
        } else if device != self.device() {
            shared.imported = Some(self.import_to(device)?);
        }
        Ok(shared)
    }

    fn import_to(&self, device: &Device) -> Result<Arc<Mapping>> {
        let (allocation, accelerator) = (&self.allocation, device.accelerator());
        let mut imports = allocation.imports.lock();
        if let Some(known) = imports.iter().find(|known| known.device == *device) {
            return Ok(known.clone());
        }
        require!(self.sharing_route(device).is_some(), "{self:?} can't be shared with {}", device.id());
        let raw = match allocation.sharing {
            // SAFETY: the range is aligned for this device, and the allocation drops its imports before its owner.
            Sharing::Host(range) => unsafe { accelerator.import_host(range.memory()) },
            // SAFETY: a driver has just exported it on the same hardware, and the allocation orders all access to it.
            _ => unsafe { accelerator.import_memory(allocation.own.raw.export()?, allocation.len.max(1)) },
        }?;
        let mapping = Arc::new(Mapping { raw, device: device.clone() });
        imports.push(mapping.clone());
        Ok(mapping)
    }

    /// Copies from a buffer of the same size on any device, waits for that, and says which way the bytes went.
    ///
    /// A failure comes with the device at fault.
    pub fn copy_from(&self, from: &Self) -> Result<Route, (Device, Error)> {
        let on = |buffer: &Self| {
            let device = buffer.device().clone();
            move |error| (device, error)
        };
        self.check_len(from.len()).map_err(on(self))?;
        if self.device() == from.device() {
            let copy =
                || self.device().queue()?.record(vec![Command::Copy { from: from.clone(), to: self.clone() }])?.run();
            return copy().map(|()| Route::PeerCopy).map_err(on(self));
        }
        if self.overlaps(from) {
            return Err(on(self)(Error::InvalidArgument("a copy's two buffers overlap".into())));
        }
        let uses = Uses::of_buffers([from], [self]);
        let _access = uses.acquire();
        let (source, target, len) = (&*from.mapping().raw, &*self.mapping().raw, self.len());
        let (source_offset, target_offset) = (from.offset(), self.offset());
        if len == 0 {
            return Ok(Route::Staged);
        }
        if target.copy_from_peer(target_offset, from, len).map_err(on(self))? {
            return Ok(Route::PeerCopy);
        }

        // Where one side is host memory already, the other copies straight from it or into it.
        let mut outcome = None;
        if from.device().has(Aspect::UnifiedMemory) {
            let mut upload = |bytes: &[u8]| outcome = Some(target.write(target_offset, bytes).map_err(on(self)));
            allow_unsupported(source.map(source_offset, len, &mut upload)).map_err(on(from))?;
        }
        if outcome.is_none() && self.device().has(Aspect::UnifiedMemory) {
            let mut download = |bytes: &mut [u8]| outcome = Some(source.read(source_offset, bytes).map_err(on(from)));
            allow_unsupported(target.map_mut(target_offset, len, &mut download)).map_err(on(self))?;
        }
        let stage_chunks = |first: usize| {
            let mut chunk = vec![0; len.min(CHUNK_BYTES)];
            for start in (first * CHUNK_BYTES..len).step_by(CHUNKS_AT_ONCE * CHUNK_BYTES) {
                let chunk = &mut chunk[..CHUNK_BYTES.min(len - start)];
                source.read(source_offset + start, chunk).map_err(on(from))?;
                target.write(target_offset + start, chunk).map_err(on(self))?;
            }
            Ok(())
        };
        // Back ends are promised that nothing else touches a buffer while it is written, so only these overlap chunks.
        let overlaps = [self, from].iter().all(|buffer| buffer.mapping().raw.allows_concurrent_copies());
        let mut firsts = 0..len.div_ceil(CHUNK_BYTES).min(CHUNKS_AT_ONCE);
        match outcome {
            Some(outcome) => outcome?,
            None if overlaps => copy_in_parallel(CHUNKS_AT_ONCE, firsts, stage_chunks)?,
            None => firsts.try_for_each(stage_chunks)?,
        }
        Ok(Route::Staged)
    }
}

fn allow_unsupported(outcome: Result<()>) -> Result<()> {
    if matches!(outcome, Err(Error::Unsupported(_))) { Ok(()) } else { outcome }
}
