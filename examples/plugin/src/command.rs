//! Recording and submitting work. This device does it at once; hardware would start it, and return.

use std::time::Duration;

use abreast_hal::backend::{RawCommandList, RawFence, RawQueue};
use abreast_hal::{Command, Error, Result};

use crate::graph::Executable;
use crate::memory::{fill, load, store};

pub struct Queue;

impl RawQueue for Queue {
    fn record(&mut self, commands: &[Command]) -> Result<Box<dyn RawCommandList>> {
        Ok(Box::new(List(commands.to_vec())))
    }
}

struct List(Vec<Command>);

impl RawCommandList for List {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        Ok(Box::new(Finished(self.0.iter().try_for_each(perform))))
    }
}

fn perform(command: &Command) -> Result<()> {
    match command {
        Command::Copy { from, to } => store(to, &load::<u8>(from)?),
        Command::Fill { to, byte } => fill(to, *byte),
        Command::Execute { executable, inputs, outputs } => executable.raw::<Executable>()?.run(inputs, outputs),
        Command::Launch(_) => Err(Error::Unsupported("the application's kernels".into())),
    }
}

/// A run's failure belongs to its fence.
struct Finished(Result<()>);

impl RawFence for Finished {
    fn wait(&self, _timeout: Option<Duration>) -> Result<()> {
        self.0.clone()
    }
}
