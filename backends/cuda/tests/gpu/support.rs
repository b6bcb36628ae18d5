//! Runs tests that need something which may not be installed.

use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

/// Runs `trials` if `driver` was found. Otherwise they are ignored, or fail if `ABREAST_REQUIRE_DRIVERS` lists it.
pub fn run(driver: &str, found: abreast_hal::Result<()>, mut trials: Vec<Trial>) -> ExitCode {
    if let Err(reason) = found {
        if abreast_conformance::is_required(driver) {
            trials = vec![Trial::test(format!("{driver} is installed"), move || Err(reason.into()))];
        } else {
            eprintln!("ignoring these tests: {reason}");
            trials = trials.into_iter().map(|trial| trial.with_ignored_flag(true)).collect();
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
