//! One execution of a graph, recorded with its buffers.
#![allow(unsafe_code)]

use std::sync::Arc;

use abreast_hal::{Buffer, Result};

use crate::context::Context;
use crate::graph::Program;
use crate::lower::{Argument, Role};
use crate::memory::{Memory, Span};
use crate::queue::{NativeList, NativeQueue};
use crate::sys::Handle;

/// The driver accepts any address, but the compiler lays tensors out at multiples of this.
const ALIGNMENT: usize = 64;

pub struct Execution {
    list: NativeList,
    /// In the driver's order.
    bindings: Vec<Binding>,
    program: Arc<Program>,
    context: Arc<Context>,
    profile: Handle,
}

struct Binding {
    buffer: Span,
    /// What the NPU uses instead, if the buffer holds indices or is not aligned.
    staging: Option<Memory>,
}

impl Execution {
    /// # Safety
    /// `profile` is null, or a query of this program's that outlives the execution.
    pub unsafe fn record(
        queue: &Arc<NativeQueue>,
        program: Arc<Program>,
        [inputs, outputs]: [&[Buffer]; 2],
        profile: Handle,
    ) -> Result<Self> {
        let (list, context) = (NativeList::new(queue, true)?, queue.context.clone());
        let mut execution = Self { list, bindings: Vec::new(), program, context, profile };
        execution.bind(inputs, outputs)?;
        execution.append()?;
        Ok(execution)
    }

    pub fn rebind(&mut self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<()> {
        let _still_recorded = self.bind(inputs, outputs)?;
        if self.list.update(&self.addresses())? { Ok(()) } else { self.append() }
    }

    /// Gives back the earlier bindings, whose memory the list still names.
    fn bind(&mut self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<Binding>> {
        let mut earlier = std::mem::take(&mut self.bindings);
        let binding = |(index, argument): (usize, &Argument)| {
            let buffer = Span::of(&if argument.is_output() { outputs } else { inputs }[argument.position])?;
            let is_direct = buffer.start.addr().is_multiple_of(ALIGNMENT) && !matches!(argument.role, Role::Indices(_));
            if is_direct {
                return Ok(Binding { buffer, staging: None });
            }
            let reused = earlier.get_mut(index).and_then(|binding| binding.staging.take());
            let staging = reused.map_or_else(|| Memory::new(&self.context, argument.ty.bytes()), Ok)?;
            Ok(Binding { buffer, staging: Some(staging) })
        };
        self.bindings = self.program.arguments().enumerate().map(binding).collect::<Result<_>>()?;
        Ok(earlier)
    }

    fn addresses(&self) -> Vec<*mut u8> {
        let used = |binding: &Binding| binding.staging.as_ref().map_or(binding.buffer, |staging| staging.whole).start;
        self.bindings.iter().map(used).collect()
    }

    fn append(&mut self) -> Result<()> {
        let addresses = self.addresses();
        // SAFETY: the list is open, each address is in this context's memory, and `record`'s caller vouched for the query.
        Ok(self.list.record(|list| unsafe { self.program.native.append(list, &addresses, self.profile) })?)
    }

    /// Runs it and waits.
    ///
    /// # Safety
    /// Its buffers are alive, nothing else writes its inputs or touches its outputs, and no other thread uses its queue.
    pub unsafe fn run(&mut self) -> Result<()> {
        let staged = || {
            let all = self.program.arguments().zip(&self.bindings);
            all.filter_map(|(argument, binding)| {
                Some((&argument.role, binding.buffer, binding.staging.as_ref()?.whole))
            })
        };
        // SAFETY: the caller's promise. The staging memory is this execution's own.
        unsafe {
            for (role, buffer, staging) in staged() {
                match role {
                    Role::Input => staging.bytes_mut().copy_from_slice(buffer.bytes()),
                    Role::Indices(bounds) => bounds.resolve(buffer.bytes(), staging.bytes_mut())?,
                    Role::Output => {}
                }
            }
            self.list.run()?;
            for (_, buffer, staging) in staged().filter(|(role, ..)| matches!(role, Role::Output)) {
                buffer.bytes_mut().copy_from_slice(staging.bytes());
            }
        }
        Ok(())
    }
}
