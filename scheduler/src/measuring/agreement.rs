//! Whether the devices that are being timed also give the right results.

use std::collections::HashMap;

use abreast_graph::{Graph, NodeId, Tensor, ValueId};
use abreast_hal::Device;

use crate::comparing::{self, Cause, Difference};
use crate::devices::DeviceIndex;
use crate::error::on;
use crate::runtime::Plan;
use crate::{Options, Result};

/// The host holds at most about this much of the weights at a time, so that it can check a model of any size.
const PART_BYTES: usize = 1 << 30;

/// Compares the placements of one stage with the host.
pub(super) struct Agreement<'a> {
    options: &'a Options,
    inputs: &'a [Tensor],
    expected: Option<Vec<Tensor>>,
    /// The devices whose differences have been traced to rounding.
    cleared: Vec<DeviceIndex>,
}

impl<'a> Agreement<'a> {
    pub fn new(options: &'a Options, inputs: &'a [Tensor]) -> Self {
        Self { options, inputs, expected: None, cleared: Vec::new() }
    }

    /// A device that made a plan's `outputs` wrong, and the reason to give for dropping it.
    pub fn culprit(&mut self, plan: &Plan, outputs: Vec<Tensor>) -> Result<Option<(DeviceIndex, String)>> {
        let (graph, devices) = (plan.graph(), &plan.placement.devices);
        let mut suspects: Vec<_> = plan.placement.layout.partitions.iter().map(|partition| partition.device).collect();
        suspects.retain(|&device| device != devices.host);
        suspects.sort_unstable();
        suspects.dedup();
        if suspects.is_empty() {
            self.expected = Some(outputs);
            return Ok(None);
        }
        let expected = match &mut self.expected {
            Some(expected) => expected,
            unknown => unknown.insert(evaluate_in_parts(&self.options.host, graph, self.inputs)?),
        };
        if comparing::are_close(graph, &outputs, expected)? {
            return Ok(None);
        }
        // Rounding can also move results far, as in a quantised model. Only the nodes one by one can tell.
        suspects.retain(|device| !self.cleared.contains(device));
        for device in suspects {
            match comparing::first_difference_from_host(&devices.all[device], graph, self.inputs, self.options)? {
                Some(Difference { node, op, cause, .. }) if cause != Cause::Rounding => {
                    let host = devices.id(devices.host);
                    return Ok(Some((
                        device,
                        format!("its results differ from {host}'s, from node {node:?} ({op}) on"),
                    )));
                }
                _ => self.cleared.push(device),
            }
        }
        Ok(None)
    }
}

fn evaluate_in_parts(host: &Device, graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let mut values: HashMap<ValueId, Tensor> = graph.inputs().iter().copied().zip(inputs.iter().cloned()).collect();
    let (mut nodes, mut bytes) = (Vec::<NodeId>::new(), 0);
    for (id, node) in graph.nodes().iter().enumerate() {
        let constants = node.inputs.iter().filter_map(|&input| graph.constant(input));
        bytes += constants.map(|constant| constant.ty().bytes()).sum::<usize>();
        nodes.push(id);
        if bytes >= PART_BYTES || id + 1 == graph.nodes().len() {
            let part = graph.subgraph(&std::mem::take(&mut nodes))?;
            let operands: Vec<_> = part.inputs.iter().map(|value| values[value].clone()).collect();
            values.extend(part.outputs.into_iter().zip(host.evaluate(&part.graph, &operands).map_err(on(host))?));
            bytes = 0;
        }
    }
    Ok(graph.outputs().iter().map(|output| values[output].clone()).collect())
}
