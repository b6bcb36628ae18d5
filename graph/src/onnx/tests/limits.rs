//! Small models that ask for too much.

use super::*;

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, message: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains(message), "{error}");
}

/// A model whose graph is these bytes, many times over.
fn repeating(field: &[u8], count: usize) -> Vec<u8> {
    let mut bytes = vec![0x3a];
    prost::encoding::encode_varint((field.len() * count) as u64, &mut bytes);
    [bytes, field.repeat(count)].concat()
}

#[test]
fn fields_are_counted_before_they_are_parsed() {
    let (empty_node, empty_initializer) = ([0x0a, 0], [0x2a, 0]);
    assert_refused(Program::from_bytes(repeating(&empty_node, 1_000_001)), "more than 1000000 nodes");
    assert_refused(Program::from_bytes(repeating(&empty_initializer, 5_000_000)), "more than 512 MiB");
}

#[test]
fn subgraphs_nest_up_to_the_limit() {
    let nested = |depth| {
        let wrap = |inner, _| graph("", [with(node("y = If x"), "then_branch", body(inner))], "y");
        let inner = (0..depth).fold(graph("", [node("y = Not x")], "y"), wrap);
        load(&model(GraphProto { input: graph("x", [], "").input, ..inner }))
    };
    assert_eq!(run(nested(30).unwrap(), &[Tensor::scalar(true)]).unwrap(), [Tensor::scalar(false)]);
    assert_refused(nested(31), "nest more than 30 deep");
}

#[test]
fn calls_of_functions_cannot_multiply_without_end() {
    let function = |level: usize| {
        let calls = [format!("t = F{} x", level + 1), format!("y = F{} t", level + 1)];
        let bulk = AttributeProto { kind: attribute_kind::INTS, ints: vec![0; 10_000], ..AttributeProto::default() };
        FunctionProto {
            name: format!("F{level}"),
            input: names("x"),
            output: names("y"),
            node: calls.map(|call| with(node(&call), "bulk", bulk.clone())).into(),
            ..FunctionProto::default()
        }
    };
    let functions = (0..40).map(function).collect();
    assert_refused(load(&ModelProto { functions, ..model(graph("x", [node("y = F0 x")], "y")) }), "more than 512 MiB");
}

#[test]
fn loops_share_one_limit() {
    let repeat = |inner| with(node("y = Loop count _ value"), "body", body(graph("trip go value", [inner], "go y")));
    let program = Arc::new(load(&model(graph("count value", [repeat(repeat(node("y = Neg value")))], "y"))).unwrap());
    let run = |count: i64| {
        let inputs = vec![Tensor::scalar(count).into(), floats(&[1.0]).into()];
        Interpreter::new(program.clone()).with_loop_limit(10_000).run(&mut Reference, inputs)
    };
    assert_eq!(run(95).unwrap(), [floats(&[-1.0]).into()]);
    assert_refused(run(100), "limit of 10000 passes");
}

#[test]
fn a_tensor_is_not_cut_into_endless_pieces() {
    let empty = Tensor::new([1 << 40, 0], Vec::<f32>::new()).unwrap();
    let program = load(&model(graph("x", [node("y = SplitToSequence x")], "y"))).unwrap();
    assert_refused(run(program, &[empty]), "pieces; the limit is");
}

#[test]
fn a_resize_has_a_table_of_limited_size() {
    let resize = |length: i64| {
        let program = load(&model(graph("x sizes", [node("y = Resize x _ _ sizes")], "y"))).unwrap();
        run(program, &[floats(&[1.0, 2.0]), Tensor::vector(vec![length])])
    };
    assert_eq!(resize(4).unwrap(), [floats(&[1.0, 1.0, 2.0, 2.0])]);
    assert_refused(resize(1 << 26), "taps; the limit is");
}

#[test]
fn a_window_cannot_be_endless_padding() {
    let pool = |pad: i64| {
        let list = |ints| AttributeProto { kind: attribute_kind::INTS, ints, ..AttributeProto::default() };
        let pool = with(node("y = MaxPool x"), "kernel_shape", list(vec![2 * pad + 2]));
        let program = load(&model(graph("x", [with(pool, "pads", list(vec![pad; 2]))], "y"))).unwrap();
        run(program, &[Tensor::new([1, 1, 2], vec![1f32, 2.0]).unwrap()])
    };
    assert_eq!(pool(1000).unwrap(), [Tensor::new([1, 1, 1], vec![2f32]).unwrap()]);
    assert_refused(pool(1 << 29), "more taps than");
}

#[test]
fn a_convolution_with_no_channels_is_its_bias_however_wide() {
    let empty = Tensor::new([1, 0, 1 << 30], Vec::<f32>::new()).unwrap();
    let program = load(&model(graph("x bias", [node("y = Conv x x bias")], "y"))).unwrap();
    assert_eq!(run(program, &[empty, floats(&[3.0])]).unwrap(), [Tensor::new([1, 1, 1], vec![3f32]).unwrap()]);
}

#[test]
fn an_endless_recurrent_layer_of_no_units_is_empty_at_once() {
    let empty = |shape: [usize; 3]| Tensor::new(shape, Vec::<f32>::new()).unwrap();
    let program = load(&model(graph("x w", [with(node("y = GRU x w w"), "hidden_size", int(0))], "y"))).unwrap();
    assert_eq!(run(program, &[empty([1 << 31, 1, 0]), empty([1, 0, 0])]).unwrap()[0].shape(), [1 << 31, 1, 1, 0]);
}

#[test]
fn many_samples_of_a_small_image_are_quick() {
    let align = |ratio: i64| {
        let align =
            with(with(node("y = RoiAlign x regions images"), "sampling_ratio", int(ratio)), "output_width", int(100));
        let x = Tensor::new([1, 1, 2, 1], vec![1f32, 3.0]).unwrap();
        let regions = Tensor::new([1, 4], vec![0f32, 0.0, 1.0, 2.0]).unwrap();
        run(load(&model(graph("x regions images", [align], "y"))).unwrap(), &[x, regions, Tensor::vector(vec![0i64])])
    };
    assert_close(&align(4096).unwrap()[0], &[2.0; 100]);
    assert_refused(align(1 << 32), "the limit is 4096");
}

#[test]
fn a_tensor_too_large_for_memory_is_an_error() {
    let program = || load(&model(graph("shape", [node("y = ConstantOfShape shape")], "y"))).unwrap();
    assert_refused(run(program(), &[Tensor::vector(vec![1i64 << 50])]), "out of memory");
    assert_refused(run(program(), &[Tensor::vector(vec![1i64 << 40; 2])]), "too large");
}
