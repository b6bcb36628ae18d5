//! The steps of one executable and the storages between them, before anything has an address.

mod copy;
mod label;
mod program;
mod weight;

use std::any::Any;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use abreast_graph::{DataType, Extent, NodeId};
use abreast_hal::Result;

pub use self::label::Label;
pub(crate) use self::program::{ALIGNMENT, Location, Program};
pub(crate) use self::weight::{Table, Weight};
use crate::codegen::{Buffer, Kernel};
use crate::compiler::Key;
use crate::expr::Expr;
use crate::extents::Number;
use crate::planner::Signature;
use crate::{Dialect, Source, StorageId, Target, Task, View, kernels};

/// The word in which a kernel reports an index out of range.
pub(crate) const FAULT: StorageId = StorageId(0);

/// How many of the driver's distinct steps are searched for one like the next, which keeps the search linear.
const RECENT_NATIVES: usize = 64;

/// Asks the driver to take a task over.
pub(crate) type Offer = Rc<dyn Fn(&Task, &mut Plan) -> Result<bool>>;

pub(crate) enum Storage {
    Fault,
    Input {
        index: usize,
        bytes: Extent,
    },
    Output {
        index: usize,
        bytes: Extent,
    },
    Weight(Weight),
    Table(Table),
    Scratch {
        bytes: Extent,
        /// A copy to make, and where, as soon as a step uses the storage.
        pending: Option<Box<(Expr, View)>>,
    },
}

impl Storage {
    fn bytes(&self) -> Extent {
        match *self {
            Self::Fault => size_of::<u32>().into(),
            Self::Input { bytes, .. } | Self::Output { bytes, .. } | Self::Scratch { bytes, .. } => bytes,
            Self::Table(ref table) => table.bytes,
            Self::Weight(ref weight) => weight.bytes.into(),
        }
    }
}

/// A step's use of a storage, from a byte on.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    pub storage: StorageId,
    pub offset: Extent,
    pub writes: bool,
}

/// What a step does to its operands. Steps that do the same share one, so that a new shape evaluates it once.
pub(crate) enum Work {
    Launch {
        source: Source,
        key: Key,
        groups: Extent,
        group_size: usize,
        /// The low 32 bits of each are a parameter.
        words: Vec<Extent>,
    },
    /// A [`MakeNative`](crate::planner::MakeNative), and the label of its steps.
    Native(Arc<dyn Any + Send + Sync>, Label),
}

pub(crate) struct Step {
    pub label: Label,
    pub nodes: Vec<NodeId>,
    /// An index into [`Program::works`].
    pub work: usize,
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
    works: Vec<Work>,
    /// The position in `works` of each kernel with its words and groups.
    launches: HashMap<(Key, Vec<Number>), usize>,
    /// The same for the driver's own steps.
    natives: Vec<(Signature, usize)>,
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
            works: Vec::new(),
            launches: HashMap::new(),
            natives: Vec::new(),
            weights: HashMap::new(),
            copies: HashMap::new(),
        }
    }

    pub fn add_storage(&mut self, storage: Storage) -> StorageId {
        self.storages.push(storage);
        StorageId(self.storages.len() - 1)
    }

    /// A temporary with its axes in `order`. It takes no memory unless a step uses it.
    pub fn scratch(&mut self, dtype: DataType, shape: &[Extent], order: &[usize]) -> View {
        let bytes = shape.iter().product::<Extent>() * dtype.size();
        let storage = self.add_storage(Storage::Scratch { bytes, pending: None });
        View::dense(storage, dtype, shape, order)
    }

    /// Whether the driver took the task over.
    pub fn offer(&mut self, task: &Task) -> Result<bool> {
        self.offer.clone()(task, self)
    }

    pub fn launch(&mut self, label: String, mut kernel: Kernel, groups: Extent) {
        let dialect = self.target.dialect;
        if let Dialect::Glsl(limits) = dialect {
            for buffer in &mut kernel.buffers {
                buffer.is_beyond_range = self.storages[buffer.storage.0].bytes() > limits.buffer_range;
            }
        }
        let text = [dialect.prelude(), &kernel.text(dialect)].join("\n");
        let operand =
            |buffer: &Buffer| Operand { storage: buffer.storage, offset: Extent::ZERO, writes: buffer.writes };
        let operands = kernel.buffers.iter().map(operand).collect();
        let source = Source { name: kernel.name, text };
        let (key, numbers) = (Key::of_source(&source), kernel.words.iter().copied().chain([groups]).map(Number));
        let work = *self.launches.entry((key, numbers.collect())).or_insert_with(|| {
            self.works.push(Work::Launch { key, source, groups, group_size: kernel.group_size, words: kernel.words });
            self.works.len() - 1
        });
        self.push(Label::from(&*label), work, operands);
    }

    /// The position of the work of a driver's own step, which is added if no earlier step has this signature.
    pub fn native_work(&mut self, signature: Signature, work: impl FnOnce() -> Work) -> usize {
        if let Some(&(_, position)) =
            self.natives.iter().rev().take(RECENT_NATIVES).find(|(known, _)| *known == signature)
        {
            return position;
        }
        self.natives.push((signature, self.works.len()));
        self.works.push(work());
        self.works.len() - 1
    }

    /// Copies one of the graph's inputs to the output at this position, which may alias it.
    pub fn copy_to_alias(&mut self, input: &Expr, output: &View, position: usize) {
        let first = self.steps.len();
        kernels::map(self, input, output);
        self.steps[first..].iter_mut().for_each(|step| step.copies_alias = Some(position));
    }

    /// Adds a step, after any pending copies that it needs.
    pub fn push(&mut self, label: Label, work: usize, operands: Vec<Operand>) {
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
