//! Compiling partitions, several at a time.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use abreast_graph::{Graph, Subgraph};
use abreast_hal::{self as hal, Executable};

use crate::partition::Partition;
use crate::roster::Roster;

/// Executables that a later attempt at the same graph can take up.
pub(crate) type Compiled = HashMap<Partition, Executable>;

/// Each partition as a graph, with its executable or its failure. `blobs` may have one for each.
pub(crate) fn compile(
    roster: &Roster,
    graph: &Graph,
    partitions: &[Partition],
    earlier: &Compiled,
    blobs: &[Option<&[u8]>],
) -> Vec<hal::Result<(Subgraph, Executable)>> {
    let one = |turn: usize| {
        let partition = &partitions[turn];
        let (part, device) = (graph.subgraph(&partition.nodes)?, &roster.devices[partition.device]);
        // A blob that the driver no longer takes is only stale.
        let imported = || {
            let imported = device.import(&part.graph, blobs.get(turn).copied().flatten()?);
            imported.inspect_err(|cause| tracing::debug!("{} refused a saved blob: {cause}", device.id())).ok()
        };
        let executable =
            earlier.get(partition).cloned().or_else(imported).map_or_else(|| device.compile(&part.graph), Ok)?;
        Ok((part, executable))
    };
    if partitions.len() < 2 {
        return (0..partitions.len()).map(one).collect();
    }
    let (next, results) = (AtomicUsize::new(0), Vec::from_iter(partitions.iter().map(|_| OnceLock::new())));
    let work = || {
        loop {
            let turn = next.fetch_add(1, Ordering::Relaxed);
            let Some(result) = results.get(turn) else { break };
            result.get_or_init(|| one(turn));
        }
    };
    // Some compilers are other processes, so even one core gains from a second thread.
    let threads = thread::available_parallelism().map_or(1, NonZeroUsize::get).max(2).min(partitions.len());
    thread::scope(|scope| {
        for _ in 1..threads {
            // If a thread can't start, the others do its share.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
    results.into_iter().filter_map(OnceLock::into_inner).collect()
}
