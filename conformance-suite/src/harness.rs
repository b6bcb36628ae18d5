//! The suite under `cargo test`.

use std::sync::Arc;

use abreast_hal::Device;
use abreast_hal::backend::{Backend, Settings};
use libtest_mimic::{Completion, Trial};

use crate::{Check, Outcome, Part};

/// Whether `ABREAST_REQUIRE_DRIVERS`, a list with commas, says that tests must fail without this driver.
pub fn is_required(driver: &str) -> bool {
    std::env::var("ABREAST_REQUIRE_DRIVERS").is_ok_and(|list| list.split(',').any(|name| name == driver))
}

/// One `libtest-mimic` test for each check, on a back end's first device.
///
/// A check that the device declines is ignored. If there is no device, one test stands for them
/// all: ignored, or failed if [`is_required`]. One more test fails if the device declines everything.
///
/// ```no_run
/// # fn my_backend() -> std::sync::Arc<dyn abreast_hal::backend::Backend> { unreachable!() }
/// // In a test with `harness = false`:
/// let trials = abreast_conformance::trials(&my_backend(), &Default::default(), abreast_conformance::checks());
/// libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit();
/// ```
pub fn trials(backend: &Arc<dyn Backend>, settings: &Settings, checks: Vec<Check>) -> Vec<Trial> {
    let name = backend.name();
    let shared = match Device::list(&**backend, settings) {
        Ok(mut devices) => devices.swap_remove(0),
        Err(reason) => {
            return vec![
                Trial::test(format!("{name}::has_a_device"), move || Err(reason.into()))
                    .with_ignored_flag(!is_required(name)),
            ];
        }
    };
    let trial = |check: &Check| {
        let (backend, settings, shared, check) = (backend.clone(), settings.clone(), shared.clone(), check.clone());
        Trial::ignorable_test(format!("{name}::{}::{}", check.part.name(), check.name), move || {
            // Tests run at once, and the contract counts a device's memory.
            let device =
                if check.part == Part::Contract { Device::list(&*backend, &settings)?.swap_remove(0) } else { shared };
            match check.run(&device) {
                Outcome::Passed(_) => Ok(Completion::Completed),
                Outcome::Unsupported(reason) => Ok(Completion::ignored_with(reason)),
                Outcome::Failed(reason) => Err(reason.into()),
            }
        })
    };
    let mut trials: Vec<Trial> = checks.iter().map(trial).collect();
    // The contract has checks that a device passes without computing anything.
    let computing: Vec<Check> = checks.into_iter().filter(|check| check.part != Part::Contract).collect();
    if !computing.is_empty() {
        trials.push(Trial::test(format!("{name}::takes_some_case"), move || {
            let is_taken = |check: &Check| !matches!(check.run(&shared), Outcome::Unsupported(_));
            if computing.iter().any(is_taken) { Ok(()) } else { Err("the device declined every case".into()) }
        }));
    }
    trials
}
