//! A model before its input shapes are known, and how it becomes graphs and runs.

mod attribute;
mod bind;
mod block;
mod control;
mod from_graph;
mod interpreter;
mod port;
mod task;
mod value;

use std::sync::Arc;

pub(crate) use self::attribute::{Attribute, Attributes, required};
pub use self::bind::Given;
pub(crate) use self::block::{Block, Slot, Statement};
pub use self::interpreter::{Engine, Interpreter, LOOP_LIMIT, Reference};
pub use self::port::{Dim, Port};
pub use self::value::Value;
use crate::constant::Constant;
use crate::graph::Source;
use crate::weight_file::ModelFile;

/// An imported model: checked and in order, but not yet bound to shapes. An [`Interpreter`] runs it.
pub struct Program {
    pub(crate) inputs: Vec<Port>,
    pub(crate) main: Arc<Block>,
    /// For every slot of every block, the constant that it is.
    pub(crate) constants: Vec<Option<Constant>>,
    pub(crate) sources: Vec<Arc<Source>>,
    pub(crate) files: Vec<ModelFile>,
}

impl Program {
    /// What a run must be given. Inputs that have an initializer are constants, and are not listed.
    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    /// What a run returns.
    pub fn outputs(&self) -> &[Port] {
        &self.main.ports
    }

    /// The model's own nodes, those of its subgraphs and functions too.
    pub fn nodes(&self) -> &[Arc<Source>] {
        &self.sources
    }

    /// What it was read from: the ONNX model, then its data files. Nothing, if it was built in Rust.
    pub fn files(&self) -> &[ModelFile] {
        &self.files
    }
}

impl std::fmt::Debug for Program {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Program")
            .field("inputs", &self.inputs)
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
