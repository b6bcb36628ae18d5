//! Devices and sub-devices.

use std::ffi::c_char;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use abreast::Device;
use abreast::hal::DeviceKind;
use serde_json::json;

use crate::error::{AbreastError, Outcome, Result};
use crate::pointer::{Give, Keep, Lend, Lent, Out, Strings, Take, Text};

/// What sort of processor does a device's work.
pub type AbreastKind = u32;

pub const ABREAST_KIND_CPU: AbreastKind = 0;
pub const ABREAST_KIND_GPU: AbreastKind = 1;
pub const ABREAST_KIND_NPU: AbreastKind = 2;
/// Anything else, such as an FPGA or a DSP.
pub const ABREAST_KIND_ACCELERATOR: AbreastKind = 3;

/// What a device says about itself. What its driver can't say is NULL or 0.
#[repr(C)]
pub struct AbreastDeviceInfo {
    /// Its name in plans and selectors, as in `cuda:0`.
    id: Lent<c_char>,
    backend: Lent<c_char>,
    /// The product's name.
    name: Lent<c_char>,
    vendor: Lent<c_char>,
    driver_version: Lent<c_char>,
    kind: AbreastKind,
    /// Whether a driver only imitates an accelerator, on the host's processor.
    software: bool,
    /// Cores, or multiprocessors.
    compute_units: u32,
    max_sub_devices: u32,
    memory_bytes: u64,
    max_allocation_bytes: u64,
    /// These and all its other limits, with the keys of `abreast devices --json`.
    json: Lent<c_char>,
}

/// A processor that can run a model.
pub struct AbreastDevice {
    pub(crate) device: Device,
    info: AbreastDeviceInfo,
    _strings: Strings,
}

impl From<&Device> for AbreastDevice {
    fn from(device: &Device) -> Self {
        let (facts, mut strings) = (device.info(), Strings::default());
        let mut lend = |text: Option<&str>| text.map(|text| strings.lend(text)).unwrap_or_default();
        let info = AbreastDeviceInfo {
            id: lend(Some(&device.id().to_string())),
            backend: lend(Some(&device.id().backend)),
            name: lend(Some(&facts.name)),
            vendor: lend(facts.vendor.as_deref()),
            driver_version: lend(facts.driver_version.as_deref()),
            kind: match facts.kind {
                DeviceKind::Cpu => ABREAST_KIND_CPU,
                DeviceKind::Gpu => ABREAST_KIND_GPU,
                DeviceKind::Npu => ABREAST_KIND_NPU,
                _ => ABREAST_KIND_ACCELERATOR,
            },
            software: facts.software,
            compute_units: facts.compute_units.unwrap_or(0),
            max_sub_devices: facts.max_sub_devices.unwrap_or(0),
            memory_bytes: facts.memory_bytes.unwrap_or(0),
            max_allocation_bytes: facts.max_allocation_bytes.unwrap_or(0),
            json: lend(Some(&json!(facts).to_string())),
        };
        Self { device: device.clone(), info, _strings: strings }
    }
}

/// Some devices, in order.
pub struct AbreastDeviceList(pub(crate) Vec<Device>);

impl<'a> Keep<'a, AbreastDevice> {
    fn device(&self) -> Result<&'a Device> {
        Ok(&self.get("device")?.device)
    }
}

/// Describes a device.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_info(device: Keep<AbreastDevice>, info: Lend<AbreastDeviceInfo>) -> Outcome {
    info.fill("info", || Ok(Lent::to(&device.get("device")?.info)))
}

/// Whether a device has a capability: one of the `aspects` of `abreast devices --json`, such as `f16`.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_has(device: Keep<AbreastDevice>, aspect: Text, has: Out<bool>) -> Outcome {
    has.fill("has", || {
        let aspect = aspect.get("aspect")?;
        Ok(device.device()?.info().aspects.iter().any(|known| json!(known) == aspect))
    })
}

/// The bytes that Abreast holds on a device, or 0 if its back end doesn't count them.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_memory_in_use(device: Keep<AbreastDevice>, bytes: Out<u64>) -> Outcome {
    bytes.fill("bytes", || Ok(device.device()?.memory_in_use().unwrap_or(0)))
}

/// Whether two handles are of one device. Those of two machines never are.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_equal(
    device: Keep<AbreastDevice>,
    other: Keep<AbreastDevice>,
    equal: Out<bool>,
) -> Outcome {
    equal.fill("equal", || Ok(*device.device()? == other.get("other")?.device))
}

/// A number that is the same for equal devices.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_hash(device: Keep<AbreastDevice>, hash: Out<u64>) -> Outcome {
    hash.fill("hash", || Ok(BuildHasherDefault::<DefaultHasher>::new().hash_one(device.device()?)))
}

/// Divides a device into sub-devices, which are devices like any other.
///
/// `how` is `equally:UNITS`, `counts:UNITS+UNITS`, or `affinity:` with `numa`, `l4` to `l1` or `next`.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_split(
    device: Keep<AbreastDevice>,
    how: Text,
    parts: Give<AbreastDeviceList>,
) -> Outcome {
    parts.fill("parts", || Ok(AbreastDeviceList(device.device()?.split(&how.get("how")?.parse()?)?)))
}

/// The device that this one was split from, or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_parent(device: Keep<AbreastDevice>, parent: Give<AbreastDevice>) -> Outcome {
    parent.fill_if_any("parent", || Ok(device.device()?.parent().map(Into::into)))
}

/// The composite device of which this is one tile, or NULL.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_composite(device: Keep<AbreastDevice>, composite: Give<AbreastDevice>) -> Outcome {
    composite.fill_if_any("composite", || Ok(device.device()?.composite().as_ref().map(Into::into)))
}

/// The tiles of a composite device. Any other has none.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_components(device: Keep<AbreastDevice>, tiles: Give<AbreastDeviceList>) -> Outcome {
    tiles.fill("tiles", || Ok(AbreastDeviceList(device.device()?.components())))
}

/// Another handle of the same device.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_copy(device: Keep<AbreastDevice>, copy: Give<AbreastDevice>) -> Outcome {
    copy.fill("copy", || Ok(device.device()?.into()))
}

/// Deletes a handle of a device.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_delete(device: Take<AbreastDevice>) {
    device.delete();
}

/// How many devices a list has.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_list_length(list: Keep<AbreastDeviceList>, length: Out<usize>) -> Outcome {
    length.fill("length", || Ok(list.get("list")?.0.len()))
}

/// One device of a list, from 0.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_list_get(
    list: Keep<AbreastDeviceList>,
    index: usize,
    device: Give<AbreastDevice>,
) -> Outcome {
    device.fill("device", || Ok(item(&list.get("list")?.0, index)?.into()))
}

/// Deletes a list.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_device_list_delete(list: Take<AbreastDeviceList>) {
    list.delete();
}

pub(crate) fn item<T>(items: &[T], index: usize) -> Result<&T> {
    items.get(index).ok_or_else(|| AbreastError::invalid(format!("index is {index}, but there are {}", items.len())))
}
