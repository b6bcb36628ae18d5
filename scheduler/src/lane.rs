//! What one run needs to itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use abreast_hal::{Buffer, Command, CommandList, Device, MemoryKind, Queue};
use parking_lot::{Mutex, RwLock};

use crate::Result;
use crate::error::on;
use crate::plan::{EdgeIndex, Plan, Step};

/// A queue and an allocation for edges on each device. All plans share them, so a new input shape
/// takes no more memory unless it is the largest yet.
pub(crate) struct Lane {
    number: usize,
    posts: Vec<Option<Post>>,
    /// Counts the times that a post was replaced, which outdates every recording.
    generation: u64,
    /// Where tensors rest on their way between two devices.
    pub staging: Vec<RwLock<Vec<u8>>>,
}

struct Post {
    queue: Queue,
    edges: Buffer,
}

/// A plan's commands, recorded on one lane.
pub(crate) struct Recording {
    generation: u64,
    pub edges: Vec<Buffer>,
    pub lists: Vec<CommandList>,
}

impl Recording {
    pub fn buffers(&self, edges: &[EdgeIndex]) -> Vec<Buffer> {
        edges.iter().map(|&edge| self.edges[edge].clone()).collect()
    }

    pub fn command(&self, step: &Step) -> Command {
        let (inputs, outputs) = (self.buffers(&step.inputs), self.buffers(&step.outputs));
        Command::Execute { executable: step.executable.clone(), inputs, outputs }
    }
}

impl Lane {
    pub fn new() -> Self {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        Self { number: MADE.fetch_add(1, Ordering::Relaxed), posts: Vec::new(), generation: 0, staging: Vec::new() }
    }

    /// Gives up its queues and memory, after a failure or to make room.
    pub fn clear(&mut self) {
        self.posts.clear();
        self.generation += 1;
    }

    /// Drops its recording of a plan that will go on without it.
    pub fn leave(&self, plan: &Plan) {
        plan.recordings.lock().remove(&self.number);
    }

    pub fn recording(&mut self, plan: &Plan) -> Result<Arc<Recording>> {
        if let Some(kept) = plan.recordings.lock().get(&self.number).filter(|kept| kept.generation == self.generation) {
            return Ok(kept.clone());
        }
        let recording = Arc::new(self.record(plan, &HashMap::new(), Vec::new())?);
        plan.recordings.lock().insert(self.number, recording.clone());
        Ok(recording)
    }

    /// Records a plan, with the `given` buffers for some of its edges. `earlier` lists of the same plan are reused.
    pub fn record(
        &mut self,
        plan: &Plan,
        given: &HashMap<EdgeIndex, Buffer>,
        earlier: Vec<CommandList>,
    ) -> Result<Recording> {
        let devices = &plan.placement.roster.devices;
        self.posts.resize_with(devices.len(), || None);
        self.staging.resize_with(plan.staging_places.max(self.staging.len()), RwLock::default);
        let mut recording = Recording { generation: 0, edges: Vec::new(), lists: Vec::new() };
        for (number, edge) in plan.edges.iter().enumerate() {
            let device = &devices[edge.device];
            let own =
                || self.post(edge.device, device, plan.edge_bytes[edge.device])?.edges.view(edge.offset, edge.bytes);
            recording.edges.push(given.get(&number).cloned().map_or_else(own, Ok).map_err(on(device))?);
        }
        let mut earlier = earlier.into_iter();
        for step in &plan.steps {
            let (device, commands) = (&devices[step.device], vec![recording.command(step)]);
            let list = match earlier.next() {
                Some(list) => list.rebind(commands),
                None => self.post(step.device, device, 0).and_then(|post| post.queue.record(commands)),
            };
            recording.lists.push(list.map_err(on(device))?);
        }
        recording.generation = self.generation;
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
}

/// The lanes that no run is using. There are as many as there have been runs at once.
///
/// Each serves one replica, so that it holds memory only on that replica's devices.
#[derive(Default)]
pub(crate) struct Lanes(Mutex<Vec<(usize, Lane)>>);

impl Lanes {
    pub fn with<T>(&self, replica: usize, work: impl FnOnce(&mut Lane) -> Result<T>) -> Result<T> {
        let idle = {
            let mut idle = self.0.lock();
            idle.iter().rposition(|(serves, _)| *serves == replica).map(|position| idle.swap_remove(position).1)
        };
        let mut lane = idle.unwrap_or_else(Lane::new);
        let outcome = work(&mut lane);
        if matches!(outcome, Err(crate::Error::Device { .. })) {
            lane.clear();
        }
        self.0.lock().push((replica, lane));
        outcome
    }
}
