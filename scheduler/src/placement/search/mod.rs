//! Looks for the placement that a model of the devices says is fastest. It touches no device.
//!
//! The starting points are the placements that were measured, the best way to cut the running order
//! into segments, and each of those with its independent branches spread out. Annealing then moves
//! nodes, branches and segments, for an effort that is bounded whatever the graph's size.

mod cones;
mod costs;
mod flow;
mod segments;
#[cfg(test)]
mod tests;
mod timeline;

use self::cones::Cones;
pub(crate) use self::costs::{Costs, Link, Rate};
pub(crate) use self::flow::Flow;
pub(crate) use self::timeline::timeline;
use crate::devices::DeviceIndex;

/// Nodes simulated in one search, and placements tried for each node and device of a small graph.
const EFFORT: usize = 1_000_000;
const TRIES_PER_CHOICE: usize = 40;
/// Annealing starts anew this often. At first it accepts a loss of up to this share.
const ROUNDS: usize = 4;
const HEAT: f64 = 0.3;

/// What is made small.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The time from a run's start to its end.
    Finish,
    /// The time that a run takes from the busiest hardware, which bounds a pipeline.
    Period,
}

/// A device for each node, and its predicted seconds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Prediction {
    pub seconds: f64,
    pub device_of: Vec<DeviceIndex>,
}

pub(crate) struct Search<'a> {
    pub flow: &'a Flow,
    pub costs: &'a Costs,
    pub goal: Goal,
    /// Whether the devices have room for a placement.
    pub fits: &'a dyn Fn(&[DeviceIndex]) -> bool,
}

impl Search<'_> {
    pub fn predict(&self, device_of: Vec<DeviceIndex>) -> Prediction {
        let is_allowed = device_of.iter().enumerate().all(|(node, &device)| self.costs.allows(device, node));
        if !is_allowed || !(self.fits)(&device_of) {
            return Prediction { seconds: f64::INFINITY, device_of };
        }
        let timeline = timeline(self.flow, self.costs, &device_of);
        Prediction {
            seconds: if self.goal == Goal::Finish { timeline.seconds() } else { timeline.period() },
            device_of,
        }
    }

    /// The best placement found, which is no worse than any of `starts`; then the best plain one, which
    /// leans less on the model.
    pub fn run(&self, starts: &[Vec<DeviceIndex>]) -> Vec<Prediction> {
        let cones = Cones::new(self.flow);
        let plain = starts.iter().cloned().chain([segments::best(self.flow, self.costs)]);
        let mut seeds: Vec<_> = plain.map(|device_of| self.predict(device_of)).collect();
        seeds.retain(|seed| seed.seconds.is_finite());
        seeds.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        let Some(best_plain) = seeds.first().cloned() else { return Vec::new() };
        let spread: Vec<_> =
            seeds.iter().map(|seed| self.predict(cones.spread(self.flow, self.costs, &seed.device_of))).collect();
        seeds.extend(spread.into_iter().filter(|seed| seed.seconds.is_finite()));
        seeds.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
        seeds.dedup();

        let nodes = self.flow.len().max(1);
        let tries = (EFFORT / nodes).min(TRIES_PER_CHOICE * nodes * self.costs.devices()) / ROUNDS;
        let (mut best, mut random) = (seeds[0].clone(), fastrand::Rng::with_seed(0));
        for round in 0..ROUNDS {
            // The last round polishes the best so far.
            let is_last = round + 1 == ROUNDS;
            let start = if is_last { best.clone() } else { seeds[round % seeds.len()].clone() };
            // One move changes less of a large graph's time.
            let heat = if is_last { 0.0 } else { HEAT * (10.0 / nodes as f64).min(1.0) };
            self.anneal(start, &cones, heat, tries, &mut random, &mut best);
        }
        let mut found = vec![best, best_plain];
        found.dedup();
        found
    }

    fn anneal(
        &self,
        mut current: Prediction,
        cones: &Cones,
        heat: f64,
        tries: usize,
        random: &mut fastrand::Rng,
        best: &mut Prediction,
    ) {
        for attempt in 0..tries {
            let moved = self.moved(&current.device_of, cones, random);
            if moved == current.device_of {
                continue;
            }
            let next = self.predict(moved);
            let allowance = heat * (1.0 - attempt as f64 / tries as f64) * random.f64();
            if next.seconds < current.seconds * (1.0 + allowance) {
                current = next;
                if current.seconds < best.seconds {
                    *best = current.clone();
                }
            }
        }
    }

    /// A placement with some related nodes on another device.
    fn moved(&self, device_of: &[DeviceIndex], cones: &Cones, random: &mut fastrand::Rng) -> Vec<DeviceIndex> {
        let count = device_of.len();
        let (node, other) = (random.usize(..count), random.usize(..count));
        let from = device_of[node];
        let to = (from + random.usize(1..self.costs.devices().max(2))) % self.costs.devices();
        let is_same = |other: &usize| device_of[*other] == from;
        let nodes: Vec<usize> = match random.u8(..8) {
            0 | 1 => vec![node],
            2 => vec![node, other],
            3 => self.flow.readers(node).iter().copied().chain([node]).collect(),
            4 => cones.of(node),
            5 => (node.min(other)..=node.max(other)).collect(),
            6 => (0..node).rev().take_while(is_same).chain((node..count).take_while(is_same)).collect(),
            _ => (0..count).filter(|&other| device_of[other] == from || device_of[other] == to).collect(),
        };
        let (mut moved, swaps) = (device_of.to_vec(), random.bool());
        for node in nodes {
            let device = if swaps && device_of[node] == to { from } else { to };
            if self.costs.allows(device, node) {
                moved[node] = device;
            }
        }
        moved
    }
}
