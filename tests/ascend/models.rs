//! Real models, through a session, against ONNX Runtime's outputs for the original files.

use abreast::{Model, Session};
use abreast_conformance::OnnxCase;
use libtest_mimic::Trial;

use crate::Outcome;
use crate::toolkit::{Toolkit, is_full, test_data};

const MODELS: [&str; 5] = ["minilm", "resnet50-dynamo", "resnet50-torchscript", "bert-dynamo", "vit-dynamo"];
const LEAST_SHARE_OF_NODES: f64 = 0.95;

pub fn trials() -> Vec<Trial> {
    let trial = |name: &'static str| {
        let is_quick = name == "minilm" && test_data("models/minilm").exists();
        Trial::test(format!("models::{name}"), move || check(name)).with_ignored_flag(!is_quick && !is_full())
    };
    MODELS.map(trial).into()
}

fn check(name: &str) -> Outcome {
    let (case, toolkit) = (OnnxCase::load(&test_data("models").join(name))?, Toolkit::new("", &[("batch", "1~8")])?);
    let model = Model::from(case.program.clone());
    let start = || -> Outcome<(usize, usize)> {
        let session = Session::with_config(&model, &toolkit.config()?)?;
        for set in case.sets.iter().take(if is_full() { usize::MAX } else { 1 }) {
            let outputs = session.run(model.inputs().iter().map(|port| &port.name).zip(set.inputs.clone()))?;
            case.tolerance.compare(outputs.values(), &set.outputs)?;
            let nodes = outputs.plan().nodes;
            let left: Vec<_> = nodes.iter().filter(|node| node.device.backend != "ascend").collect();
            assert!(left.len() as f64 <= (1.0 - LEAST_SHARE_OF_NODES) * nodes.len() as f64, "{left:#?}");
            println!("{name}: {} of {} nodes on the NPU", nodes.len() - left.len(), nodes.len());
        }
        toolkit.runs()
    };
    let first = start()?;
    let ranged = toolkit.logged("start ")?.iter().filter(|run| run.contains("--input_shape")).count();
    println!("{name}: {first:?} prechecks and builds, {ranged} of them for a range");
    assert_eq!(start()?, first, "the second start ran atc");
    assert!(toolkit.check_what_was_built()? > 0);
    Ok(())
}
