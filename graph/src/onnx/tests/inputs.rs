//! Inputs that exporters declare loosely.

use super::*;
use crate::Dim;

/// `w` is read in the first stage, in a later one, and in a loop's body.
fn with_an_initializer_as_input() -> Interpreter<Graph> {
    let step = graph("i go total", [node("next = Add total w")], "go next");
    let nodes = [
        node("first = Mul x w"),
        node("found = NonZero first"),
        with(node("positions = Cast found"), "to", int(1)),
        node("later = Mul positions w"),
        with(node("looped = Loop trips _ later"), "body", body(step)),
    ];
    let mut proto = graph("w x", nodes, "first looped");
    proto.initializer = vec![encode("w", &Tensor::scalar(2f32)), encode("trips", &Tensor::scalar(3i64))];
    let program = load(&model(proto)).unwrap();
    assert_eq!((&*program.inputs()[0].name, &*program.optional_inputs()[0].name), ("x", "w"));
    Interpreter::new(Arc::new(program))
}

#[test]
fn an_initializer_that_is_an_input_can_be_fed_in_some_runs_and_not_in_others() {
    for weights in [[None, Some(5.0), None], [Some(5.0), None, Some(7.0)]] {
        let interpreter = with_an_initializer_as_input();
        for fed in weights {
            let inputs = [floats(&[0.0, 1.0])].into_iter().chain(fed.map(Tensor::scalar::<f32>));
            let outputs = interpreter.run(&mut Reference, inputs.map(Value::Tensor).collect()).unwrap();
            let w = fed.map_or(2.0, f64::from);
            assert_close(outputs[0].tensor().unwrap(), &[0.0, w]);
            assert_close(outputs[1].tensor().unwrap(), &[4.0 * w]);
        }
    }
}

#[test]
fn extents_of_one_name_may_differ_and_are_mentioned_only_if_a_node_fails() {
    let outcome = |operator: &str| {
        let mut program = load(&model(graph("a b", [with(node(operator), "axis", int(0))], "y"))).unwrap();
        program.inputs.iter_mut().for_each(|port| port.shape = Some(vec![Dim::Symbol("length".into())]));
        run(program, &[floats(&[1.0, 2.0]), floats(&[3.0, 4.0, 5.0])])
    };
    assert_eq!(outcome("y = Concat a b").unwrap(), [floats(&[1.0, 2.0, 3.0, 4.0, 5.0])]);
    let error = outcome("y = Max a b").unwrap_err().to_string();
    assert!(error.contains("(Max)") && error.contains(r#""length" is 2 in input "a" but 3 in input "b""#), "{error}");
}

#[test]
fn a_loop_with_no_condition_as_input_stops_when_its_body_says() {
    let step = graph("i go total", [node("next = Add total total"), node("again = Less next limit")], "again next");
    let proto = graph("trips x limit", [with(node("y = Loop trips _ x"), "body", body(step))], "y");
    let inputs = [Tensor::scalar(10i64), Tensor::scalar(1f32), Tensor::scalar(5f32)];
    assert_eq!(run(load(&model(proto)).unwrap(), &inputs).unwrap(), [Tensor::scalar(8f32)]);
}
