//! A model in QDQ form reaches the compiler as the layers that it runs in 8 bits.

use abreast::graph::rewrite;
use abreast::hal::MemoryKind;
use abreast_conformance::{OnnxCase, Tolerance};
use libtest_mimic::Trial;

use crate::{Outcome, open, test_data};

pub fn trials() -> Vec<Trial> {
    vec![Trial::test("computes::quantized", check).with_ignored_flag(!test_data().join("generated").exists())]
}

fn check() -> Outcome {
    let case = OnnxCase::load(&test_data().join("generated/digits_qdq"))?;
    let (input, expected) = (&case.sets[0].inputs[0].tensors()[0], &case.sets[0].outputs);
    let graph = rewrite::simplify(case.program.to_graph(&[input.ty().clone().into()])?, &rewrite::standard())?;
    let device = open(&Default::default())?;
    let executable = device.compile(&rewrite::to_half_precision(&graph)?)?;
    let ty = &executable.outputs()[0];
    let output = device.allocate(ty.bytes(), MemoryKind::Host)?;
    let steps = executable.profile(&[device.upload(input)?], std::slice::from_ref(&output))?;
    Tolerance::norm(2e-2).compare(&[output.to_tensor(ty)?.into()], expected)?;

    let count = |kind: &str| steps.iter().filter(|step| step.label == kind).count();
    let quantizers = case.program.nodes().iter().filter(|node| node.op_type == "QuantizeLinear").count();
    assert_eq!((count("FakeQuantize"), count("Round"), count("Divide")), (quantizers, 0, 0));
    // The test driver's blobs hold their IR.
    let blob = String::from_utf8_lossy(&executable.export()?).into_owned();
    assert!(blob.contains(r#"type="Const" version="opset1"><data element_type="i8""#), "no weights are 8-bit");
    Ok(())
}
