//! Measuring one stage: each promising device whole, then the splits that those times suggest.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use abreast_graph::{Tensor, interrupt};

use super::agreement::Agreement;
use super::candidate::{self, Candidate};
use super::{link, probe, stopwatch};
use crate::devices::DeviceIndex;
use crate::error::on;
use crate::placement::{Choice, Costs, Flow, Goal, Link, Measurements, Rate, Search, Timing, times};
use crate::planning::Planner;
use crate::runtime::{Lane, Pass, Plan, Runtime, Transfers};
use crate::{Options, Policy, Progress, Result, work};

/// A graph with less work than this is sooner timed on the host than probed anywhere.
const LIGHT_WORK: f64 = 2e8;
/// A graph with fewer nodes is its own probe.
const FEW_NODES: usize = 8;
/// A device this many times slower than the best can add little beside it; and nothing, if it is the same hardware.
const HOPELESS: f64 = 8.0;
const HOPELESS_ON_SAME_HARDWARE: f64 = 3.0;
/// A split must gain this much on every single device, in prediction and then in fact: more than the noise.
const MARGIN: f64 = 0.95;
/// Placements within this factor of the fastest are timed again, in turns, so that drift meets all alike.
const CLOSE: f64 = 1.6;
const ROUNDS: usize = 7;

pub(super) struct Benchmark<'a> {
    runtime: &'a Runtime,
    options: &'a Options,
    planner: &'a mut Planner,
    inputs: &'a [Tensor],
    known_links: &'a mut HashMap<DeviceIndex, Link>,
    /// When measuring would have begun, had it been done all at once.
    began: Instant,
    lane: Lane,
    work: Vec<f64>,
    links: Vec<Link>,
    hand_overs: Vec<Vec<Rate>>,
    hardware: Vec<usize>,
    /// For each device that was probed, its seconds for each unit of work.
    rates: Vec<Option<f64>>,
    /// For each device, each node's time where it is known.
    seconds: Vec<Vec<Option<f64>>>,
    dismissals: Vec<Option<String>>,
    candidates: Vec<Candidate>,
    agreement: Agreement<'a>,
    /// The devices whose results were wrong, and how.
    wrong: Vec<(DeviceIndex, String)>,
}

impl<'a> Benchmark<'a> {
    pub fn new(
        runtime: &'a Runtime,
        options: &'a Options,
        planner: &'a mut Planner,
        inputs: &'a [Tensor],
        spent: Duration,
        known_links: &'a mut HashMap<DeviceIndex, Link>,
    ) -> Self {
        let (devices, work) = (runtime.devices.all.len(), work::of_nodes(planner.graph()));
        Self {
            began: Instant::now().checked_sub(spent).unwrap_or_else(Instant::now),
            lane: Lane::default(),
            links: vec![Link::default(); devices],
            hardware: runtime.devices.hardware(),
            rates: vec![None; devices],
            seconds: vec![vec![None; work.len()]; devices],
            dismissals: vec![None; devices],
            candidates: Vec::new(),
            wrong: Vec::new(),
            agreement: Agreement::new(options, inputs),
            runtime,
            options,
            hand_overs: Vec::new(),
            planner,
            inputs,
            known_links,
            work,
        }
    }

    pub fn run(mut self, contenders: &[DeviceIndex]) -> Result<(Arc<Measurements>, Vec<Plan>)> {
        self.measure_links(contenders)?;
        self.time_each_device(contenders)?;
        // A decoder's tokens follow the plan that is measured for its prompt, and a hand-over costs them far more.
        if self.planner.stage.has_caches() {
            self.hand_overs = Costs::through_host(&self.links);
        } else {
            self.measure_hand_overs()?;
            self.time_splits()?;
        }
        let singles = self.candidates.iter().take_while(|candidate| candidate.choice.nodes.is_empty()).count();
        let winners = match self.options.policy {
            Policy::Throughput => self.best_for_throughput(singles),
            _ => vec![self.fastest_when_timed_again(singles)?],
        };
        self.conclude(&winners)
    }

    fn step(&self, doing: &str) {
        let done = self.began.elapsed().div_duration_f64(self.options.measuring_budget).min(1.0);
        self.options.tell(Progress::Step { doing, done });
    }

    fn is_late(&self) -> bool {
        self.began.elapsed() >= self.options.measuring_budget
    }

    fn measure_links(&mut self, contenders: &[DeviceIndex]) -> Result<()> {
        let pinned = self.planner.graph().nodes().iter().filter_map(|node| node.origin.pin);
        for device in contenders.iter().copied().chain(pinned) {
            if !self.known_links.contains_key(&device) {
                let handle = &self.runtime.devices.all[device];
                self.step(&format!("timing copies to {}", handle.id()));
                self.known_links
                    .insert(device, link::of(handle, self.planner.graph(), self.options).map_err(on(handle))?);
            }
            self.links[device] = self.known_links[&device];
        }
        Ok(())
    }

    /// Times the hand-overs between each pair of the devices that a split could use.
    fn measure_hand_overs(&mut self) -> Result<()> {
        self.hand_overs = Costs::through_host(&self.links);
        let is_usable = |&device: &DeviceIndex| self.seconds[device].iter().any(Option::is_some);
        let usable: Vec<_> = (0..self.links.len()).filter(is_usable).collect();
        for (&from, &to) in usable.iter().flat_map(|from| usable.iter().map(move |to| (from, to))) {
            if from != to && !self.is_late() {
                self.step(&format!("timing hand-overs from {}", self.runtime.devices.id(from)));
                self.hand_overs[from][to] =
                    link::between(&self.runtime.devices, [from, to], self.planner.graph(), self.options)?;
            }
        }
        Ok(())
    }

    fn time_each_device(&mut self, contenders: &[DeviceIndex]) -> Result<()> {
        let (mut left, host) = (contenders.to_vec(), self.runtime.devices.host);
        if left.contains(&host) && self.work.iter().sum::<f64>() < LIGHT_WORK {
            left.retain(|&device| device != host);
            self.time_device(host)?;
        }
        for &device in &left {
            if self.work.len() >= FEW_NODES && self.dismissal(device).is_none() {
                let (handle, launch) = (&self.runtime.devices.all[device], self.links[device].launch);
                self.step(&format!("probing {}", handle.id()));
                let timeout = self.options.timeout.filter(|_| device != host);
                self.rates[device] =
                    probe::rate(&self.planner.answers(), device, &self.work, launch, timeout).map_err(on(handle))?;
            }
        }
        left.sort_by(|&a, &b| self.rates[a].unwrap_or(0.0).total_cmp(&self.rates[b].unwrap_or(0.0)));
        for device in left {
            self.dismissals[device] = self.dismissal(device);
            if self.dismissals[device].is_none() {
                self.time_device(device)?;
            }
        }
        Ok(())
    }

    fn fastest(&self) -> Option<&Candidate> {
        self.candidates.iter().min_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }

    /// Why a device is not worth timing whole, given those that have been.
    fn dismissal(&self, device: DeviceIndex) -> Option<String> {
        let (best, link) = (self.fastest()?, self.links[device]);
        let leader = best.choice.order[0];
        let overhead = (link.launch + link.write.latency + link.read.latency) / best.seconds;
        // Beside other replicas, even a slower one adds something.
        if overhead > if self.options.policy == Policy::Throughput { HOPELESS } else { 1.0 } {
            return Some(format!("starting it takes {} as long as the whole run", times(overhead)));
        }
        if self.is_late() {
            return Some("the time for measuring ran out before its turn".into());
        }
        let rate = self.rates[device]?;
        let answers = self.planner.answers();
        let own_work: f64 =
            (0..self.work.len()).filter(|&node| answers.allows(device, node)).map(|node| self.work[node]).sum();
        // Probes may wrong every device alike, so both the probes and the whole run must say so.
        let by_probes = self.rates[leader].map_or(f64::INFINITY, |best| rate / best.max(f64::MIN_POSITIVE));
        let slower = by_probes.min(rate * own_work / best.seconds);
        let limit = if self.hardware[device] == self.hardware[leader] { HOPELESS_ON_SAME_HARDWARE } else { HOPELESS };
        (slower > limit).then(|| format!("at least {} slower on the largest nodes", times(slower)))
    }

    fn time_device(&mut self, device: DeviceIndex) -> Result<()> {
        self.step(&format!("timing {}", self.runtime.devices.id(device)));
        self.enter(Choice::preferring(device, &self.runtime.devices), None)
    }

    fn enter(&mut self, mut choice: Choice, costs: Option<&Costs>) -> Result<()> {
        interrupt::check()?;
        let plan = self.planner.build(self.runtime, &choice, costs, &mut self.lane)?;
        if self.candidates.iter().any(|known| known.device_of == plan.placement.layout.device_of()) && costs.is_none() {
            return Ok(());
        }
        let outputs =
            Pass::new(self.runtime, &plan, &mut self.lane, &mut Transfers::default()).evaluate(self.inputs)?;
        if let Some((device, reason)) = self.agreement.culprit(&plan, outputs)?
            && self.drop_wrong_device(device, reason)
        {
            drop(plan);
            choice.order.sort_by_key(|&other| other == device);
            return self.enter(choice, costs);
        }
        let give_up_at = self.fastest().map_or(f64::INFINITY, |best| best.seconds * HOPELESS);
        let (mut candidate, steps) =
            Candidate::time(choice, plan, &mut self.lane, self.inputs, self.runtime, give_up_at, &self.hardware)?;
        for (node, seconds) in
            candidate.plan.iter().flat_map(|plan| candidate::node_seconds(plan, &steps, &self.links, &self.work))
        {
            self.seconds[candidate.device_of[node]][node].get_or_insert(seconds);
        }
        // Where memory is short, two plans can't both be held.
        if self.planner.footprint().is_some() {
            candidate.plan = None;
            self.lane.clear();
        }
        self.candidates.push(candidate);
        Ok(())
    }

    /// Keeps a device out of every placement. False if a pin needs it, since a pin is an order.
    fn drop_wrong_device(&mut self, device: DeviceIndex, reason: String) -> bool {
        tracing::warn!("{}: {reason}", self.runtime.devices.id(device));
        if self.planner.graph().nodes().iter().any(|node| node.origin.pin == Some(device)) {
            return false;
        }
        self.seconds[device].fill(None);
        self.candidates.retain(|candidate| !candidate.device_of.contains(&device));
        self.wrong.push((device, reason.clone()));
        self.planner.exclude(device, reason)
    }

    fn costs(&self) -> Costs {
        let answers = self.planner.answers();
        let on = |device: DeviceIndex| {
            // A dismissed device that must take some nodes anyway may as well take their neighbours.
            let rate = self.rates[device].filter(|_| self.seconds[device].iter().any(Option::is_some));
            let guess = |node: usize| rate.filter(|_| answers.allows(device, node)).map(|rate| rate * self.work[node]);
            (0..self.work.len())
                .map(|node| self.seconds[device][node].or_else(|| guess(node)).unwrap_or(f64::INFINITY))
                .collect()
        };
        Costs {
            links: self.links.clone(),
            hand_overs: self.hand_overs.clone(),
            hardware: self.hardware.clone(),
            seconds: (0..self.links.len()).map(on).collect(),
        }
    }

    fn time_splits(&mut self) -> Result<()> {
        self.step("searching for a split");
        let (flow, costs, footprint) = (Flow::new(self.planner.graph()), self.costs(), self.planner.footprint());
        let fits = |device_of: &[_]| footprint.as_ref().is_none_or(|footprint| footprint.fits(device_of));
        let goal = if self.options.policy == Policy::Throughput { Goal::Period } else { Goal::Finish };
        let search = Search { flow: &flow, costs: &costs, goal, fits: &fits };
        let starts: Vec<_> = self.candidates.iter().map(|candidate| candidate.device_of.clone()).collect();
        let predicted = |device_of: &Vec<_>| search.predict(device_of.clone()).seconds;
        let to_beat = match goal {
            Goal::Finish => starts.iter().map(predicted).fold(f64::INFINITY, f64::min),
            Goal::Period => {
                1.0 / self.replicas(starts.len()).iter().map(|&index| 1.0 / predicted(&starts[index])).sum::<f64>()
            }
        };
        let order = self.fastest().map(|best| best.choice.order.clone()).unwrap_or_default();
        for candidate in search.run(&starts) {
            if candidate.seconds < MARGIN * to_beat && !self.is_late() {
                self.step("timing a split");
                let nodes = work::node_keys(self.planner.graph()).into_iter().zip(candidate.device_of).collect();
                self.enter(Choice { order: order.clone(), nodes }, Some(&costs))?;
            }
        }
        Ok(())
    }

    /// The fastest candidate. Those from `singles` on are splits.
    fn fastest_when_timed_again(&mut self, singles: usize) -> Result<usize> {
        let limit = self.fastest().map_or(0.0, |best| best.seconds * CLOSE);
        let is_close =
            |&index: &usize| self.candidates[index].seconds <= limit && self.candidates[index].plan.is_some();
        let close: Vec<usize> = (0..self.candidates.len()).filter(is_close).collect();
        let mut bursts = vec![Vec::new(); close.len()];
        for _ in 0..ROUNDS {
            if close.len() < 2 || self.is_late() {
                break;
            }
            self.step("timing the best again");
            for (&index, times) in close.iter().zip(&mut bursts) {
                times.push(self.candidates[index].burst(&mut self.lane, self.inputs, self.runtime)?);
            }
        }
        for (&index, times) in close.iter().zip(&mut bursts).filter(|(_, times)| !times.is_empty()) {
            self.candidates[index].seconds = stopwatch::middle(times);
        }
        let score = |index: usize| self.candidates[index].seconds / if index < singles { 1.0 } else { MARGIN };
        Ok((0..self.candidates.len()).min_by(|&a, &b| score(a).total_cmp(&score(b))).unwrap_or(0))
    }

    /// Those of the first `singles` candidates that can run side by side, the fastest first.
    fn replicas(&self, singles: usize) -> Vec<usize> {
        let mut by_speed: Vec<usize> = (0..singles).collect();
        by_speed.sort_by(|&a, &b| self.candidates[a].period().total_cmp(&self.candidates[b].period()));
        let mut group: Vec<usize> = Vec::new();
        for index in by_speed {
            let candidate = &self.candidates[index];
            let suits = |&member: &usize| {
                let member = &self.candidates[member];
                !candidate.shares_hardware_with(member) && candidate.period() <= HOPELESS * member.period()
            };
            group.extend(group.iter().all(suits).then_some(index));
        }
        group
    }

    /// The replicas, or one pipeline if that does more.
    fn best_for_throughput(&self, singles: usize) -> Vec<usize> {
        let rate = |group: &[usize]| group.iter().map(|&index| 1.0 / self.candidates[index].period()).sum::<f64>();
        let pipelines = (singles..self.candidates.len()).map(|index| vec![index]);
        pipelines.fold(
            self.replicas(singles),
            |best, pipeline| if MARGIN * rate(&pipeline) > rate(&best) { pipeline } else { best },
        )
    }

    fn conclude(mut self, winners: &[usize]) -> Result<(Arc<Measurements>, Vec<Plan>)> {
        let of_node = |node: usize| self.seconds.iter().map(|seconds| seconds[node]).collect();
        let timing = |(index, candidate): (usize, &Candidate)| Timing {
            label: candidate.label.clone(),
            seconds: candidate.seconds,
            chosen: winners.contains(&index),
        };
        let measurements = Arc::new(Measurements {
            work: self.work.iter().sum(),
            choices: winners.iter().map(|&index| self.candidates[index].choice.clone()).collect(),
            links: self.links.clone(),
            hand_overs: self.hand_overs.clone(),
            seconds: work::node_keys(self.planner.graph()).into_iter().zip((0..self.work.len()).map(of_node)).collect(),
            dismissals: self.dismissals.clone(),
            wrong: self.wrong.clone(),
            timings: self.candidates.iter().enumerate().map(timing).collect(),
        });
        let kept: Vec<_> = winners.iter().map(|&index| self.candidates[index].plan.take()).collect();
        self.candidates.clear();
        self.lane.clear();
        kept.iter().flatten().for_each(Plan::forget_dead_lanes);
        let plan = |(replica, kept): (usize, Option<Plan>)| match kept {
            Some(plan) => Ok(plan.backed_by(&measurements)),
            None => self.runtime.lanes.with(replica, |lane| {
                self.planner.build_measured(self.runtime, &measurements.choices[replica], &measurements, lane)
            }),
        };
        let plans = kept.into_iter().enumerate().map(plan).collect::<Result<_>>()?;
        Ok((measurements, plans))
    }
}
