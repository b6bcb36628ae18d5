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
fn an_unsupported_input_is_refused_by_name() {
    let table = [
        ("Attention", 6, "past_sequence_length"),
        ("MatMulNBits", 4, "g_idx"),
        ("MultiHeadAttention", 8, "past_sequence_length"),
        ("MultiHeadAttention", 9, "cache_indirection"),
        ("GroupQueryAttention", 12, "k_scale"),
        ("GroupQueryAttention", 13, "v_scale"),
        ("GroupQueryAttention", 14, "q_norm_weight"),
        ("GroupQueryAttention", 15, "k_norm_weight"),
        ("GroupQueryAttention", 16, "query_seqlens"),
    ];
    for (operator, index, name) in table {
        let node = node(&format!("y = {operator} {}x", "_ ".repeat(index)));
        assert_eq!(refusal(node), format!("input {name:?}"));
    }
}

#[test]
fn an_unsupported_feature_is_refused_by_its_attribute() {
    let per_tensor = || AttributeProto { kind: attribute_kind::STRING, s: Some("PER_TENSOR".into()), ..int(0) };
    let table = [
        ("Attention", "do_rotary", int(1)),
        ("Attention", "past_present_share_buffer", int(1)),
        ("GroupQueryAttention", "k_quant_type", per_tensor()),
        ("GroupQueryAttention", "v_quant_type", per_tensor()),
        ("GroupQueryAttention", "kv_cache_bit_width", int(8)),
        ("GroupQueryAttention", "sliding_window_cache", int(1)),
        ("GroupQueryAttention", "qk_output", int(2)),
        ("MatMulNBits", "weight_prepacked", int(1)),
    ];
    for (operator, name, value) in table {
        let node = with(node(&format!("y = {operator} x")), name, value);
        assert_eq!(refusal(node), format!("attribute {name:?}"));
    }
}

#[test]
fn unsupported_outputs_are_refused_by_name() {
    assert!(refusal(node("y k v scores = GroupQueryAttention x")).contains("output_qk"));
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
