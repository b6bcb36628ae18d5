//! This back end's own kernels, tuning and transfers, on a GPU. The conformance suite covers the rest.

mod cases;
mod lifecycle;
mod runner;
#[path = "../support/mod.rs"]
mod support;

use std::process::ExitCode;

use abreast_cuda::{CudaBackend, Tuning};
use abreast_graph::DataType;
use libtest_mimic::Trial;

use crate::runner::{Runner, device};

/// More than any problem has rival methods.
const TURNS: usize = 96;

fn main() -> ExitCode {
    let rotating = CudaBackend::default().tuning(Tuning::Rotate);
    let older = |architecture| CudaBackend::default().libraries(false).newest_architecture(architecture);
    let modes = [
        ("every_method", DataType::F16, rotating.clone(), TURNS),
        ("every_method", DataType::F32, rotating, TURNS),
        ("as_ampere", DataType::F16, older(80).tuning(Tuning::Rotate), 12),
        ("as_turing", DataType::F16, older(75), 5),
        ("as_turing", DataType::F32, older(75), 5),
    ];

    let mut trials = lifecycle::trials();
    for (mode, dtype, backend, runs) in modes {
        for (name, build) in cases::ALL {
            let backend = backend.clone();
            trials.push(Trial::test(format!("{mode}::{dtype}::{name}"), move || {
                Runner::new(&device(&backend)?, cases::Case::new(dtype, build)?)?.check_runs(runs)
            }));
        }
    }
    support::run("cuda", device(&CudaBackend::default()).map(drop), trials)
}
