//! The best way to cut the running order into segments, each on one device.

use super::{Costs, Flow};
use crate::devices::DeviceIndex;

/// By dynamic programming. It takes every tensor that is alive at a cut to cross it, which is exact for a chain.
pub(super) fn best(flow: &Flow, costs: &Costs) -> Vec<DeviceIndex> {
    let devices = 0..costs.devices();
    let inputs = flow.len()..flow.tensors();
    let start = |device: DeviceIndex| {
        let link = costs.links[device];
        link.launch + inputs.clone().map(|input| link.write.of(flow.bytes[input])).sum::<f64>()
    };
    let mut totals: Vec<f64> = devices.clone().map(start).collect();
    let mut came_from = Vec::with_capacity(flow.len());
    let (mut alive, mut alive_bytes) = (0.0, 0.0);
    for node in 0..flow.len() {
        let arrive = |to: DeviceIndex| {
            let change = |from: DeviceIndex| {
                let rate = costs.hand_overs[from][to];
                costs.links[to].launch + alive * rate.latency + alive_bytes * rate.per_byte
            };
            let ways = devices.clone().map(|from| (totals[from] + if from == to { 0.0 } else { change(from) }, from));
            let (total, from) = ways.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or((f64::INFINITY, to));
            let copy_out = if flow.is_output[node] { costs.links[to].read.of(flow.bytes[node]) } else { 0.0 };
            (total + costs.seconds[to][node] + copy_out, from)
        };
        let (next, from): (Vec<f64>, Vec<DeviceIndex>) = devices.clone().map(arrive).unzip();
        totals = next;
        came_from.push(from);
        let ended = flow.producers(node).filter(|&producer| flow.readers(producer).last() == Some(&node));
        let begun = (!flow.readers(node).is_empty()).then_some((node, 1.0));
        for (tensor, sign) in ended.map(|tensor| (tensor, -1.0)).chain(begun) {
            alive += sign;
            alive_bytes += sign * flow.bytes[tensor] as f64;
        }
    }
    let mut device = devices.min_by(|&a, &b| totals[a].total_cmp(&totals[b])).unwrap_or(0);
    let mut device_of = vec![0; flow.len()];
    for node in (0..flow.len()).rev() {
        device_of[node] = device;
        device = came_from[node][device];
    }
    device_of
}
