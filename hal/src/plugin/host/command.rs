//! A plugin's executables, queues, command lists and fences.

use std::ptr::null_mut;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::{Graph, Origin};

use super::memory::Memory;
use super::object::{Object, call, output};
use crate::backend::{RawCommandList, RawExecutable, RawFence, RawQueue};
use crate::plugin::documents::{Step, decode};
use crate::plugin::table::{self, Handle, Range};
use crate::{Buffer, Command, Error, Result, StepTime};

pub(super) struct Compiled {
    object: Object,
    /// Of each node.
    origins: Vec<Origin>,
}

impl Compiled {
    pub fn new(object: Object, graph: &Graph) -> Self {
        Self { object, origins: graph.nodes().iter().map(|node| node.origin.clone()).collect() }
    }

    fn execution(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Spelled> {
        Ok(Spelled { executable: self.object.handle, ..Spelled::new(table::COMMAND_EXECUTE, inputs, outputs)? })
    }
}

impl RawExecutable for Compiled {
    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        let spelled = self.execution(inputs, outputs)?;
        let execution = spelled.raw();
        let json = output(|json| call!(self.object.table, profile(&raw const execution, json)))?;
        let step = |Step { label, nodes, nanoseconds }| {
            let origins = nodes.iter().filter_map(|&node| self.origins.get(node));
            let sources = origins.flat_map(|origin| origin.sources.iter().cloned()).collect();
            StepTime { label, sources, duration: Duration::from_nanos(nanoseconds) }
        };
        Ok(decode::<Vec<Step>>("profile", &json)?.into_iter().map(step).collect())
    }

    fn export(&self) -> Result<Vec<u8>> {
        output(|blob| call!(self.object.table, export_blob(self.object.handle, blob)))
    }

    fn build_log(&self) -> String {
        let text = output(|text| call!(self.object.table, build_log(self.object.handle, text)));
        String::from_utf8_lossy(&text.unwrap_or_default()).into_owned()
    }

    fn evict(&self) -> Result<()> {
        match call!(self.object.table, evict(self.object.handle)) {
            Err(Error::Unsupported(_)) => Ok(()),
            outcome => outcome,
        }
    }
}

/// A command, with the arrays that the table's form of it points to.
struct Spelled {
    kind: u32,
    byte: u8,
    executable: Handle,
    inputs: Vec<Range>,
    outputs: Vec<Range>,
}

impl Spelled {
    fn new(kind: u32, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Self> {
        let ranges = |buffers: &[Buffer]| buffers.iter().map(Memory::range_of).collect::<Result<_>>();
        Ok(Self { kind, byte: 0, executable: null_mut(), inputs: ranges(inputs)?, outputs: ranges(outputs)? })
    }

    fn of(command: &Command) -> Result<Self> {
        match command {
            Command::Copy { from, to } => Self::new(table::COMMAND_COPY, slice::from_ref(from), slice::from_ref(to)),
            Command::Fill { to, byte } => {
                Ok(Self { byte: *byte, ..Self::new(table::COMMAND_FILL, &[], slice::from_ref(to))? })
            }
            Command::Execute { executable, inputs, outputs } => {
                executable.raw::<Compiled>()?.execution(inputs, outputs)
            }
            Command::Launch(_) => Err(Error::Unsupported("the application's kernels".into())),
        }
    }

    fn raw(&self) -> table::Command {
        table::Command {
            kind: self.kind,
            byte: self.byte,
            executable: self.executable,
            inputs: self.inputs.as_ptr(),
            input_count: self.inputs.len(),
            outputs: self.outputs.as_ptr(),
            output_count: self.outputs.len(),
        }
    }
}

pub(super) struct Queue {
    object: Arc<Object>,
    device: Arc<Object>,
}

impl Queue {
    pub fn new(device: &Arc<Object>) -> Result<Self> {
        let object = device.make(table::OBJECT_QUEUE, |made| call!(device.table, queue(device.handle, made)))?;
        Ok(Self { object: Arc::new(object), device: device.clone() })
    }
}

impl RawQueue for Queue {
    fn record(&mut self, commands: &[Command]) -> Result<Box<dyn RawCommandList>> {
        let spelled = commands.iter().map(Spelled::of).collect::<Result<Vec<_>>>()?;
        let (queue, raw) = (&self.object, Vec::from_iter(spelled.iter().map(Spelled::raw)));
        let record = |made| call!(queue.table, record(queue.handle, raw.as_ptr(), raw.len(), made));
        Ok(Box::new(List { object: queue.make(table::OBJECT_LIST, record)?, device: self.device.clone() }))
    }
}

struct List {
    object: Object,
    /// What its fences belong to, since they may outlive it and its queue.
    device: Arc<Object>,
}

impl RawCommandList for List {
    fn submit(&mut self) -> Result<Box<dyn RawFence>> {
        let submit = |made| call!(self.object.table, submit(self.object.handle, made));
        Ok(Box::new(Fence(self.device.make(table::OBJECT_FENCE, submit)?)))
    }

    fn run(&mut self) -> Result<()> {
        if self.object.table.run.is_none() {
            return self.submit()?.wait(None);
        }
        call!(self.object.table, run(self.object.handle))
    }
}

struct Fence(Object);

impl RawFence for Fence {
    fn wait(&self, timeout: Option<Duration>) -> Result<()> {
        let nanoseconds = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok()).unwrap_or(u64::MAX);
        call!(self.0.table, wait(self.0.handle, nanoseconds))
    }

    fn elapsed(&self) -> Option<Duration> {
        let mut nanoseconds = 0;
        call!(self.0.table, elapsed(self.0.handle, &raw mut nanoseconds)).ok()?;
        Some(Duration::from_nanos(nanoseconds))
    }
}
