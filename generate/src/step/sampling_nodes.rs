//! The nodes that choose the next token from the logits, on the device.
//!
//! Nothing sorts the vocabulary. Top-k ranks only its `k` tokens. Top-p alone is rejection sampling: a token is in the
//! nucleus exactly if the likelier tokens weigh less than `p` together, and the first of some independent draws that
//! passes that test has the nucleus's distribution.

use abreast_graph::{DataType, Tensor, Variable};

use super::inputs::{CANDIDATES, Column, Input, Number};
use super::nodes::Nodes;
use crate::Result;

/// A draw from the whole vocabulary picks a block of this many tokens, and then a token of the block. Both running
/// sums are then short, which suits a GPU and keeps their rounding small.
const BLOCK: i64 = 256;

/// `[B, 1]`: a token for each row of `logits`.
///
/// If top-p rejects every candidate, the result is `-1 - token` for the likeliest of them. The host then repeats the
/// step with that token as [`Column::Rejected`], and only likelier ones are drawn.
pub(super) fn next_tokens(nodes: &Nodes, mut logits: Variable, biases: Option<&Tensor>) -> Result<Variable> {
    if let Some(biases) = biases {
        let rows = nodes.reshape(nodes.for_each_sequence(Column::Suppression), &[-1]);
        let bias = nodes.op("Gather", [nodes.constant(biases.clone()), rows], 0);
        logits = nodes.apply("Add", [nodes.cast(logits, DataType::F32)?, bias]);
    }
    let logits = nodes.either(Input::Penalizes, || penalized(nodes, logits), || Ok(logits))?;
    let from_all = || nodes.either(Input::HasTopP, || from_nucleus(nodes, logits), || from_vocabulary(nodes, logits));
    let sampled = || nodes.either(Input::HasTopK, || from_top_k(nodes, logits), from_all);
    nodes.either(Input::Samples, sampled, || Ok(nodes.op("ArgMax", [logits], -1)))
}

/// Divides the logit of each token in the history by the penalty, or multiplies it if it is negative.
fn penalized(nodes: &Nodes, logits: Variable) -> Result<Variable> {
    let (logits, history) = (nodes.cast(logits, DataType::F32)?, nodes.given(Input::History));
    let (seen, penalty) =
        (nodes.op("GatherElements", [logits, history], 1), nodes.numbers(Number::RepetitionPenalty, 1));
    let is_negative = nodes.apply("Less", [seen, nodes.float(0.0)]);
    let (multiplied, divided) = (nodes.apply("Mul", [seen, penalty]), nodes.apply("Div", [seen, penalty]));
    Ok(nodes.op("ScatterElements", [logits, history, nodes.apply("Where", [is_negative, multiplied, divided])], 1))
}

fn from_top_k(nodes: &Nodes, logits: Variable) -> Result<Variable> {
    let count = nodes.apply("Min", [nodes.given(Input::TopK), nodes.extent(logits, 1)]);
    let [top, tokens] = nodes.node_with_outputs("TopK", &[logits, count], &[]);
    let weights = weights(nodes, top, nodes.slice(top, 1, 0..1))?;
    let within_top_p = || {
        let likelier = nodes.node("CumSum", &[weights, nodes.integer(-1)], &[("exclusive", 1)]);
        let is_kept = nodes.apply("Less", [likelier, nucleus_weight(nodes, weights)]);
        Ok(nodes.apply("Where", [is_kept, weights, nodes.float(0.0)]))
    };
    let weights = nodes.either(Input::HasTopP, within_top_p, || Ok(weights))?;
    Ok(nodes.op("GatherElements", [tokens, draw(nodes, weights, nodes.numbers(Number::Uniform, 1))], 1))
}

fn from_vocabulary(nodes: &Nodes, logits: Variable) -> Result<Variable> {
    let weights = weights(nodes, logits, nodes.reduce("ReduceMax", logits))?;
    Ok(draw_by_blocks(nodes, in_blocks(nodes, weights), 1))
}

fn from_nucleus(nodes: &Nodes, logits: Variable) -> Result<Variable> {
    let (zero, one) = (nodes.float(0.0), nodes.float(1.0));
    let weights = weights(nodes, logits, nodes.reduce("ReduceMax", logits))?;

    // No token that is as unlikely as a rejected one can be in the nucleus. The likeliest, of weight 1, always is.
    let rejected = nodes.for_each_sequence(Column::Rejected);
    let has_rejected = nodes.apply("GreaterOrEqual", [rejected, nodes.integer(0)]);
    let floor = nodes.apply("Where", [has_rejected, nodes.op("GatherElements", [weights, rejected], 1), zero]);
    let is_possible = [nodes.apply("Greater", [weights, floor]), nodes.apply("GreaterOrEqual", [weights, one])];
    let possible = in_blocks(nodes, nodes.apply("Where", [nodes.apply("Or", is_possible), weights, zero]));
    let candidates = draw_by_blocks(nodes, possible, CANDIDATES);

    // `[B, CANDIDATES, vocabulary]`, summed as it is computed.
    let own = nodes.op("GatherElements", [weights, candidates], 1);
    let all = nodes.reshape(weights, &[0, 1, -1]);
    let is_likelier = nodes.apply("Greater", [all, nodes.reshape(own, &[0, 0, 1])]);
    let likelier = nodes.reshape(nodes.reduce("ReduceSum", nodes.apply("Where", [is_likelier, all, zero])), &[0, 0]);
    // With NaN among the logits this is false, so the host doesn't repeat the step for ever.
    let is_outside = nodes.apply("GreaterOrEqual", [likelier, nucleus_weight(nodes, weights)]);

    // A weight is at most 1, so this ranks the first candidate inside above all others, and then the likeliest.
    let best = nodes.op("ArgMax", [nodes.apply("Where", [is_outside, own, nodes.float(2.0)])], 1);
    let results = nodes.apply("Where", [is_outside, nodes.apply("Sub", [nodes.integer(-1), candidates]), candidates]);
    Ok(nodes.op("GatherElements", [results, best], 1))
}

/// Probabilities at the temperature, scaled so that the greatest is 1.
fn weights(nodes: &Nodes, logits: Variable, greatest: Variable) -> Result<Variable> {
    let below = nodes.apply("Sub", [nodes.cast(logits, DataType::F32)?, nodes.cast(greatest, DataType::F32)?]);
    Ok(nodes.apply("Exp", [nodes.apply("Div", [below, nodes.numbers(Number::Temperature, 1)])]))
}

/// `[B, 1]`: the share `p` of all the weight.
fn nucleus_weight(nodes: &Nodes, weights: Variable) -> Variable {
    nodes.apply("Mul", [nodes.reduce("ReduceSum", weights), nodes.numbers(Number::TopP, 1)])
}

/// `[B, blocks, BLOCK]`, with zeros after the last token.
fn in_blocks(nodes: &Nodes, weights: Variable) -> Variable {
    let (vocabulary, block) = (nodes.extent(weights, 1), nodes.integers(&[BLOCK]));
    let missing = nodes.apply("Mod", [nodes.apply("Neg", [vocabulary]), block]);
    let pads = nodes.op("Concat", [nodes.integers(&[0, 0, 0]), missing], 0);
    nodes.reshape(nodes.apply("Pad", [weights, pads]), &[0, -1, BLOCK])
}

/// `[B, count]`: independent draws of a token.
fn draw_by_blocks(nodes: &Nodes, blocks: Variable, count: usize) -> Variable {
    let uniform = nodes.reshape(nodes.numbers(Number::Uniform, 2 * count), &[0, -1, 2]);
    let totals = nodes.reshape(nodes.reduce("ReduceSum", blocks), &[0, 1, -1]);
    let chosen = draw(nodes, totals, nodes.slice(uniform, 2, 0..1));
    let weights = nodes.node("GatherND", &[blocks, chosen], &[("batch_dims", 1)]);
    let inside = draw(nodes, weights, nodes.slice(uniform, 2, 1..2));
    nodes.reshape(nodes.apply("Add", [nodes.apply("Mul", [chosen, nodes.integer(BLOCK)]), inside]), &[0, 0])
}

/// The index along the last axis at which the running sum of `weights` passes the share `uniform` of their total.
fn draw(nodes: &Nodes, weights: Variable, uniform: Variable) -> Variable {
    let sums = nodes.apply("CumSum", [weights, nodes.integer(-1)]);
    let has_passed = nodes.apply("Greater", [sums, nodes.apply("Mul", [nodes.last(sums, -1), uniform])]);
    // However the sums are rounded, an index of no weight is never chosen.
    let rank = nodes.apply("Where", [has_passed, nodes.float(2.0), nodes.float(1.0)]);
    let rank = nodes.apply("Where", [nodes.apply("Greater", [weights, nodes.float(0.0)]), rank, nodes.float(0.0)]);
    nodes.op("ArgMax", [rank], -1)
}
