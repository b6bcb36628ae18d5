//! Every device that a session may use, numbered.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use abreast_graph::Source;
use abreast_hal::{Aspect, Device, DeviceId, DeviceKind, MemoryKind, Route};

use crate::{NodePattern, Options};

/// A position in [`DeviceSet::all`].
pub(crate) type DeviceIndex = usize;

pub(crate) struct DeviceSet {
    /// Those that the user listed, in order; then the host and those that only pins name.
    pub all: Vec<Device>,
    pub host: DeviceIndex,
    pub listed: usize,
    pub limits: Vec<Option<MemoryLimit>>,
    pub timeout: Option<Duration>,
    fallback: bool,
    pins: Vec<(NodePattern, DeviceIndex)>,
    /// How each device was lost, if it was.
    lost: Vec<OnceLock<String>>,
    losses: AtomicUsize,
    /// See [`DeviceSet::shared_allocator`].
    allocators: Vec<OnceLock<Option<DeviceIndex>>>,
}

#[derive(Clone, Copy)]
pub(crate) struct MemoryLimit {
    pub bytes: u64,
    /// What the device held before this session, which doesn't count.
    pub baseline: u64,
    /// Whether the user set it, rather than it being all the device has.
    pub is_users: bool,
}

impl DeviceSet {
    pub fn new(options: &Options) -> Self {
        let mut devices = Vec::new();
        let mut number = |device: &Device| {
            devices.iter().position(|known| known == device).unwrap_or_else(|| {
                devices.push(device.clone());
                devices.len() - 1
            })
        };
        let listed = options.devices.iter().map(&mut number).max().map_or(0, |last| last + 1);
        let host = number(&options.host);
        let pins = options.pins.iter().map(|pin| (pin.nodes.clone(), number(&pin.device))).collect();
        let limit = |device: &Device| match options.memory_limits.iter().rfind(|(limited, _)| limited == device) {
            Some(&(_, bytes)) => {
                Some(MemoryLimit { bytes, baseline: device.memory_in_use().unwrap_or(0), is_users: true })
            }
            None if *device == options.host => None,
            None => device.info().memory_bytes.map(|bytes| MemoryLimit { bytes, baseline: 0, is_users: false }),
        };
        Self {
            limits: devices.iter().map(limit).collect(),
            lost: vec![OnceLock::new(); devices.len()],
            losses: AtomicUsize::new(0),
            timeout: options.timeout,
            fallback: options.fallback,
            allocators: vec![OnceLock::new(); devices.len()],
            all: devices,
            host,
            listed,
            pins,
        }
    }

    pub fn id(&self, device: DeviceIndex) -> &DeviceId {
        self.all[device].id()
    }

    /// The devices that may take a node that is not pinned, in the user's order.
    pub fn preference(&self) -> Vec<DeviceIndex> {
        (0..self.listed).chain((self.fallback && self.host >= self.listed).then_some(self.host)).collect()
    }

    /// The device to which the work of these nodes is pinned.
    pub fn pin_of(&self, sources: &[Arc<Source>]) -> Option<DeviceIndex> {
        let matching = self.pins.iter().filter(|(pattern, _)| sources.iter().any(|source| pattern.matches(source)));
        matching.max_by_key(|(pattern, _)| matches!(pattern, NodePattern::Name(_))).map(|(_, device)| *device)
    }

    /// Whether a device computes on the host's cores.
    pub fn uses_host_cores(&self, device: DeviceIndex) -> bool {
        let info = self.all[device].info();
        info.kind == DeviceKind::Cpu || info.software
    }

    /// For each device, the first that is the same hardware. Those can't work side by side.
    pub fn hardware(&self) -> Vec<usize> {
        let is_whole_host = |device| self.uses_host_cores(device) && self.all[device].parent().is_none();
        let same = |a, b| is_whole_host(a) && is_whole_host(b) || self.all[a].is_same_hardware(&self.all[b]);
        (0..self.all.len()).map(|device| (0..device).find(|&other| same(other, device)).unwrap_or(device)).collect()
    }

    /// The device that allocates memory which `device` and some other can both use, if there is such memory.
    ///
    /// That is the host for those that compute in its memory, and else the API that exports memory on a card.
    pub fn shared_allocator(&self, device: DeviceIndex) -> Option<DeviceIndex> {
        *self.allocators[device].get_or_init(|| {
            let route = |other: usize| Route::between(&self.all[device], &self.all[other]);
            let partners: Vec<_> =
                (0..self.all.len()).filter(|&other| other != device && !route(other).copies()).collect();
            let allocator = match route(*partners.first()?) {
                Route::SameMemory => self.host,
                // An API that also makes semaphores comes first, so that every device on the card picks the same.
                _ => {
                    let on_card = partners.iter().copied().chain([device]);
                    let exporters = on_card.filter(|&other| self.all[other].has(Aspect::MemoryExport));
                    exporters.min_by_key(|&other| (!self.all[other].has(Aspect::SemaphoreExport), other))?
                }
            };
            // A driver may offer this and still refuse, which must not cost the session the device.
            let trial = self.all[allocator].allocate(1, MemoryKind::Shareable);
            let trial = trial.and_then(|buffer| buffer.mapped_on(&self.all[device]));
            trial.inspect_err(|cause| tracing::debug!("{} shares no memory: {cause}", self.id(device))).ok()?;
            Some(allocator)
        })
    }

    /// Whether one device can read what another has written, with no copy.
    pub fn share_memory(&self, a: DeviceIndex, b: DeviceIndex) -> bool {
        !Route::between(&self.all[a], &self.all[b]).copies()
            && self.shared_allocator(a).is_some_and(|allocator| self.shared_allocator(b) == Some(allocator))
    }

    /// Whether two devices that share memory can also wait for each other without the host.
    pub fn share_semaphores(&self, a: DeviceIndex, b: DeviceIndex) -> bool {
        let has = |device: DeviceIndex, aspect| self.all[device].has(aspect);
        a != b
            && has(a, Aspect::SemaphoreImport)
            && has(b, Aspect::SemaphoreImport)
            && self.share_memory(a, b)
            && self.shared_allocator(a).is_some_and(|maker| has(maker, Aspect::SemaphoreExport))
    }

    pub fn index_of(&self, device: &Device) -> Option<DeviceIndex> {
        self.all.iter().position(|known| known == device)
    }

    pub fn has_pins(&self, device: DeviceIndex) -> bool {
        self.pins.iter().any(|&(_, pinned)| pinned == device)
    }

    /// Returns false if it was lost already.
    pub fn lose(&self, device: DeviceIndex, cause: &str) -> bool {
        let is_new = self.lost[device].set(cause.into()).is_ok();
        self.losses.fetch_add(is_new.into(), Ordering::Release);
        is_new
    }

    pub fn is_lost(&self, device: &Device) -> bool {
        self.losses() > 0 && self.index_of(device).is_some_and(|device| self.how_lost(device).is_some())
    }

    pub fn how_lost(&self, device: DeviceIndex) -> Option<&str> {
        self.lost[device].get().map(String::as_str)
    }

    /// Grows with each device lost, which outdates the plans made before.
    pub fn losses(&self) -> usize {
        self.losses.load(Ordering::Acquire)
    }

    /// All that makes a plan, or a measurement, right for these devices and no others.
    pub fn fingerprint(&self, options: &Options) -> String {
        let devices: Vec<_> = self.all.iter().map(describe).collect();
        let limits: Vec<_> = self.limits.iter().map(|limit| limit.map(|limit| limit.bytes)).collect();
        let Options { policy, precision, device_settings, .. } = options;
        let choices = (policy, precision, self.listed, self.fallback, &self.pins, limits, device_settings);
        format!("{} {devices:?} {choices:?}", env!("CARGO_PKG_VERSION"))
    }
}

/// The same for two devices of one model and one driver.
pub(crate) fn describe(device: &Device) -> String {
    let info = device.info();
    format!("{:?}", (device.id(), &info.name, &info.driver_version, &info.architecture, info.compute_units))
}
