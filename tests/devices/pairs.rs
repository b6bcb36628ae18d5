//! Hand-overs between every two back ends. A back end is paired with itself by listing it twice, which gives two devices.

use std::sync::Arc;

use abreast::hal::Device;
use abreast::hal::backend::{Backend, Settings};
use abreast_conformance::{Outcome, pair_checks};
use libtest_mimic::{Completion, Trial};

pub fn trials(backends: &[Arc<dyn Backend>], settings: &Settings) -> Vec<Trial> {
    // The suite's own trials report a back end that has no device.
    let list = || -> Vec<Device> {
        backends.iter().filter_map(|backend| Device::list(&**backend, settings).ok()?.into_iter().next()).collect()
    };
    let (firsts, seconds) = (list(), list());
    let mut all = Vec::new();
    for (first, second) in firsts.iter().flat_map(|first| seconds.iter().map(move |second| (first, second))) {
        for check in pair_checks(second) {
            let name = format!("pairs::{}_to_{}::{}", first.id().backend, second.id().backend, check.name);
            let first = first.clone();
            all.push(Trial::ignorable_test(name, move || match check.run(&first) {
                Outcome::Passed(_) => Ok(Completion::Completed),
                Outcome::Unsupported(reason) => Ok(Completion::ignored_with(reason)),
                Outcome::Failed(reason) => Err(reason.into()),
            }));
        }
    }
    all
}
