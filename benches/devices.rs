//! Kernels, transfers, dispatch, planning and whole models, on the CPU and every real accelerator.
//!
//! The models are those in `$ABREAST_TEST_DATA/models`, which `scripts/test` fetches, and the quick start's.

#![allow(missing_docs, reason = "criterion's macros make public functions")]

use std::path::{Path, PathBuf};
use std::time::Duration;

use abreast::graph::ops::{Attention, Conv, MatMul, Unary, Window};
use abreast::graph::{Builder, Graph, Op, onnx};
use abreast::hal::{Command, MemoryKind};
use abreast::{Config, DataType, Device, Machine, Model, Session, Tensor, TensorType};
use abreast_conformance::OnnxCase;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};

fn devices() -> Vec<Device> {
    let machine = Machine::new(&Config::default());
    [vec![machine.host().unwrap()], machine.accelerators()].concat()
}

fn noise(dtype: DataType, shape: &[usize]) -> Tensor {
    let (ty, mut random) = (TensorType::new(dtype, shape), fastrand::Rng::with_seed(0));
    let values: Vec<f64> = (0..ty.elements()).map(|_| random.f64() - 0.5).collect();
    Tensor::from_wide(ty, &values).unwrap()
}

/// One operator on inputs of some shapes, and then on weights of others.
fn single(op: impl Into<Op>, dtype: DataType, inputs: &[&[usize]], weights: &[&[usize]]) -> Graph {
    let mut builder = Builder::new();
    let mut operands: Vec<_> =
        inputs.iter().map(|&shape| builder.input(TensorType::new(dtype, shape)).unwrap()).collect();
    operands.extend(weights.iter().map(|shape| builder.constant(noise(dtype, shape))));
    let result = builder.add(op, &operands).unwrap();
    builder.finish(&[result]).unwrap()
}

/// Times a graph whose tensors stay on each device. Throughput is in floating-point operations.
fn kernel(criterion: &mut Criterion, name: &str, operations: usize, graph_in: impl Fn(DataType) -> Graph) {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(operations as u64));
    for device in devices() {
        for dtype in [DataType::F32, DataType::F16] {
            let executable = device.compile(&graph_in(dtype)).unwrap();
            let buffers = |types: &[TensorType]| {
                types.iter().map(|ty| device.upload(&noise(ty.dtype, &ty.shape)).unwrap()).collect()
            };
            let (inputs, outputs) = (buffers(executable.inputs()), buffers(executable.outputs()));
            let list = device.queue().unwrap().record(vec![Command::Execute { executable, inputs, outputs }]).unwrap();
            group.bench_function(BenchmarkId::new(device.id().to_string(), dtype), |bencher| {
                bencher.iter(|| list.run().unwrap())
            });
        }
    }
}

fn kernels(criterion: &mut Criterion) {
    for (rows, depth, columns) in [(1, 2048, 1000), (128, 768, 3072), (1024, 1024, 1024)] {
        kernel(criterion, &format!("matmul {rows}x{depth}x{columns}"), 2 * rows * depth * columns, |dtype| {
            single(MatMul::default(), dtype, &[&[rows, depth]], &[&[depth, columns]])
        });
    }
    for (channels, side, groups) in [(64, 56, 1), (256, 14, 1), (96, 56, 96)] {
        let window = Window { pads_before: vec![1, 1], pads_after: vec![1, 1], ..Window::new(&[3, 3]) };
        let operations = 2 * side * side * channels * channels / groups * 9;
        kernel(criterion, &format!("conv 3x3 {channels}x{side}x{side} in {groups}"), operations, |dtype| {
            single(
                Conv { window: window.clone(), groups },
                dtype,
                &[&[1, channels, side, side]],
                &[&[channels, channels / groups, 3, 3]],
            )
        });
    }
    for tokens in [128, 1024] {
        kernel(criterion, &format!("attention {tokens}x12x64"), 4 * tokens * tokens * 12 * 64, |dtype| {
            single(Attention { scale: 0.125, zero_nan_rows: false }, dtype, &[&[1, tokens, 12, 64][..]; 3], &[])
        });
    }
}

fn transfers(criterion: &mut Criterion) {
    let mut bytes = vec![1; 16 << 20];
    let mut group = criterion.benchmark_group("transfer 16 MiB");
    group.throughput(Throughput::Bytes(bytes.len() as u64));
    for device in devices() {
        let (buffer, id) = (device.allocate(bytes.len(), MemoryKind::Device).unwrap(), device.id().to_string());
        group.bench_function(BenchmarkId::new(&id, "write"), |bencher| bencher.iter(|| buffer.write(&bytes).unwrap()));
        group
            .bench_function(BenchmarkId::new(&id, "read"), |bencher| bencher.iter(|| buffer.read(&mut bytes).unwrap()));
    }
}

fn session(model: &Model, device: &Device) -> Session {
    Session::with_config(model, &Config::default().on(&device.id().to_string()).unwrap()).unwrap()
}

fn dispatch(criterion: &mut Criterion) {
    let model = Model::from_bytes(onnx::export(&single(Unary::Relu, DataType::F32, &[&[4]], &[])).unwrap()).unwrap();
    let mut group = criterion.benchmark_group("dispatch");
    for device in devices() {
        let (session, x) = (session(&model, &device), noise(DataType::F32, &[4]));
        group.bench_function(device.id().to_string(), |bencher| {
            bencher.iter(|| session.run([("input_0", x.clone())]).unwrap())
        });
    }
}

fn planning(criterion: &mut Criterion) {
    let model = Model::load(Path::new(env!("CARGO_MANIFEST_DIR")).join("configs/digits.onnx")).unwrap();
    let mut group = criterion.benchmark_group("plan a new shape");
    for device in devices() {
        // More shapes than a session keeps plans for.
        let images: Vec<_> = (1..200).map(|batch| noise(DataType::F32, &[batch, 1, 8, 8])).collect();
        let (session, mut images) = (session(&model, &device), images.iter().cycle());
        group.bench_function(device.id().to_string(), |bencher| {
            bencher.iter(|| session.place(images.next().map(|image| ("image", image.clone()))).unwrap());
        });
    }
}

fn models(criterion: &mut Criterion) {
    let Some(data) = std::env::var_os("ABREAST_TEST_DATA").map(PathBuf::from) else { return };
    for folder in OnnxCase::find(&data.join("models")).unwrap() {
        let case = OnnxCase::load(&folder).unwrap();
        let model = Model::from(case.program.clone());
        let inputs = || model.inputs().iter().map(|port| &port.name).zip(case.sets[0].inputs.clone());
        let mut group = criterion.benchmark_group(format!("model {}", folder.file_name().unwrap().display()));
        group.sample_size(10);
        for device in devices() {
            let session = session(&model, &device);
            group.bench_function(device.id().to_string(), |bencher| bencher.iter(|| session.run(inputs()).unwrap()));
        }
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(2));
    targets = kernels, transfers, dispatch, planning, models
}
criterion_main!(benches);
