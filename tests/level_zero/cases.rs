//! ONNX's cases, in half precision.

use abreast_conformance::{OnnxCase, Outcome};
use libtest_mimic::Trial;

use crate::{is_full, open, test_data};

/// Each folder, and how many of its cases must pass.
const FOLDERS: [(&str, usize); 4] =
    [("onnx/node", 400), ("generated", 1), ("onnx/pytorch-converted", 1), ("onnx/pytorch-operator", 1)];

pub fn trials() -> Vec<Trial> {
    let trial = |(folder, least): (&'static str, usize)| {
        let root = test_data().join(folder);
        let is_skipped = !root.exists() || (folder.contains("pytorch") && !is_full());
        let body = move || {
            let device = open(&Default::default())?;
            let (mut passed, mut failures) = (0, String::new());
            for check in OnnxCase::checks(&root)? {
                let name = check.name.clone();
                match check.in_half_precision().run(&device) {
                    Outcome::Passed(_) => passed += 1,
                    Outcome::Failed(reason) => failures += &format!("\n{name}: {reason}"),
                    Outcome::Unsupported(_) => {}
                }
            }
            if failures.is_empty() && passed >= least {
                Ok(())
            } else {
                Err(format!("{passed} passed{failures}").into())
            }
        };
        Trial::test(format!("computes::cases::{folder}"), body).with_ignored_flag(is_skipped)
    };
    FOLDERS.map(trial).into()
}
