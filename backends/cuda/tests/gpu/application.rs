//! The application's kernels beside tuning, and transfers beside a kernel.

#![allow(unsafe_code)]

use abreast_cuda::CudaBackend;
use abreast_graph::ops::{Gather, MatMul};
use abreast_graph::{DataType, Tensor, TensorType};
use abreast_hal::{Argument, ArtifactCache, Command, MemoryKind};
use libtest_mimic::Failed;

use crate::cases::Case;
use crate::{device, device_with_cache};

const SOURCE: &str = include_str!("application.cu");

/// The model's input holds no valid index until the kernel has run.
pub fn tuning_never_runs_the_applications_kernel() -> Result<(), Failed> {
    const ROWS: usize = 128;
    let device = device_with_cache(&CudaBackend::default().libraries(false), ArtifactCache::default())?;
    let case = Case::new(DataType::F16, |draft| {
        let (table, weights) = (draft.weights(&[16, 256], 1)?, draft.weights(&[256, 256], 256)?);
        let indices = draft.builder.input(TensorType::new(DataType::I64, [ROWS]))?;
        let rows = draft.builder.add(Gather { axis: 0 }, &[table, indices])?;
        draft.builder.add(MatMul::default(), &[rows, weights])
    })?;
    let executable = device.compile(&case.graph)?;
    let (count, indices) =
        (device.upload(&Tensor::vector(vec![0i32]))?, device.allocate(8 * ROWS, MemoryKind::Device)?);
    let output = device.allocate(executable.outputs()[0].bytes(), MemoryKind::Device)?;
    let arguments = vec![Argument::Write(count.clone()), Argument::Write(indices.clone())];
    // SAFETY: these are its arguments, and each thread has one index.
    let launch =
        unsafe { device.compile_kernel(SOURCE, "choose_rows")?.launch([1; 3], [ROWS as u32, 1, 1], arguments) };
    let execute =
        Command::Execute { executable: executable.clone(), inputs: vec![indices.clone()], outputs: vec![output] };
    let list = device.queue()?.record(vec![launch?, execute])?;

    let untuned = device.compile_statistics().compiled;
    for run in 1..=9 {
        indices.write(&[0x7f; 8 * ROWS])?;
        if run == 3 {
            executable.tune()?;
        }
        list.run()?;
        assert_eq!(count.to_tensor(&TensorType::new(DataType::I32, [1]))?.as_slice::<i32>()?, [run]);
    }
    assert!(device.compile_statistics().compiled > untuned, "no candidate was compiled");
    Ok(())
}

pub fn transfers_and_queues_overlap_a_kernel() -> Result<(), Failed> {
    const NANOSECONDS: u64 = 1_500_000_000;
    let device = device(&CudaBackend::default())?;
    let (sent, mut received) = (vec![7; 20 << 20], vec![0; 20 << 20]);
    let [first, second] = [(); 2].map(|()| device.allocate(sent.len(), MemoryKind::Device));
    let (first, second) = (first?, second?);
    let copy = device.queue()?.record(vec![Command::Copy { from: first.clone(), to: second.clone() }])?;
    // SAFETY: that is its argument, and it touches no memory.
    let launch =
        unsafe { device.compile_kernel(SOURCE, "linger")?.launch([1; 3], [1; 3], vec![Argument::value(NANOSECONDS)]) };
    let lingering = device.queue()?.record(vec![launch?])?;

    let fence = lingering.submit(&[])?;
    first.write(&sent)?;
    copy.run()?;
    second.read(&mut received)?;
    assert!(!fence.is_done(), "the transfers waited for another queue's kernel");
    assert!(sent == received);
    let elapsed = fence.elapsed().ok_or("the fence kept no time")?.as_nanos() as f64;
    assert!((0.99..1.1).contains(&(elapsed / NANOSECONDS as f64)), "it took {elapsed} ns");
    Ok(())
}
