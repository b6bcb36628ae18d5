//! Where to cut a graph that is too large for one device.
//!
//! A model's layers are joined by few tensors, often by one. So a cut between two layers costs the fewest hand-overs, and
//! it leaves each layer's KV cache with the attention that reads it.

use std::ops::Range;

use abreast_graph::{Graph, NodeId, Op};

use crate::work;

/// A cut is inside a layer if, within this many products on each side, there is a cut that fewer tensors cross.
const NEIGHBOURS: usize = 4;

/// Runs of nodes that are best kept on one device. Together they are the whole graph.
pub(super) fn of(graph: &Graph) -> Vec<Range<NodeId>> {
    let (crossings, count) = (crossings(graph), graph.nodes().len());
    let has_weights = |node: NodeId| graph[node].inputs.iter().any(|&input| graph.constant(input).is_some());
    let is_product = |&node: &NodeId| has_weights(node) && work::in_products(graph, &graph[node]) > 0.0;
    let products: Vec<NodeId> = (0..count).filter(is_product).collect();
    let best_between = |pair: &[NodeId]| (pair[0] + 1..=pair[1]).rev().min_by_key(|&node| crossings[node]);
    let mut cuts: Vec<NodeId> = products.windows(2).filter_map(best_between).collect();
    cuts.retain(|&cut| crossings[cut] != usize::MAX);

    let is_inside_a_layer = |index: usize| {
        let is_better = |&other: &NodeId| crossings[other] < crossings[cuts[index]];
        let (before, after) = cuts.split_at(index);
        before.iter().rev().take(NEIGHBOURS).any(is_better) && after.iter().skip(1).take(NEIGHBOURS).any(is_better)
    };
    let kept = (0..cuts.len()).filter(|&index| !is_inside_a_layer(index)).map(|index| cuts[index]);
    let bounds: Vec<NodeId> = [0].into_iter().chain(kept).chain([count]).collect();
    bounds.windows(2).map(|pair| pair[0]..pair[1]).filter(|layer| !layer.is_empty()).collect()
}

/// For each node, how many results a cut just before it would hand over. It is `usize::MAX` if one is a KV cache.
fn crossings(graph: &Graph) -> Vec<usize> {
    let mut crossings = vec![0usize; graph.nodes().len()];
    let mut is_cache = vec![false; graph.value_count()];
    for (id, node) in graph.nodes().iter().enumerate() {
        let is_view = matches!(node.op, Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_));
        let is_updated = || graph.outputs().iter().position(|&output| output == node.output);
        is_cache[node.output.index()] = (is_view && is_cache[node.inputs[0].index()])
            || (graph.is_output(node.output) && is_updated().and_then(|output| graph.aliased_input(output)).is_some());
        let weight = if is_cache[node.output.index()] { usize::MAX } else { 1 };
        let last = graph.consumers(node.output).last().copied().unwrap_or(id);
        crossings[id + 1..=last].iter_mut().for_each(|count| *count = count.saturating_add(weight));
    }
    crossings
}
