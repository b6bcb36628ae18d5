//! Bringing a step's operands to its device, and finding room for its results.

use std::sync::atomic::Ordering;
use std::time::Instant;

use abreast_graph::{DeviceValue, Tensor, Value};
use abreast_hal::{Buffer, Command, Route};

use super::pass::{Mode, host_tensor};
use super::plan::EdgeIndex;
use super::values::readable;
use super::{End, Located, Pass, Purpose, Target};
use crate::Result;
use crate::devices::DeviceIndex;
use crate::error::on;

impl Pass<'_> {
    /// Whether an edge's value is a host tensor. In a rehearsal, one that is nowhere stands for that.
    pub(super) fn is_on_host(&self, edge: EdgeIndex) -> bool {
        let value = &self.values[edge];
        let is_rehearsed =
            || self.plan.edges[edge].producer.is_none() || tracked(value).is_ok_and(|own| own.first_buffer().is_none());
        host_tensor(value).is_some() || self.mode == Mode::Rehearse && is_rehearsed()
    }

    /// An edge's value on the device of a step. It goes there by the cheapest route, unless it is there already.
    pub(super) fn operand(&mut self, edge: EdgeIndex, position: usize) -> Result<Buffer> {
        if let Value::Tensor(tensor) = &self.values[edge] {
            self.values[edge] = Located::from_tensor(tensor.clone(), self.producer(edge)).into();
        }
        let (devices, step) = (&*self.runtime.devices, &self.plan.steps[position]);
        let device = step.executable.device();
        if let Some(own) = tracked(&self.values[edge])?.buffers.lock().iter().find(|buffer| buffer.device() == device) {
            return Ok(own.clone());
        }
        let value = self.values[edge].clone();
        let located = tracked(&value)?;
        let mut buffers = located.buffers.lock();
        let started = Instant::now();
        let shared = readable(&buffers, devices).and_then(|source| Some((source, source.sharing_route(device)?)));
        let (buffer, (route, crossings)) = match shared {
            Some((source, route)) => (source.share_with(device).map_err(on(device))?, (route, 0)),
            None => {
                let target = self.upload_buffer(edge, step.device, located.ty().bytes())?;
                let way = match self.mode {
                    Mode::Rehearse => expected_copy(buffers.first().filter(|_| located.producer.is_some()), &target),
                    _ if located.is_zeros && buffers.is_empty() => {
                        let fill = vec![Command::Fill { to: target.clone(), byte: 0 }];
                        let queue = self.lane.queue(devices, step.device, false)?;
                        queue.record(fill).and_then(|list| list.run()).map_err(on(device))?;
                        (Route::Staged, 0)
                    }
                    _ => located.fill(&buffers, &target, devices)?,
                };
                (target, way)
            }
        };
        let to = End::new(&self.plan.placement, position, self.plan.edges[edge].value);
        if crossings > 0 || located.producer.is_some() || !route.copies() {
            self.transfers.add(located.transfer(Some(to), route, Purpose::Operand, crossings, started));
        }
        located.is_on_other_devices.store(true, Ordering::Relaxed);
        buffers.push(buffer.clone());
        Ok(buffer)
    }

    /// Room for a copy of an edge's value. A cache belongs with the values that are kept, which it is about to become.
    pub(super) fn upload_buffer(&mut self, edge: EdgeIndex, device: DeviceIndex, bytes: usize) -> Result<Buffer> {
        let pools = self.kept_in.as_deref_mut().filter(|_| self.plan.edges[edge].is_cache);
        pools.unwrap_or(&mut self.lane.pools).take(&self.runtime.devices, device, false, bytes)
    }

    pub(super) fn target(&self, edge: EdgeIndex) -> Option<&Target> {
        Some(self.targets.get(self.plan.edges[edge].output?).unwrap_or(&Target::Host))
    }

    /// The graph input that a step's output may overwrite.
    pub(super) fn updated_input(&self, position: usize, output: usize) -> Option<EdgeIndex> {
        let step = &self.plan.steps[position];
        let (input, edge) = (step.inputs[step.executable.aliased_input(output)?], step.outputs[output]);
        let is_spent = match self.target(edge)? {
            Target::Update(spent) => *spent == input,
            Target::Host => self.host_caches.contains(&input) && !step.executable.device().runs_in_place(),
            _ => false,
        };
        // Another partition might read the input too.
        (is_spent && self.plan.placement.stage.aliases[self.plan.edges[edge].output?] == Some(input)).then_some(input)
    }

    /// Where a step writes one of its outputs.
    pub(super) fn result_buffer(&mut self, position: usize, output: usize) -> Result<Buffer> {
        if let Some(input) = self.updated_input(position, output) {
            return self.operand(input, position);
        }
        let (plan, step) = (self.plan, &self.plan.steps[position]);
        let is_kept = match self.target(step.outputs[output]) {
            Some(Target::Buffer(buffer)) if buffer.device() == step.executable.device() => return Ok(buffer.clone()),
            Some(Target::Host) | None => false,
            Some(_) => true,
        };
        let edge = &plan.edges[step.outputs[output]];
        let pools = self.kept_in.as_deref_mut().filter(|_| is_kept).unwrap_or(&mut self.lane.pools);
        pools.take(&self.runtime.devices, step.device, is_kept || edge.is_shared, plan.ty(step.outputs[output]).bytes())
    }

    /// Like [`result_buffer`](Self::result_buffer) for a step that runs in place, which can write a new host tensor.
    pub(super) fn result_buffer_if_needed(&mut self, position: usize, output: usize) -> Result<Option<Buffer>> {
        let step = &self.plan.steps[position];
        let needs_buffer = match self.target(step.outputs[output]) {
            Some(Target::Host) => false,
            Some(Target::Kept | Target::Update(_)) => {
                self.runtime.devices.shared_allocator(step.device).is_some()
                    || self.updated_input(position, output).is_some()
            }
            Some(Target::Device | Target::Buffer(_)) | None => true,
        };
        let is_shared = self.plan.edges[step.outputs[output]].is_shared;
        (needs_buffer || is_shared).then(|| self.result_buffer(position, output)).transpose()
    }

    pub(super) fn store_buffer(&mut self, edge: EdgeIndex, buffer: Buffer) {
        let ty = self.plan.ty(edge).clone();
        self.values[edge] = Located::from_buffer(ty, buffer, self.producer(edge)).into();
    }

    /// A rehearsal computes no tensor.
    pub(super) fn store_tensor(&mut self, edge: EdgeIndex, tensor: Option<Tensor>) {
        let nowhere = || Located::new(self.plan.ty(edge).clone(), self.producer(edge));
        self.values[edge] = tensor.map_or_else(|| nowhere().into(), Value::Tensor);
    }

    pub(super) fn producer(&self, edge: EdgeIndex) -> Option<End> {
        let edge = &self.plan.edges[edge];
        Some(End::new(&self.plan.placement, edge.producer?, edge.value))
    }

    /// One of the graph's outputs, on the host if that is its target.
    pub(super) fn deliver(&mut self, position: usize) -> Result<Value> {
        let edge = self.plan.outputs[position];
        let value = std::mem::replace(&mut self.values[edge], Value::Absent);
        let Some(located) = Located::of(&value).filter(|_| matches!(self.target(edge), Some(Target::Host))) else {
            return Ok(value);
        };
        if self.mode == Mode::Rehearse {
            if located.first_buffer().is_some_and(|buffer| !buffer.device().runs_in_place()) {
                self.transfers.add(located.transfer(None, Route::Staged, Purpose::Output, 1, Instant::now()));
            }
            return Ok(value);
        }
        let started = self.now();
        let tensor = located.download(&self.runtime.devices, Purpose::Output, self.transfers)?.clone();
        if let (Some(started), Some(now), Some(step)) = (started, self.now(), self.plan.edges[edge].producer) {
            self.times[step].copy_out += now - started;
        }
        Ok(tensor.into())
    }
}

fn tracked(value: &Value) -> Result<&Located> {
    let unknown =
        || abreast_graph::Error::Invalid("an input is not a tensor of this session's devices or the host".into());
    Ok(Located::of(value).ok_or_else(unknown)?)
}

/// What [`Located::fill`] would say of a copy from a buffer, or else from the host.
fn expected_copy(source: Option<&Buffer>, target: &Buffer) -> (Route, usize) {
    match source.map(|source| Route::between(source.device(), target.device())) {
        Some(Route::PeerCopy) => (Route::PeerCopy, 1),
        _ => (Route::Staged, source.into_iter().chain([target]).filter(|end| !end.device().runs_in_place()).count()),
    }
}
