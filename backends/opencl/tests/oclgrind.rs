//! The suite's operator cases under Oclgrind, which reports races, bad accesses and bad calls.
//!
//! Run it through `scripts/with-driver oclgrind`. Without `ABREAST_TEST_FULL`, only a few cases run.
//! Each has a process of its own, since Oclgrind reports on standard error and is not thread-safe.

#![allow(unsafe_code)]

use std::process::{Command, ExitCode};

use abreast_conformance::{Outcome, Part, is_required};
use abreast_hal::backend::Settings;
use abreast_hal::{Argument, Device, MemoryKind};
use abreast_opencl::OpenClBackend;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

/// Followed by a kind of kernels and a check's name, it makes this program run that alone.
const ALONE: &str = "--alone";

/// Between them they reach each kernel that shares memory.
const QUICK: [&str; 12] = [
    "op/Transpose/tiles/int64",
    "op/ReduceSum/rows/float32",
    "op/ArgReduce/greatest/int32",
    "op/TopK/greatest/float32",
    "op/Cumulative/sum/float32",
    "op/ScatterND/replace_colliding/float32",
    "op/Gather/odd/float32",
    "op/Softmax/rows/float32",
    "op/LayerNormalization/aligned/float32",
    "op/MatMul/aligned/float32",
    "op/Attention/grouped/float32",
    "a_kernel_takes_views_and_values",
];

/// Its 17 million elements are too many for a simulator.
const TOO_LARGE: &str = "trap/over_65535_groups";

/// The rest of the contract has more work than a simulator can do.
const CONTRACT: [&str; 3] = ["a_kernel", "_maps", "imported_memory"];

const PLANTED_FAULTS: &str = "kernel void faulty(global int* to) { to[0] = get_global_id(0); to[1] = 0; }";

/// Oclgrind counts as a CPU, whose kernels have no barriers, so it is also told that it is a GPU.
fn open(kernels: &str) -> Result<Device, Failed> {
    let backend = match kernels {
        "gpu" => OpenClBackend::with_target(|target| (target.cpu, target.compute_units) = (false, 4)),
        _ => OpenClBackend::default(),
    };
    let mut devices = Device::list(&backend, &Settings::default())?.into_iter();
    Ok(devices.find(|device| device.info().platform.as_deref() == Some("Oclgrind")).ok_or("Oclgrind is not visible")?)
}

/// Prints the reason if the device declines.
fn run_alone(kernels: &str, name: &str) -> Result<(), Failed> {
    let device = open(kernels)?;
    if name == "planted_faults" {
        let arguments = vec![Argument::Write(device.allocate(4, MemoryKind::Device)?)];
        // SAFETY: the simulator checks each access, and makes none that is out of bounds.
        let launch = unsafe { device.compile_kernel(PLANTED_FAULTS, "faulty")?.launch([1; 3], [2, 1, 1], arguments) };
        return Ok(device.queue()?.record(vec![launch?])?.run()?);
    }
    let check = abreast_conformance::checks().into_iter().find(|check| check.name == name).ok_or("no such check")?;
    match check.run(&device) {
        Outcome::Passed(_) => {}
        Outcome::Unsupported(reason) => print!("{reason}"),
        Outcome::Failed(reason) => return Err(reason.into()),
    }
    Ok(())
}

/// What the process prints, and what Oclgrind reports.
fn spawn(kernels: &str, name: &str, build_options: &str) -> Result<[String; 2], Failed> {
    let mut command = Command::new(std::env::current_exe()?);
    let output = command.args([ALONE, kernels, name]).env("OCLGRIND_BUILD_OPTIONS", build_options).output()?;
    let [printed, reported] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok([printed, if output.status.success() { reported } else { format!("{}\n{reported}", output.status) }])
}

/// Optimised kernels run four times faster, but Oclgrind can't interpret all that its own optimiser emits.
fn is_clean(kernels: &str, name: &str) -> Result<Completion, Failed> {
    let [mut declined, mut reported] = spawn(kernels, name, "")?;
    if reported.contains("OCLGRIND FATAL ERROR") {
        [declined, reported] = spawn(kernels, name, "-cl-opt-disable")?;
    }
    if !reported.is_empty() {
        return Err(reported.lines().take(40).collect::<Vec<_>>().join("\n").into());
    }
    Ok(if declined.is_empty() { Completion::Completed } else { Completion::ignored_with(declined) })
}

fn planted_faults_are_reported() -> Result<(), Failed> {
    let [_, reported] = spawn("gpu", "planted_faults", "")?;
    assert!(reported.contains("data race") && reported.contains("Invalid write"), "{reported}");
    Ok(())
}

fn main() -> ExitCode {
    if let [_, flag, kernels, name] = &std::env::args().collect::<Vec<_>>()[..]
        && flag == ALONE
    {
        return run_alone(kernels, name).map_or_else(report, |()| ExitCode::SUCCESS);
    }
    let absent = open("cpu").is_err() && !is_required("oclgrind");
    let full = std::env::var_os("ABREAST_TEST_FULL").is_some();
    let quick: Vec<String> = abreast_conformance::quick_checks().into_iter().map(|check| check.name).collect();
    let mut checks = abreast_conformance::checks();
    checks.retain(|check| quick.contains(&check.name) || QUICK.contains(&check.name.as_str()));
    assert!(QUICK.iter().all(|quick| checks.iter().any(|check| check.name == *quick)), "a quick case is gone");
    checks.retain(|check| check.part != Part::Contract || CONTRACT.iter().any(|part| check.name.contains(part)));
    checks.retain(|check| check.name != "a_bad_kernel_gives_its_log");

    let mut trials =
        vec![Trial::test("planted_faults_are_reported", planted_faults_are_reported).with_ignored_flag(absent)];
    for kernels in ["gpu", "cpu"] {
        for name in checks.iter().map(|check| check.name.clone()) {
            let is_wanted = full && name != TOO_LARGE || kernels == "gpu" && QUICK.contains(&name.as_str());
            let trial = Trial::ignorable_test(format!("{kernels}::{name}"), move || is_clean(kernels, &name));
            trials.push(trial.with_ignored_flag(absent || !is_wanted));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn report(failure: Failed) -> ExitCode {
    eprintln!("{}", failure.message().unwrap_or_default());
    ExitCode::FAILURE
}
