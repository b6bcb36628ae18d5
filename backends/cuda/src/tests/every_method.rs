//! Every rival method of every operation gives the reference's result, on this GPU and as on others.

use abreast_graph::DataType::{self, F16, F32};
use abreast_hal::backend::Settings;
use abreast_hal::{Device, in_parallel};
use libtest_mimic::Failed;

use super::cases::{self, Build, Case};
use super::runner::Runner;
use super::{Overrides, cache};
use crate::CudaBackend;
use crate::tuner::rotation::TURNS;

/// Enough for a list that doesn't rotate to be tuned, captured and replayed.
const TUNED_RUNS: usize = 5;

const ROTATING: Overrides = Overrides { rotates: true, newest_architecture: None, most_multiprocessors: None };

fn check(backend: &CudaBackend, dtype: DataType, build: Build) -> Result<(), Failed> {
    let mut settings = Settings::default();
    settings.cache = cache();
    let runner = Runner::new(&Device::list(backend, &settings)?[0], Case::new(dtype, build)?)?;
    if !backend.overrides.rotates {
        return runner.check_runs(TUNED_RUNS);
    }
    runner.check_runs(1)?;
    runner.check_runs(TURNS.take().saturating_sub(1))
}

fn check_cases(dtype: DataType, libraries: bool, overrides: Overrides, is_chosen: fn(&str) -> bool) {
    let backend = CudaBackend { libraries, overrides, ..CudaBackend::default() };
    let chosen: Vec<_> = cases::ALL.into_iter().filter(|(name, _)| is_chosen(name)).collect();
    let failure = |(name, build)| Some(format!("{name}: {}", check(&backend, dtype, build).err()?.message()?));
    let failures: Vec<String> = in_parallel(4, chosen.into_iter(), failure).into_iter().flatten().collect();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn in_float16() {
    check_cases(F16, true, ROTATING, |_| true);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn in_float32() {
    check_cases(F32, true, ROTATING, |_| true);
}

/// On a small GPU, even a small case makes blocks take several tiles.
const SMALL_GPU: Overrides = Overrides { most_multiprocessors: Some(4), ..ROTATING };

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_small_gpu() {
    check_cases(F16, false, SMALL_GPU, |name| !name.contains("many_tiles"));
}

/// These are apart because they take too long under Compute Sanitizer.
#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_small_gpu_with_many_tiles() {
    check_cases(F16, false, SMALL_GPU, |name| name.contains("many_tiles"));
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_ampere() {
    check_cases(F16, false, Overrides { newest_architecture: Some(80), ..ROTATING }, |_| true);
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn as_turing() {
    for dtype in [F16, F32] {
        check_cases(dtype, false, Overrides { newest_architecture: Some(75), ..Overrides::default() }, |_| true);
    }
}
