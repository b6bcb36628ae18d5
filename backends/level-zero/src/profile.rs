//! The time that each layer takes, by the NPU's clock.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::time::Duration;

use abreast_graph::Origin;
use abreast_hal::{Buffer, Error, Result, StepTime};

use crate::context::{Context, Owned};
use crate::execution::Execution;
use crate::graph::Program;
use crate::options::Priority;
use crate::queue::NativeQueue;
use crate::sys::{self, LayerTime};

const BY_LAYER: u32 = 1;
const EXECUTED: u32 = 3;

/// Runs the program that `compile` gives, which is compiled for profiling, on buffers that `hal` has locked.
pub fn time_layers(
    context: &Arc<Context>,
    compile: impl FnOnce() -> Result<Arc<Program>>,
    origins: &[Origin],
    inputs: &[Buffer],
    outputs: &[Buffer],
) -> Result<Vec<StepTime>> {
    let driver = context.driver;
    let table = driver.profiling.as_ref().ok_or_else(|| Error::Unsupported("profiling".into()))?;
    let (program, queue) = (compile()?, NativeQueue::new(context, Priority::Normal)?);
    // The driver doesn't lock a graph's list of pools.
    let _alone = program.profiling.lock();
    // SAFETY: each object is dropped before the one that it was made from. The buffers are locked, the
    // queue is this call's own, and `list` gives room for the data.
    let records = unsafe {
        let pool = Owned::new(
            driver,
            |pool| table.create_pool(program.native.handle(), 1, pool),
            |driver, pool| driver.profiling.as_ref().map_or(Ok(()), |table| table.destroy_pool(pool)),
        )?;
        let query = Owned::new(
            driver,
            |query| table.create_query(pool.handle, 0, query),
            |driver, query| driver.profiling.as_ref().map_or(Ok(()), |table| table.destroy_query(query)),
        )?;
        let mut execution = Execution::record(&queue, program.clone(), [inputs, outputs], query.handle)?;
        execution.run()?;
        sys::list(0, |size, data| table.data(query.handle, BY_LAYER, size, data))?
    };
    // SAFETY: each chunk has a record's size, and any bytes are a record.
    let read = |bytes: &[u8]| unsafe { bytes.as_ptr().cast::<LayerTime>().read_unaligned() };
    let mut layers: Vec<LayerTime> = records.chunks_exact(size_of::<LayerTime>()).map(read).collect();
    layers.retain(|layer| layer.status == EXECUTED);
    layers.sort_by_key(|layer| layer.start_ns);
    let step = |layer: &LayerTime| {
        let node = program.lowered.network.node_named(&sys::text(&layer.name));
        StepTime {
            label: sys::text(&layer.kind),
            sources: node.map(|node| origins[node].sources.to_vec()).unwrap_or_default(),
            duration: Duration::from_nanos(layer.duration_ns),
        }
    };
    Ok(layers.iter().map(step).collect())
}
