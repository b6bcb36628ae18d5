//! What the `com.microsoft` operators refuse. `scripts/cases` compares all that they accept with ONNX Runtime.

use super::*;

/// Why a node of this operator is refused. Its every input is `x`.
fn refusal(node: NodeProto) -> String {
    let node = NodeProto { domain: "com.microsoft".into(), ..node };
    let program = load(&model(graph("x", [node], "y"))).unwrap();
    let x = floats(&[0.0; 4]).reshape([1, 1, 4]).unwrap();
    match run(program, &[x]).unwrap_err().cause() {
        Error::Unsupported(feature) => feature.clone(),
        other => panic!("it is not refused as unsupported: {other}"),
    }
}

#[test]
fn an_unsupported_feature_is_refused_by_its_attribute() {
    let table = [("Attention", "do_rotary", int(1)), ("MatMulNBits", "weight_prepacked", int(1))];
    for (operator, name, value) in table {
        let node = with(node(&format!("y = {operator} x")), name, value);
        assert_eq!(refusal(node), format!("attribute {name:?}"));
    }
}

#[test]
fn unsupported_outputs_are_refused_by_name() {
    assert!(refusal(node("y = MultiHeadAttention x x x _ _ _ x x")).contains("present_key"));
    let grouped = with(with(node("y = GroupQueryAttention x x x x x"), "num_heads", int(1)), "kv_num_heads", int(1));
    assert!(refusal(grouped).contains("present_key"));
}

#[test]
fn what_a_later_release_adds_is_refused_whatever_its_value() {
    assert_eq!(refusal(node("y = QuickGelu x x")), "input 1 of this operator");
    for value in [int(0), int(-1), float(1.0)] {
        assert_eq!(refusal(with(node("y = Gelu x"), "novel", value)), "attribute \"novel\"");
    }
}
