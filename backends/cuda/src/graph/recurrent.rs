//! A Recurrent task as one launch.

use abreast_graph::ops::Cell;
use abreast_graph::{Instance, extents};
use abreast_hal::Result;
use abreast_kernels::{self as kernels, Driver};

use super::{Planner, float_of, padded_to, stride};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::recurrent::{BLOCK_UNITS, Recurrent, most_units};

pub(super) fn take(
    task: &kernels::Recurrent,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let kernels::Recurrent { op, x, bias, state, lengths, output, .. } = task;
    let (gates, units) = (op.cell.gates(), output.shape[2].fix());
    let is_usual = matches!(op.cell, Cell::Lstm { input_forget: false, .. } | Cell::Gru { linear_before_reset: true })
        && op.activations == op.cell.default_activations()
        && op.clip.is_none();
    // A layer that fits in one block needs no cluster, and the portable kernel runs all its steps at once.
    let suits = is_usual && (BLOCK_UNITS + 1..=most_units(&limits)).contains(&units);
    let Some(float) = float_of(output).filter(|float| suits && float.is_half()) else { return Ok(false) };

    let padded_units = units.next_multiple_of(BLOCK_UNITS);
    let weights = padded_to(&task.weights, &extents(&[gates, padded_units, padded_units]), planner)?;
    let (hidden, cell) = (&state[0], &state[state.len() - 1]);
    let axes = [(x, 0), (x, 1), (x, 2), (bias, 0), (hidden, 0), (hidden, 1), (cell, 0), (cell, 1)];
    let strides = axes.map(|(view, axis)| stride(&view.layout, axis));
    let (steps, batch, has_lengths, reverse) = (x.shape[0], x.shape[1], lengths.is_some(), op.reverse);
    let weights_are_constant = planner.is_constant(&weights);
    let make = move |instance: &Instance| {
        let (steps, batch, strides) = (instance.size(steps), instance.size(batch), strides.map(|it| instance.size(it)));
        let layer =
            Recurrent { float, gates, steps, batch, units, strides, has_lengths, reverse, weights_are_constant };
        Operation::new(layer, limits)
    };
    let reads: Vec<_> = [x, &weights, bias].into_iter().chain(state).chain(lengths).collect();
    planner.native(if gates == 4 { "lstm" } else { "gru" }, make, &reads, &[output])?;
    Ok(true)
}
