//! What fuses, and that the tasks offered to a driver mean what the graph does. No device is needed.

mod decoder;
mod stand_in;
#[path = "../shared/target.rs"]
mod target;

use abreast_graph::ops::{self, Binary, Unary, Window};
use abreast_graph::{
    Builder, DataType, Extent, Family, Graph, Op, Size, SymbolicType, Tensor, ValueId, extents, rewrite,
};
use abreast_hal::{Command, Device, Executable, MemoryKind, Support};

/// A builder that has seeded weights, and panics on a mistake.
struct Model(Builder, fastrand::Rng);

impl Model {
    fn new() -> Self {
        Self(Builder::new(), fastrand::Rng::with_seed(1))
    }

    fn input(&mut self, dtype: DataType, shape: &[impl Size]) -> ValueId {
        self.0.input(SymbolicType::new(dtype, shape)).unwrap()
    }

    fn weight(&mut self, shape: &[usize]) -> ValueId {
        self.0.constant(random(&mut self.1, shape))
    }

    fn add(&mut self, op: impl Into<Op>, inputs: &[ValueId]) -> ValueId {
        self.0.add(op, inputs).unwrap()
    }

    fn reshape(&mut self, x: ValueId, shape: &[impl Size]) -> ValueId {
        self.0.reshape_to(x, &extents(shape)).unwrap()
    }

    /// As exporters write it: flattened, multiplied, and unflattened.
    fn linear(&mut self, x: ValueId, features: usize) -> ValueId {
        let shape = self.0.dims(x);
        let flat = self.reshape(x, &[shape[0] * shape[1], shape[2]]);
        let (weight, bias) = (self.weight(&[features, shape[2].fix()]), self.weight(&[features]));
        let product = self.add(ops::MatMul { transpose_a: false, transpose_b: true }, &[flat, weight]);
        let sum = self.add(Binary::Add, &[bias, product]);
        self.reshape(sum, &[shape[0], shape[1], features.into()])
    }

    fn add_and_normalize(&mut self, x: ValueId, residual: ValueId) -> ValueId {
        let width = self.0.dim(x, 2).fix();
        let operands = [self.add(Binary::Add, &[x, residual]), self.weight(&[width]), self.weight(&[width])];
        self.add(ops::LayerNorm { axis: 2, epsilon: 1e-5, rms: false }, &operands)
    }

    fn conv(&mut self, x: ValueId, filters: usize, size: usize, stride: usize) -> ValueId {
        let shape = self.0.dims(x);
        let each = |value| vec![value; shape.len() - 2];
        let padding = each((size - 1) / 2);
        let window = Window {
            strides: each(stride),
            pads_before: padding.clone(),
            pads_after: padding,
            ..Window::new(&each(size))
        };
        let operands = [x, self.weight(&[vec![filters, shape[1].fix()], each(size)].concat()), self.weight(&[filters])];
        self.add(ops::Conv { window, groups: 1 }, &operands)
    }

    fn finish(self, output: ValueId) -> Graph {
        self.0.finish(&[output]).unwrap()
    }
}

fn random(random: &mut fastrand::Rng, shape: &[usize]) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|_: usize| random.f32() - 0.5).collect()).unwrap()
}

fn traced<const COUNT: usize>(example: [i64; COUNT], build: impl FnOnce([Extent; COUNT]) -> Graph) -> Graph {
    Graph::traced(&Family::default(), || Ok::<_, ()>(build(example.map(Extent::symbol)))).unwrap()
}

fn steps(device: &Device, graph: &Graph) -> Vec<String> {
    steps_of(&device.compile(graph).unwrap())
}

fn steps_of(executable: &Executable) -> Vec<String> {
    let device = executable.device();
    let [inputs, outputs] = [executable.inputs(), executable.outputs()].map(|types| {
        types.iter().map(|ty| device.allocate(ty.bytes(), MemoryKind::Device).unwrap()).collect::<Vec<_>>()
    });
    executable.profile(&inputs, &outputs).unwrap().into_iter().map(|step| step.label).collect()
}

fn assert_tasks_are_right(graph: &Graph, expected_steps: &[&str]) {
    assert_runs_like(&stand_in::device(true).compile(graph).unwrap(), graph, expected_steps);
}

fn assert_runs_like(executable: &Executable, graph: &Graph, expected_steps: &[&str]) {
    let (device, mut rng) = (executable.device(), fastrand::Rng::with_seed(2));
    assert_eq!(steps_of(executable), expected_steps);
    let inputs: Vec<_> = executable.inputs().iter().map(|ty| random(&mut rng, &ty.shape)).collect();
    let expected = graph.evaluate(&inputs).unwrap().remove(0);
    let output = device.allocate(expected.ty().bytes(), MemoryKind::Device).unwrap();
    let inputs = inputs.iter().map(|input| device.upload(input).unwrap()).collect();
    let execute = Command::Execute { executable: executable.clone(), inputs, outputs: vec![output.clone()] };
    device.queue().unwrap().record(vec![execute]).unwrap().run().unwrap();
    let actual = output.to_tensor(expected.ty()).unwrap();
    for (actual, expected) in actual.as_slice::<f32>().unwrap().iter().zip(expected.as_slice::<f32>().unwrap()) {
        assert!((actual - expected).abs() < 1e-5, "{actual} is not {expected}");
    }
}

fn encoder_layer(batch: impl Size, tokens: impl Size, width: usize) -> Graph {
    let (mut model, batch, tokens, one) = (Model::new(), batch.extent(), tokens.extent(), Extent::ONE);
    let (x, mask) = (
        model.input(DataType::F32, &[batch, tokens, width.into()]),
        model.input(DataType::F32, &[batch, one, one, tokens]),
    );
    let [q, k, v] = [(); 3].map(|()| {
        let projected = model.linear(x, width);
        model.reshape(projected, &[batch, tokens, (width / 32).into(), 32.into()])
    });
    let attended = model.add(ops::Attention { scale: 0.3, zero_nan_rows: false }, &[q, k, v, mask]);
    let attended = model.reshape(attended, &[batch, tokens, width.into()]);
    let projected = model.linear(attended, width);
    let x = model.add_and_normalize(projected, x);
    let wide = model.linear(x, 4 * width);
    let wide = model.add(Unary::Gelu, &[wide]);
    let narrow = model.linear(wide, width);
    let y = model.add_and_normalize(narrow, x);
    model.finish(y)
}

#[test]
fn an_encoder_layer_is_seven_tasks() {
    let expected = ["MatMul", "Attention", "MatMul", "LayerNorm", "MatMul", "MatMul", "LayerNorm"];
    assert_tasks_are_right(&encoder_layer(2, 5, 64), &expected);
}

#[test]
fn one_plan_of_an_encoder_layer_serves_every_batch_and_length() {
    let expected = ["MatMul", "Attention", "MatMul", "LayerNorm", "MatMul", "MatMul", "LayerNorm"];
    for example in [[2, 5], [1, 1]] {
        let graph = traced(example, |[batch, tokens]| encoder_layer(batch, tokens, 32));
        let compiled = stand_in::device(true).compile(&graph).unwrap();
        for symbols in [[1, 1], [1, 9], [4, 1], [3, 40]] {
            assert!(compiled.family().instance(&symbols).unwrap().is_near());
            let executable = compiled.instantiate(&symbols).unwrap().unwrap();
            assert_runs_like(&executable, &graph.at(&symbols).unwrap(), &expected);
        }
    }
}

#[test]
fn a_mask_of_keys_that_an_exporter_made_square_is_stored_as_one_row() {
    let graph = traced([2, 5], |[batch, tokens]| {
        let (mut model, one) = (Model::new(), Extent::ONE);
        let x = model.input(DataType::F32, &[batch, tokens, one, 4.into()]);
        let is_token = model.input(DataType::Bool, &[batch, one, one, tokens]);
        let queries = model.0.iota(tokens, 2, 4).unwrap();
        let is_query = model.0.with_scalar(Binary::GreaterOrEqual, queries, 0.0).unwrap();
        let is_seen = model.add(Binary::And, &[is_query, is_token]);
        let [zero, least] = [0.0, -1e9].map(|number| model.0.scalar(DataType::F32, number).unwrap());
        let mask = model.add(ops::Where, &[is_seen, zero, least]);
        let attended = model.add(ops::Attention { scale: 0.3, zero_nan_rows: false }, &[x, x, x, mask]);
        rewrite::simplify(model.finish(attended), &rewrite::standard()).unwrap()
    });
    let device = stand_in::device(true);
    let executable = device.compile(&graph).unwrap().instantiate(&[1, 4096]).unwrap().unwrap();
    let [inputs, outputs] = [executable.inputs(), executable.outputs()].map(|types| {
        types.iter().map(|ty| device.allocate(ty.bytes(), MemoryKind::Device).unwrap()).collect::<Vec<_>>()
    });
    let _list = device.queue().unwrap().record(vec![Command::Execute { executable, inputs, outputs }]).unwrap();
    assert!(device.memory_in_use().unwrap() < 1 << 20, "a square mask takes 64 MiB");
}

#[test]
fn a_shape_beyond_the_device_is_not_of_the_family() {
    let graph = traced([2, 5], |[batch, tokens]| encoder_layer(batch, tokens, 32));
    let compiled = stand_in::device(true).compile(&graph).unwrap();
    assert!(compiled.instantiate(&[128, 512]).unwrap().is_some());
    assert!(compiled.instantiate(&[513, 512]).unwrap().is_none());
}

#[test]
fn an_upsampled_image_is_read_in_place_and_stays_channels_last() {
    let graph = traced([5, 6], |[height, width]| {
        let (mut model, [one, two, channels]) = (Model::new(), [1, 2, 8].map(Extent::from));
        let x = model.input(DataType::F32, &[one, height * 2, width * 2, channels]);
        let x = model.add(ops::Transpose { perm: vec![0, 3, 1, 2] }, &[x]);
        let coarse = model.conv(x, 8, 3, 2);
        let [_, _, rows, columns] = model.0.dims_of_rank(coarse).unwrap();
        let pixels = model.reshape(coarse, &[one, channels, rows, one, columns, one]);
        let repeated = model.0.expand_to(pixels, &[one, channels, rows, two, columns, two]).unwrap();
        let upsampled = model.reshape(repeated, &[one, channels, rows * 2, columns * 2]);
        let sum = model.add(Binary::Add, &[upsampled, x]);
        let y = model.conv(sum, 8, 3, 1);
        let y = model.add(Binary::Add, &[y, x]);
        let y = model.add(ops::Transpose { perm: vec![0, 2, 3, 1] }, &[y]);
        model.finish(y)
    });
    let executable = stand_in::device(true).compile(&graph).unwrap().instantiate(&[100, 3]).unwrap().unwrap();
    assert_eq!(steps_of(&executable), ["Conv", "map + add", "Conv"]);
}

#[test]
fn a_residual_block_is_one_task_for_each_convolution() {
    for shape in [&[2, 6, 5, 8][..], &[2, 9, 8]] {
        let (mut model, last) = (Model::new(), shape.len() - 1);
        let x = model.input(DataType::F32, shape);
        let x = model.add(ops::Transpose { perm: [0, last].into_iter().chain(1..last).collect() }, &[x]);
        let y = model.conv(x, 4, 1, 1);
        let y = model.add(Unary::Relu, &[y]);
        let y = model.conv(y, 6, 3, 2);
        let shortcut = model.conv(x, 6, 1, 2);
        let y = model.add(Binary::Add, &[y, shortcut]);
        let y = model.add(Unary::Relu, &[y]);
        let y = model.add(ops::Transpose { perm: [0].into_iter().chain(2..=last).chain([1]).collect() }, &[y]);
        assert_tasks_are_right(&model.finish(y), &["MatMul", "Conv", "Conv"]);
    }
}

#[test]
fn a_convolution_over_three_axes_is_offered_with_two() {
    let graph_for = |kernel: [usize; 3]| {
        let (mut model, pads) = (Model::new(), Vec::from(kernel.map(|taps| taps / 2)));
        let pixels = model.input(DataType::F32, &[2, 4, 6, 5, 8]);
        let x = model.add(ops::Transpose { perm: vec![0, 4, 1, 2, 3] }, &[pixels]);
        let window = Window { pads_before: pads.clone(), pads_after: pads, ..Window::new(&kernel) };
        let weights = model.weight(&[&[8, 8], &kernel[..]].concat());
        let y = model.add(ops::Conv { window, groups: 1 }, &[x, weights]);
        let y = model.add(Binary::Add, &[y, x]);
        let y = model.add(ops::Transpose { perm: vec![0, 2, 3, 4, 1] }, &[y]);
        model.finish(y)
    };
    assert_tasks_are_right(&graph_for([1, 3, 3]), &["Conv"]);
    assert_tasks_are_right(&graph_for([3, 1, 1]), &["Conv"]);
    assert_eq!(steps(&stand_in::device(true), &graph_for([3, 3, 3])), ["map", "Conv"]);
    assert_eq!(steps(&stand_in::device(false), &graph_for([3, 3, 3])), ["conv 3x3x3 + add"]);
}

#[test]
fn group_norm_between_convolutions_transposes_nothing() {
    let steps_for = |side: usize| {
        let mut model = Model::new();
        let x = model.input(DataType::F32, &[1, 8, side, side]);
        let operands = [model.conv(x, 16, 3, 1), model.weight(&[16]), model.weight(&[16])];
        let normal = model.add(ops::GroupNorm { groups: 4, epsilon: 1e-5 }, &operands);
        let active = model.add(Unary::Silu, &[normal]);
        let y = model.conv(active, 16, 3, 1);
        let all = steps(&stand_in::device(true), &model.finish(y));
        all.split(|step| step == "Conv").nth(1).unwrap().to_vec()
    };
    assert_eq!(steps_for(16), ["layer_norm + mul + add + silu"]);
    let large = steps_for(256);
    assert_eq!(large, ["group_norm moments", "group_norm statistics", "map + sub + mul + add + silu"]);
}

#[test]
fn the_layers_of_a_dense_block_write_side_by_side() {
    let graph = traced([5, 6], |[height, width]| {
        let mut model = Model::new();
        let pixels = model.input(DataType::F32, &[2.into(), height, width, 8.into()]);
        let x = model.add(ops::Transpose { perm: vec![0, 3, 1, 2] }, &[pixels]);
        let mut parts = vec![model.conv(x, 8, 3, 1)];
        for size in [3, 1] {
            let x = model.add(ops::Concat { axis: 1 }, &parts);
            let y = model.conv(x, 8, size, 1);
            parts.push(model.add(Binary::Add, &[y, parts[0]]));
        }
        let whole = model.add(ops::Concat { axis: 1 }, &parts);
        let y = model.conv(whole, 4, 1, 1);
        let y = model.add(ops::Transpose { perm: vec![0, 2, 3, 1] }, &[y]);
        model.finish(y)
    });
    let compiled = stand_in::device(true).compile(&graph).unwrap();
    for symbols in [[5, 6], [1, 3]] {
        let executable = compiled.instantiate(&symbols).unwrap().unwrap();
        assert_runs_like(&executable, &graph.at(&symbols).unwrap(), &["Conv", "Conv", "MatMul", "MatMul"]);
    }
}

#[test]
fn an_epilogue_reaches_back_through_transposes_and_reshapes() {
    let mut model = Model::new();
    let tokens = model.input(DataType::F32, &[2, 30, 8]);
    let pixels = model.reshape(tokens, &[2, 5, 6, 8]);
    let x = model.add(ops::Transpose { perm: vec![0, 3, 1, 2] }, &[pixels]);
    let y = model.conv(x, 8, 3, 1);
    let y = model.reshape(y, &[2, 8, 30]);
    let y = model.add(ops::Transpose { perm: vec![0, 2, 1] }, &[y]);
    let y = model.add(Binary::Add, &[y, tokens]);
    let y = model.add(Unary::Gelu, &[y]);
    assert_tasks_are_right(&model.finish(y), &["Conv"]);
}

#[test]
fn a_pixel_shuffle_is_one_pass_that_stays_channels_last() {
    let mut model = Model::new();
    let x = model.input(DataType::F32, &[1, 8, 20, 20]);
    let y = model.conv(x, 64, 3, 1);
    let y = model.reshape(y, &[1, 16, 2, 2, 20, 20]);
    let y = model.add(ops::Transpose { perm: vec![0, 1, 4, 2, 5, 3] }, &[y]);
    let y = model.reshape(y, &[1, 16, 40, 40]);
    let y = model.add(Unary::Relu, &[y]);
    let y = model.conv(y, 8, 3, 1);
    let all = steps(&stand_in::device(true), &model.finish(y));
    assert_eq!(all.split(|step| step == "Conv").nth(1).unwrap(), ["map + relu"]);
}

#[test]
fn keys_transposed_through_merged_heads_are_not_copied() {
    let mut model = Model::new();
    let [q, k, v] = [(); 3].map(|()| model.input(DataType::F32, &[2, 5, 3, 8]));
    let k = model.add(ops::Transpose { perm: vec![0, 2, 1, 3] }, &[k]);
    let k = model.reshape(k, &[6, 5, 8]);
    let k = model.add(ops::Transpose { perm: vec![0, 2, 1] }, &[k]);
    let k = model.reshape(k, &[2, 3, 8, 5]);
    let k = model.add(ops::Transpose { perm: vec![0, 3, 1, 2] }, &[k]);
    let attended = model.add(ops::Attention { scale: 0.3, zero_nan_rows: false }, &[q, k, v]);
    assert_tasks_are_right(&model.finish(attended), &["Attention"]);
}

#[test]
fn ragged_heads_are_padded_for_a_driver_only_where_that_pays() {
    let steps_for = |takes_tasks: bool, queries: usize, keys: usize| {
        let mut model = Model::new();
        let operands = [queries, keys, keys].map(|tokens| model.input(DataType::F32, &[8, tokens, 12, 26]));
        let attended = model.add(ops::Attention { scale: 0.3, zero_nan_rows: false }, &operands);
        steps(&stand_in::device(takes_tasks), &model.finish(attended))
    };
    assert_eq!(steps_for(true, 128, 128), ["map", "map", "map", "Attention", "map"]);
    for (takes_tasks, queries, keys) in [(false, 128, 128), (true, 40, 40)] {
        assert_eq!(steps_for(takes_tasks, queries, keys), ["attention"]);
    }
    assert_eq!(steps_for(true, 1, 8000), ["attention by splits", "attention merge"]);
}

#[test]
fn embeddings_and_their_norm_are_one_launch() {
    let mut model = Model::new();
    let [words, types] = [(); 2].map(|()| {
        let operands = [model.weight(&[100, 64]), model.input(DataType::I64, &[2, 9])];
        model.add(ops::Gather { axis: 0 }, &operands)
    });
    let normalized = model.add_and_normalize(words, types);
    let halved = model.0.cast(normalized, DataType::F16).unwrap();
    assert_eq!(steps(&stand_in::device(true), &model.finish(halved)), ["layer_norm + gather + add + mul + add + cast"]);
}

#[test]
fn a_gate_that_reads_a_result_twice_is_its_epilogue() {
    let mut model = Model::new();
    let x = model.input(DataType::F32, &[1, 3, 32, 32]);
    let y = model.conv(x, 16, 3, 1);
    let gate = model.add(Unary::Sigmoid, &[y]);
    let y = model.add(Binary::Mul, &[y, gate]);
    let mean = model.add(ops::Reduce { kind: ops::Reduction::Mean, axes: vec![2, 3] }, &[y]);
    let graph = model.finish(mean);
    assert_eq!(steps(&stand_in::device(false), &graph), ["map", "conv 3x3 + add + sigmoid + mul", "sum + div"]);
    assert_eq!(steps(&stand_in::device(true), &graph), ["map", "Conv", "map + sigmoid + mul", "sum + div"]);
}

#[test]
fn new_lengths_need_few_kernels() {
    let device = stand_in::device(false);
    device.compile(&encoder_layer(1, 128, 128)).unwrap();
    let before = device.compile_statistics().compiled;
    for tokens in (1..=200).filter(|tokens| tokens < &10 || tokens % 7 == 0) {
        device.compile(&encoder_layer(1, tokens, 128)).unwrap();
    }
    let added = device.compile_statistics().compiled - before;
    assert!(added <= 6, "{added}");
}

#[test]
fn what_is_beyond_the_device_is_declined_with_the_reason() {
    for (dtype, length, reason) in [(DataType::F64, 1, "no float64"), (DataType::F32, 1 << 26, "134217728 bytes")] {
        let mut model = Model::new();
        let x = model.input(dtype, &[length]);
        let y = model.add(Unary::Neg, &[x]);
        let answer = stand_in::device(false).supports(&model.finish(y), 0);
        assert!(matches!(&answer, Support::No(given) if given.contains(reason)), "{answer:?}");
    }
}
