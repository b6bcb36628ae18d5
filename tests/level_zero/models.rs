//! Real models, through a session, against ONNX Runtime's outputs.

use std::path::Path;

use abreast::{Model, Session};
use abreast_conformance::{OnnxCase, Tolerance};
use libtest_mimic::Trial;

use crate::{Outcome, half_precision, is_full, test_data};

const MODELS: [&str; 8] = [
    "minilm",
    "resnet18-qdq",
    "resnet50-dynamo",
    "resnet50-torchscript",
    "bert-dynamo",
    "bert-torchscript",
    "vit-dynamo",
    "vit-torchscript",
];

/// What a trained model's outputs may be off by in half precision, unless the case allows more.
const RELATIVE_ERROR: f64 = 2e-2;
const LEAST_SHARE_OF_NODES: f64 = 0.95;

pub fn trials() -> Vec<Trial> {
    let trial = |name: &str| {
        let folder = test_data().join("models").join(name);
        let is_skipped = !is_full() && (name != "minilm" || !folder.exists());
        Trial::test(format!("computes::models::{name}"), move || check(&folder)).with_ignored_flag(is_skipped)
    };
    MODELS.map(trial).into()
}

fn check(folder: &Path) -> Outcome {
    let case = OnnxCase::load(folder)?;
    let model = Model::from(case.program);
    let session = Session::with_config(&model, &half_precision()?)?;
    let tolerance = Tolerance::norm(case.tolerance.relative_error.unwrap_or(0.0).max(RELATIVE_ERROR));
    for set in case.sets {
        let outputs = session.run(model.inputs().iter().map(|port| &port.name).zip(set.inputs))?;
        tolerance.compare(outputs.values(), &set.outputs)?;
        let plan = outputs.plan();
        let counts = plan.nodes_by_device();
        let on_npu: usize = counts.iter().filter(|(id, _)| id.backend == "level-zero").map(|(_, count)| count).sum();
        let all: usize = counts.iter().map(|(_, count)| count).sum();
        assert!(on_npu as f64 >= LEAST_SHARE_OF_NODES * all as f64, "{counts:?}");
    }
    Ok(())
}
