//! A graph compiled for one device.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::{Graph, Source, TensorType, ValueId};

use crate::backend::RawExecutable;
use crate::command::Uses;
use crate::{Buffer, Command, Device, Error, Result};

/// A graph compiled for one device and one set of shapes. Clones share it.
#[derive(Clone)]
pub struct Executable(Arc<Inner>);

struct Inner {
    raw: Box<dyn RawExecutable>,
    device: Device,
    inputs: Vec<TensorType>,
    outputs: Vec<TensorType>,
}

/// How long one kernel or library call took.
#[derive(Clone, Debug)]
pub struct StepTime {
    /// What the back end calls it, as in `conv 3x3 + relu`.
    pub label: String,
    /// The model's nodes whose work it did.
    pub sources: Vec<Arc<Source>>,
    /// By the device's clock.
    pub duration: Duration,
}

impl Executable {
    pub(crate) fn new(device: Device, graph: &Graph, raw: Box<dyn RawExecutable>) -> Self {
        let types = |values: &[ValueId]| values.iter().map(|&value| graph.ty(value).clone()).collect();
        Self(Arc::new(Inner { raw, device, inputs: types(graph.inputs()), outputs: types(graph.outputs()) }))
    }

    /// The device that it runs on.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The tensors that it reads.
    pub fn inputs(&self) -> &[TensorType] {
        &self.0.inputs
    }

    /// The tensors that it writes.
    pub fn outputs(&self) -> &[TensorType] {
        &self.0.outputs
    }

    /// For back ends: the type that [`compile`](crate::backend::Accelerator::compile) made.
    pub fn raw<T: RawExecutable>(&self) -> Result<&T> {
        let raw: &dyn Any = &*self.0.raw;
        raw.downcast_ref().ok_or_else(|| Error::InvalidArgument("the executable belongs to another back end".into()))
    }

    /// Runs once and times each step.
    pub fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        let command = Command::Execute { executable: self.clone(), inputs: inputs.to_vec(), outputs: outputs.to_vec() };
        command.validate(self.device())?;
        let uses = Uses::of(&[command]);
        let _access = uses.acquire(None);
        self.0.raw.profile(inputs, outputs)
    }

    /// What the device's compiler made, for [`Device::import`].
    pub fn export(&self) -> Result<Vec<u8>> {
        self.0.raw.export()
    }

    /// What the device's compiler said while building it.
    pub fn build_log(&self) -> String {
        self.0.raw.build_log()
    }

    /// Gives up what device memory it can. The next run takes it back.
    pub fn evict(&self) -> Result<()> {
        self.0.raw.evict()
    }
}

/// Clones are equal.
impl PartialEq for Executable {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} -> {:?} on {}", self.inputs(), self.outputs(), self.device().id())
    }
}
