//! Attention in one kernel.

use abreast_graph::DataType;

use super::matmul::{add_output, add_quad_reader, add_tile, define_arithmetic};
use crate::codegen::{Kernel, Space, source};
use crate::expr::Expr;
use crate::plan::Plan;
use crate::{Attention, Target};

const QUERIES: usize = 32;
const KEYS: usize = 64;
const THREADS: usize = QUERIES / 4 * 16;

/// The most features in a head, beyond which a thread's totals don't fit in registers.
const MAX_FEATURES: usize = 128;

fn shared_elements(depth: usize, chunk: usize) -> usize {
    QUERIES * (depth.next_multiple_of(chunk) + 4) + KEYS * (chunk + 4) + QUERIES * (KEYS + 4) + QUERIES * 16
}

/// How many features of the keys or values to hold in shared memory at a time.
fn chunk(target: &Target, depth: usize, width: usize) -> Option<usize> {
    let padded = |chunk: usize| depth.next_multiple_of(chunk) + width.next_multiple_of(chunk);
    let fitting = [64, 32].into_iter().filter(|&chunk| shared_elements(depth, chunk) * 4 <= target.shared_bytes);
    fitting.min_by_key(|&chunk| padded(chunk))
}

/// Whether the kernel takes heads with `depth` features in a key and `width` in a value.
pub(crate) fn attention_fits(target: &Target, depth: usize, width: usize) -> bool {
    depth.max(width) <= MAX_FEATURES && chunk(target, depth, width).is_some()
}

pub(crate) fn attention(plan: &mut Plan, task: &Attention, epilogue: &Expr) {
    let (depth, width) = (task.q.shape[3].fix(), task.v.shape[3].fix());
    let chunk = chunk(&plan.target, depth, width).unwrap_or(32);
    let (batch, queries, keys) = (task.q.shape[0], task.q.shape[1], task.k.shape[1]);
    let heads = [task.k.shape[2], task.q.shape[2] / task.k.shape[2]];
    // Every tensor becomes `[batch, tokens, groups, heads in a group, features]`.
    let shared_by_group = |view| {
        let expr = Expr::load(view).unsqueezed(3);
        expr.broadcast_to(&[batch, keys, heads[0], heads[1], expr.shape[4]])
    };
    let indices: [&[usize]; 3] = [&[0, 2, 3], &[1], &[4]];

    let (mut kernel, text, tile_queries, run) = match plan.target.cpu {
        true => (Kernel::new("attention_direct", 1), source!("attention_direct"), 1, 4),
        false => (Kernel::new("attention", THREADS), source!("attention"), QUERIES, chunk / 16),
    };
    kernel.define("QUERIES", QUERIES);
    kernel.define("KEYS", KEYS);
    kernel.define("CHUNK", chunk);
    kernel.define("DEPTH_CHUNKS", depth.div_ceil(chunk));
    kernel.define("VALUE_CHUNKS", width.div_ceil(chunk));
    kernel.define_flag("MASKED", task.mask.is_some());
    kernel.int("heads", batch * task.q.shape[2]);
    kernel.int("keys", keys);
    kernel.int("depth", depth);
    kernel.divisor("query_tiles", queries.div_ceil(tile_queries));
    kernel.float("scale", task.scale);
    kernel.int("zero_nan_rows", usize::from(task.zero_nan_rows));
    define_arithmetic(&mut kernel, DataType::F32);
    if !plan.target.cpu {
        add_tile(&mut kernel, DataType::F32, shared_elements(depth, chunk));
    }
    let q = Expr::load(&task.q).split(2, &heads);
    for (name, expr) in [("q", q), ("k", shared_by_group(&task.k)), ("v", shared_by_group(&task.v))] {
        add_quad_reader(&mut kernel, name, Space::new(name, &indices, &[&expr]), &expr);
    }
    if let Some(mask) = &task.mask {
        let mask = Expr::load(mask).split(1, &heads).transposed(&[0, 3, 1, 2, 4]);
        kernel.reader("mask", &Space::new("mask", &indices, &[&mask]), &mask);
    }
    let (finish, output) = (epilogue.split(2, &heads), task.output.split(2, &heads));
    let mut space = Space::new("result", &indices, &[&finish, &Expr::load(&output)]);
    space.vectorize(2, run);
    add_output(&mut kernel, &space, run, &finish, &output);
    kernel.include(text, &[]);
    plan.launch(epilogue.label("attention"), kernel, space.extent(0) * queries.div_ceil(tile_queries));
}
