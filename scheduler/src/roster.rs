//! Every device that a session may use, numbered.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use abreast_graph::Source;
use abreast_hal::{Device, DeviceId, DeviceKind};

use crate::{NodePattern, Options};

/// A position in [`Roster::devices`].
pub(crate) type DeviceIndex = usize;

pub(crate) struct Roster {
    /// Those that the user listed, in order; then the host and those that only pins name.
    pub devices: Vec<Device>,
    pub host: DeviceIndex,
    pub listed: usize,
    pub limits: Vec<Option<MemoryLimit>>,
    pub timeout: Option<Duration>,
    fallback: bool,
    pins: Vec<(NodePattern, DeviceIndex)>,
    /// How each device was lost, if it was.
    lost: Vec<OnceLock<String>>,
    losses: AtomicUsize,
}

#[derive(Clone, Copy)]
pub(crate) struct MemoryLimit {
    pub bytes: u64,
    /// What the device held before this session, which doesn't count.
    pub baseline: u64,
}

impl Roster {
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
            Some(&(_, bytes)) => Some(MemoryLimit { bytes, baseline: device.memory_in_use().unwrap_or(0) }),
            None if *device == options.host => None,
            None => device.info().memory_bytes.map(|bytes| MemoryLimit { bytes, baseline: 0 }),
        };
        Self {
            limits: devices.iter().map(limit).collect(),
            lost: vec![OnceLock::new(); devices.len()],
            losses: AtomicUsize::new(0),
            timeout: options.timeout,
            fallback: options.fallback,
            devices,
            host,
            listed,
            pins,
        }
    }

    pub fn id(&self, device: DeviceIndex) -> &DeviceId {
        self.devices[device].id()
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
        let info = self.devices[device].info();
        info.kind == DeviceKind::Cpu || info.software
    }

    /// For each device, the first that is the same hardware. Those can't work side by side.
    pub fn hardware(&self) -> Vec<usize> {
        let is_whole_host = |device| self.uses_host_cores(device) && self.devices[device].parent().is_none();
        let same = |a, b| is_whole_host(a) && is_whole_host(b) || self.devices[a].is_same_hardware(&self.devices[b]);
        (0..self.devices.len()).map(|device| (0..device).find(|&other| same(other, device)).unwrap_or(device)).collect()
    }

    pub fn lose(&self, device: DeviceIndex, cause: &str) {
        if self.lost[device].set(cause.into()).is_ok() {
            self.losses.fetch_add(1, Ordering::Release);
        }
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
        let devices: Vec<_> = self.devices.iter().map(describe).collect();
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
