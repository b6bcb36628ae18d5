//! Finding the first node at which a device departs from the reference.
//!
//! The reference computes every value. Each node then runs alone on the device, on the reference's
//! operands, so that no error can reach it from earlier nodes: a difference there is a wrong kernel.
//! Then the graph runs whole, with its fusions. If that departs, bisection finds where; and the
//! reference, given the device's own operands there, tells a wrong fusion from rounding that has built up.

mod distance;
mod oracle;
mod search;

use std::sync::Arc;

use abreast_graph::{Engine, Graph, Interpreter, Source, Tensor, Value, rewrite};
use abreast_hal::{Device, DeviceId};
use serde::Serialize;

use self::distance::{Distance, graph_tolerance, rounding_step};
use self::oracle::Oracle;
use self::search::Examiner;
use crate::engine::Core;
use crate::{Error, Options, Precision, Progress, Result, Scheduler};

/// How one device did against the reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Which.
    pub device: DeviceId,
    /// How many nodes it takes, up to the stage in which it first differs.
    pub nodes_checked: usize,
    /// How many it declines. The reference computes those.
    pub nodes_declined: usize,
    /// The largest error in what it gave back, as a share of the values' size.
    pub relative_error: f64,
    /// Where it first departs, if it does.
    pub first_difference: Option<Difference>,
}

impl Comparison {
    fn new(device: &DeviceId) -> Self {
        Self {
            device: device.clone(),
            nodes_checked: 0,
            nodes_declined: 0,
            relative_error: 0.0,
            first_difference: None,
        }
    }
}

/// A node at which a device departs from the reference.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Difference {
    /// The model's node.
    pub node: String,
    /// Its operator, after simplifying.
    pub op: String,
    /// The model's nodes whose work it does.
    pub sources: Vec<String>,
    /// The device.
    pub device: DeviceId,
    /// Why it departs.
    pub cause: Cause,
    /// The largest difference of one element.
    pub max_abs_error: f64,
    /// The largest as a share of the values' size.
    pub relative_error: f64,
    /// What was allowed of that.
    pub tolerance: f64,
    /// What shows it.
    #[serde(skip)]
    pub case: Case,
}

/// Why a device departs from the reference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// It gets the node wrong even from the reference's own operands.
    WrongKernel,
    /// It gets the node right alone, but wrong together with the nodes before it.
    WrongFusion,
    /// Each node is right for the operands that it got, and their rounding has built up.
    Rounding,
}

/// The fewest nodes that show a difference, with their inputs and what the reference makes of them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Case {
    /// The nodes.
    pub graph: Graph,
    /// Its inputs.
    pub inputs: Vec<Tensor>,
    /// The reference's outputs.
    pub expected: Vec<Tensor>,
}

impl Scheduler {
    /// Runs the model on the reference and on each listed device, and finds where each first departs.
    /// Pins only keep nodes from fusing. A loop's body is compared the first time round.
    pub fn compare(&self, inputs: Vec<Value>) -> Result<Vec<Comparison>> {
        let core = &*self.core;
        let comparison = |device| Comparison::new(core.roster.id(device));
        let mut comparer =
            Comparer { core, comparisons: (0..core.roster.listed).map(comparison).collect(), seen: Vec::new() };
        let outcome =
            Interpreter::new(core.program.clone()).with_loop_limit(core.options.loop_limit).run(&mut comparer, inputs);
        core.options.tell(Progress::Done);
        outcome.map(|_| comparer.comparisons)
    }
}

/// Whether two sets of a graph's outputs differ by no more than rounding usually causes.
pub(crate) fn are_close(graph: &Graph, actual: &[Tensor], expected: &[Tensor]) -> Result<bool> {
    let tolerance = graph_tolerance(rounding_step(graph, 0..graph.nodes().len()));
    for (actual, expected) in actual.iter().zip(expected) {
        if Distance::between(actual, expected)?.typical > tolerance {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Where a device first departs from the host on one graph, and why.
pub(crate) fn first_difference_from_host(
    device: &Device,
    graph: &Graph,
    inputs: &[Tensor],
    options: &Options,
) -> Result<Option<Difference>> {
    let (oracle, mut comparison) = (Oracle::on_host(graph, inputs, &options.host)?, Comparison::new(device.id()));
    Examiner::new(&oracle, device, options).examine(&mut comparison)?;
    Ok(comparison.first_difference)
}

/// Hands the interpreter the reference's results, so that every stage starts from the truth.
struct Comparer<'a> {
    core: &'a Core,
    comparisons: Vec<Comparison>,
    seen: Vec<Arc<Graph>>,
}

impl Engine for Comparer<'_> {
    type Plan = Graph;
    type Error = Error;

    fn prepare(&mut self, graph: Graph, _on_host: &[Arc<Source>]) -> Result<Graph> {
        self.core.simplify(graph)
    }

    fn execute(&mut self, exact: &Arc<Graph>, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        if self.seen.iter().any(|seen| Arc::ptr_eq(seen, exact)) {
            return Ok(exact.evaluate(inputs)?);
        }
        self.seen.push(exact.clone());
        let options = &self.core.options;
        let half = (options.precision == Precision::F16).then(|| rewrite::to_half_precision(exact)).transpose()?;
        let oracle = Oracle::new(half.as_ref().unwrap_or(exact), exact, inputs, options)?;
        for (device, comparison) in self.core.roster.devices.iter().zip(&mut self.comparisons) {
            if comparison.first_difference.is_none() {
                Examiner::new(&oracle, device, options).examine(comparison)?;
            }
        }
        Ok(oracle.outputs())
    }
}
