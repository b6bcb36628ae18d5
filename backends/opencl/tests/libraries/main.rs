//! What the back end learns from an OpenCL library, and libraries that are unlike the usual loader.

mod clinfo;
mod stand_ins;

use abreast_conformance::is_required;
use abreast_hal::backend::Settings;
use abreast_hal::{Device, Error, Result};
use abreast_opencl::OpenClBackend;
use libtest_mimic::{Arguments, Failed, Trial};

fn devices_of(library: Option<&str>) -> Result<Vec<Device>> {
    let mut settings = Settings::default();
    settings.options.extend(library.map(|library| ("library".into(), library.into())));
    Device::list(&OpenClBackend::default(), &settings)
}

fn a_wrong_library_is_named() -> Result<(), Failed> {
    let other =
        if cfg!(target_os = "linux") { &[("libm.so.6", "libm.so.6 is not an OpenCL library")][..] } else { &[] };
    for (library, reason) in [("no-such-library", "could not be opened")].iter().chain(other) {
        let outcome = devices_of(Some(library));
        assert!(matches!(&outcome, Err(Error::Unavailable(text)) if text.contains(reason)), "{outcome:?}");
    }
    Ok(())
}

fn main() {
    // First, since a loader may cut short the list of drivers in this process's environment as it reads it.
    let printed = clinfo::run();
    let no_clinfo = printed.is_err() && !is_required("clinfo");
    let absent = devices_of(None).is_err() && !is_required("opencl");
    let mut trials = vec![
        Trial::test("a_wrong_library_is_named", a_wrong_library_is_named),
        Trial::test("the_query_agrees_with_clinfo", move || clinfo::agrees(&printed?))
            .with_ignored_flag(absent || no_clinfo),
    ];
    for (name, test) in stand_ins::TESTS {
        trials.push(Trial::test(name, test).with_ignored_flag(absent || !cfg!(target_os = "linux")));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
