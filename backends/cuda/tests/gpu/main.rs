//! Tuning, transfers and seeded graphs, on a GPU. The crate's unit tests try each method of its own kernels.

mod application;
#[path = "../../../kernels/tests/shared/case.rs"]
mod case;
#[path = "../../../kernels/tests/shared/cases.rs"]
mod cases;
#[path = "../../../kernels/tests/shared/graphs.rs"]
mod graphs;
mod lifecycle;
#[path = "../../../kernels/tests/shared/runner.rs"]
#[allow(dead_code, reason = "the unit tests use the rest")]
mod runner;
mod support;
#[path = "../../../kernels/tests/shared/symbolic.rs"]
mod symbolic;
#[path = "../../../kernels/tests/shared/windows.rs"]
mod windows;

use std::process::ExitCode;

use abreast_cuda::CudaBackend;
use abreast_graph::DataType;
use abreast_hal::backend::Settings;
use abreast_hal::{ArtifactCache, Device, Result};
use libtest_mimic::{Failed, Trial};
use parking_lot::RwLock;

/// For each family of random graphs.
const SEEDS: u64 = 60;

type Test = fn() -> Result<(), Failed>;

/// Freeing memory waits for the whole GPU, so a test of what overlaps has it to itself.
static GPU: RwLock<()> = RwLock::new(());

/// The first GPU. Its kernels and choices are kept between test runs.
fn device(backend: &CudaBackend) -> Result<Device> {
    device_with_cache(backend, ArtifactCache::at(concat!(env!("CARGO_TARGET_TMPDIR"), "/cuda")))
}

fn device_with_cache(backend: &CudaBackend, cache: ArtifactCache) -> Result<Device> {
    let mut settings = Settings::default();
    settings.cache = cache;
    Ok(Device::list(backend, &settings)?.remove(0))
}

fn sharing(name: impl Into<String>, test: impl FnOnce() -> Result<(), Failed> + Send + 'static) -> Trial {
    Trial::test(name, || {
        let _shared = GPU.read();
        test()
    })
}

fn main() -> ExitCode {
    let mut trials = Vec::from(lifecycle::TESTS.map(|(name, test)| sharing(name, test)));
    trials.push(sharing(
        "tuning_never_runs_the_applications_kernel",
        application::tuning_never_runs_the_applications_kernel,
    ));
    let usual = device(&CudaBackend::default());
    for (name, family) in graphs::FAMILIES {
        for seed in 0..SEEDS {
            let device = usual.clone();
            let check = move || case::check(&device?, DataType::F64, family, seed);
            trials.push(sharing(format!("random::{name}::{seed}"), check));
        }
    }
    for case in symbolic::CASES {
        for (dtype, first) in [(DataType::F32, 0), (DataType::F16, 0), (DataType::F16, 1), (DataType::F16, 2)] {
            let (name, device) = (format!("symbolic::{}::{dtype}::{first}", case.name), usual.clone());
            trials.push(sharing(name, move || case.check(&device?, dtype, first)));
        }
    }
    trials.push(Trial::test("transfers_and_queues_overlap_a_kernel", || {
        let _alone = GPU.write();
        application::transfers_and_queues_overlap_a_kernel()
    }));
    support::run("cuda", usual.map(drop), trials)
}
