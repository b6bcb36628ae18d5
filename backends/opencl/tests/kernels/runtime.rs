//! What surrounds the kernels: faults, caches, shared weights and unaligned buffers.

use abreast_graph::ops::{Binary, Gather, Unary};
use abreast_graph::{Builder, Constant, DataType, Graph, Tensor, TensorType};
use abreast_hal::backend::Settings;
use abreast_hal::{ArtifactCache, Command, Device, Error, MemoryKind};
use abreast_opencl::OpenClBackend;
use libtest_mimic::Failed;

type Outcome = Result<(), Failed>;
type Test = fn() -> Outcome;

pub const TESTS: [(&str, Test); 4] = [
    ("each_submission_reports_its_own_bad_index", each_submission_reports_its_own_bad_index),
    ("binaries_come_from_the_disk_or_a_blob", binaries_come_from_the_disk_or_a_blob),
    ("a_new_shape_shares_kernels_and_weights", a_new_shape_shares_kernels_and_weights),
    ("buffers_need_only_their_elements_alignment", buffers_need_only_their_elements_alignment),
];

fn device() -> abreast_hal::Result<Device> {
    crate::open(OpenClBackend::default(), &Settings::default())
}

fn negation(length: usize) -> abreast_graph::Result<Graph> {
    let mut builder = Builder::new();
    let x = builder.input(TensorType::new(DataType::F32, [length]))?;
    let y = builder.add(Unary::Neg, &[x])?;
    builder.finish(&[y])
}

fn each_submission_reports_its_own_bad_index() -> Outcome {
    let mut builder = Builder::new();
    let table = builder.constant(Tensor::vector(vec![1.0f32, 2.0, 3.0]));
    let index = builder.input(TensorType::new(DataType::I64, [1]))?;
    let element = builder.add(Gather { axis: 0 }, &[table, index])?;
    let device = device()?;
    let executable = device.compile(&builder.finish(&[element])?)?;
    let (index, element) = (device.allocate(8, MemoryKind::Device)?, device.allocate(4, MemoryKind::Device)?);
    let queue = device.queue()?;
    let gather =
        queue.record(vec![Command::Execute { executable, inputs: vec![index.clone()], outputs: vec![element] }])?;
    let cases = [(2, true), (3, false), (-3, true), (-4, false), (1 << 32, false), (0, true)];
    let mut setters = Vec::new();
    for (value, _) in cases {
        let from = device.upload(&Tensor::vector::<i64>(vec![value]))?;
        setters.push(queue.record(vec![Command::Copy { from, to: index.clone() }])?);
    }
    let submit = |setter: &abreast_hal::CommandList| setter.submit(&[]).and_then(|_| gather.submit(&[]));
    let fences = setters.iter().map(submit).collect::<Result<Vec<_>, _>>()?;
    for (fence, (value, is_valid)) in fences.iter().zip(cases).rev() {
        match fence.wait() {
            Ok(()) if is_valid => {}
            Err(Error::Graph(error)) if !is_valid && matches!(error.cause(), abreast_graph::Error::IndexOutOfRange) => {
            }
            outcome => return Err(format!("index {value} gave {outcome:?}").into()),
        }
    }
    Ok(())
}

fn binaries_come_from_the_disk_or_a_blob() -> Outcome {
    let folder = tempfile::tempdir()?;
    let mut settings = Settings::default();
    settings.cache = ArtifactCache::at(folder.path());
    let (graph, input) = (negation(2)?, [Tensor::vector(vec![1.0f32, -2.0])]);
    for compiled in [1, 0] {
        let device = crate::open(OpenClBackend::default(), &settings)?;
        assert_eq!(device.evaluate(&graph, &input)?[0].as_slice::<f32>()?, [-1.0, 2.0]);
        assert_eq!(device.compile_statistics().compiled, compiled);
    }
    let mut blob = device()?.compile(&graph)?.export()?;
    let fresh = device()?;
    fresh.import(&graph, &blob)?;
    assert_eq!(fresh.compile_statistics().compiled, 0);
    blob[50] ^= 1;
    assert!(fresh.import(&graph, &blob).is_err());
    Ok(())
}

fn a_new_shape_shares_kernels_and_weights() -> Outcome {
    let weight = Constant::from(Tensor::new([1, 64, 64], vec![0.5f32; 64 * 64])?);
    let device = device()?;
    let mut executables = Vec::new();
    for length in 2..40 {
        let mut builder = Builder::new();
        let x = builder.input(TensorType::new(DataType::F32, [1, length, 64]))?;
        let weight = builder.constant(weight.clone());
        let product = builder.matmul(x, weight, false, false)?;
        let sum = builder.add(Binary::Add, &[product, x])?;
        executables.push(device.compile(&builder.finish(&[sum])?)?);
    }
    assert_eq!(device.compile_statistics().compiled, 1);
    assert_eq!(device.memory_in_use(), Some(64 * 64 * 4));
    drop(executables);
    assert_eq!(device.memory_in_use(), Some(0));
    Ok(())
}

fn buffers_need_only_their_elements_alignment() -> Outcome {
    const LENGTH: usize = 8192;
    let device = device()?;
    let executable = device.compile(&negation(LENGTH)?)?;
    let values: Vec<f32> = (0..2 * LENGTH + 2).map(|index| index as f32).collect();
    let whole = Tensor::vector(values.clone());
    let buffer = device.upload(&whole)?;
    let (inputs, outputs) = (vec![buffer.view(4, LENGTH * 4)?], vec![buffer.view(4 + LENGTH * 4, LENGTH * 4)?]);
    assert_eq!(executable.profile(&inputs, &outputs)?[0].label, "map + neg");
    let mut expected = values;
    (1..=LENGTH).for_each(|index| expected[LENGTH + index] = -expected[index]);
    assert!(buffer.to_tensor(whole.ty())?.as_slice::<f32>()? == expected);
    Ok(())
}
