//! One placement, timed whole.

use std::collections::HashMap;
use std::sync::Arc;

use abreast_graph::{NodeId, Tensor, Value};

use super::stopwatch::{median, once};
use crate::Result;
use crate::devices::DeviceIndex;
use crate::placement::{Choice, Link, Partition};
use crate::runtime::{Lane, Pass, Plan, Runtime, StepTimes, Target, Transfers};

/// Back ends capture a shape over its first few runs.
const WARM_UP_RUNS: usize = 5;
/// Runs this long gain little from that, and are steady enough to time once.
const SLOW_SECONDS: f64 = 0.5;
const BURST_RUNS: usize = 200;
const BURST_SECONDS: f64 = 0.03;
/// Hardware that a placement keeps busy for less than this share of its period is free for others.
const LIGHT_USE: f64 = 0.1;

pub(super) struct Candidate {
    pub label: String,
    pub choice: Choice,
    pub plan: Option<Plan>,
    pub device_of: Vec<DeviceIndex>,
    /// One run, from host to host.
    pub seconds: f64,
    /// How long one run keeps each piece of hardware busy.
    busy: Vec<f64>,
}

impl Candidate {
    /// Warms a plan up and times it, though not for long if it is slower than `give_up_at`.
    pub fn time(
        choice: Choice,
        plan: Plan,
        lane: &mut Lane,
        inputs: &[Tensor],
        runtime: &Runtime,
        give_up_at: f64,
        hardware: &[usize],
    ) -> Result<(Self, Vec<StepTimes>)> {
        let mut feed = Feed::new(&plan, inputs);
        let (mut run, mut least) = (|| feed.run(runtime, &plan, lane), f64::INFINITY);
        let is_slow = |seconds: f64| seconds > give_up_at.min(SLOW_SECONDS);
        for done in 1..=WARM_UP_RUNS {
            least = least.min(once(&mut run)?);
            if done > 1 && is_slow(least) {
                break;
            }
        }
        let seconds = if is_slow(least) { least } else { median(BURST_RUNS, BURST_SECONDS.max(3.0 * least), run)? };
        // One timed run may have been disturbed, so the quickest of a few is kept.
        let total = |steps: &[StepTimes]| {
            steps.iter().map(|times| (times.copy_in + times.run + times.copy_out).as_secs_f64()).sum::<f64>()
        };
        let mut time = || {
            let mut transfers = Transfers::default();
            let mut pass = Pass::new(runtime, &plan, lane, &mut transfers);
            pass.targets = &feed.targets;
            pass.time(&feed.inputs)
        };
        let mut steps = time()?;
        for _ in 0..if is_slow(4.0 * least) { 0 } else { 2 } {
            steps = std::cmp::min_by(steps, time()?, |a, b| total(a).total_cmp(&total(b)));
        }
        let mut busy = vec![0.0; hardware.len()];
        for (step, times) in plan.steps.iter().zip(&steps) {
            busy[hardware[step.device]] += total(std::slice::from_ref(times));
        }
        let (label, device_of) = (label(&plan), plan.placement.layout.device_of());
        Ok((Self { label, choice, plan: Some(plan), device_of, seconds, busy }, steps))
    }

    /// The median of some runs, after one that wakes the device.
    pub fn burst(&self, lane: &mut Lane, inputs: &[Tensor], runtime: &Runtime) -> Result<f64> {
        let Some(plan) = &self.plan else { return Ok(self.seconds) };
        let mut feed = Feed::new(plan, inputs);
        let mut run = || feed.run(runtime, plan, lane);
        if self.seconds < BURST_SECONDS || plan.placement.stage.has_caches() {
            run()?;
        }
        median(BURST_RUNS, BURST_SECONDS, run)
    }

    /// The least time between runs, when several overlap.
    pub fn period(&self) -> f64 {
        self.busy.iter().copied().fold(f64::MIN_POSITIVE, f64::max)
    }

    pub fn shares_hardware_with(&self, other: &Self) -> bool {
        let needs = |candidate: &Self, hardware: usize| candidate.busy[hardware] >= LIGHT_USE * candidate.period();
        (0..self.busy.len()).any(|hardware| needs(self, hardware) && needs(other, hardware))
    }
}

/// What repeated runs are given. A copy of each cache stays on its device and is updated in place, as a state's would be.
/// Every run writes the same values to the same positions.
struct Feed {
    inputs: Vec<Value>,
    targets: Vec<Target>,
}

impl Feed {
    fn new(plan: &Plan, inputs: &[Tensor]) -> Self {
        let targets = plan.placement.stage.aliases.iter().map(|alias| alias.map_or(Target::Host, Target::Update));
        Self { inputs: inputs.iter().cloned().map(Value::Tensor).collect(), targets: targets.collect() }
    }

    fn run(&mut self, runtime: &Runtime, plan: &Plan, lane: &mut Lane) -> Result<()> {
        let mut transfers = Transfers::default();
        let mut pass = Pass::new(runtime, plan, lane, &mut transfers);
        pass.targets = &self.targets;
        for (output, target) in pass.run(self.inputs.clone())?.into_iter().zip(&self.targets) {
            if let Target::Update(input) = *target {
                self.inputs[input] = output;
            }
        }
        Ok(())
    }
}

/// As in `cuda:0`, or `cuda:0 and cpu:0 in 3 partitions`.
fn label(plan: &Plan) -> String {
    let mut devices: Vec<String> = Vec::new();
    for id in plan.steps.iter().map(|step| step.executable.device().id().to_string()) {
        devices.extend((!devices.contains(&id)).then_some(id));
    }
    match (plan.steps.len(), plan.placement.layout.concurrent) {
        (1, _) => devices.concat(),
        (count, false) => format!("{} in {count} partitions", devices.join(" and ")),
        (count, true) => format!("{} side by side in {count} partitions", devices.join(" and ")),
    }
}

/// Shares each partition's time among its nodes: by the device's clock, and within a kernel by their work.
pub(super) fn node_seconds(plan: &Plan, steps: &[StepTimes], links: &[Link], work: &[f64]) -> Vec<(NodeId, f64)> {
    let mut all = Vec::new();
    for (Partition { device, nodes }, times) in plan.placement.layout.partitions.iter().zip(steps) {
        let mut standing_for: HashMap<_, Vec<NodeId>> = HashMap::new();
        for &node in nodes {
            if let Some(source) = plan.graph()[node].origin.sources.first() {
                standing_for.entry(Arc::as_ptr(source)).or_default().push(node);
            }
        }
        let mut shares: HashMap<NodeId, f64> = HashMap::new();
        for kernel in &times.kernels {
            let own: Vec<_> =
                kernel.sources.iter().filter_map(|source| standing_for.get(&Arc::as_ptr(source))).flatten().collect();
            let whole: f64 = own.iter().map(|&&node| work[node]).sum();
            own.into_iter().for_each(|&node| {
                *shares.entry(node).or_default() += kernel.duration.as_secs_f64() * work[node] / whole
            });
        }
        if shares.values().sum::<f64>() == 0.0 {
            shares = nodes.iter().map(|&node| (node, work[node])).collect();
        }
        let computing = (times.run.as_secs_f64() - links[*device].launch).max(0.0);
        let scale = computing / shares.values().sum::<f64>();
        all.extend(nodes.iter().map(|node| (*node, scale * shares.get(node).unwrap_or(&0.0))));
    }
    all
}
