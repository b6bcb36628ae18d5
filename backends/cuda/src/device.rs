//! What a GPU says about itself.

use abreast_hal::{Aspect, DeviceInfo, DeviceKind, Result};
use abreast_kernels::{Dialect, Target};
use cudarc::driver::sys::CUdevice_attribute as Attribute;

use crate::api::Context;

const WARP: usize = 32;
const MOST_THREADS: usize = 1024;

pub(crate) fn info(context: &Context) -> Result<DeviceInfo> {
    let limits = &context.limits;
    let mut info = DeviceInfo::new(&context.name, DeviceKind::Gpu);
    info.vendor = Some("NVIDIA".into());
    info.driver_version =
        Some(format!("CUDA {}.{}", context.driver_version / 1000, context.driver_version % 1000 / 10));
    info.architecture = Some(format!("sm_{}", limits.architecture));
    info.uuid = Some(context.uuid);
    info.compute_units = Some(limits.multiprocessors as u32);
    info.max_clock_mhz = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE).ok().map(|khz| khz as u32 / 1000);
    info.memory_bytes = Some(context.memory_bytes as u64);
    info.cache_bytes = Some(context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)? as u64);
    info.local_memory_bytes =
        Some(context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as u64);
    info.max_work_group_size = Some(MOST_THREADS as u32);
    info.sub_group_sizes = Some(vec![WARP as u32]);
    info.aspects.extend([Aspect::F64, Aspect::Int64, Aspect::Timers]);
    info.aspects.extend((limits.architecture >= 53).then_some(Aspect::F16));
    info.aspects.extend((limits.architecture >= 70).then_some(Aspect::MatrixUnits));
    let is_integrated = context.attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    info.aspects.extend(is_integrated.then_some(Aspect::UnifiedMemory));
    Ok(info)
}

/// The limits on launches are the same for every GPU that CUDA 12 supports.
pub(crate) fn target(context: &Context, fingerprint: String) -> Target {
    Target {
        dialect: Dialect::Cuda,
        fingerprint,
        compute_units: context.limits.multiprocessors,
        max_group_size: MOST_THREADS,
        max_groups: [i32::MAX as usize, 65_535, 65_535],
        shared_bytes: 48 << 10,
        max_binding_bytes: context.memory_bytes,
        subgroup_size: Some(WARP),
        f64: true,
        cpu: false,
    }
}
