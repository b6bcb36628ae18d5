//! The operator cases. Each partition is run by ONNX Runtime, inside the stand-in, and then read by ONNX's checker.

use abreast::hal::Device;
use abreast_conformance::{Check, Part, checks};
use libtest_mimic::Trial;

use crate::Outcome;
use crate::passing::{Lists, of_part};
use crate::toolkit::{Toolkit, is_full, test_data};

const FOLDERS: [&str; 4] = ["onnx/node", "generated", "onnx/pytorch-converted", "onnx/pytorch-operator"];

pub fn trials() -> Vec<Trial> {
    let folder = |folder: &'static str| {
        let is_skipped = !test_data(folder).exists() || (folder.contains("pytorch") && !is_full());
        let choose = |check: Check| (is_full() || !check.name.contains("_expanded")).then_some(check);
        let body = move || run(|lists, device| lists.check_folder(device, folder, choose));
        Trial::test(format!("cases::{folder}"), body).with_ignored_flag(is_skipped)
    };
    let operators = || run(|lists, device| lists.operator_list().check(device, &of_part(Part::Operators, checks())));
    FOLDERS.map(folder).into_iter().chain([Trial::test("cases::operators", operators)]).collect()
}

/// Runs cases, which say how many of them passed, and then checks the partitions that they built.
fn run(cases: impl FnOnce(Lists, &Device) -> Outcome<usize>) -> Outcome {
    let toolkit = Toolkit::new("", &[])?;
    let passed = cases(Lists::named("ascend"), &toolkit.open()?)?;
    let files = toolkit.check_what_was_built()?;
    assert_eq!(files, std::fs::read_dir(toolkit.path("record"))?.count());
    assert!(files > 0);
    println!("{passed} passed; ONNX's checker passed all {files} distinct partitions");
    Ok(())
}
