//! A compiled graph.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use abreast_hal::backend::RawExecutable;
use abreast_hal::{Buffer, Error, Result, StepTime};

use crate::context::Context;
use crate::memory::Memory;
use crate::native::{NativeGraph, Purpose};
use crate::network::Network;

pub struct Executable {
    native: NativeGraph,
    network: Network,
    context: Arc<Context>,
}

impl Executable {
    pub fn new(context: &Arc<Context>, network: Network) -> Result<Self> {
        let native = NativeGraph::new(context, &network, Purpose::Run)?;
        context.bytes_in_use.fetch_add(native.bytes() as u64, Relaxed);
        Ok(Self { native, network, context: context.clone() })
    }

    pub fn run(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<()> {
        let write = |(tensor, buffer): (&Option<_>, &Buffer)| match *tensor {
            Some(tensor) => {
                Memory::of(buffer)?.reading(buffer.offset(), buffer.len(), |data| self.native.write(tensor, data))?
            }
            None => Ok(()),
        };
        let read = |(&tensor, buffer): (_, &Buffer)| {
            Memory::of(buffer)?.writing(buffer.offset(), buffer.len(), |data| self.native.read(tensor, data))?
        };
        self.native.run(
            || self.network.inputs.iter().zip(inputs).try_for_each(write),
            || self.network.outputs.iter().zip(outputs).try_for_each(read),
        )
    }
}

impl RawExecutable for Executable {
    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        let times = self.native.timed(|| self.run(inputs, outputs))?;
        if times.iter().all(|time| time.is_zero()) {
            return Err(Error::Unsupported("profiling: its counters stay at zero".into()));
        }
        let step = |(layer, duration): (&crate::network::Layer, _)| StepTime {
            label: layer.kind.label().into(),
            sources: layer.sources.clone(),
            duration,
        };
        Ok(self.network.layers.iter().zip(times).map(step).collect())
    }
}

impl Drop for Executable {
    fn drop(&mut self) {
        self.context.bytes_in_use.fetch_sub(self.native.bytes() as u64, Relaxed);
    }
}
