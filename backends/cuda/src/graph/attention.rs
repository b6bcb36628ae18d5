//! Attention and Decode tasks as this back end's own problems.

use abreast_graph::{Extent, Instance};
use abreast_hal::Result;
use abreast_kernels::{self as kernels, Driver, View};

use super::{Planner, float_of, has_runs, padded_to, stride};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::attention::{Attention, Mask, deepest_head};
use crate::ops::codes;
use crate::ops::decode::{self, Decode, MOST_SPLITS, NewToken, Rotary, heads_in_a_cluster};
use crate::program::Float;

/// With more keys than this for each block, and most multiprocessors idle, the portable kernel's many splits are quicker.
const MOST_KEYS_IN_A_BLOCK: usize = 1024;

/// The elements of a mask that a thread loads at once.
const MASK_RUN: usize = 8;

/// The type, if the kernels can read the task's heads.
fn float_if_possible(task: &kernels::Attention) -> Option<Float> {
    let kernels::Attention { q, k, v, output, .. } = task;
    let float = float_of(q)?;
    let is_vectors = [q, k, v, output].iter().all(|view| has_runs(&view.layout, float.vector()));
    (q.shape[3].max(v.shape[3]) <= deepest_head(float) && is_vectors).then_some(float)
}

pub(super) fn take(
    task: &kernels::Attention,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let writes_them = task.output_codes.is_none_or(|codes| codes::are_possible(codes.dtype, &limits));
    let Some(float) = float_if_possible(task).filter(|_| writes_them) else { return Ok(false) };
    let mask = task.mask.as_ref().map(|mask| in_whole_runs(mask, planner)).transpose()?;
    let own = kernels::Attention { mask, ..task.clone() };
    let reads: Vec<_> = [&task.q, &task.k, &task.v].into_iter().chain(optional_operands(&own)).cloned().collect();
    let make = move |instance: &Instance| Operation::new(attention_at(&own, float, instance), limits);
    planner.native("attention", make, &Vec::from_iter(&reads), &[&task.output])?;
    Ok(true)
}

/// A constant mask, such as a bias by position, with its rows padded so that the kernel can load runs of them. Any other stays
/// as it is.
fn in_whole_runs(mask: &View, planner: Planner<impl Driver<Native = Operation>>) -> Result<View> {
    let extent = |axis: usize| if mask.strides[axis].is_always(0) { Extent::ONE } else { mask.shape[axis] };
    let distinct = mask.resized(&[0, 1, 2, 3].map(extent));
    if has_runs(&mask.layout, MASK_RUN) || mask.strides[3].is_always(0) || !planner.is_constant(&distinct) {
        return Ok(mask.clone());
    }
    let shape = [extent(0), extent(1), extent(2), extent(3).next_multiple_of(MASK_RUN)];
    let padded = padded_to(&distinct, &shape, planner)?;
    Ok(padded.with(padded.layout.broadcast_to(&[&mask.shape[..3], &shape[3..]].concat())))
}

pub(super) fn take_decode(
    task: &kernels::Decode,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let kernels::Decode { attention: attention @ kernels::Attention { q, k, v, output, .. }, new_token } = task;
    let is_possible = limits.architecture >= decode::OLDEST_ARCHITECTURE && q.shape[3] == v.shape[3];
    let Some(float) = float_if_possible(attention).filter(|float| is_possible && float.is_half()) else {
        return Ok(false);
    };
    let clusters: Extent = q.shape[0] * q.shape[1] * q.shape[2] / heads_in_a_cluster((q.shape[2] / k.shape[2]).fix());
    let is_idle = !(clusters * MOST_SPLITS * 4).likely_reaches(limits.multiprocessors);
    if is_idle && k.shape[1].likely_reaches(MOST_SPLITS * MOST_KEYS_IN_A_BLOCK + 1) {
        return Ok(false);
    }

    let mut reads: Vec<_> = [q].into_iter().chain(optional_operands(attention)).collect();
    let mut writes = vec![output];
    match new_token {
        Some(kernels::NewToken { key, value, positions, rotary }) => {
            reads.extend([key, value, positions]);
            reads.extend(rotary.iter().flat_map(|rotary| [&rotary.cosines, &rotary.sines]));
            writes.splice(..0, [k, v]);
        }
        None => reads.extend([k, v]),
    }
    let own = task.clone();
    let make = move |instance: &Instance| {
        let attention = attention_at(&own.attention, float, instance);
        let new_token = own.new_token.as_ref().map(|token| token_at(token, instance));
        Operation::new(Decode { attention, new_token }, limits)
    };
    planner.native(if new_token.is_some() { "append + decode" } else { "decode" }, make, &reads, &writes)?;
    Ok(true)
}

fn optional_operands(task: &kernels::Attention) -> impl Iterator<Item = &View> {
    [&task.mask, &task.ranges, &task.sinks].into_iter().flatten()
}

fn attention_at(task: &kernels::Attention, float: Float, instance: &Instance) -> Attention {
    let [q, k, v, output] = [&task.q, &task.k, &task.v, &task.output].map(|view| view.at(instance));
    let [mask, ranges, sinks] =
        [&task.mask, &task.ranges, &task.sinks].map(|view| view.as_ref().map(|view| view.at(instance)));
    Attention {
        float,
        batch: q.shape[0],
        heads: q.shape[2],
        key_heads: k.shape[2],
        queries: q.shape[1],
        keys: k.shape[1],
        depth: q.shape[3],
        value_depth: v.shape[3],
        // A cache may be longer than the keys that are read, so even one key has a stride.
        strides: [&q, &k, &v, &output].map(|view| [stride(view, 0), stride(view, 2), view.strides[1].unsigned_abs()]),
        mask: mask.map(|mask| Mask {
            strides: [0, 1, 2, 3].map(|axis| stride(&mask, axis)),
            is_vectors: has_runs(&mask, MASK_RUN),
        }),
        range_strides: ranges.map(|ranges| [0, 1].map(|axis| stride(&ranges, axis) / 2)),
        sink_stride: sinks.map(|sinks| stride(&sinks, 0)),
        scale: task.scale,
        soft_cap: task.soft_cap,
        zero_nan_rows: task.zero_nan_rows,
        output_codes: task.output_codes,
    }
}

fn token_at(token: &kernels::NewToken, instance: &Instance) -> NewToken {
    let stride_of = |view: &View, axis| instance.size(stride(view, axis));
    NewToken {
        strides: [&token.key, &token.value].map(|view| [0, 2].map(|axis| stride_of(view, axis))),
        position_stride: stride_of(&token.positions, 0),
        rotary: token.rotary.as_ref().map(|rotary| Rotary {
            strides: [&rotary.cosines, &rotary.sines].map(|table| stride_of(table, 0)),
            pairs: instance.size(rotary.cosines.shape[2]),
            interleaved: rotary.interleaved,
        }),
    }
}
