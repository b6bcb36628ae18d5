//! Every device's description, against what `clinfo` prints.

use std::collections::BTreeMap;
use std::process::Command;

use abreast_hal::{Affinity, Aspect, CacheKind, DeviceInfo, DeviceKind, VectorWidths};
use libtest_mimic::Failed;

/// One device's answers, by the names of OpenCL's queries without `CL_DEVICE_` or `CL_`.
type Answers = BTreeMap<String, String>;

/// Reads lines such as `[POCL/0]  CL_DEVICE_NAME  pthread`. Those of `[POCL/*]` hold for its devices.
pub fn run() -> Result<Vec<Answers>, Failed> {
    let output = Command::new("clinfo").arg("--raw").output()?;
    if !output.status.success() {
        return Err(format!("clinfo failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr)).into());
    }
    let (mut devices, mut platform, mut current) = (Vec::<Answers>::new(), Answers::new(), "");
    let text = String::from_utf8_lossy(&output.stdout);
    for (tag, rest) in text.lines().filter_map(|line| line.strip_prefix('[')?.split_once(']')) {
        let (query, answer) = rest.trim().split_once(' ').unwrap_or((rest.trim(), ""));
        let query = query.trim_start_matches("CL_").trim_start_matches("DEVICE_");
        let is_device = !tag.ends_with('*');
        if std::mem::replace(&mut current, tag) != tag && is_device {
            devices.push(platform.clone());
        }
        devices.last_mut().filter(|_| is_device).unwrap_or(&mut platform).insert(query.into(), answer.trim().into());
    }
    Ok(devices)
}

pub fn agrees(printed: &[Answers]) -> Result<(), Failed> {
    for device in crate::devices_of(None)? {
        let named = printed.iter().filter(|answers| answers.get("NAME") == Some(&device.info().name));
        // Two cards of one model differ in their UUIDs.
        let fewest = named.map(|answers| differences(device.info(), answers)).min_by_key(Vec::len);
        let differences = fewest.ok_or_else(|| format!("clinfo doesn't list {device:?}"))?;
        assert!(differences.is_empty(), "{device:?}:\n{}", differences.join("\n"));
    }
    Ok(())
}

fn differences(info: &DeviceInfo, answers: &Answers) -> Vec<String> {
    let mut differences = Vec::new();
    for (query, ours) in values(info) {
        let theirs = answers.get(&query).map(|answer| answer.replace('-', ""));
        if ours.map(|ours| ours.replace('-', "")) != theirs {
            differences.push(format!("{query} is {theirs:?}"));
        }
    }
    for (query, word, ours) in flags(info) {
        let theirs =
            answers.get(query).is_some_and(|answer| answer.split_whitespace().any(|other| other.ends_with(word)));
        if ours != theirs {
            differences.push(format!("{query} {} {word}", if theirs { "has" } else { "lacks" }));
        }
    }
    // A processor's clock may be read as it is at that moment.
    let clock = answers.get("MAX_CLOCK_FREQUENCY").and_then(|clock| clock.parse().ok());
    if clock.is_some() != info.max_clock_mhz.is_some() || !info.software && clock != info.max_clock_mhz {
        differences.push(format!("MAX_CLOCK_FREQUENCY is {clock:?}"));
    }
    differences
}

fn shown(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn spaced(values: &Option<Vec<impl ToString>>) -> Option<String> {
    values.as_ref().map(|values| values.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
}

/// Each query, and its answer as the description has it.
fn values(info: &DeviceInfo) -> Vec<(String, Option<String>)> {
    let images = info.images;
    let cache_kind = info.cache_kind.map(|kind| match kind {
        CacheKind::None => "CL_NONE",
        CacheKind::ReadOnly => "CL_READ_ONLY_CACHE",
        CacheKind::ReadWrite => "CL_READ_WRITE_CACHE",
    });
    let mut values = vec![
        ("VENDOR", info.vendor.clone()),
        ("PLATFORM_NAME", info.platform.clone()),
        ("DRIVER_VERSION", info.driver_version.clone()),
        ("VERSION", info.architecture.clone()),
        ("OPENCL_C_VERSION", info.details.get("language").cloned()),
        ("UUID_KHR", info.uuid.map(|uuid| format!("{:032x}", u128::from_be_bytes(uuid)))),
        ("MAX_COMPUTE_UNITS", shown(info.compute_units)),
        ("GLOBAL_MEM_SIZE", shown(info.memory_bytes)),
        ("MAX_MEM_ALLOC_SIZE", shown(info.max_allocation_bytes)),
        ("LOCAL_MEM_SIZE", shown(info.local_memory_bytes)),
        ("GLOBAL_MEM_CACHE_TYPE", shown(cache_kind)),
        ("MAX_WORK_GROUP_SIZE", shown(info.max_work_group_size)),
        ("MAX_WORK_ITEM_DIMENSIONS", shown(info.max_work_item_sizes.as_ref().map(Vec::len))),
        ("MAX_WORK_ITEM_SIZES", spaced(&info.max_work_item_sizes)),
        ("MAX_NUM_SUB_GROUPS", shown(info.max_sub_groups)),
        ("IMAGE2D_MAX_WIDTH", shown(images.map(|images| images.max_2d[0]))),
        ("IMAGE2D_MAX_HEIGHT", shown(images.map(|images| images.max_2d[1]))),
        ("IMAGE3D_MAX_WIDTH", shown(images.map(|images| images.max_3d[0]))),
        ("IMAGE3D_MAX_HEIGHT", shown(images.map(|images| images.max_3d[1]))),
        ("IMAGE3D_MAX_DEPTH", shown(images.map(|images| images.max_3d[2]))),
        ("MAX_READ_IMAGE_ARGS", shown(images.and_then(|images| images.max_read_arguments))),
        ("MAX_WRITE_IMAGE_ARGS", shown(images.and_then(|images| images.max_write_arguments))),
        ("PROFILING_TIMER_RESOLUTION", shown(info.timer_resolution_ns)),
        ("PARTITION_MAX_SUB_DEVICES", shown(info.max_sub_devices)),
    ];
    if info.cache_kind != Some(CacheKind::None) {
        values.push(("GLOBAL_MEM_CACHE_SIZE", shown(info.cache_bytes)));
        values.push(("GLOBAL_MEM_CACHELINE_SIZE", shown(info.cache_line_bytes)));
    }
    let extensions = &info.details["extensions"];
    let sub_groups =
        [("cl_intel_required_subgroup_size", "SUB_GROUP_SIZES_INTEL"), ("cl_nv_device_attr", "WARP_SIZE_NV")];
    let sub_groups = sub_groups.into_iter().find(|(extension, _)| extensions.contains(extension));
    values.extend(sub_groups.map(|(_, query)| (query, spaced(&info.sub_group_sizes))));

    let mut values: Vec<_> = values.into_iter().map(|(query, value)| (query.to_owned(), value)).collect();
    for (sort, widths) in [("PREFERRED", info.preferred_vector_widths), ("NATIVE", info.native_vector_widths)] {
        let VectorWidths { i8, i16, i32, i64, f16, f32, f64 } = widths.unwrap_or_default();
        let types = ["CHAR", "SHORT", "INT", "LONG", "HALF", "FLOAT", "DOUBLE"];
        for (ty, width) in types.into_iter().zip([i8, i16, i32, i64, f16, f32, f64]) {
            values.push((format!("{sort}_VECTOR_WIDTH_{ty}"), Some(width.to_string())));
        }
    }
    values
}

/// Each query, the end of a word that its answer may have, and whether the description says that it does.
fn flags(info: &DeviceInfo) -> Vec<(&'static str, &'static str, bool)> {
    let has = |aspect| info.aspects.contains(&aspect);
    let splits_by = |affinity| info.affinities.contains(&affinity);
    vec![
        ("TYPE", "_CPU", info.kind == DeviceKind::Cpu),
        ("EXTENSIONS", "cl_khr_fp16", has(Aspect::F16)),
        ("EXTENSIONS", "cl_khr_fp64", has(Aspect::F64)),
        ("EXTENSIONS", "cl_khr_int64_extended_atomics", has(Aspect::Atomic64)),
        ("IMAGE_SUPPORT", "TRUE", has(Aspect::Images)),
        ("COMPILER_AVAILABLE", "TRUE", has(Aspect::Compiler)),
        ("LINKER_AVAILABLE", "TRUE", has(Aspect::Linker)),
        ("HOST_UNIFIED_MEMORY", "TRUE", has(Aspect::UnifiedMemory)),
        ("ERROR_CORRECTION_SUPPORT", "TRUE", has(Aspect::ErrorCorrection)),
        ("SVM_CAPABILITIES", "COARSE_GRAIN_BUFFER", has(Aspect::SharedMemory)),
        ("SVM_CAPABILITIES", "ATOMICS", has(Aspect::SharedAtomics)),
        ("SVM_CAPABILITIES", "FINE_GRAIN_SYSTEM", has(Aspect::SystemMemory)),
        ("SUB_GROUP_INDEPENDENT_FORWARD_PROGRESS", "TRUE", info.sub_groups_progress_independently == Some(true)),
        ("PARTITION_AFFINITY_DOMAIN", "NUMA", splits_by(Affinity::Numa)),
        ("PARTITION_AFFINITY_DOMAIN", "L3_CACHE", splits_by(Affinity::L3)),
        ("PARTITION_AFFINITY_DOMAIN", "NEXT_PARTITIONABLE", splits_by(Affinity::Next)),
    ]
}
