//! A graph compiled: its kernels built, its weights on the device, its steps waiting only for addresses.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::{Graph, NodeId, Op, Source as ModelNode, TensorType};
use abreast_hal::backend::RawBuffer;
use abreast_hal::{Buffer, Error, Result, StepTime, try_in_parallel};

use crate::compiler::Key;
use crate::device::Shared;
use crate::lower::lower;
use crate::memory::Allocation;
use crate::plan::{self, Location, Operand, Plan, Program, Weight, Work};
use crate::{Binding, Choice, Command, Driver, Placement, Planner, Region, Target, Task};

/// The most threads that compile kernels or pack weights at once. Each of the latter holds a weight or two.
const MAX_WORKERS: usize = 8;

enum Action<D: Driver> {
    Launch { kernel: Arc<D::Kernel>, groups: [u32; 3], group_size: u32, params: Arc<[u32]> },
    Native(Arc<D::Native>),
}

struct Step<D: Driver> {
    label: String,
    sources: Vec<Arc<ModelNode>>,
    action: Action<D>,
    operands: Vec<Operand>,
    /// See [`plan::Step::copies_alias`].
    copies_alias: Option<usize>,
}

pub(crate) struct Executable<D: Driver> {
    steps: Vec<Step<D>>,
    locations: Vec<Location>,
    weights: Vec<Arc<Allocation<D>>>,
    pub kernels: Vec<Key>,
    pub inputs: Vec<TensorType>,
    pub outputs: Vec<TensorType>,
    /// For each output, the input that it may update in place.
    aliases: Vec<Option<usize>>,
    pub arena_bytes: usize,
    /// The name of each node that checks indices, if a step checks any.
    pub checking_nodes: Option<Arc<HashMap<NodeId, String>>>,
    pub device: Arc<Shared<D>>,
}

/// Where the storages of one execution are.
pub(crate) struct Addresses<D: Driver> {
    pub inputs: Vec<Region<D>>,
    pub outputs: Vec<Region<D>>,
    pub arena: Option<Region<D>>,
    pub fault: Option<Region<D>>,
    /// The positions of the outputs that are their aliased inputs' very buffers.
    pub updated_in_place: Vec<usize>,
}

impl<D: Driver> Executable<D> {
    pub fn compile(device: &Arc<Shared<D>>, graph: &Graph) -> Result<Self> {
        let shared = device.clone();
        let offer = Rc::new(move |task: &Task, plan: &mut Plan| {
            shared.driver.take(task, &mut Planner { plan, driver: PhantomData })
        });
        let program = lower(graph, device.driver.target(), offer)?;
        let kernels = build_kernels(device, &program)?;
        let weights = upload_weights(device, &program.weights)?;
        let steps = program.steps.into_iter().map(|step| Step::new(device, graph, step)).collect::<Result<_>>()?;
        let checks = program.locations.iter().any(|location| matches!(location, Location::Fault));
        Ok(Self {
            steps,
            locations: program.locations,
            weights,
            kernels,
            inputs: graph.inputs().iter().map(|&value| graph.ty(value).clone()).collect(),
            outputs: graph.outputs().iter().map(|&value| graph.ty(value).clone()).collect(),
            aliases: (0..graph.outputs().len()).map(|output| graph.aliased_input(output)).collect(),
            arena_bytes: program.arena_bytes,
            checking_nodes: checks.then(|| Arc::new(checking_nodes(graph))),
            device: device.clone(),
        })
    }

    /// For each step, its operation if it is one of the driver's own.
    pub fn operations(&self) -> impl Iterator<Item = Option<&Arc<D::Native>>> {
        self.steps.iter().map(|step| match &step.action {
            Action::Native(op) => Some(op),
            Action::Launch { .. } => None,
        })
    }

    pub fn label(&self, step: usize) -> String {
        self.steps[step].label.clone()
    }

    pub fn step_time(&self, step: usize, duration: Duration) -> StepTime {
        StepTime { label: self.label(step), sources: self.steps[step].sources.clone(), duration }
    }

    /// The input whose very buffer an output is, if there is one. Both are positions.
    pub fn updated_input(&self, output: usize, inputs: &[Buffer], outputs: &[Buffer]) -> Option<usize> {
        self.aliases[output].filter(|&input| inputs[input].identity() == outputs[output].identity())
    }

    /// The positions of the steps that a run on these addresses needs.
    pub fn steps_for(&self, addresses: &Addresses<D>) -> impl Iterator<Item = usize> {
        let is_in_place = |output| addresses.updated_in_place.contains(&output);
        (0..self.steps.len()).filter(move |&step| !self.steps[step].copies_alias.is_some_and(is_in_place))
    }

    /// A step's command. One of the driver's own steps needs a `choice`.
    pub fn command(&self, step: usize, choice: Option<&Choice<D>>, addresses: &Addresses<D>) -> Result<Command<D>> {
        let bind = |operand: &Operand| {
            let region = match self.locations[operand.storage.0] {
                Location::Unused => None,
                Location::Fault => addresses.fault.clone(),
                Location::Input(index) => addresses.inputs.get(index).cloned(),
                Location::Output(index) => addresses.outputs.get(index).cloned(),
                Location::Weight(index) => Some(self.weights[index].whole()),
                Location::Arena { offset, bytes } => {
                    addresses.arena.clone().map(|arena| Region { offset, len: bytes, ..arena })
                }
            };
            let mut region = region.ok_or_else(|| Error::InvalidArgument("an execution lacks a buffer".into()))?;
            region.offset += operand.offset;
            region.len -= operand.offset;
            Ok(Binding { region, writes: operand.writes })
        };
        let step = &self.steps[step];
        let bindings = step.operands.iter().map(bind).collect::<Result<_>>()?;
        Ok(match &step.action {
            Action::Native(op) => {
                let choice = choice.ok_or_else(|| Error::InvalidArgument("a step lacks a method".into()))?;
                Command::Native { op: op.clone(), choice: choice.clone(), bindings }
            }
            Action::Launch { kernel, groups, group_size, params } => Command::Launch {
                kernel: kernel.clone(),
                groups: *groups,
                group_size: *group_size,
                bindings,
                params: params.clone(),
            },
        })
    }
}

impl<D: Driver> Step<D> {
    fn new(device: &Shared<D>, graph: &Graph, step: plan::Step) -> Result<Self> {
        let action = match step.work {
            Work::Launch { source, key, groups, group_size, params } => Action::Launch {
                kernel: device.compiler.get(&device.driver, key, &source)?.kernel.clone(),
                groups: grid(device.driver.target(), groups)?,
                group_size: group_size as u32,
                params,
            },
            Work::Native(op) => {
                Action::Native(op.downcast().map_err(|_| Error::InvalidArgument("a step is another driver's".into()))?)
            }
        };
        let mut sources: Vec<Arc<ModelNode>> = Vec::new();
        for source in step.nodes.iter().flat_map(|&node| graph[node].origin.sources.iter()) {
            if !sources.contains(source) {
                sources.push(source.clone());
            }
        }
        Ok(Self { label: step.label, sources, action, operands: step.operands, copies_alias: step.copies_alias })
    }
}

/// At least this many groups, over two axes if one is too short. Every kernel ignores the spare ones.
fn grid(target: &Target, groups: usize) -> Result<[u32; 3]> {
    let rows = groups.div_ceil(target.max_groups[0]);
    if rows > target.max_groups[1] {
        let limit = target.max_groups[0] as u64 * target.max_groups[1] as u64;
        return Err(Error::OverLimit { what: "a number of groups", requested: groups as u64, limit });
    }
    Ok([groups.div_ceil(rows) as u32, rows as u32, 1])
}

fn checking_nodes(graph: &Graph) -> HashMap<NodeId, String> {
    let checks = |op: &Op| {
        matches!(
            op,
            Op::Gather(_) | Op::GatherElements(_) | Op::GatherNd(_) | Op::ScatterElements(_) | Op::ScatterNd(_)
        )
    };
    graph
        .nodes()
        .iter()
        .enumerate()
        .filter(|(_, node)| checks(&node.op))
        .map(|(id, node)| (id, node.to_string()))
        .collect()
}

/// Builds the kernels that are not in memory, and returns the keys of all.
fn build_kernels<D: Driver>(device: &Shared<D>, program: &Program) -> Result<Vec<Key>> {
    let mut sources = BTreeMap::new();
    for step in &program.steps {
        if let Work::Launch { source, key, .. } = &step.work {
            sources.insert(*key, source);
        }
    }
    let missing: Vec<_> = sources.iter().filter(|(key, _)| device.compiler.find(**key).is_none()).collect();
    try_in_parallel(MAX_WORKERS, missing.iter(), |(key, source)| device.compiler.get(&device.driver, **key, source))?;
    Ok(sources.into_keys().collect())
}

fn upload_weights<D: Driver>(device: &Arc<Shared<D>>, weights: &[Weight]) -> Result<Vec<Arc<Allocation<D>>>> {
    let upload = |weight: &Weight| {
        device.weights.get_or_make(weight.key, || {
            let data = (weight.make)()?;
            let allocation = Allocation::new(device, weight.bytes, Placement::Device)?;
            allocation.write(0, data.bytes())?;
            Ok(allocation)
        })
    };
    let is_missing = |weight: &&Weight| device.weights.get_or_make(weight.key, || Err(())).is_err();
    let missing: Vec<&Weight> = weights.iter().filter(is_missing).collect();
    let _held = try_in_parallel(MAX_WORKERS, missing.into_iter(), upload)?;
    weights.iter().map(upload).collect()
}
