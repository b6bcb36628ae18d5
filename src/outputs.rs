//! What a run gives, now or later.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use abreast_scheduler::Run;

use crate::{Device, DeviceTensor, Error, Event, Model, Report, Result, Tensor, Value};

/// What one run gave.
pub struct Outputs {
    pub(crate) model: Model,
    pub(crate) run: Run,
}

impl Outputs {
    /// The output with this name.
    pub fn value(&self, name: &str) -> Result<&Value> {
        Ok(&self.run.outputs[self.model.output_position(name)?])
    }

    /// The output with this name, which must be a tensor on the host.
    pub fn tensor(&self, name: &str) -> Result<&Tensor> {
        Ok(self.value(name)?.tensor()?)
    }

    /// The output with this name, from a run whose outputs [stayed on their devices](crate::RunOptions::outputs_on_device).
    /// No later run writes to it.
    pub fn device_tensor(&self, name: &str) -> Result<&DeviceTensor> {
        let advice = || Error::Name(format!("output {name:?} is not on a device: ask for that in the run's options"));
        DeviceTensor::of(self.value(name)?).ok_or_else(advice)
    }

    /// Every output, in the model's order.
    pub fn values(&self) -> &[Value] {
        &self.run.outputs
    }

    /// Like [`values`](Self::values), by value.
    pub fn into_values(self) -> Vec<Value> {
        self.run.outputs
    }

    /// Every output with its name, in the model's order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.model.outputs().iter().map(|port| port.name.as_str()).zip(self.values())
    }

    /// Where each node ran, and why.
    pub fn plan(&self) -> Report {
        self.run.report()
    }

    /// The devices' failures from which the run recovered.
    pub fn events(&self) -> &[Event] {
        &self.run.events
    }

    /// The device that began the run, which tells one replica from another.
    pub fn first_device(&self) -> Option<&Device> {
        self.run.first_device()
    }

    /// How long the run took, not counting any wait in the queue.
    pub fn elapsed(&self) -> Duration {
        self.run.elapsed
    }
}

impl std::fmt::Debug for Outputs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// A run that has been submitted. It is also a future, for any executor.
///
/// Dropping it cancels the run, unless that has started.
pub struct Pending {
    pub(crate) model: Model,
    pub(crate) run: abreast_scheduler::Pending,
}

impl Pending {
    /// Whether [`wait`](Self::wait) would return at once.
    pub fn is_done(&self) -> bool {
        self.run.is_done()
    }

    /// Waits for the run.
    pub fn wait(self) -> Result<Outputs> {
        Ok(Outputs { run: self.run.wait()?, model: self.model })
    }
}

impl Future for Pending {
    type Output = Result<Outputs>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<Outputs>> {
        Pin::new(&mut self.run).poll(context).map(|run| Ok(Outputs { run: run?, model: self.model.clone() }))
    }
}
