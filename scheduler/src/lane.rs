//! What one run needs to itself, and the run.

use std::sync::Arc;

use abreast_graph::Tensor;
use abreast_hal::{Buffer, Command, CommandList, Device, DeviceId, MemoryKind, Queue, StepTime};

use crate::Result;
use crate::error::on;
use crate::plan::{EdgeIndex, Export, Plan};

/// A queue and an allocation for edges on each device. All plans share them, so a new input shape
/// takes no more memory unless it is the largest yet.
pub(crate) struct Lane {
    number: usize,
    posts: Vec<Option<Post>>,
    /// Counts the times that an allocation was replaced, which outdates every recording.
    generation: u64,
    /// Where a tensor rests on its way between two devices.
    staging: Vec<u8>,
}

struct Post {
    queue: Queue,
    edges: Buffer,
}

/// A plan's commands, recorded on one lane.
pub(crate) struct Recording {
    generation: u64,
    edges: Vec<Buffer>,
    lists: Vec<CommandList>,
}

impl Recording {
    fn buffers(&self, edges: &[EdgeIndex]) -> Vec<Buffer> {
        edges.iter().map(|&edge| self.edges[edge].clone()).collect()
    }

    fn write(&self, edges: &[EdgeIndex], bytes: &[u8]) -> Result<()> {
        edges
            .iter()
            .map(|&edge| &self.edges[edge])
            .try_for_each(|buffer| buffer.write(bytes).map_err(on(buffer.device())))
    }

    pub(crate) fn upload(&self, plan: &Plan, inputs: &[Tensor]) -> Result<()> {
        plan.imports.iter().zip(inputs).try_for_each(|(edges, input)| self.write(edges, input.bytes()))
    }
}

impl Lane {
    pub(crate) fn new(number: usize) -> Self {
        Self { number, posts: Vec::new(), generation: 0, staging: Vec::new() }
    }

    pub(crate) fn recording(&mut self, plan: &Plan) -> Result<Arc<Recording>> {
        if let Some(recording) =
            plan.recordings.lock().get(&self.number).filter(|kept| kept.generation == self.generation)
        {
            return Ok(recording.clone());
        }
        let devices = &plan.placement.roster.devices;
        self.posts.resize_with(devices.len(), || None);
        let mut recording = Recording { generation: 0, edges: Vec::new(), lists: Vec::new() };
        for edge in &plan.edges {
            let device = &devices[edge.device];
            let post = self.post(edge.device, device, plan.edge_bytes[edge.device]).map_err(on(device))?;
            recording.edges.push(post.edges.view(edge.offset, edge.bytes).map_err(on(device))?);
        }
        for step in &plan.steps {
            let (inputs, outputs) = (recording.buffers(&step.inputs), recording.buffers(&step.outputs));
            let command = Command::Execute { executable: step.executable.clone(), inputs, outputs };
            let device = &devices[step.device];
            let list = self.post(step.device, device, 0).and_then(|post| post.queue.record(vec![command]));
            recording.lists.push(list.map_err(on(device))?);
        }
        recording.generation = self.generation;
        let recording = Arc::new(recording);
        plan.recordings.lock().insert(self.number, recording.clone());
        Ok(recording)
    }

    /// The lane's post on a device, with room for `bytes` of edges.
    fn post(&mut self, index: usize, device: &Device, bytes: usize) -> abreast_hal::Result<&Post> {
        let post = match self.posts[index].take() {
            Some(post) if post.edges.len() >= bytes => post,
            Some(Post { queue, edges }) => {
                self.generation += 1;
                // Doubling keeps a run of ever larger shapes from outdating the recordings each time.
                let roomy = device.allocate(bytes.max(2 * edges.len()), MemoryKind::Device);
                Post { queue, edges: roomy.or_else(|_| device.allocate(bytes, MemoryKind::Device))? }
            }
            None => Post { queue: device.queue()?, edges: device.allocate(bytes, MemoryKind::Device)? },
        };
        Ok(self.posts[index].insert(post))
    }

    /// Runs a plan from host tensors to host tensors.
    pub(crate) fn run(&mut self, plan: &Plan, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let recording = self.recording(plan)?;
        recording.upload(plan, inputs)?;
        let mut outputs = vec![None; plan.placement.graph.outputs().len()];
        for (step, list) in plan.steps.iter().zip(&recording.lists) {
            list.run().map_err(on(step.executable.device()))?;
            for export in &step.exports {
                let Some(position) = export.output else {
                    self.transfer(&recording, export)?;
                    continue;
                };
                let from = &recording.edges[export.from];
                let tensor = from.to_tensor(&export.ty).map_err(on(from.device()))?;
                recording.write(&export.to, tensor.bytes())?;
                outputs[position] = Some(tensor);
            }
        }
        Ok(outputs.into_iter().flatten().collect())
    }

    /// Runs a plan on the inputs already uploaded, and leaves the outputs on their devices.
    pub(crate) fn run_resident(&mut self, plan: &Plan, recording: &Recording) -> Result<()> {
        for (step, list) in plan.steps.iter().zip(&recording.lists) {
            list.run().map_err(on(step.executable.device()))?;
            step.exports.iter().try_for_each(|export| self.transfer(recording, export))?;
        }
        Ok(())
    }

    /// Like [`run_resident`](Self::run_resident), timing each kernel.
    pub(crate) fn profile(&mut self, plan: &Plan, recording: &Recording) -> Result<Vec<(DeviceId, StepTime)>> {
        let mut times = Vec::new();
        for step in &plan.steps {
            let device = step.executable.device();
            let own = step.executable.profile(&recording.buffers(&step.inputs), &recording.buffers(&step.outputs));
            times.extend(own.map_err(on(device))?.into_iter().map(|time| (device.id().clone(), time)));
            step.exports.iter().try_for_each(|export| self.transfer(recording, export))?;
        }
        Ok(times)
    }

    fn transfer(&mut self, recording: &Recording, export: &Export) -> Result<()> {
        if export.to.is_empty() {
            return Ok(());
        }
        let from = &recording.edges[export.from];
        if let Some(more) = from.len().checked_sub(self.staging.len()) {
            self.staging.try_reserve(more).map_err(|_| abreast_graph::Error::OutOfMemory { bytes: from.len() })?;
            self.staging.resize(from.len(), 0);
        }
        let staged = &mut self.staging[..from.len()];
        from.read(staged).map_err(on(from.device()))?;
        recording.write(&export.to, staged)
    }
}
