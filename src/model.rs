//! A loaded model.

use std::path::Path;
use std::sync::Arc;

use abreast_graph::{Program, Source};

use crate::{Error, Port, Result, Value};

/// An ONNX model, checked but not yet tied to shapes or devices. Clones share it.
#[derive(Clone, Debug)]
pub struct Model {
    pub(crate) program: Arc<Program>,
}

impl Model {
    /// Reads an `.onnx` file.
    ///
    /// Large weights stay in the file, or in its data files, until a device needs them. The files may be
    /// deleted or replaced meanwhile, but not written over: that is an error when weights are next read.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self { program: Arc::new(Program::load(path)?) })
    }

    /// Reads a model that holds all its weights itself.
    pub fn from_bytes(bytes: impl Into<Vec<u8>>) -> Result<Self> {
        Ok(Self { program: Arc::new(Program::from_bytes(bytes)?) })
    }

    /// What a run must be given.
    pub fn inputs(&self) -> &[Port] {
        self.program.inputs()
    }

    /// What a run returns.
    pub fn outputs(&self) -> &[Port] {
        self.program.outputs()
    }

    /// The model's own nodes, by which pins and plans name things.
    pub fn nodes(&self) -> &[Arc<Source>] {
        self.program.nodes()
    }

    /// The position of the input with this name, or an error that lists the inputs.
    pub fn input_position(&self, name: &str) -> Result<usize> {
        position("input", self.inputs(), name)
    }

    /// The position of the output with this name, or an error that lists the outputs.
    pub fn output_position(&self, name: &str) -> Result<usize> {
        position("output", self.outputs(), name)
    }

    /// Puts named inputs in the model's order.
    pub(crate) fn arrange(
        &self,
        named: impl IntoIterator<Item = (impl AsRef<str>, impl Into<Value>)>,
    ) -> Result<Vec<Value>> {
        let mut given = vec![None; self.inputs().len()];
        for (name, value) in named {
            if given[self.input_position(name.as_ref())?].replace(value.into()).is_some() {
                return Err(Error::Name(format!("input {:?} is given twice", name.as_ref())));
            }
        }
        let missing = self.inputs().iter().zip(&given).filter(|(port, value)| value.is_none() && !port.optional);
        let missing: Vec<_> = missing.map(|(port, _)| port.to_string()).collect();
        match missing.len() {
            0 => Ok(given.into_iter().map(|value| value.unwrap_or(Value::Absent)).collect()),
            1 => Err(Error::Name(format!("input {} is missing", missing[0]))),
            _ => Err(Error::Name(format!("inputs {} are missing", missing.join(", ")))),
        }
    }
}

impl From<Arc<Program>> for Model {
    fn from(program: Arc<Program>) -> Self {
        Self { program }
    }
}

fn position(role: &str, ports: &[Port], name: &str) -> Result<usize> {
    ports.iter().position(|port| port.name == name).ok_or_else(|| {
        let known: Vec<_> = ports.iter().map(Port::to_string).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Error::Name(format!("the model has no {role} {name:?}; it has {known}"))
    })
}
