//! The suite on the variants of `old_driver.c`.

use std::process::Command;

use abreast_conformance::{Outcome, Part};
use abreast_hal::{Aspect, Device, Error, MemoryKind};
use libtest_mimic::Failed;

type Test = fn() -> Result<(), Failed>;

pub const TESTS: [(&str, Test); 3] = [
    ("a_driver_with_only_the_calls_of_1_2", only_old_calls),
    ("a_new_loader_over_an_old_driver", || runs_a_little(&open("NEW_LOADER")?)),
    ("a_library_that_hides_its_functions", || runs_a_little(&open("HIDDEN")?)),
];

fn open(variant: &str) -> Result<Device, Failed> {
    let library = format!("{}/libOpenCL-{variant}.so", env!("CARGO_TARGET_TMPDIR"));
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/libraries/old_driver.c");
    let flags = ["-shared", "-fPIC", "-fvisibility=hidden", "-Wall", "-Werror", "-D", variant];
    let built = Command::new("cc").args(flags).args([source, "-o", &library, "-ldl"]).status()?;
    assert!(built.success(), "the stand-in did not compile");

    let device = crate::devices_of(Some(&library))?.remove(0);
    assert_eq!(device.info().architecture.as_deref(), Some("OpenCL 1.2 stand-in"));
    assert!(!device.has(Aspect::SharedMemory));
    assert!(matches!(device.allocate(8, MemoryKind::Shared), Err(Error::Unsupported(_))));
    Ok(device)
}

/// It does all that it does through the usual loader, but for shared memory.
fn only_old_calls() -> Result<(), Failed> {
    let (old, usual) = (open("ONLY_1_2")?, crate::devices_of(None)?.remove(0));
    let checks = abreast_conformance::checks().into_iter();
    for check in checks.filter(|check| check.part == Part::Contract || check.name == "op/MatMul/aligned/float32") {
        match check.run(&old) {
            Outcome::Passed(_) => {}
            Outcome::Unsupported(_) if check.name == "shared_memory_maps" => {}
            outcome @ Outcome::Unsupported(_) => assert_eq!(outcome, check.run(&usual), "{}", check.name),
            Outcome::Failed(reason) => return Err(format!("{}: {reason}", check.name).into()),
        }
    }
    Ok(())
}

fn runs_a_little(device: &Device) -> Result<(), Failed> {
    let mut checks = abreast_conformance::checks().into_iter();
    let check = checks.find(|check| check.name == "a_kernel_feeds_a_graph_in_one_list").ok_or("no such check")?;
    let outcome = check.run(device);
    assert!(matches!(outcome, Outcome::Passed(_)), "{outcome:?}");
    Ok(())
}
