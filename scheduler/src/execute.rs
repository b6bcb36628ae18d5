//! Running a plan once.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use abreast_graph::Tensor;
use abreast_hal::{self as hal, CommandList, StepTime};
use parking_lot::{Condvar, Mutex, RwLock};

use crate::error::on;
use crate::lane::{Lane, Recording};
use crate::plan::{Export, Plan, Step, Supply};
use crate::roster::DeviceIndex;
use crate::{Error, Result};

/// How runs behave.
#[derive(Clone, Copy, Default)]
pub(crate) struct Manner<'a> {
    pub timeout: Option<Duration>,
    /// For each device that runs share by taking turns, its lock.
    pub turnstiles: &'a [Option<Mutex<()>>],
}

/// What one partition took in a run, by the host's clock.
#[derive(Clone, Default)]
pub(crate) struct TurnTime {
    pub start: Duration,
    pub copy_in: Duration,
    pub run: Duration,
    pub copy_out: Duration,
    /// By the device's clock, if it has one.
    pub kernels: Vec<StepTime>,
}

impl Lane {
    /// Runs a plan from host tensors to host tensors.
    pub fn run(&mut self, plan: &Plan, inputs: &[Tensor], manner: Manner) -> Result<Vec<Tensor>> {
        let recording = self.recording(plan)?;
        Pass::new(self, plan, &recording, Some(inputs), manner).run()
    }

    /// Runs a plan on the inputs already in its buffers, and leaves the outputs there.
    pub fn run_resident(&self, plan: &Plan, recording: &Arc<Recording>, manner: Manner) -> Result<()> {
        Pass::new(self, plan, recording, None, manner).run().map(drop)
    }

    /// Runs a plan twice: to time each partition as it usually runs, then to time each kernel.
    pub fn time(&mut self, plan: &Plan, inputs: &[Tensor], manner: Manner) -> Result<Vec<TurnTime>> {
        let recording = self.recording(plan)?;
        let watch = Watch { started: Instant::now(), turns: Mutex::new(vec![TurnTime::default(); plan.steps.len()]) };
        Pass { watch: Some(&watch), ..Pass::new(self, plan, &recording, Some(inputs), manner) }.run()?;
        let mut turns = watch.turns.into_inner();
        let pass = Pass::new(self, plan, &recording, Some(inputs), manner);
        for (turn, step) in plan.steps.iter().enumerate() {
            turns[turn].kernels = pass.time_kernels(turn).map_err(on(step.executable.device()))?;
        }
        Ok(turns)
    }
}

struct Watch {
    started: Instant,
    turns: Mutex<Vec<TurnTime>>,
}

struct Pass<'a> {
    plan: &'a Plan,
    recording: &'a Arc<Recording>,
    staging: &'a [RwLock<Vec<u8>>],
    /// `None` if the inputs and outputs stay on their devices.
    inputs: Option<&'a [Tensor]>,
    outputs: Vec<OnceLock<Tensor>>,
    manner: Manner<'a>,
    watch: Option<&'a Watch>,
}

impl<'a> Pass<'a> {
    fn new(
        lane: &'a Lane,
        plan: &'a Plan,
        recording: &'a Arc<Recording>,
        inputs: Option<&'a [Tensor]>,
        manner: Manner<'a>,
    ) -> Self {
        let outputs = vec![OnceLock::new(); inputs.map_or(0, |_| plan.graph().outputs().len())];
        Self { plan, recording, staging: &lane.staging, inputs, outputs, manner, watch: None }
    }

    fn run(self) -> Result<Vec<Tensor>> {
        if self.plan.placement.layout.concurrent {
            self.side_by_side()?;
        } else {
            (0..self.plan.steps.len()).try_for_each(|turn| self.take_turn(turn))?;
        }
        Ok(self.outputs.into_iter().filter_map(OnceLock::into_inner).collect())
    }

    /// Each device goes through its own turns, on a thread of its own.
    fn side_by_side(&self) -> Result<()> {
        let relay = Relay { state: Mutex::new(Ok(vec![false; self.plan.steps.len()])), changed: Condvar::new() };
        let drive = |device: DeviceIndex| {
            let _on_panic = OnPanic(&relay);
            for (turn, step) in self.plan.steps.iter().enumerate().filter(|(_, step)| step.device == device) {
                if relay.await_turns(&step.awaits) {
                    relay.report(self.take_turn(turn).map(|()| turn));
                }
            }
        };
        let mut devices: Vec<_> = self.plan.steps.iter().map(|step| step.device).collect();
        let Some(&first) = devices.first() else { return Ok(()) };
        devices.sort_unstable();
        devices.dedup();
        thread::scope(|scope| {
            for device in devices.into_iter().filter(|&device| device != first) {
                if let Err(cause) = thread::Builder::new().spawn_scoped(scope, move || drive(device)) {
                    relay.report(Err(Error::Thread(cause.to_string())));
                }
            }
            drive(first);
        });
        relay.state.into_inner().map(drop)
    }

    fn take_turn(&self, turn: usize) -> Result<()> {
        let step = &self.plan.steps[turn];
        let now = || self.watch.map_or(Duration::ZERO, |watch| watch.started.elapsed());
        let timed = || {
            let start = now();
            self.copy_in(step)?;
            let copied_in = now();
            self.launch(turn)?;
            let ran = now();
            self.copy_out(step)?;
            if let Some(watch) = self.watch {
                let (copy_in, run, copy_out) = (copied_in - start, ran - copied_in, now() - ran);
                watch.turns.lock()[turn] = TurnTime { start, copy_in, run, copy_out, kernels: Vec::new() };
            }
            Ok(())
        };
        timed().map_err(on(step.executable.device()))
    }

    fn time_kernels(&self, turn: usize) -> hal::Result<Vec<StepTime>> {
        let step = &self.plan.steps[turn];
        self.copy_in(step)?;
        let kernels = match step
            .executable
            .profile(&self.recording.buffers(&step.inputs), &self.recording.buffers(&step.outputs))
        {
            Err(hal::Error::Unsupported(_)) => self.launch(turn).map(|()| Vec::new())?,
            kernels => kernels?,
        };
        self.copy_out(step)?;
        Ok(kernels)
    }

    fn copy_in(&self, step: &Step) -> hal::Result<()> {
        step.imports.iter().try_for_each(|import| {
            let to = &self.recording.edges[import.to];
            match (import.from, self.inputs) {
                (Supply::Input(_), None) => Ok(()),
                (Supply::Input(position), Some(inputs)) => to.write(inputs[position].bytes()),
                (Supply::Staged(place), _) => to.write(&self.staging[place].read()[..to.len()]),
            }
        })
    }

    fn launch(&self, turn: usize) -> hal::Result<()> {
        let (device, list) = (self.plan.steps[turn].device, &self.recording.lists[turn]);
        let _turn = self.manner.turnstiles.get(device).and_then(Option::as_ref).map(Mutex::lock);
        run_within(list, self.manner.timeout.filter(|_| device != self.plan.placement.roster.host), self.recording)
    }

    fn copy_out(&self, step: &Step) -> hal::Result<()> {
        for Export { ty, from, staged, output } in &step.exports {
            let (from, wanted) = (&self.recording.edges[*from], output.and_then(|position| self.outputs.get(position)));
            let tensor = match staged {
                None => wanted.map(|_| from.to_tensor(ty)).transpose()?,
                Some(place) => {
                    let mut bytes = self.staging[*place].write();
                    grow(&mut bytes, from.len())?;
                    from.read(&mut bytes[..from.len()])?;
                    wanted.map(|_| Tensor::from_bytes(ty.clone(), &bytes[..from.len()])).transpose()?
                }
            };
            if let Some((wanted, tensor)) = wanted.zip(tensor) {
                wanted.get_or_init(|| tensor);
            }
        }
        Ok(())
    }
}

/// Runs a list, or gives up on it after `timeout`.
pub(crate) fn run_within(
    list: &CommandList,
    timeout: Option<Duration>,
    around: &(impl Clone + Send + 'static),
) -> hal::Result<()> {
    let Some(timeout) = timeout else { return list.run() };
    let fence = list.submit(&[])?;
    let outcome = fence.wait_for(timeout);
    if matches!(outcome, Err(hal::Error::Timeout)) {
        // Dropping a queue waits for it, perhaps for ever. So the last to hold it, and what is `around`
        // it, is a thread that no one awaits.
        let held = (list.clone(), around.clone());
        let outlive = move || drop((fence.wait(), held));
        let _ = thread::Builder::new().name("abreast-timed-out".into()).spawn(outlive);
    }
    outcome
}

fn grow(bytes: &mut Vec<u8>, len: usize) -> abreast_graph::Result<()> {
    if let Some(more) = len.checked_sub(bytes.len()) {
        bytes.try_reserve(more).map_err(|_| abreast_graph::Error::OutOfMemory { bytes: len })?;
        bytes.resize(len, 0);
    }
    Ok(())
}

/// Which turns have ended, or else the first failure.
struct Relay {
    state: Mutex<Result<Vec<bool>>>,
    changed: Condvar,
}

impl Relay {
    /// False if the run has failed.
    fn await_turns(&self, turns: &[usize]) -> bool {
        let mut state = self.state.lock();
        self.changed
            .wait_while(&mut state, |state| state.as_ref().is_ok_and(|ended| turns.iter().any(|&turn| !ended[turn])));
        state.is_ok()
    }

    fn report(&self, outcome: Result<usize>) {
        let mut state = self.state.lock();
        match (&mut *state, outcome) {
            (Ok(ended), Ok(turn)) => ended[turn] = true,
            (Ok(_), Err(error)) => *state = Err(error),
            (Err(_), _) => {}
        }
        self.changed.notify_all();
    }
}

/// Keeps the other threads from waiting for one that has panicked in a back end.
struct OnPanic<'a>(&'a Relay);

impl Drop for OnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.report(Err(Error::Thread("a back end panicked".into())));
        }
    }
}
