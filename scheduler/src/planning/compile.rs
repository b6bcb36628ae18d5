//! Compiling partitions, several at a time.

use std::collections::HashMap;

use abreast_graph::{Graph, interrupt};
use abreast_hal::{self as hal, Executable};

use crate::devices::DeviceSet;
use crate::placement::Partition;
use crate::runtime::Part;

/// Executables that a later attempt at the same graph can take up.
pub(crate) type Compiled = HashMap<Partition, Executable>;

/// Each partition, compiled, or its failure. `blobs` may have one for each.
pub(crate) fn compile(
    devices: &DeviceSet,
    graph: &Graph,
    partitions: &[Partition],
    earlier: &Compiled,
    blobs: &[Option<&[u8]>],
) -> Vec<hal::Result<Part>> {
    let one = |turn: usize| {
        let partition = &partitions[turn];
        let is_whole = partitions.len() == 1 && graph.inputs().iter().all(|&input| !graph.consumers(input).is_empty());
        let (cut, device) =
            ((!is_whole).then(|| graph.subgraph(&partition.nodes)).transpose()?, &devices.all[partition.device]);
        let (part, inputs, outputs) = match &cut {
            Some(cut) => (&cut.graph, &cut.inputs[..], &cut.outputs[..]),
            None => (graph, graph.inputs(), graph.outputs()),
        };
        // A blob that the driver no longer takes is only stale.
        let imported = || {
            let imported = device.import(part, blobs.get(turn).copied().flatten()?);
            imported.inspect_err(|cause| tracing::debug!("{} refused a saved blob: {cause}", device.id())).ok()
        };
        let executable = earlier.get(partition).cloned().or_else(imported).map_or_else(|| device.compile(part), Ok)?;
        Ok(Part { executable, inputs: inputs.to_vec(), outputs: outputs.to_vec() })
    };
    hal::in_parallel(usize::MAX, 0..partitions.len(), |turn| interrupt::within(devices.timeout, || one(turn)))
}
