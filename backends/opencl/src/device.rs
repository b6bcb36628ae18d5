//! Finding devices, and what each says about itself.

use abreast_hal::{Aspect, DeviceInfo, DeviceKind, Error, Result};
use abreast_kernels::{Dialect, Target};
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, Device,
};
use opencl3::error_codes::CL_PLATFORM_NOT_FOUND_KHR;
use opencl3::platform::{Platform, get_platforms};

use crate::error::failed;

const HOW_TO_INSTALL: &str = "install your GPU vendor's OpenCL driver (on Debian or Ubuntu: nvidia-opencl-icd, \
    intel-opencl-icd or mesa-opencl-icd), or pocl-opencl-icd to run on the CPU";

/// The group size that every kernel can count on. A device's own maximum holds only for kernels that
/// use few registers, unless its compiler limits them to suit, as NVIDIA's does.
const SAFE_GROUP_SIZE: usize = 256;

const NVIDIA: u32 = 0x10de;

pub(crate) struct Description {
    pub device: Device,
    pub info: DeviceInfo,
    pub target: Target,
    /// For the compiler.
    pub options: String,
}

/// At least one usable device, with real hardware before the rest, or why there is none.
pub(crate) fn list() -> Result<Vec<Description>> {
    if let Err(cause) = cl3::load_library() {
        return Err(Error::Unavailable(format!("the OpenCL loader could not be opened ({cause}); {HOW_TO_INSTALL}")));
    }
    let platforms = match get_platforms() {
        Err(status) if status.0 == CL_PLATFORM_NOT_FOUND_KHR => Vec::new(),
        platforms => platforms.map_err(failed("clGetPlatformIDs"))?,
    };
    let (mut found, mut refusals) = (Vec::new(), Vec::new());
    for platform in &platforms {
        let devices = platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default();
        if devices.is_empty() {
            refusals.push(format!("the OpenCL platform {:?} has no device", platform.name().unwrap_or_default()));
        }
        for device in devices {
            match describe(platform, Device::new(device)) {
                Ok(description) => found.push(description),
                Err(cause) => refusals.push(cause.to_string()),
            }
        }
    }
    if platforms.is_empty() {
        refusals.push("no OpenCL driver is registered".into());
    }
    if found.is_empty() {
        return Err(Error::Unavailable(format!("{}; {HOW_TO_INSTALL}", refusals.join("; "))));
    }
    found.sort_by_key(|description| (description.info.software, description.info.kind != DeviceKind::Gpu));
    Ok(found)
}

fn describe(platform: &Platform, device: Device) -> Result<Description> {
    let query_failed = failed("clGetDeviceInfo");
    let name = device.name().map_err(&query_failed)?.trim().to_owned();
    let extensions = device.extensions().map_err(&query_failed)?;
    let has = |extension: &str| extensions.split_whitespace().any(|other| other == extension);
    let language = device.opencl_c_version().map_err(&query_failed)?;
    let has_int64 = device.profile().map_err(&query_failed)? == "FULL_PROFILE" || has("cles_khr_int64");
    let needs = [
        (device.available().map_err(&query_failed)?, "is not available"),
        (device.compiler_available().map_err(&query_failed)?, "has no compiler"),
        (!["OpenCL C 1.0", "OpenCL C 1.1"].iter().any(|old| language.starts_with(old)), "is older than OpenCL 1.2"),
        (device.endian_little().map_err(&query_failed)?, "is big-endian"),
        (has_int64, "has no 64-bit integers"),
    ];
    if let Some((_, lack)) = needs.iter().find(|(met, _)| !met) {
        return Err(Error::Unavailable(format!("the OpenCL device {name:?} {lack}")));
    }

    // A simulator claims every type at once.
    let types = device.dev_type().map_err(&query_failed)?;
    let kind = match (types & CL_DEVICE_TYPE_CPU != 0, types & CL_DEVICE_TYPE_GPU != 0) {
        (true, _) => DeviceKind::Cpu,
        (_, true) => DeviceKind::Gpu,
        _ => DeviceKind::Accelerator,
    };
    let mut info = DeviceInfo::new(name, kind);
    info.software = kind == DeviceKind::Cpu;
    info.vendor = device.vendor().ok();
    info.driver_version = device.driver_version().ok();
    info.architecture = device.version().ok();
    info.uuid = has("cl_khr_device_uuid").then(|| device.uuid_khr().ok()).flatten();
    info.compute_units = device.max_compute_units().ok();
    info.max_clock_mhz = device.max_clock_frequency().ok();
    info.memory_bytes = device.global_mem_size().ok();
    info.max_allocation_bytes = device.max_mem_alloc_size().ok();
    info.cache_bytes = device.global_mem_cache_size().ok();
    info.local_memory_bytes = device.local_mem_size().ok();
    info.max_work_group_size = device.max_work_group_size().ok().and_then(|size| size.try_into().ok());
    info.sub_group_sizes = match kind {
        _ if has("cl_nv_device_attribute_query") => device.wrap_size_nv().ok().map(|size| vec![size]),
        _ if has("cl_amd_device_attribute_query") => device.wavefront_width_amd().ok().map(|size| vec![size]),
        _ => None,
    };
    let aspects = [
        (Aspect::F16, has("cl_khr_fp16")),
        (Aspect::F64, has("cl_khr_fp64")),
        (Aspect::Int64, true),
        (Aspect::Timers, true),
        (Aspect::UnifiedMemory, device.host_unified_memory().unwrap_or(false)),
    ];
    info.aspects = aspects.into_iter().filter_map(|(aspect, present)| present.then_some(aspect)).collect();

    // Without this option a quotient may be off by 2.5 units in the last place, which moves quantised values.
    let divides_exactly = device.single_fp_config().unwrap_or(0) & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0;
    let options =
        format!("-cl-std=CL1.2 -w{}", if divides_exactly { " -cl-fp32-correctly-rounded-divide-sqrt" } else { "" });
    let target = target(platform, device, &info, &options);
    Ok(Description { device, info, target, options })
}

fn target(platform: &Platform, device: Device, info: &DeviceInfo, options: &str) -> Target {
    let along_first_axis = device.max_work_item_sizes().ok().and_then(|sizes| sizes.first().copied());
    let group_size = along_first_axis.unwrap_or(1).min(info.max_work_group_size.unwrap_or(1) as usize);
    let is_nvidia = device.vendor_id().is_ok_and(|vendor| vendor == NVIDIA);
    let bytes = |bytes: Option<u64>| usize::try_from(bytes.unwrap_or(0)).unwrap_or(usize::MAX);
    Target {
        dialect: Dialect::OpenCl,
        fingerprint: format!(
            "{:?}",
            (platform.version().ok(), &info.name, &info.architecture, &info.driver_version, options)
        ),
        compute_units: info.compute_units.unwrap_or(1).max(1) as usize,
        max_group_size: if is_nvidia { group_size } else { group_size.min(SAFE_GROUP_SIZE) },
        // A device with 32-bit addresses counts an axis's threads in 32 bits.
        max_groups: [1 << 21, 65535, 65535],
        shared_bytes: bytes(info.local_memory_bytes),
        max_binding_bytes: bytes(info.max_allocation_bytes),
        subgroup_size: None,
        f64: info.aspects.contains(&Aspect::F64),
        cpu: info.kind == DeviceKind::Cpu,
    }
}
