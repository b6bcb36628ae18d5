//! ONNX's cases, in half precision, and those that the suite would excuse.

use abreast::graph::DataType::F16;
use abreast::graph::ops::Attention;
use abreast::graph::{Builder, Tensor, TensorType};
use abreast_conformance::{OnnxCase, Outcome, Tolerance, check_graph};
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
            // The twins that spell an operator out have the most layers, each of which the test driver compiles.
            let checks = OnnxCase::checks(&root)?.into_iter();
            for check in checks.filter(|check| is_full() || !check.name.contains("_expanded")) {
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
    FOLDERS.map(trial).into_iter().chain([Trial::test("computes::masked_rows", masked_rows)]).collect()
}

/// A row with no key is zero, and one whose keys all have the least finite mask is not. No NaN is involved.
fn masked_rows() -> crate::Outcome {
    let tensor = |shape: [usize; 4], values: &[f64]| Tensor::from_wide(TensorType::new(F16, shape), values);
    let (hidden, least) = (f64::NEG_INFINITY, F16.finite_range().0);
    let inputs = [
        tensor([1, 3, 1, 1], &[1.0, 1.0, -8.0])?,
        tensor([1, 2, 1, 1], &[4.0, 4.0])?,
        tensor([1, 2, 1, 1], &[1.0, 2.0])?,
        tensor([1, 1, 3, 2], &[hidden, 0.0, hidden, hidden, least, least])?,
    ];
    let mut builder = Builder::new();
    let operands = inputs.iter().map(|input| builder.input(input.ty().clone())).collect::<Result<Vec<_>, _>>()?;
    let result = builder.add(Attention { scale: 1.0, zero_nan_rows: true }, &operands)?;
    let outcome = check_graph(&open(&Default::default())?, &builder.finish(&[result])?, &inputs, Tolerance::default());
    assert!(matches!(outcome, Outcome::Passed(_)), "{outcome:?}");
    Ok(())
}
