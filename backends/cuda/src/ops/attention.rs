//! Launches `kernels/attention.cu` and `kernels/attention_hopper.cu`.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{Codes, Method, Problem, Program};

use super::{Operator, codes, no_such_method, spread};
use crate::api::{Address, Arguments, Kernel, Launch, Limits, TensorMap};
use crate::program::{self, Float};

/// The most features that a warp keeps sums for at full occupancy, over all its slabs of queries.
const USUAL_DEPTH: usize = 128;

/// The features that the copy engine moves at once.
const PANEL: usize = 64;

/// A head's sums must fit in registers, and its tiles in shared memory.
pub(crate) fn deepest_head(float: Float) -> usize {
    if float.is_half() { 2 * USUAL_DEPTH } else { USUAL_DEPTH }
}

/// Attention on the operands `q, k, v, mask?, ranges?, sinks?, output`, whose rows are whole, aligned vectors.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Attention {
    pub float: Float,
    pub batch: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub queries: usize,
    pub keys: usize,
    pub depth: usize,
    pub value_depth: usize,
    /// For q, k, v and the output: the strides of batch, head and row.
    pub strides: [[usize; 3]; 4],
    pub mask: Option<Mask>,
    /// Of batch and query, in pairs, if each query sees a range of the keys.
    pub range_strides: Option<[usize; 2]>,
    pub sink_stride: Option<usize>,
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub zero_nan_rows: bool,
    pub output_codes: Option<Codes>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mask {
    /// Of batch, head, query and key.
    pub strides: [usize; 4],
    /// Whether its rows can be read as aligned runs of eight.
    pub is_vectors: bool,
}

#[derive(Clone, Copy, Debug)]
struct Tile {
    warps: usize,
    /// Slabs of 16 queries in a warp.
    slabs: usize,
    keys: usize,
    stages: usize,
    /// Blocks that a multiprocessor should have registers for.
    resident: usize,
    /// Whether it uses Hopper's products.
    by_warpgroups: bool,
    /// Whether Hopper's copy engine fetches its operands.
    by_copy_engine: bool,
}

const fn by_warps(warps: usize, slabs: usize, keys: usize, stages: usize, resident: usize) -> Tile {
    Tile { warps, slabs, keys, stages, resident, by_warpgroups: false, by_copy_engine: false }
}

const fn by_warpgroups(groups: usize, keys: usize, stages: usize, resident: usize) -> Tile {
    Tile { by_warpgroups: true, ..by_warps(4 * groups, 1, keys, stages, resident) }
}

const fn by_copy_engine(groups: usize, keys: usize, stages: usize, resident: usize) -> Tile {
    Tile { by_copy_engine: true, ..by_warpgroups(groups, keys, stages, resident) }
}

const HOPPER_TILES: [Tile; 11] = [
    by_warpgroups(1, 64, 2, 4),
    by_warpgroups(1, 128, 2, 3),
    by_warpgroups(1, 128, 3, 2),
    by_warpgroups(2, 64, 3, 2),
    by_warpgroups(2, 128, 2, 2),
    by_copy_engine(1, 128, 2, 3),
    by_copy_engine(2, 64, 4, 2),
    by_copy_engine(2, 128, 2, 2),
    by_copy_engine(3, 64, 5, 1),
    by_copy_engine(3, 128, 4, 1),
    by_copy_engine(4, 128, 4, 1),
];

const HALF_TILES: [Tile; 5] = [
    by_warps(4, 1, 64, 2, 3),
    by_warps(4, 1, 128, 3, 1),
    by_warps(2, 1, 64, 4, 2),
    by_warps(8, 1, 64, 3, 2),
    by_warps(4, 2, 32, 3, 3),
];

const WIDE_TILES: [Tile; 3] = [by_warps(2, 1, 32, 2, 2), by_warps(4, 1, 32, 2, 2), by_warps(8, 1, 32, 2, 1)];

const SINGLE_TILES: [Tile; 3] = [by_warps(4, 1, 32, 2, 3), by_warps(2, 1, 32, 2, 4), by_warps(4, 2, 32, 2, 2)];

impl Tile {
    fn queries(self) -> usize {
        16 * self.slabs * self.warps
    }
}

impl Attention {
    /// The first is the usual one, and fits every GPU at every depth.
    fn tiles(&self, limits: &Limits) -> &'static [Tile] {
        match self.float {
            Float::F32 => &SINGLE_TILES,
            _ if self.depth.max(self.value_depth) > USUAL_DEPTH => &WIDE_TILES,
            _ if limits.architecture == 90 => &HOPPER_TILES,
            _ => &HALF_TILES,
        }
    }

    fn tile(&self, method: Method, limits: &Limits) -> Option<Tile> {
        let position = usize::from(method.parameters[0]);
        let fits = |&tile: &Tile| {
            self.shared_bytes(tile) <= limits.shared_bytes_for(1)
                && (tile.slabs == 1 || tile.slabs * self.padded_depth(tile) <= USUAL_DEPTH)
                && (!tile.by_copy_engine || self.suits_copy_engine())
        };
        self.tiles(limits).get(position).copied().filter(|tile| position == 0 || fits(tile))
    }

    /// It would also fetch the values beyond a range, which may be anything. It can't reorder keys for a mask, or repeat a row.
    fn suits_copy_engine(&self) -> bool {
        let is_distinct = |operand: usize| {
            self.extents(operand)
                .into_iter()
                .zip(self.strides[operand])
                .all(|(extent, stride)| extent == 1 || stride > 0)
        };
        self.mask.is_none() && self.range_strides.is_none() && self.sink_stride.is_none() && (0..3).all(is_distinct)
    }

    /// The batch, heads and rows of q, k or v.
    fn extents(&self, operand: usize) -> [usize; 3] {
        if operand == 0 { [self.batch, self.heads, self.queries] } else { [self.batch, self.key_heads, self.keys] }
    }

    fn tensor_map(&self, operand: usize, address: Address, tile: Tile) -> Result<TensorMap> {
        let ([batch, heads, rows], features) =
            (self.extents(operand), if operand == 2 { self.value_depth } else { self.depth });
        // Even an axis of one element needs a stride.
        let [batch_stride, head_stride, row_stride] =
            self.strides[operand].map(|stride| stride.max(self.float.vector()));
        let panel = [PANEL, if operand == 0 { tile.queries() } else { tile.keys }, 1, 1];
        TensorMap::tiled(address, 2, [features, rows, heads, batch], &[row_stride, head_stride, batch_stride], panel)
    }

    fn padded_depth(&self, tile: Tile) -> usize {
        self.depth.max(self.value_depth).next_multiple_of(if tile.by_warpgroups { 32 } else { 16 })
    }

    fn shared_bytes(&self, tile: Tile) -> usize {
        let bytes = self.padded_depth(tile) * self.float.bytes();
        let row_bytes = if tile.by_warpgroups { bytes.next_multiple_of(128) } else { bytes + 16 };
        let barrier_bytes = if tile.by_copy_engine { 16 * tile.stages } else { 0 };
        (tile.queries() + 2 * tile.stages.min(self.keys.div_ceil(tile.keys)) * tile.keys) * row_bytes + barrier_bytes
    }
}

impl Operator for Attention {
    fn problem(&self, _: &Limits) -> Problem {
        Problem::new((
            "attention",
            self.float,
            self.depth,
            self.value_depth,
            self.mask.is_some(),
            self.range_strides.is_some(),
        ))
        .sizes([(self.batch * self.heads, 1), (self.queries, 32), (self.keys, 32)])
        .work([self.batch, self.heads, self.queries, self.keys, self.depth + self.value_depth])
    }

    fn candidates(&self, limits: &Limits) -> Vec<Method> {
        let methods = (0..self.tiles(limits).len()).map(|tile| Method::of_kernel(0, [tile]));
        methods.filter(|&method| self.tile(method, limits).is_some()).collect()
    }

    fn describe(&self, method: Method, limits: &Limits) -> String {
        let Some(tile @ Tile { warps, keys, stages, .. }) = self.tile(method, limits) else { return String::new() };
        let kind = if tile.by_warpgroups { "hopper flash" } else { "flash" };
        let copies = if tile.by_copy_engine { " by the copy engine" } else { "" };
        format!("{kind} {}x{keys} warps {warps} stages {stages}{copies}", tile.queries())
    }

    fn program(&self, method: Method, limits: &Limits) -> Option<Program> {
        let tile = self.tile(method, limits)?;
        let depth = self.padded_depth(tile);
        let is_plain = self.mask.is_none() && self.soft_cap.is_none() && self.sink_stride.is_none();
        let program = self
            .float
            .program(if tile.by_copy_engine { &program::ATTENTION_HOPPER } else { &program::ATTENTION })
            .define("DEPTH", depth)
            .define("WARPS", tile.warps)
            .define("SLABS", tile.slabs)
            .define("KEYS", tile.keys)
            .define("STAGES", tile.stages)
            .define("RESIDENT_BLOCKS", if depth > 64 { tile.resident.div_ceil(2) } else { tile.resident })
            .define("WARPGROUPS", tile.by_warpgroups)
            .define("SCALES_LATE", self.scale > 0.0 && is_plain)
            .define("OUTPUT_CODES", codes::type_name(self.output_codes))
            .define_all(["MASKED", "RANGED"], [self.mask.is_some(), self.range_strides.is_some()])
            .define_all(["SINKS", "CAPPED"], [self.sink_stride.is_some(), self.soft_cap.is_some()]);
        Some(program)
    }

    fn launch(&self, method: Method, limits: &Limits, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        let (p, tile) = (self, self.tile(method, limits).ok_or_else(no_such_method)?);
        let mask = p.mask.unwrap_or(Mask { strides: [0; 4], is_vectors: false });
        let query_tiles = p.queries.div_ceil(tile.queries());
        let mut arguments = Arguments::new();
        arguments
            .parameter()
            .addresses(spread(
                operands,
                [true, true, true, p.mask.is_some(), p.range_strides.is_some(), p.sink_stride.is_some(), true],
            ))
            .ints(p.strides.into_iter().flatten())
            .ints(mask.strides)
            .ints(p.range_strides.unwrap_or_default())
            .ints([p.sink_stride.unwrap_or(0), p.queries, p.keys, p.depth, p.value_depth])
            .divisors([query_tiles, p.heads, p.heads / p.key_heads])
            .floats([p.scale, p.soft_cap.unwrap_or(0.0)])
            .flags([mask.is_vectors, p.zero_nan_rows])
            .floats(codes::members(p.output_codes));
        for (operand, &address) in operands[..3].iter().enumerate().filter(|_| tile.by_copy_engine) {
            arguments.tensor_map(&p.tensor_map(operand, address, tile)?);
        }
        Ok(Launch {
            shared_bytes: p.shared_bytes(tile) as u32,
            ..Launch::new(kernel, p.batch * p.heads * query_tiles, 32 * tile.warps, arguments.finish())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{GEFORCE, plain_attention};

    #[test]
    fn every_candidate_fits_a_geforce_at_every_depth() {
        for float in [Float::F16, Float::F32] {
            for depth in (8..=deepest_head(float)).step_by(8) {
                let attention = Attention { depth, keys: 4096, ..plain_attention(float) };
                for method in attention.candidates(&GEFORCE) {
                    let tile = attention.tile(method, &GEFORCE).unwrap();
                    assert!(attention.shared_bytes(tile) <= 99 << 10, "{tile:?} at {depth}");
                }
            }
        }
    }
}
