//! Tuning the shaders for cooperative matrices, and the portable product. The crate's unit tests try each tiling.

use abreast_graph::DataType;
use abreast_hal::{ArtifactCache, Aspect, Device, Result};
use abreast_vulkan::VulkanBackend;
use libtest_mimic::Trial;

use crate::tuned::tuning_is_cached_and_exported;

/// A GPU with few multiprocessors, so that large tiles are among the candidates of a small problem.
fn device(cache: ArtifactCache) -> Result<Device> {
    let backend = VulkanBackend::with_target(|target| (target.cpu, target.compute_units) = (false, 16));
    crate::open(backend, &[], cache)
}

pub fn trials() -> [Trial; 2] {
    let has_matrices = device(ArtifactCache::default()).is_ok_and(|device| device.has(Aspect::MatrixUnits));
    [
        Trial::test("tuning::matrices", || tuning_is_cached_and_exported(device, DataType::F16))
            .with_ignored_flag(!has_matrices),
        Trial::test("tuning::portable", || tuning_is_cached_and_exported(device, DataType::F32)),
    ]
}
