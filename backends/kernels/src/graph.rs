//! A graph compiled: its kernels built, its weights on the device, its steps waiting only for addresses.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;

use abreast_graph::{Graph, NodeId, Op, Source as ModelNode};
use abreast_hal::backend::{RawBuffer, RawExecutable};
use abreast_hal::{Buffer, Error, Result, StepTime, try_in_parallel};

use crate::blob::Blob;
use crate::command::Queue;
use crate::compiler::Key;
use crate::device::Shared;
use crate::lower::lower;
use crate::memory::Allocation;
use crate::plan::{self, Location, Operand, Plan, Program, Weight, Work};
use crate::{Binding, Command, Driver, Placement, Planner, Region, Target, Task};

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
    kernels: Vec<Key>,
    /// For each output, the input that it may update in place.
    aliases: Vec<Option<usize>>,
    pub arena_bytes: usize,
    /// The name of each node that checks indices, if a step checks any.
    pub checking_nodes: Option<Arc<HashMap<NodeId, String>>>,
    device: Arc<Shared<D>>,
}

/// Where the storages of one execution are.
pub(crate) struct Addresses<D: Driver> {
    pub inputs: Vec<Region<D>>,
    pub outputs: Vec<Region<D>>,
    pub arena: Option<Region<D>>,
    pub fault: Option<Region<D>>,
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
            aliases: (0..graph.outputs().len()).map(|output| graph.aliased_input(output)).collect(),
            arena_bytes: program.arena_bytes,
            checking_nodes: checks.then(|| Arc::new(checking_nodes(graph))),
            device: device.clone(),
        })
    }

    pub fn import(device: &Arc<Shared<D>>, graph: &Graph, blob: &[u8]) -> Result<Self> {
        let blob = Blob::parse(device.driver.target(), blob)?;
        device.compiler.import(&blob.kernels);
        let executable = Self::compile(device, graph)?;
        device.driver.import_steps(&executable.native_steps(), &blob.native)?;
        Ok(executable)
    }

    fn native_steps(&self) -> Vec<&D::Native> {
        let native = self.steps.iter().filter_map(|step| match &step.action {
            Action::Native(op) => Some(&**op),
            Action::Launch { .. } => None,
        });
        native.collect()
    }

    /// The input whose very buffer an output is, if there is one. Both are positions.
    pub fn updated_input(&self, output: usize, inputs: &[Buffer], outputs: &[Buffer]) -> Option<usize> {
        self.aliases[output].filter(|&input| inputs[input].identity() == outputs[output].identity())
    }

    /// The steps that a run on these buffers needs.
    fn steps_for(&self, inputs: &[Buffer], outputs: &[Buffer]) -> impl Iterator<Item = &Step<D>> {
        let is_in_place = |output| self.updated_input(output, inputs, outputs).is_some();
        self.steps.iter().filter(move |step| !step.copies_alias.is_some_and(is_in_place))
    }

    /// One command for each step that a run on these buffers needs.
    pub fn commands(&self, addresses: &Addresses<D>, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<Command<D>>> {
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
        let command = |step: &Step<D>| {
            let bindings = step.operands.iter().map(bind).collect::<Result<_>>()?;
            Ok(match &step.action {
                Action::Native(op) => Command::Native { op: op.clone(), bindings },
                Action::Launch { kernel, groups, group_size, params } => Command::Launch {
                    kernel: kernel.clone(),
                    groups: *groups,
                    group_size: *group_size,
                    bindings,
                    params: params.clone(),
                },
            })
        };
        self.steps_for(inputs, outputs).map(command).collect()
    }
}

impl<D: Driver> RawExecutable for Executable<D> {
    fn profile(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Result<Vec<StepTime>> {
        let durations = Queue::new(&self.device)?.time(self, inputs, outputs)?;
        let time = |(step, duration): (&Step<D>, _)| StepTime {
            label: step.label.clone(),
            sources: step.sources.clone(),
            duration,
        };
        Ok(self.steps_for(inputs, outputs).zip(durations).map(time).collect())
    }

    fn allows_aliasing(&self) -> bool {
        true
    }

    fn export(&self) -> Result<Vec<u8>> {
        let Shared { compiler, driver, .. } = &*self.device;
        let blob = Blob {
            kernels: compiler.export(driver, &self.kernels),
            native: driver.export_steps(&self.native_steps())?,
        };
        Ok(blob.to_bytes(driver.target()))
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
