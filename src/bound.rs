//! A model whose tensors stay on their devices.

use abreast_hal::{Buffer, Command, Fence};

use crate::{DeviceTensor, Error, Model, Report, Result};

/// A model that reads and writes device buffers in place, made by [`Session::bind`](crate::Session::bind).
///
/// A buffer is handed over only if the nodes that use it run on another device.
pub struct Bound {
    pub(crate) model: Model,
    pub(crate) inner: abreast_scheduler::Bound,
}

impl Bound {
    /// Where an output is written. Unless [`set_output`](Self::set_output) has said otherwise, that is a buffer on the
    /// device that computes it: always the same, unless the model's shapes or branches depend on its data.
    pub fn output(&self, name: &str) -> Result<&DeviceTensor> {
        self.inner
            .output(self.model.output_position(name)?)
            .ok_or_else(|| Error::Name(format!("output {name:?} has no buffer")))
    }

    /// Reads an input from another buffer of the same size from now on.
    pub fn set_input(&mut self, name: &str, buffer: Buffer) -> Result<()> {
        Ok(self.inner.set_input(self.model.input_position(name)?, buffer)?)
    }

    /// Writes an output to another buffer of the same size from now on.
    pub fn set_output(&mut self, name: &str, buffer: Buffer) -> Result<()> {
        Ok(self.inner.set_output(self.model.output_position(name)?, buffer)?)
    }

    /// Where each node runs, and why.
    pub fn plan(&self) -> Report {
        self.inner.report()
    }

    /// Runs it and waits.
    pub fn run(&mut self) -> Result<()> {
        Ok(self.inner.run()?)
    }

    /// Starts it once `after` have ended, without waiting for it. It must be one graph on one device, with its buffers.
    pub fn submit(&mut self, after: &[Fence]) -> Result<Fence> {
        Ok(self.inner.submit(after)?)
    }

    /// It as one command, for a list of the application's own. It must be one graph on one device, with its buffers.
    pub fn command(&mut self) -> Result<Command> {
        Ok(self.inner.command()?)
    }
}

/// A session's own plan with its inputs already on their devices, made by [`Session::resident`](crate::Session::resident).
pub struct Resident<'a>(pub(crate) abreast_scheduler::Resident<'a>);

impl Resident<'_> {
    /// Runs it and waits.
    pub fn run(&mut self) -> Result<()> {
        Ok(self.0.run()?)
    }
}
