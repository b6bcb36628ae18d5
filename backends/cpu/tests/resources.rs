//! What running and compiling cost: allocations, shared weights, and several callers at once.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::num::NonZeroUsize;
use std::thread;

use abreast_cpu::CpuBackend;
use abreast_graph::ops::{
    Attention, Binary, Conv, Gather, LayerNorm, Pool, PoolKind, Reduction, Softmax, Unary, Window,
};
use abreast_graph::{Builder, Constant, DataType, Graph, Tensor, TensorType};
use abreast_hal::backend::Settings;
use abreast_hal::{Buffer, Command, CommandList, Device, MemoryKind, Result};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system's allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const WIDTH: usize = 64;

fn device(threads: usize) -> Result<Device> {
    let mut settings = Settings::default();
    settings.threads = NonZeroUsize::new(threads);
    Ok(Device::list(&CpuBackend::default(), &settings)?.remove(0))
}

fn random(shape: &[usize]) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(shape.len() as u64);
    Ok(Tensor::new(shape, (0..shape.iter().product()).map(|_| random.f32() * 0.2 - 0.1).collect())?)
}

/// A network with a kernel of most kinds, for images of any size.
struct Network {
    filters: Constant,
    projection: Constant,
}

impl Network {
    fn new() -> Result<Self> {
        Ok(Self { filters: random(&[WIDTH, WIDTH, 3, 3])?.into(), projection: random(&[WIDTH, WIDTH])?.into() })
    }

    fn graph(&self, side: usize) -> Result<Graph> {
        let mut b = Builder::new();
        let image = b.input(TensorType::new(DataType::F32, [1, WIDTH, side, side]))?;
        let (filters, projection) = (b.constant(self.filters.clone()), b.constant(self.projection.clone()));
        let x = b.add(Conv { window: Window::new(&[3, 3]), groups: 1 }, &[image, filters])?;
        let x = b.add(Unary::Relu, &[x])?;
        let x = b.add(Pool { kind: PoolKind::Max, window: Window::new(&[2, 2]), ceil: false }, &[x])?;
        let x = b.transpose(x, &[0, 2, 3, 1])?;
        let x = b.add(LayerNorm { axis: 3, epsilon: 1e-5, rms: false }, &[x])?;
        let x = b.matmul(x, projection, false, false)?;
        let attended = b.add(Attention { scale: 0.1, zero_nan_rows: false }, &[x, x, x])?;
        let x = b.add(Binary::Mul, &[x, attended])?;
        let picks = b.constant(Tensor::vector(vec![0i64, -1]));
        let x = b.add(Gather { axis: 1 }, &[x, picks])?;
        let x = b.reduce(Reduction::Mean, x, &[1, 2])?;
        let x = b.add(Softmax { axis: 3, log: false }, &[x])?;
        Ok(b.finish(&[x])?)
    }
}

/// Records a run on a queue of its own, and gives its output.
fn record(device: &Device, graph: &Graph) -> Result<(CommandList, Buffer)> {
    let executable = device.compile(graph)?;
    let input = device.upload(&random(&executable.inputs()[0].shape)?)?;
    let output = device.allocate(executable.outputs()[0].bytes(), MemoryKind::Device)?;
    let command = Command::Execute { executable, inputs: vec![input], outputs: vec![output.clone()] };
    Ok((device.queue()?.record(vec![command])?, output))
}

fn allocations_of_a_warm_run(list: &CommandList) -> Result<usize> {
    list.run()?;
    let before = ALLOCATIONS.get();
    list.run()?;
    Ok(ALLOCATIONS.get() - before)
}

#[test]
fn a_warm_run_allocates_nothing() -> Result<()> {
    // With one thread, every task runs where allocations are counted.
    for threads in [1, 2] {
        let device = device(threads)?;
        let (list, output) = record(&device, &Network::new()?.graph(22)?)?;
        // What `hal` spends on ordering any command is not this back end's.
        let fill = device.queue()?.record(vec![Command::Fill { to: output, byte: 0 }])?;
        assert_eq!(allocations_of_a_warm_run(&list)?, allocations_of_a_warm_run(&fill)?);
    }
    Ok(())
}

#[test]
fn input_shapes_share_their_weights_until_the_last_is_dropped() -> Result<()> {
    let (device, network) = (device(2)?, Network::new()?);
    let first = device.compile(&network.graph(20)?)?;
    let with_one = device.memory_in_use();
    assert!(with_one >= Some(network.filters.ty().bytes() as u64));
    let others = (21..40).map(|side| device.compile(&network.graph(side)?)).collect::<Result<Vec<_>>>()?;
    drop(first);
    assert_eq!(device.memory_in_use(), with_one);
    drop(others);
    assert_eq!(device.memory_in_use(), Some(0));
    Ok(())
}

#[test]
fn callers_that_share_a_device_get_the_results_that_they_would_alone() -> Result<()> {
    let (device, network) = (device(3)?, Network::new()?);
    let result = |side: usize, runs: usize| {
        let (list, output) = record(&device, &network.graph(side)?)?;
        (0..runs).try_for_each(|run| if run % 2 == 0 { list.run() } else { list.submit(&[])?.wait() })?;
        output.to_tensor(&TensorType::new(DataType::F32, [WIDTH]))
    };
    let together = thread::scope(|scope| {
        let callers: Vec<_> = (20..24).map(|side| scope.spawn(move || result(side, 30))).collect();
        callers.into_iter().map(|caller| caller.join().unwrap()).collect::<Result<Vec<_>>>()
    })?;
    assert_eq!(together, (20..24).map(|side| result(side, 1)).collect::<Result<Vec<_>>>()?);
    Ok(())
}

#[test]
fn an_absurd_arena_is_an_error() -> Result<()> {
    let mut b = Builder::new();
    let x = b.input(TensorType::new(DataType::F32, [1, 1]))?;
    let huge = b.expand(x, &[1 << 24, 1 << 24])?;
    let huge = b.add(Unary::Exp, &[huge])?;
    let total = b.reduce(Reduction::Sum, huge, &[0, 1])?;
    let outcome = record(&device(2)?, &b.finish(&[total])?);
    assert!(matches!(outcome, Err(abreast_hal::Error::OutOfMemory { .. })));
    Ok(())
}
