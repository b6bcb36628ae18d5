//! A model on the application's own buffers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use abreast_graph::{Given, Tensor, TensorType};
use abreast_hal::{self as hal, Buffer, Command, Device, Fence, MemoryKind};

use crate::error::on;
use crate::execute::Manner;
use crate::lane::{Lane, Recording};
use crate::placement::Choice;
use crate::plan::{EdgeIndex, Plan, Supply};
use crate::{Error, Report, Result, Scheduler};

/// A tensor in a device's memory, dense and row-major.
#[derive(Clone, Debug)]
pub struct DeviceTensor {
    ty: TensorType,
    buffer: Buffer,
}

impl DeviceTensor {
    /// A tensor in `buffer`, which has its size.
    pub fn new(ty: TensorType, buffer: Buffer) -> hal::Result<Self> {
        if buffer.len() != ty.bytes() {
            let sizes = format!("{ty} takes {} bytes, but the buffer has {}", ty.bytes(), buffer.len());
            return Err(hal::Error::InvalidArgument(sizes));
        }
        Ok(Self { ty, buffer })
    }

    /// A tensor of arbitrary contents.
    pub fn allocate(device: &Device, ty: TensorType) -> hal::Result<Self> {
        Ok(Self { buffer: device.allocate(ty.bytes(), MemoryKind::Device)?, ty })
    }

    /// A copy of a host tensor.
    pub fn upload(device: &Device, tensor: &Tensor) -> hal::Result<Self> {
        Ok(Self { ty: tensor.ty().clone(), buffer: device.upload(tensor)? })
    }

    /// A copy on the host.
    pub fn download(&self) -> hal::Result<Tensor> {
        self.buffer.to_tensor(&self.ty)
    }

    /// Its element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// Its memory.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }
}

/// What one of a [`Bound`] model's inputs is.
#[derive(Clone, Debug)]
pub enum Input {
    /// Whatever this holds when a run starts.
    Device(DeviceTensor),
    /// A value that never changes, and so may decide shapes.
    Fixed(Tensor),
}

impl From<DeviceTensor> for Input {
    fn from(tensor: DeviceTensor) -> Self {
        Self::Device(tensor)
    }
}

impl From<Tensor> for Input {
    fn from(tensor: Tensor) -> Self {
        Self::Fixed(tensor)
    }
}

/// A model that reads and writes device buffers in place.
///
/// A buffer is copied, through the host, only if the nodes that use it run on another device.
pub struct Bound {
    recording: Option<Arc<Recording>>,
    plan: Plan,
    lane: Lane,
    /// For each of the model's inputs that is not fixed, its position among the graph's.
    positions: Vec<Option<usize>>,
    inputs: Vec<End>,
    outputs: Vec<End>,
    timeout: Option<Duration>,
    is_stale: bool,
}

/// One of the graph's inputs or outputs, and the edges at which the plan has it.
struct End {
    tensor: DeviceTensor,
    edges: Vec<EdgeIndex>,
}

impl Scheduler {
    /// Ties the model to buffers. Nothing is measured: nodes go to the first buffer's device where they can.
    pub fn bind(&self, inputs: Vec<Input>) -> Result<Bound> {
        let (core, roster) = (&self.core, &self.core.roster);
        let (mut given, mut positions, mut tensors) = (Vec::new(), Vec::new(), Vec::new());
        for input in inputs {
            positions.push(matches!(input, Input::Device(_)).then_some(tensors.len()));
            match input {
                Input::Fixed(tensor) => given.push(Given::Value(tensor)),
                Input::Device(tensor) => {
                    given.push(Given::Type(tensor.ty.clone()));
                    tensors.push(tensor);
                }
            }
        }
        let index = |tensor: &DeviceTensor| {
            let device = tensor.buffer.device();
            let advice = "the session doesn't use this device: take it from `Session::devices`".into();
            roster
                .devices
                .iter()
                .position(|known| known == device)
                .ok_or_else(|| on(device)(hal::Error::InvalidArgument(advice)))
        };
        let homes = tensors.iter().map(index).collect::<Result<Vec<_>>>()?;
        let home = homes.into_iter().find(|home| roster.preference().contains(home));
        let choice =
            home.map_or_else(|| Choice::in_order(roster.preference()), |home| Choice::preferring(home, roster));

        let mut planner = core.stage(core.program.to_graph(&given)?, &[])?.planner.into_inner();
        core.exclude_lost(&mut planner);
        let mut lane = Lane::new();
        let plan = planner.build(&choice, None, &mut lane)?;
        lane.leave(&plan);
        let imports = || plan.steps.iter().flat_map(|step| &step.imports);
        let edges = |position| {
            imports().filter(|import| import.from == Supply::Input(position)).map(|import| import.to).collect()
        };
        let inputs =
            tensors.into_iter().enumerate().map(|(position, tensor)| End { tensor, edges: edges(position) }).collect();
        let outputs = allocate_outputs(&plan)?;
        Ok(Bound {
            recording: None,
            plan,
            lane,
            positions,
            inputs,
            outputs,
            timeout: core.options.timeout,
            is_stale: true,
        })
    }
}

fn allocate_outputs(plan: &Plan) -> Result<Vec<End>> {
    let mut outputs = Vec::new();
    for step in &plan.steps {
        let device = step.executable.device();
        for (position, export) in step.exports.iter().filter_map(|export| Some((export.output?, export))) {
            let tensor = DeviceTensor::allocate(device, export.ty.clone()).map_err(on(device))?;
            outputs.push((position, End { tensor, edges: vec![export.from] }));
        }
    }
    outputs.sort_by_key(|(position, _)| *position);
    Ok(outputs.into_iter().map(|(_, end)| end).collect())
}

impl Bound {
    /// Where an output is written. At first that is a new buffer on the device that computes it.
    pub fn output(&self, position: usize) -> Option<&DeviceTensor> {
        self.outputs.get(position).map(|end| &end.tensor)
    }

    /// Reads an input from another buffer of the same size from now on.
    pub fn set_input(&mut self, position: usize, buffer: Buffer) -> Result<()> {
        let end = self.positions.get(position).copied().flatten().map(|position| &mut self.inputs[position]);
        self.is_stale = true;
        replace_buffer(end, buffer)
    }

    /// Writes an output to another buffer of the same size from now on.
    pub fn set_output(&mut self, position: usize, buffer: Buffer) -> Result<()> {
        self.is_stale = true;
        replace_buffer(self.outputs.get_mut(position), buffer)
    }

    /// Where each node runs, and why.
    pub fn report(&self) -> Report {
        Report::of(std::slice::from_ref(&self.plan.placement))
    }

    /// Runs it and waits.
    pub fn run(&mut self) -> Result<()> {
        let recording = self.recording()?;
        for (own, edge) in self.elsewhere(&self.inputs) {
            copy(own, &recording.edges[edge])?;
        }
        self.lane.run_resident(&self.plan, &recording, Manner { timeout: self.timeout, ..Manner::default() })?;
        self.elsewhere(&self.outputs).try_for_each(|(own, edge)| copy(&recording.edges[edge], own))
    }

    /// Starts it once `after` have ended, without waiting for it. It must be on one device, with its buffers.
    pub fn submit(&mut self, after: &[Fence]) -> Result<Fence> {
        let recording = self.on_one_device()?;
        recording.lists[0].submit(after).map_err(on(self.plan.steps[0].executable.device()))
    }

    /// It as one command, for a list of the application's own. It must be on one device, with its buffers.
    pub fn command(&mut self) -> Result<Command> {
        Ok(self.on_one_device()?.command(&self.plan.steps[0]))
    }

    fn on_one_device(&mut self) -> Result<Arc<Recording>> {
        if self.plan.steps.len() != 1 {
            return Err(Error::Split(self.plan.steps.len()));
        }
        if let Some((buffer, _)) = self.elsewhere(&self.inputs).chain(self.elsewhere(&self.outputs)).next() {
            let advice = format!(
                "the model runs on {}, so the host must copy this buffer: use `run`",
                self.plan.steps[0].executable.device().id()
            );
            return Err(on(buffer.device())(hal::Error::InvalidArgument(advice)));
        }
        self.recording()
    }

    fn is_in_place(&self, end: &End, edge: EdgeIndex) -> bool {
        self.plan.placement.roster.devices[self.plan.edges[edge].device] == *end.tensor.buffer.device()
    }

    /// The buffers that the plan needs on another device, each with its edge there.
    fn elsewhere<'a>(&'a self, ends: &'a [End]) -> impl Iterator<Item = (&'a Buffer, EdgeIndex)> {
        edges_of(ends).filter(|&(end, edge)| !self.is_in_place(end, edge)).map(|(end, edge)| (&end.tensor.buffer, edge))
    }

    fn recording(&mut self) -> Result<Arc<Recording>> {
        if let Some(recording) = self.recording.as_ref().filter(|_| !self.is_stale) {
            return Ok(recording.clone());
        }
        let in_place =
            edges_of(&self.inputs).chain(edges_of(&self.outputs)).filter(|&(end, edge)| self.is_in_place(end, edge));
        let given: HashMap<_, _> = in_place.map(|(end, edge)| (edge, end.tensor.buffer.clone())).collect();
        let earlier = self.recording.take().and_then(Arc::into_inner).map_or_else(Vec::new, |earlier| earlier.lists);
        let recording = Arc::new(self.lane.record(&self.plan, &given, earlier)?);
        self.is_stale = false;
        Ok(self.recording.insert(recording).clone())
    }
}

fn edges_of(ends: &[End]) -> impl Iterator<Item = (&End, EdgeIndex)> {
    ends.iter().flat_map(|end| end.edges.iter().map(move |&edge| (end, edge)))
}

fn replace_buffer(end: Option<&mut End>, buffer: Buffer) -> Result<()> {
    let device = buffer.device().clone();
    let end =
        end.ok_or_else(|| on(&device)(hal::Error::InvalidArgument("that input was bound to a fixed value".into())))?;
    end.tensor = DeviceTensor::new(end.tensor.ty.clone(), buffer).map_err(on(&device))?;
    Ok(())
}

fn copy(from: &Buffer, to: &Buffer) -> Result<()> {
    let bytes =
        from.to_tensor(&TensorType::new(abreast_graph::DataType::U8, [from.len()])).map_err(on(from.device()))?;
    to.write(bytes.bytes()).map_err(on(to.device()))
}
