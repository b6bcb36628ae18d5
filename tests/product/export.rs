//! A graph written as ONNX and read again computes the same.

use abreast::Value;
use abreast::graph::{Error, Interpreter, Program, Reference, onnx};
use abreast_conformance::GraphCase;

#[test]
fn every_case_of_the_suite_survives_a_round_trip() {
    let mut refused = Vec::new();
    for case in GraphCase::all() {
        let sample = case.sample().unwrap();
        let bytes = match onnx::export(&sample.graph) {
            Err(error) if matches!(error.cause(), Error::Unsupported(_)) => {
                refused.push(case.name);
                continue;
            }
            bytes => bytes.unwrap(),
        };
        let values = |tensors: Vec<_>| tensors.into_iter().map(Value::Tensor).collect::<Vec<_>>();
        let expected = values(sample.graph.evaluate(&sample.inputs).unwrap());
        let interpreter = Interpreter::new(Program::from_bytes(bytes).unwrap().into());
        let outputs = interpreter.run(&mut Reference, values(sample.inputs)).unwrap();
        assert_eq!(sample.tolerance.compare(&outputs, &expected), Ok(()), "{}", case.name);
    }
    // No ONNX operator promises the same random numbers.
    assert_eq!(refused, ["table/random_float32"]);
}
