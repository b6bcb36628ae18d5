//! This back end's own kernels, tuning and transfers, on a GPU. The conformance suite covers the rest.

mod application;
#[path = "../../../kernels/tests/shared/case.rs"]
mod case;
#[path = "../../../kernels/tests/shared/cases.rs"]
mod cases;
#[path = "../../../kernels/tests/shared/graphs.rs"]
mod graphs;
mod lifecycle;
#[path = "../../../kernels/tests/shared/runner.rs"]
mod runner;
#[path = "../support/mod.rs"]
mod support;
#[path = "../../../kernels/tests/shared/windows.rs"]
mod windows;

use std::process::ExitCode;

use abreast_cuda::{CudaBackend, Tuning, testing};
use abreast_graph::DataType;
use abreast_hal::backend::Settings;
use abreast_hal::{ArtifactCache, Device, Result};
use libtest_mimic::{Failed, Trial};
use parking_lot::RwLock;

use crate::runner::Runner;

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
    let rotating = CudaBackend::default().tuning(Tuning::Rotate);
    let own = rotating.clone().libraries(false);
    let turing = CudaBackend::default().libraries(false).newest_architecture(75);
    // Each with the runs that it needs at least. On a small GPU, a small case makes blocks take several tiles.
    let modes = [
        ("every_method", DataType::F16, rotating.clone(), 1),
        ("every_method", DataType::F32, rotating, 1),
        ("as_small_gpu", DataType::F16, own.clone().most_multiprocessors(4), 1),
        ("as_ampere", DataType::F16, own.newest_architecture(80), 1),
        ("as_turing", DataType::F16, turing.clone(), 5),
        ("as_turing", DataType::F32, turing, 5),
    ];

    let mut trials = Vec::from(lifecycle::TESTS.map(|(name, test)| sharing(name, test)));
    trials.push(sharing(
        "tuning_never_runs_the_applications_kernel",
        application::tuning_never_runs_the_applications_kernel,
    ));
    for (mode, dtype, backend, runs) in modes {
        for (name, build) in cases::ALL {
            let backend = backend.clone();
            trials.push(sharing(format!("{mode}::{dtype}::{name}"), move || {
                let runner = Runner::new(&device(&backend)?, cases::Case::new(dtype, build)?)?;
                runner.check_runs(runs)?;
                runner.check_runs(testing::turns().saturating_sub(runs))
            }));
        }
    }
    let usual = device(&CudaBackend::default());
    for (name, family) in graphs::FAMILIES {
        for seed in 0..SEEDS {
            let device = usual.clone();
            let check = move || case::check(&device?, DataType::F64, family, seed);
            trials.push(sharing(format!("random::{name}::{seed}"), check));
        }
    }
    trials.push(Trial::test("transfers_and_queues_overlap_a_kernel", || {
        let _alone = GPU.write();
        application::transfers_and_queues_overlap_a_kernel()
    }));
    support::run("cuda", usual.map(drop), trials)
}
