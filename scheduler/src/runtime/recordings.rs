//! One partition's command lists, by the queue and the buffers that each was recorded on.
//!
//! A back end may replay a list that repeats as one graph. Pools give a run the same buffers as the run before, so
//! there is usually one list for each lane, or two for each state, whose buffers alternate.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use abreast_hal::{Buffer, Command, CommandList, Executable, Queue, Result};
use parking_lot::Mutex;

use super::staging::Staged;

/// An application that keeps passing new buffers, and keeps them all, has this many lists kept.
const MAX_RECORDINGS: usize = 256;

/// The queue's address, and where each buffer starts. One flat list is the quickest to hash.
type Key = Vec<usize>;

#[derive(Default)]
pub(super) struct Recordings(Mutex<Table>);

#[derive(Default)]
struct Table {
    lists: HashMap<Key, Recording>,
    clock: u64,
}

struct Recording {
    list: CommandList,
    queue: Weak<Queue>,
    buffers: Vec<Buffer>,
    last_used: u64,
}

impl Recording {
    fn is_dead(&self) -> bool {
        self.queue.strong_count() == 0 || self.buffers.iter().any(Buffer::is_abandoned)
    }
}

impl Recordings {
    /// The list that runs `executable` on `buffers`: its inputs, then its outputs. It copies those that are `staged`.
    pub fn list(
        &self,
        queue: &Arc<Queue>,
        executable: &Executable,
        buffers: &[&Buffer],
        staged: &Staged,
    ) -> Result<CommandList> {
        let mut key = Vec::with_capacity(1 + 2 * buffers.len() + 3 * staged.len());
        key.push(Arc::as_ptr(queue).addr());
        for buffer in buffers.iter().copied().chain(staged.iter().map(|(_, buffer)| buffer)) {
            key.extend(<[usize; 2]>::from(buffer.identity()));
        }
        key.extend(staged.iter().map(|(position, _)| position));
        if let Some(list) = self.0.lock().find(&key) {
            return Ok(list);
        }
        let mut buffers: Vec<_> = buffers.iter().map(|buffer| buffer.unclaimed()).collect();
        let (inputs, outputs) = buffers.split_at(executable.inputs().len());
        let execute =
            Command::Execute { executable: executable.clone(), inputs: inputs.to_vec(), outputs: outputs.to_vec() };
        let mut commands = vec![execute];
        for (position, staging) in staged {
            let (on_device, staging) = (buffers[*position].clone(), staging.unclaimed());
            buffers.push(staging.clone());
            match *position < executable.inputs().len() {
                true => commands.insert(0, Command::Copy { from: staging, to: on_device }),
                false => commands.push(Command::Copy { from: on_device, to: staging }),
            }
        }
        // Some drivers point an old list at new buffers sooner than they record one.
        let removed = self.0.lock().make_room();
        let list = match removed.into_iter().find(|old| old.queue.as_ptr() == Arc::as_ptr(queue)) {
            Some(old) => old.list.rebind(commands)?,
            None => queue.record(commands)?,
        };
        let recording = Recording { list: list.clone(), queue: Arc::downgrade(queue), buffers, last_used: 0 };
        let mut table = self.0.lock();
        table.lists.insert(key.clone(), recording);
        Ok(table.find(&key).unwrap_or(list))
    }

    /// Drops the lists that can't be used again.
    pub fn sweep(&self) {
        // Dropping a list can wait on its device, so it happens after the lock is released.
        let _removed = self.0.lock().make_room();
    }
}

impl Table {
    fn find(&mut self, key: &Key) -> Option<CommandList> {
        let recording = self.lists.get_mut(key)?;
        self.clock += 1;
        recording.last_used = self.clock;
        Some(recording.list.clone())
    }

    fn make_room(&mut self) -> Vec<Recording> {
        let is_full = self.lists.len() >= MAX_RECORDINGS;
        let oldest = self.lists.values().map(|recording| recording.last_used).min().filter(|_| is_full);
        let removed = self.lists.extract_if(|_, recording| recording.is_dead() || Some(recording.last_used) == oldest);
        removed.map(|(_, recording)| recording).collect()
    }
}
