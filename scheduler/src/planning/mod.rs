//! From a choice to a plan that has compiled and fits, around whatever fails on the way.

mod compile;

use std::sync::Arc;

use abreast_graph::Graph;
use abreast_hal as hal;

use self::compile::{Compiled, compile};
use crate::devices::{DeviceIndex, DeviceSet};
use crate::error::on;
use crate::placement::{
    Answers, Choice, Costs, Exclusion, Flow, Footprint, Layout, Measurements, Partition, Placement, StageGraph,
    no_room, partition, place, timeline,
};
use crate::runtime::{Lane, PIPELINE_DEPTH, Plan, Runtime};
use crate::{Error, Policy, Result};

/// How much of its share a device keeps each time that it runs out of memory, and how often that is tried.
const SHRINK: f64 = 0.7;
const MOST_SHRINKS: usize = 8;

/// Plans one stage, and remembers what has gone wrong for it.
pub(crate) struct Planner {
    pub devices: Arc<DeviceSet>,
    pub stage: Arc<StageGraph>,
    pub policy: Policy,
    pub exclusions: Vec<Exclusion>,
    /// What each device's share may need, by [`Footprint`]'s estimate.
    budgets: Vec<Option<u64>>,
    shrinks: usize,
    /// Whether a run has found a device out of memory.
    pub has_lacked_room: bool,
    /// Whether a device has failed in a run with these shapes, and may yet serve others.
    pub has_failed: bool,
}

impl Planner {
    pub fn new(devices: &Arc<DeviceSet>, stage: &Arc<StageGraph>, policy: Policy) -> Self {
        let budgets = devices.limits.iter().map(|limit| limit.map(|limit| limit.bytes)).collect();
        Self {
            devices: devices.clone(),
            stage: stage.clone(),
            policy,
            exclusions: Vec::new(),
            budgets,
            shrinks: 0,
            has_lacked_room: false,
            has_failed: false,
        }
    }

    pub fn graph(&self) -> &Graph {
        self.stage.graph()
    }

    pub fn answers(&self) -> Answers<'_> {
        Answers::new(&self.devices, self.graph(), &self.exclusions)
    }

    fn runs_at_once(&self) -> usize {
        if self.policy == Policy::Throughput { PIPELINE_DEPTH } else { 1 }
    }

    /// The graph's needs, if some device may not have room for all of it.
    pub fn footprint(&self) -> Option<Footprint> {
        let footprint = Footprint::if_tight(self.graph(), &self.budgets, self.runs_at_once())?;
        (!(0..self.budgets.len()).all(|device| footprint.holds_all(device))).then_some(footprint)
    }

    /// Whether another instance's plan, which has been found to fit, has room to spare for this one's tensors.
    pub fn has_room_in(&self, plan: &Plan) -> bool {
        let footprint = |budgets: &Arc<[_]>| Footprint::if_tight(self.graph(), budgets, self.runs_at_once());
        plan.room
            .as_ref()
            .and_then(footprint)
            .is_none_or(|footprint| footprint.fits(&plan.placement.layout.device_of()))
    }

    /// Keeps a device out of this stage. False if it was out already.
    pub fn exclude(&mut self, device: DeviceIndex, reason: String) -> bool {
        let is_new = !self.exclusions.iter().any(|exclusion| exclusion.device == device && exclusion.nodes.is_none());
        self.exclusions.extend(is_new.then_some(Exclusion { device, nodes: None, reason }));
        is_new
    }

    /// Places and compiles. With `costs`, a split may have its devices work at the same time.
    pub fn build(
        &mut self,
        runtime: &Runtime,
        choice: &Choice,
        costs: Option<&Costs>,
        lane: &mut Lane,
    ) -> Result<Plan> {
        let mut compiled = Compiled::new();
        loop {
            let layout = self.lay_out(choice, costs)?;
            let results = compile(&self.devices, self.graph(), &layout.partitions, &compiled, &[]);
            compiled.clear();
            let (mut parts, mut failures) = (Vec::new(), Vec::new());
            for (partition, result) in layout.partitions.iter().zip(results) {
                match result {
                    Ok(part) => parts.push((partition, part)),
                    Err(cause) => failures.push((partition, cause)),
                }
            }
            if !failures.is_empty() {
                compiled.extend(parts.into_iter().map(|(partition, part)| (partition.clone(), part.executable)));
                for (partition, cause) in failures {
                    compiled.retain(|kept, _| kept.device != partition.device || !is_lack_of_room(&cause));
                    self.after_failed_compile(&layout, partition, cause)?;
                }
                continue;
            }
            let parts = parts.into_iter().map(|(_, part)| part).collect();
            let mut plan = Plan::new(self.placement(layout), parts);
            if !self.may_lack_room() || self.fits(runtime, &mut plan, lane)? {
                return Ok(plan);
            }
            lane.clear();
        }
    }

    /// Like [`build`](Self::build), with what was measured for this stage at some size.
    pub fn build_measured(
        &mut self,
        runtime: &Runtime,
        choice: &Choice,
        measurements: &Arc<Measurements>,
        lane: &mut Lane,
    ) -> Result<Plan> {
        let costs = (!choice.nodes.is_empty()).then(|| measurements.costs(self.graph(), &self.devices));
        Ok(self.build(runtime, choice, costs.as_ref(), lane)?.backed_by(measurements))
    }

    /// A plan with each node on the device that `wished` has for it, or else on a later one in `order` if that declines.
    /// `None` if there is no room for that, or if it doesn't compile.
    pub fn follow(
        &mut self,
        runtime: &Runtime,
        order: &[DeviceIndex],
        wished: &[DeviceIndex],
        lane: &mut Lane,
    ) -> Result<Option<Plan>> {
        let (own, mut exclusions) = (self.answers(), self.exclusions.clone());
        for (rank, &device) in order.iter().enumerate() {
            let is_passed_over = |&node: &usize| order[rank + 1..].contains(&wished[node]) && own.allows(device, node);
            let nodes: Vec<_> = (0..wished.len()).filter(is_passed_over).collect();
            let reason = match self.may_lack_room() {
                true => no_room(&self.devices, device),
                false => "its layer's weights are on another device".into(),
            };
            exclusions.extend((!nodes.is_empty()).then_some(Exclusion { device, nodes: Some(nodes), reason }));
        }
        let answers = Answers::new(&self.devices, self.graph(), &exclusions);
        let placed = place(&answers, &self.stage.on_host, &Choice::in_order(order.into()), None).ok();
        let fits = |device_of: &Vec<_>| self.footprint().is_none_or(|footprint| footprint.fits(device_of));
        let Some(device_of) = placed.map(|placed| placed.device_of).filter(fits) else { return Ok(None) };
        let is_crowded = exclusions.len() > self.exclusions.len() && self.may_lack_room();
        let layout =
            Layout { partitions: partition(self.graph(), &device_of), concurrent: false, exclusions, is_crowded };
        let Some(mut plan) = self.restore(&layout, &[]) else { return Ok(None) };
        // What fails to fit beside other plans may fit once they have gone.
        let before = (self.budgets.clone(), self.shrinks);
        let fits = !self.may_lack_room() || self.fits(runtime, &mut plan, lane)?;
        (self.budgets, self.shrinks) = before;
        Ok(fits.then_some(plan))
    }

    /// A plan of a layout that was saved, unless some of it no longer compiles.
    pub fn restore(&self, layout: &Layout, blobs: &[Option<&[u8]>]) -> Option<Plan> {
        let parts = compile(&self.devices, self.graph(), &layout.partitions, &Compiled::new(), blobs);
        let mut plan = Plan::new(self.placement(layout.clone()), parts.into_iter().collect::<hal::Result<_>>().ok()?);
        plan.room = self.may_lack_room().then(|| self.budgets.clone().into());
        Some(plan)
    }

    fn placement(&self, layout: Layout) -> Placement {
        let (devices, stage) = (self.devices.clone(), self.stage.clone());
        Placement { devices, stage, policy: self.policy, layout: Arc::new(layout), measurements: None }
    }

    fn lay_out(&self, choice: &Choice, costs: Option<&Costs>) -> Result<Layout> {
        let placed = place(&self.answers(), &self.stage.on_host, choice, self.footprint().as_ref())?;
        // In a pipeline, other runs keep the devices busy.
        let overlapping = costs.filter(|_| self.policy != Policy::Throughput).and_then(|costs| {
            Some(timeline(&Flow::new(self.graph()), costs, &placed.device_of)).filter(|timeline| timeline.overlaps())
        });
        Ok(Layout {
            concurrent: overlapping.is_some(),
            is_crowded: !placed.crowded_out.is_empty(),
            partitions: overlapping
                .map_or_else(|| partition(self.graph(), &placed.device_of), |timeline| timeline.partitions()),
            exclusions: self.exclusions.iter().cloned().chain(placed.crowded_out).collect(),
        })
    }

    fn after_failed_compile(&mut self, layout: &Layout, partition: &Partition, cause: hal::Error) -> Result<()> {
        let device = partition.device;
        match cause {
            _ if device == self.devices.host => return Err(on(&self.devices.all[device])(cause)),
            hal::Error::Graph(_) | hal::Error::DeviceLost(_) => return Err(on(&self.devices.all[device])(cause)),
            _ if is_lack_of_room(&cause) => self.shrink(layout, device, SHRINK, &cause.to_string()),
            _ => {
                tracing::debug!("{} failed to compile a partition: {cause}", self.devices.id(device));
                let reason = format!("failed to compile: {}", excerpt(&cause));
                self.exclusions.push(Exclusion { device, nodes: Some(partition.nodes.clone()), reason });
            }
        }
        Ok(())
    }

    /// Whether a plan must be tried for size. Otherwise a run allocates only what it needs, which is less than a
    /// rehearsal does if its values are on the devices already.
    pub fn may_lack_room(&self) -> bool {
        self.has_lacked_room
            || self.devices.limits.iter().flatten().any(|limit| limit.is_users)
            || Footprint::if_tight(self.graph(), &self.budgets, self.runs_at_once()).is_some()
    }

    /// Checks what each device holds once the plan has allocated the rest of its memory, and notes the room that is left.
    fn fits(&mut self, runtime: &Runtime, plan: &mut Plan, lane: &mut Lane) -> Result<bool> {
        let (devices, layout) = (self.devices.clone(), plan.placement.layout.clone());
        let held = || {
            let held = |device: DeviceIndex| devices.limits[device].and_then(|_| devices.all[device].memory_in_use());
            (0..devices.all.len()).map(held).collect::<Vec<_>>()
        };
        let footprint = Footprint::new(self.graph(), &self.budgets, self.runs_at_once());
        let (before, device_of) = (held(), layout.device_of());
        let rehearsed = match runtime.would_copy_a_cache(plan) {
            true => None,
            false => match runtime.rehearse(plan, lane, |_| held()) {
                Err(Error::Device { device, cause })
                    if is_lack_of_room(&cause) && device != *devices.id(devices.host) =>
                {
                    let index = (0..devices.all.len()).find(|&index| *devices.id(index) == device).unwrap_or(0);
                    self.shrink(&layout, index, SHRINK, &cause.to_string());
                    return Ok(false);
                }
                outcome => Some(outcome?),
            },
        };
        let (mut fits, mut room) = (true, self.budgets.clone());
        for device in (0..devices.all.len()).filter(|device| device_of.contains(device)) {
            let (Some(limit), Some(before)) = (devices.limits[device], before[device]) else { continue };
            let for_runs = match rehearsed.as_ref().and_then(|held| held[device]) {
                Some(after) => after.saturating_sub(before) * self.runs_at_once() as u64,
                None => footprint.scratch(&device_of, device),
            };
            let taken = (before + for_runs).saturating_sub(limit.baseline);
            if taken > limit.bytes {
                self.shrink(
                    &layout,
                    device,
                    0.9 * limit.bytes as f64 / taken as f64,
                    "no room within its memory limit",
                );
                fits = false;
            }
            let most = footprint.need(&device_of, device) + limit.bytes.saturating_sub(taken);
            room[device] = room[device].map(|budget| budget.min(most));
        }
        plan.room = Some(room.into());
        Ok(fits)
    }

    fn shrink(&mut self, layout: &Layout, device: DeviceIndex, factor: f64, reason: &str) {
        self.shrinks += 1;
        if self.shrinks > MOST_SHRINKS {
            self.exclude(device, reason.into());
        }
        let need = Footprint::new(self.graph(), &self.budgets, self.runs_at_once()).need(&layout.device_of(), device);
        self.budgets[device] = Some((need as f64 * factor) as u64);
    }
}

fn is_lack_of_room(cause: &hal::Error) -> bool {
    matches!(cause, hal::Error::OutOfMemory { .. })
}

/// The start of a message, on one line, since a plan repeats it for each node. `-v` shows the whole.
fn excerpt(cause: &hal::Error) -> String {
    const LENGTH: usize = 400;
    let text = if let hal::Error::Compile { log } = cause { log.clone() } else { cause.to_string() };
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.char_indices().nth(LENGTH).map_or(line.clone(), |(end, _)| format!("{}…", &line[..end]))
}
