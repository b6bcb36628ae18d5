//! What a device costs to launch on, to copy to, and to hand a tensor to another, whatever the model.

use abreast_graph::ops::Unary;
use abreast_graph::{Builder, DataType, Graph, TensorType};
use abreast_hal::{Buffer, Command, CommandList, Device, MemoryKind, Result, Support};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::stopwatch::median;
use crate::Options;
use crate::devices::{DeviceIndex, DeviceSet, describe};
use crate::error::on;
use crate::placement::{Link, Rate};
use crate::runtime::run_within;

const SMALL_BYTES: usize = 64;
const LARGE_BYTES: usize = 1 << 20;
const RUNS: usize = 15;
const SECONDS: f64 = 0.02;

/// `like` says in which precision the device may compute.
pub(super) fn of(device: &Device, like: &Graph, options: &Options) -> Result<Link> {
    cached("link", &[device], like, options, || {
        let list = trivial_list(device, like)?;
        run_within(&list, options.timeout)?;
        let launch = median(RUNS, SECONDS, || run_within(&list, options.timeout))?;
        if device.runs_in_place() {
            return Ok(Link { launch, ..Link::default() });
        }
        let (small, large) = (copies(device, SMALL_BYTES)?, copies(device, LARGE_BYTES)?);
        Ok(Link { launch, write: rate(small[0], large[0]), read: rate(small[1], large[1]) })
    })
}

/// What it adds to two partitions that the second is on another device and reads the first's result. That includes
/// the switch between two APIs on one card.
pub(super) fn between(
    devices: &DeviceSet,
    pair: [DeviceIndex; 2],
    like: &Graph,
    options: &Options,
) -> crate::Result<Rate> {
    let [from, to] = pair.map(|device| &devices.all[device]);
    cached("hand-over", &[from, to], like, options, || {
        let lists = [trivial_list(from, like).map_err(on(from))?, trivial_list(to, like).map_err(on(to))?];
        let run = |side: usize| run_within(&lists[side], options.timeout).map_err(on(lists[side].device()));
        (0..2).try_for_each(run)?;
        let apart = median(RUNS, SECONDS, || run(0))? + median(RUNS, SECONDS, || run(1))?;
        let together = |bytes: usize| {
            let (source, target) = ends(devices, pair, bytes)?;
            median(RUNS, SECONDS, || {
                run(0)?;
                match &target {
                    Some(target) => target.copy_from(&source).map(drop).map_err(|(device, cause)| on(&device)(cause)),
                    None => source.share_with(to).map(drop).map_err(on(to)),
                }?;
                run(1)
            })
        };
        Ok(rate((together(SMALL_BYTES)? - apart).max(0.0), together(LARGE_BYTES)? - apart))
    })
}

/// A buffer on the first device, and one on the second to copy it to, unless they share memory.
fn ends(devices: &DeviceSet, [from, to]: [DeviceIndex; 2], bytes: usize) -> crate::Result<(Buffer, Option<Buffer>)> {
    let allocate =
        |device: DeviceIndex, kind| devices.all[device].allocate(bytes, kind).map_err(on(&devices.all[device]));
    match devices.shared_allocator(from).filter(|_| devices.share_memory(from, to)) {
        Some(allocator) => {
            let source = allocate(allocator, MemoryKind::Shareable)?.mapped_on(&devices.all[from]);
            Ok((source.map_err(on(&devices.all[from]))?, None))
        }
        None => Ok((allocate(from, MemoryKind::Device)?, Some(allocate(to, MemoryKind::Device)?))),
    }
}

/// From the cache, or else measured and put there.
fn cached<T: Serialize + DeserializeOwned, E>(
    subject: &str,
    devices: &[&Device],
    like: &Graph,
    options: &Options,
    measure: impl FnOnce() -> Result<T, E>,
) -> Result<T, E> {
    let devices: String = devices.iter().map(|device| describe(device)).collect();
    let key: [&[u8]; 4] =
        [subject.as_bytes(), devices.as_bytes(), options.device_settings.as_bytes(), &[like.allows_half().into()]];
    if let Some(known) = options.cache.get(&key).and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
        return Ok(known);
    }
    let measured = measure()?;
    options.cache.put(&key, &serde_json::to_vec(&measured).unwrap_or_default());
    Ok(measured)
}

/// From the times for a small tensor and for a large one.
fn rate(small: f64, large: f64) -> Rate {
    Rate { latency: small, per_byte: (large - small).max(0.0) / LARGE_BYTES as f64 }
}

/// The time to write this many bytes, and to read them.
fn copies(device: &Device, bytes: usize) -> Result<[f64; 2]> {
    let (buffer, mut data) = (device.allocate(bytes, MemoryKind::Device)?, vec![1; bytes]);
    buffer.write(&data)?;
    Ok([median(RUNS, SECONDS, || buffer.write(&data))?, median(RUNS, SECONDS, || buffer.read(&mut data))?])
}

/// A graph with next to nothing to compute; or a fill, where the device declines that.
fn trivial_list(device: &Device, like: &Graph) -> Result<CommandList> {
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
    device.queue()?.record(vec![command])
}
