//! A command list, encoded once, and again when its operations have been tuned.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::Command;

use crate::api::CommandBuffer;
use crate::driver::Gpu;
use crate::encoded::Encoded;
use crate::operation::Operation;
use crate::step::{Dispatch, Step};
use crate::stream::Stream;
use crate::{Tuning, tuner};

/// The run of a shape on which its operations are tuned. Most shapes of text and speech never come this often.
const TUNED_RUN: usize = 3;

pub(crate) struct Recording {
    encoded: Encoded,
    /// The commands, for as long as an operation among them may change its method.
    unsettled: Option<Vec<Command<Gpu>>>,
}

fn operations(commands: &[Command<Gpu>]) -> impl Iterator<Item = &Arc<Operation>> {
    commands.iter().filter_map(|command| match command {
        Command::Native { op, .. } => Some(op),
        _ => None,
    })
}

/// The steps of some commands, each operation's by its present method.
pub(crate) fn steps(gpu: &Gpu, commands: &[Command<Gpu>]) -> Result<Vec<Step>> {
    gpu.prepare(operations(commands).map(|operation| operation.program(operation.method(), &gpu.limits)))?;
    let step = |command: &Command<Gpu>| {
        Ok(match command {
            Command::Copy { from, to } => Step::Copy { from: from.clone(), to: to.clone() },
            Command::Fill { to, byte } => Step::Fill { to: to.clone(), byte: *byte },
            Command::Launch { kernel, groups, bindings, params, .. } => Step::Dispatch(Dispatch {
                pipeline: kernel.clone(),
                groups: *groups,
                bindings: bindings.clone(),
                parameters: bytemuck::cast_slice(params).to_vec(),
            }),
            Command::Native { op, bindings } => Step::Dispatch(op.dispatch(gpu, op.method(), bindings)?),
            Command::Application(launch) => Step::Dispatch(Dispatch::of_application(launch, gpu.adapter.limits())?),
        })
    };
    commands.iter().map(step).collect()
}

impl Recording {
    pub fn new(gpu: &Gpu, commands: Vec<Command<Gpu>>) -> Result<Self> {
        // Asked first, since another thread may settle an operation at any time.
        let is_settled = operations(&commands).all(|operation| operation.is_settled());
        let encoded = Encoded::new(gpu.context()?, steps(gpu, &commands)?)?;
        Ok(Self { encoded, unsettled: (!is_settled).then_some(commands) })
    }

    /// What to submit for the next run.
    pub fn next_run(&mut self, gpu: &Gpu, stream: &Stream) -> Result<&mut CommandBuffer> {
        if let Some(commands) = &self.unsettled {
            let runs = operations(commands).map(|operation| operation.count_run()).max().unwrap_or(0);
            #[cfg(test)]
            if gpu.tuning == Tuning::Rotate {
                operations(commands).for_each(|operation| operation.rotate(&gpu.limits));
                self.encoded = Encoded::new(gpu.context()?, steps(gpu, commands)?)?;
            }
            if gpu.tuning == Tuning::Measure && runs >= TUNED_RUN {
                tuner::tune(gpu, stream, commands);
                self.encoded = Encoded::new(gpu.context()?, steps(gpu, commands)?)?;
                self.unsettled = None;
            }
        }
        Ok(&mut self.encoded.commands)
    }
}
