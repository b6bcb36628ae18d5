//! The operator cases. Each partition is run by ONNX Runtime, inside the stand-in, and then read by ONNX's checker.

use abreast_conformance::{Check, OnnxCase, Outcome, Part};
use libtest_mimic::Trial;

use crate::toolkit::{Toolkit, is_full, test_data};

/// Each folder, and how many of its cases must pass.
const FOLDERS: [(&str, usize); 4] =
    [("onnx/node", 400), ("generated", 1), ("onnx/pytorch-converted", 1), ("onnx/pytorch-operator", 1)];

const LEAST_OF_THE_SUITES_OWN: usize = 100;

pub fn trials() -> Vec<Trial> {
    let folder = |(folder, least): (&'static str, usize)| {
        let root = test_data(folder);
        let is_skipped = !root.exists() || (folder.contains("pytorch") && !is_full());
        Trial::test(format!("cases::{folder}"), move || run(OnnxCase::checks(&root)?, least))
            .with_ignored_flag(is_skipped)
    };
    let operators = abreast_conformance::checks().into_iter().filter(|check| check.part == Part::Operators).collect();
    let operators = Trial::test("cases::operators", || run(operators, LEAST_OF_THE_SUITES_OWN));
    FOLDERS.map(folder).into_iter().chain([operators]).collect()
}

fn run(checks: Vec<Check>, least: usize) -> crate::Outcome {
    let toolkit = Toolkit::new("", &[])?;
    let device = toolkit.open()?;
    let (mut passed, mut declined, mut failures) = (0, 0, Vec::new());
    for check in checks.iter().filter(|check| is_full() || !check.name.contains("_expanded")) {
        match check.run(&device) {
            Outcome::Passed(_) => passed += 1,
            Outcome::Unsupported(_) => declined += 1,
            Outcome::Failed(reason) => failures.push(format!("{}: {reason}", check.name)),
        }
    }
    assert!(failures.is_empty() && passed >= least, "{passed} passed\n{}", failures.join("\n"));
    let files = toolkit.check_what_was_built()?;
    assert_eq!(files, std::fs::read_dir(toolkit.path("record"))?.count());
    assert!(files > 0);
    println!("{passed} passed and {declined} were declined; ONNX's checker passed all {files} distinct partitions");
    Ok(())
}
