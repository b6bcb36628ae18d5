//! Joining images along their channels with no copy: each part is computed straight into its place in the whole.

use std::collections::HashMap;

use abreast_graph::{Extent, Graph, Node, Op, ValueId};
use abreast_hal::Result;

use super::elementwise::is_elementwise;
use super::handover::is_offered;
use super::{Lowering, Value};
use crate::extents::shapes_agree;
use crate::plan::Plan;
use crate::view::channels_last;
use crate::{View, kernels};

/// Parts start at multiples of this many channels, so that kernels can move whole vectors.
const ALIGNMENT: usize = 8;

/// How many elementwise nodes may lie between a kernel and a part, as its epilogue.
const LONGEST_EPILOGUE: usize = 4;

/// The places of the concatenations that are made in place, and of their parts.
pub(super) struct Places {
    /// A part of several wholes has the place in the last of them. The others copy it.
    of_values: HashMap<ValueId, View>,
    of_wholes: HashMap<ValueId, View>,
}

impl Places {
    pub fn find(graph: &Graph, plan: &mut Plan) -> Self {
        let mut places = Self { of_values: HashMap::new(), of_wholes: HashMap::new() };
        // By its first part, the last whole with its parts.
        let mut longest: HashMap<ValueId, (&[ValueId], View)> = HashMap::new();
        for node in graph.nodes().iter().rev().filter(|node| suits(graph, node)) {
            let ty = graph.symbolic_ty(node.output);
            // Each layer of a dense block joins the parts that the one before did, and one more.
            let extended = longest.get(&node.inputs[0]).filter(|(parts, _)| parts.starts_with(&node.inputs));
            let whole = match extended.map(|(_, whole)| whole).or(places.of_values.get(&node.output)) {
                Some(whole) => whole.narrowed(1, Extent::ZERO, ty.shape[1]),
                None => plan.scratch(ty.dtype, &ty.shape, &channels_last(ty.rank())),
            };
            for (&part, place) in node.inputs.iter().zip(places_in(graph, node, &whole)) {
                if shapes_agree(&place.shape, graph.dims(part)) {
                    places.of_values.entry(part).or_insert(place);
                }
            }
            longest.entry(node.inputs[0]).or_insert((&node.inputs, whole.clone()));
            places.of_wholes.insert(node.output, whole);
        }
        places
    }

    pub fn of(&self, value: ValueId) -> Option<View> {
        self.of_values.get(&value).cloned()
    }
}

/// Whether a node joins images of which at most one must be copied, so that doing it in place adds no launch.
fn suits(graph: &Graph, node: &Node) -> bool {
    let ty = graph.symbolic_ty(node.output);
    let is_aligned = |&part: &ValueId| {
        graph.dims(part)[1].constant().is_some_and(|channels| channels > 0 && channels.is_multiple_of(ALIGNMENT))
    };
    let copied = node.inputs.iter().filter(|&&part| !is_written_anywhere(graph, part, LONGEST_EPILOGUE));
    matches!(node.op, Op::Concat(concat) if concat.axis == 1)
        && matches!(ty.rank(), 3 | 4)
        && is_offered(ty.dtype)
        && !ty.is_empty()
        && !graph.is_output(node.output)
        && node.inputs.iter().all(is_aligned)
        && copied.count() <= usize::from(node.inputs.len() > 1)
}

/// Whether a value comes from a kernel that can leave gaps between its pixels.
fn is_written_anywhere(graph: &Graph, value: ValueId, depth: usize) -> bool {
    let Some(node) = graph.producer(value).filter(|_| !graph.is_output(value)).map(|node| &graph[node]) else {
        return false;
    };
    match &node.op {
        Op::Conv(conv) => conv.groups == 1,
        op if is_elementwise(op) && depth > 0 => node.inputs.iter().any(|&operand| {
            graph.sole_consumer(operand).is_some()
                && shapes_agree(graph.dims(operand), graph.dims(value))
                && is_written_anywhere(graph, operand, depth - 1)
        }),
        _ => false,
    }
}

fn places_in(graph: &Graph, node: &Node, whole: &View) -> Vec<View> {
    let mut start = Extent::ZERO;
    let place = |&part: &ValueId| {
        let channels = graph.dims(part)[1];
        start += channels;
        whole.narrowed(1, start - channels, channels)
    };
    node.inputs.iter().map(place).collect()
}

impl Lowering<'_> {
    /// `None` unless the concatenation is one of those that are made in place.
    pub(super) fn concat_in_place(&mut self, node: &Node) -> Result<Option<Value>> {
        let Some(whole) = self.places.of_wholes.get(&node.output).cloned() else { return Ok(None) };
        for (&part, place) in node.inputs.iter().zip(places_in(self.graph, node, &whole)) {
            if self.places.of(part).is_some_and(|own| own == place) && self.graph.constant(part).is_none() {
                self.settle(part, Some(place))?;
            } else {
                let expr = self.expr(part)?;
                kernels::map(&mut self.plan, &expr, &place);
            }
        }
        Ok(Some(Value::from(&whole)))
    }
}
