//! The suite's operator cases and ONNX's, in half precision, and those that the suite would excuse.

use abreast::graph::DataType::F16;
use abreast::graph::ops::Attention;
use abreast::graph::{Builder, Tensor, TensorType};
use abreast_conformance::{Check, Outcome, Tolerance, check_graph, checks, quick_checks};
use libtest_mimic::Trial;

use crate::passing::Lists;
use crate::{is_full, open, test_data};

const FOLDERS: [&str; 4] = ["onnx/node", "generated", "onnx/pytorch-converted", "onnx/pytorch-operator"];

pub fn trials() -> Vec<Trial> {
    let lists = Lists::named("level-zero");
    let folder_trial = |folder: &'static str| {
        let is_skipped = !test_data().join(folder).exists() || (folder.contains("pytorch") && !is_full());
        let lists = lists.clone();
        let body = move || {
            // The twins that spell an operator out have the most layers, each of which the test driver compiles.
            let choose =
                |check: Check| (is_full() || !check.name.contains("_expanded")).then(|| check.in_half_precision());
            lists.check_folder(&open(&Default::default())?, folder, choose).map(drop)
        };
        Trial::test(format!("computes::cases::{folder}"), body).with_ignored_flag(is_skipped)
    };
    let mut trials = Vec::from(FOLDERS.map(folder_trial));
    trials.push(Trial::test("computes::masked_rows", masked_rows));
    // Without a device, the tests above fail and say why.
    if let Ok(device) = open(&Default::default()) {
        let chosen = if is_full() { checks() } else { quick_checks() };
        trials.extend(lists.operators(&device, chosen.into_iter().map(Check::in_half_precision).collect()));
    }
    trials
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
