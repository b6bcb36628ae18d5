//! The steps of one executable and the storages between them, before anything has an address.

mod copy;
mod program;
mod weight;

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use abreast_graph::{DataType, NodeId};
use abreast_hal::Result;

pub(crate) use self::program::{ALIGNMENT, Location, Program};
pub(crate) use self::weight::Weight;
use crate::codegen::Kernel;
use crate::compiler::Key;
use crate::expr::Expr;
use crate::{Source, StorageId, Target, Task, View, kernels};

/// The word in which a kernel reports an index out of range.
pub(crate) const FAULT: StorageId = StorageId(0);

/// Asks the driver to take a task over.
pub(crate) type Offer = Rc<dyn Fn(&Task, &mut Plan) -> Result<bool>>;

pub(crate) enum Storage {
    Fault,
    Input {
        index: usize,
        bytes: usize,
    },
    Output {
        index: usize,
        bytes: usize,
    },
    Weight(Weight),
    Scratch {
        bytes: usize,
        /// A copy to make, and where, as soon as a step uses the storage.
        pending: Option<Box<(Expr, View)>>,
    },
}

impl Storage {
    fn bytes(&self) -> usize {
        match *self {
            Self::Fault => size_of::<u32>(),
            Self::Input { bytes, .. } | Self::Output { bytes, .. } | Self::Scratch { bytes, .. } => bytes,
            Self::Weight(ref weight) => weight.bytes,
        }
    }
}

/// A step's use of a storage, from a byte on.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub storage: StorageId,
    pub offset: usize,
    pub writes: bool,
}

pub(crate) enum Work {
    Launch {
        source: Source,
        key: Key,
        groups: usize,
        group_size: usize,
        params: Arc<[u32]>,
    },
    /// A `Driver::Native`.
    Native(Arc<dyn Any + Send + Sync>),
}

pub(crate) struct Step {
    pub label: String,
    pub nodes: Vec<NodeId>,
    pub work: Work,
    pub operands: Vec<Operand>,
    /// The output that this step only fills from its aliased input. A run in which the two are one buffer skips it.
    pub copies_alias: Option<usize>,
}

pub(crate) struct Plan {
    pub target: Target,
    /// The nodes whose work the next steps do.
    pub nodes: Vec<NodeId>,
    offer: Offer,
    storages: Vec<Storage>,
    steps: Vec<Step>,
    weights: HashMap<Key, StorageId>,
    /// For a view and an order of axes, its copy in that order.
    copies: HashMap<(View, Vec<usize>), View>,
}

impl Plan {
    pub fn new(target: Target, offer: Offer) -> Self {
        Self {
            target,
            nodes: Vec::new(),
            offer,
            storages: vec![Storage::Fault],
            steps: Vec::new(),
            weights: HashMap::new(),
            copies: HashMap::new(),
        }
    }

    pub fn add_storage(&mut self, storage: Storage) -> StorageId {
        self.storages.push(storage);
        StorageId(self.storages.len() - 1)
    }

    /// A temporary with its axes in `order`. It takes no memory unless a step uses it.
    pub fn scratch(&mut self, dtype: DataType, shape: &[usize], order: &[usize]) -> View {
        let bytes = shape.iter().fold(dtype.size(), |bytes, &extent| bytes.saturating_mul(extent));
        let storage = self.add_storage(Storage::Scratch { bytes, pending: None });
        View::dense(storage, dtype, shape, order)
    }

    /// Whether the driver took the task over.
    pub fn offer(&mut self, task: &Task) -> Result<bool> {
        self.offer.clone()(task, self)
    }

    pub fn launch(&mut self, label: String, mut kernel: Kernel, groups: usize) {
        for buffer in &mut kernel.buffers {
            buffer.bytes = self.storages[buffer.storage.0].bytes();
        }
        let dialect = self.target.dialect;
        let text = [dialect.prelude(), &kernel.text(dialect)].join("\n");
        let operands =
            kernel.buffers.iter().map(|buffer| Operand { storage: buffer.storage, offset: 0, writes: buffer.writes });
        let operands = operands.collect();
        let source = Source { name: kernel.name, text };
        let work = Work::Launch {
            key: Key::of_source(&source),
            source,
            groups,
            group_size: kernel.group_size,
            params: kernel.words.into(),
        };
        self.push(label, work, operands);
    }

    /// Copies one of the graph's inputs to the output at this position, which may alias it.
    pub fn copy_to_alias(&mut self, input: &Expr, output: &View, position: usize) {
        let first = self.steps.len();
        kernels::map(self, input, output);
        self.steps[first..].iter_mut().for_each(|step| step.copies_alias = Some(position));
    }

    /// Adds a step, after any pending copies that it needs.
    pub fn push(&mut self, label: String, work: Work, operands: Vec<Operand>) {
        for operand in &operands {
            if let Storage::Scratch { pending, .. } = &mut self.storages[operand.storage.0]
                && let Some(copy) = pending.take()
            {
                kernels::map(self, &copy.0, &copy.1);
            }
        }
        self.steps.push(Step { label, nodes: self.nodes.clone(), work, operands, copies_alias: None });
    }
}
