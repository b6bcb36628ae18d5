//! The most memory that compiling takes. The test has a process to itself.

use std::num::NonZeroUsize;

use abreast_cpu::CpuBackend;
use abreast_graph::{Builder, DataType, Tensor, TensorType};
use abreast_hal::backend::Settings;
use abreast_hal::{Device, Result};

fn peak_mib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let kib = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
    kib.parse::<usize>().unwrap() / 1024
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it reads Linux's /proc")]
fn many_threads_pack_weights_in_the_room_of_one_more() -> Result<()> {
    /// Wide enough that, on few cores too, every thread starts before the first has finished.
    const WIDTH: usize = 2048;
    const LAYERS: usize = 16;
    const LAYER_MIB: usize = (WIDTH * WIDTH * size_of::<f32>()) >> 20;
    /// For code, stacks and the rounding to huge pages.
    const SLACK_MIB: usize = 12;

    let mut b = Builder::new();
    let mut x = b.input(TensorType::new(DataType::F32, [1, WIDTH]))?;
    for layer in 0..LAYERS {
        let weights = b.constant(Tensor::new([WIDTH, WIDTH], vec![1.0 + layer as f32; WIDTH * WIDTH])?);
        x = b.matmul(x, weights, false, false)?;
    }
    let mut settings = Settings::default();
    settings.threads = NonZeroUsize::new(32);
    let (device, graph) = (Device::list(&CpuBackend::default(), &settings)?.remove(0), b.finish(&[x])?);

    let before = peak_mib();
    device.compile(&graph)?;
    let gained = peak_mib() - before;
    assert!(gained <= (LAYERS + 1) * LAYER_MIB + SLACK_MIB, "{gained} MiB for {} of weights", LAYERS * LAYER_MIB);
    Ok(())
}
