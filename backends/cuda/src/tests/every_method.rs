//! Every candidate method of every operation gives the reference's result, on this GPU and as on others.

use std::sync::Arc;

use abreast_graph::DataType::{self, BF16, F16, F32};
use abreast_hal::backend::Settings;
use abreast_hal::{Device, DeviceId, Result, in_parallel};
use abreast_kernels::{KernelDevice, Tuning, TuningOptions};
use libtest_mimic::Failed;

use super::cases::{self, Build, Case};
use super::runner::Runner;
use super::{cache, rotation};
use crate::api::{self, Limits};
use crate::driver::Gpu;

/// Enough for a list to ask for a graph.
const REPEATED_RUNS: usize = 6;

/// The first GPU, whose methods are chosen as for one with other limits.
fn device(adjust: fn(&mut Limits)) -> Result<Device> {
    api::device_count()?;
    let mut gpu = Gpu::new(0, true, None)?;
    adjust(&mut gpu.limits);
    let (mut settings, mut options) = (Settings::default(), TuningOptions::default());
    (settings.cache, options.tuning) = (cache(), Tuning::Off);
    Ok(Device::new(DeviceId::new("cuda", 0), Arc::new(KernelDevice::with_tuning(gpu, &settings, options))))
}

fn check(device: &Device, dtype: DataType, build: Build) -> Result<(), Failed> {
    let runner = Runner::new(device, Case::new(dtype, build)?)?;
    runner.check_runs(REPEATED_RUNS)?;
    rotation::check_every_candidate(runner)
}

fn check_cases(dtype: DataType, adjust: fn(&mut Limits), is_chosen: fn(&str) -> bool) {
    let device = device(adjust).unwrap();
    let chosen: Vec<_> = cases::ALL.iter().copied().filter(|(name, _)| is_chosen(name)).collect();
    let failure = |(name, build)| Some(format!("{name}: {}", check(&device, dtype, build).err()?.message()?));
    let failures: Vec<String> = in_parallel(usize::MAX, chosen.into_iter(), failure).into_iter().flatten().collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn in_float16() {
    check_cases(F16, |_| {}, |_| true);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn in_bfloat16() {
    check_cases(BF16, |_| {}, |name| !name.contains("many_tiles"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn in_float32() {
    check_cases(F32, |_| {}, |_| true);
}

/// On a small GPU, even a small case makes blocks take several tiles.
fn small_gpu(limits: &mut Limits) {
    (limits.multiprocessors, limits.libraries) = (4, false);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_small_gpu() {
    check_cases(F16, small_gpu, |name| !name.contains("many_tiles"));
}

/// These are apart because they take too long under Compute Sanitizer.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_small_gpu_with_many_tiles() {
    check_cases(F16, small_gpu, |name| name.contains("many_tiles"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_ampere() {
    check_cases(F16, |limits| (limits.architecture, limits.libraries) = (limits.architecture.min(80), false), |_| true);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_turing() {
    for dtype in [F16, F32] {
        check_cases(dtype, |limits| limits.architecture = 75, |_| true);
    }
}
