//! What a device costs to launch on and to copy to, whatever the model.

use abreast_graph::ops::Unary;
use abreast_graph::{Builder, DataType, Graph, TensorType};
use abreast_hal::{Command, Device, MemoryKind, Result, Support};

use super::stopwatch::median;
use crate::Options;
use crate::roster::describe;
use crate::search::{Link, Rate};

const SMALL_BYTES: usize = 64;
const LARGE_BYTES: usize = 1 << 20;
const RUNS: usize = 15;
const SECONDS: f64 = 0.02;

/// From the cache, or else measured and put there. `like` says in which precision the device may compute.
pub(super) fn of(device: &Device, like: &Graph, options: &Options) -> Result<Link> {
    let description = describe(device);
    let key: [&[u8]; 4] =
        [b"link", description.as_bytes(), options.device_settings.as_bytes(), &[like.allows_half().into()]];
    if let Some(link) = options.cache.get(&key).and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(link);
    }
    let (small, large) = (copies(device, SMALL_BYTES)?, copies(device, LARGE_BYTES)?);
    let rate =
        |way: usize| Rate { latency: small[way], per_byte: (large[way] - small[way]).max(0.0) / LARGE_BYTES as f64 };
    let link = Link { launch: launch(device, like, options)?, write: rate(0), read: rate(1) };
    options.cache.put(&key, &serde_json::to_vec(&link).unwrap_or_default());
    Ok(link)
}

/// The time to write this many bytes, and to read them.
fn copies(device: &Device, bytes: usize) -> Result<[f64; 2]> {
    let (buffer, mut data) = (device.allocate(bytes, MemoryKind::Device)?, vec![1; bytes]);
    buffer.write(&data)?;
    Ok([median(RUNS, SECONDS, || buffer.write(&data))?, median(RUNS, SECONDS, || buffer.read(&mut data))?])
}

/// The time of a graph with next to nothing to compute; or of a fill, where the device declines that.
fn launch(device: &Device, like: &Graph, options: &Options) -> Result<f64> {
    let mut builder = Builder::like(like);
    let input = builder.input(TensorType::new(DataType::F32, [1, 1, 4, SMALL_BYTES / 16]))?;
    let output = builder.add(Unary::Relu, &[input])?;
    let graph = builder.finish(&[output])?;
    let (from, to) =
        (device.allocate(SMALL_BYTES, MemoryKind::Device)?, device.allocate(SMALL_BYTES, MemoryKind::Device)?);
    from.write(&[0; SMALL_BYTES])?;
    let executable = (device.supports(&graph, 0) == Support::Yes).then(|| device.compile(&graph).ok()).flatten();
    let command = match executable {
        Some(executable) => Command::Execute { executable, inputs: vec![from], outputs: vec![to] },
        None => Command::Fill { to, byte: 0 },
    };
    let list = device.queue()?.record(vec![command])?;
    let run = || crate::execute::run_within(&list, options.timeout, &());
    run()?;
    median(RUNS, SECONDS, run)
}
