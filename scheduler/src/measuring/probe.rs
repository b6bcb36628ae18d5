//! A quick look at a device's speed, from the few nodes that hold most of a graph's work.

use std::time::Duration;

use abreast_graph::{NodeId, Tensor, TensorType};
use abreast_hal::{Command, Error, MemoryKind, Result};

use super::stopwatch::once;
use crate::devices::DeviceIndex;
use crate::placement::Answers;
use crate::runtime::run_within;

/// How many operators are tried, each by its largest node.
const OPERATORS: usize = 2;
/// Probes that take less than this say more about the scheduler of the operating system than about the device.
const LEAST_SECONDS: f64 = 2e-4;

/// Seconds for each unit of `work`, unless the probes tell nothing. It flatters: large nodes are the efficient ones.
pub(super) fn rate(
    answers: &Answers,
    device: DeviceIndex,
    work: &[f64],
    launch: f64,
    timeout: Option<Duration>,
) -> Result<Option<f64>> {
    let mut largest: Vec<NodeId> = (0..work.len()).filter(|&node| answers.allows(device, node)).collect();
    largest.sort_by(|&a, &b| work[b].total_cmp(&work[a]));
    let (mut operators, mut seconds, mut done) = (Vec::new(), 0.0, 0.0);
    for &node in largest.iter().take_while(|&&node| 2.0 * work[node] >= work[largest[0]]) {
        let operator = answers.graph[node].op.name();
        if operators.len() == OPERATORS || operators.contains(&operator) {
            continue;
        }
        operators.push(operator);
        match time(answers, device, node, timeout) {
            Ok(time) => (seconds, done) = (seconds + (time - launch).max(0.0), done + work[node]),
            // Timing the whole graph meets these again, and knows what to do about them.
            Err(Error::Compile { .. } | Error::Unsupported(_) | Error::OutOfMemory { .. } | Error::Graph(_)) => {}
            Err(failure) => return Err(failure),
        }
    }
    Ok((seconds >= LEAST_SECONDS).then(|| seconds / done))
}

/// The first run may load code, so there are two.
fn time(answers: &Answers, device: DeviceIndex, node: NodeId, timeout: Option<Duration>) -> Result<f64> {
    let device = &answers.devices.all[device];
    let executable = device.compile(&answers.graph.subgraph(&[node])?.graph)?;
    let inputs = executable.inputs().iter().map(|ty| device.upload(&made_up(ty)?)).collect::<Result<_>>()?;
    let outputs = executable.outputs().iter().map(|ty| device.allocate(ty.bytes(), MemoryKind::Device));
    let outputs = outputs.collect::<Result<_>>()?;
    let list = device.queue()?.record(vec![Command::Execute { executable, inputs, outputs }])?;
    let run = || run_within(&list, timeout);
    Ok(once(run)?.min(once(run)?))
}

/// Halves, which no arithmetic has a short cut for; and zeros, which any index may be.
fn made_up(ty: &TensorType) -> Result<Tensor> {
    let element = Tensor::from_wide(TensorType::new(ty.dtype, []), &[if ty.dtype.is_float() { 0.5 } else { 0.0 }])?;
    Tensor::build(ty.clone(), |bytes| {
        bytes.chunks_mut(ty.dtype.size()).for_each(|place| place.copy_from_slice(element.bytes()));
        Ok(())
    })
}
