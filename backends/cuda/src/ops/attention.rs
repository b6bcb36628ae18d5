//! Launches `kernels/attention.cu`.

use std::sync::Arc;

use super::{Method, Problem, bucket, spread};
use crate::api::{Address, Arguments, Kernel, Launch, Limits};
use crate::libraries::Libraries;
use crate::program::{Entry, Float, Program};
use crate::step::Step;
use abreast_hal::Result;

/// A head's sums must fit in registers.
pub(crate) const DEEPEST_HEAD: usize = 128;

/// Attention on the operands `q, k, v, mask?, output`, whose rows are whole, aligned vectors.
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
    pub scale: f32,
    pub zero_nan_rows: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mask {
    /// Of batch, head, query and key.
    pub strides: [usize; 4],
    /// Whether its rows are whole, aligned runs of eight.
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
}

const fn by_warps(warps: usize, slabs: usize, keys: usize, stages: usize, resident: usize) -> Tile {
    Tile { warps, slabs, keys, stages, resident, by_warpgroups: false }
}

const fn by_warpgroups(groups: usize, keys: usize, stages: usize, resident: usize) -> Tile {
    Tile { warps: 4 * groups, slabs: 1, keys, stages, resident, by_warpgroups: true }
}

const HOPPER_TILES: [Tile; 5] = [
    by_warpgroups(1, 64, 2, 4),
    by_warpgroups(1, 128, 2, 3),
    by_warpgroups(1, 128, 3, 2),
    by_warpgroups(2, 64, 3, 2),
    by_warpgroups(2, 128, 2, 2),
];

const HALF_TILES: [Tile; 5] = [
    by_warps(4, 1, 64, 2, 3),
    by_warps(4, 1, 128, 3, 1),
    by_warps(2, 1, 64, 4, 2),
    by_warps(8, 1, 64, 3, 2),
    by_warps(4, 2, 32, 3, 3),
];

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
            Float::F16 if limits.architecture == 90 => &HOPPER_TILES,
            Float::F16 => &HALF_TILES,
            Float::F32 => &SINGLE_TILES,
        }
    }

    fn padded_depth(&self, tile: Tile) -> usize {
        self.depth.max(self.value_depth).next_multiple_of(if tile.by_warpgroups { 32 } else { 16 })
    }

    fn shared_bytes(&self, tile: Tile) -> usize {
        let bytes = self.padded_depth(tile) * self.float.bytes();
        let row_bytes = if tile.by_warpgroups { bytes.next_multiple_of(128) } else { bytes + 16 };
        (tile.queries() + 2 * tile.stages.min(self.keys.div_ceil(tile.keys)) * tile.keys) * row_bytes
    }
}

impl Problem for Attention {
    fn usual_method(&self, limits: &Limits) -> Arc<dyn Method> {
        Arc::new(Flash { attention: *self, tile: self.tiles(limits)[0] })
    }

    fn methods(&self, limits: &Limits) -> Vec<Arc<dyn Method>> {
        let fits = |tile: &&Tile| {
            self.shared_bytes(**tile) <= limits.shared_bytes_for(1)
                && tile.slabs * self.padded_depth(**tile) <= DEEPEST_HEAD
        };
        self.tiles(limits).iter().filter(fits).map(|&tile| Arc::new(Flash { attention: *self, tile }) as _).collect()
    }

    fn family(&self) -> String {
        let [heads, queries, keys] =
            [bucket(self.batch * self.heads, 1), bucket(self.queries, 32), bucket(self.keys, 32)];
        format!("attention {:?} {heads}x{queries}x{keys}x{} {}", self.float, self.depth, self.mask.is_some())
    }

    fn work(&self) -> usize {
        [self.batch, self.heads, self.queries, self.keys, self.depth + self.value_depth]
            .into_iter()
            .fold(1, usize::saturating_mul)
    }
}

struct Flash {
    attention: Attention,
    tile: Tile,
}

impl Method for Flash {
    fn name(&self) -> String {
        let Tile { warps, keys, stages, .. } = self.tile;
        let kind = if self.tile.by_warpgroups { "hopper flash" } else { "flash" };
        format!("{kind} {}x{keys} warps {warps} stages {stages}", self.tile.queries())
    }

    fn program(&self) -> Program {
        let Self { attention, tile } = self;
        let depth = attention.padded_depth(*tile);
        Program::new(Entry::Attention, attention.float)
            .define("DEPTH", depth)
            .define("WARPS", tile.warps)
            .define("SLABS", tile.slabs)
            .define("KEYS", tile.keys)
            .define("STAGES", tile.stages)
            .define("RESIDENT_BLOCKS", if depth > 64 { tile.resident.div_ceil(2) } else { tile.resident })
            .flag("WARPGROUPS", tile.by_warpgroups)
            .flag("MASKED", attention.mask.is_some())
    }

    fn bind(&self, kernel: &Arc<Kernel>, operands: &[Address], _: &Libraries) -> Result<Vec<Step>> {
        let Self { attention: p, tile } = self;
        let mask = p.mask.unwrap_or(Mask { strides: [0; 4], is_vectors: false });
        let query_tiles = p.queries.div_ceil(tile.queries());
        let arguments = Arguments::default()
            .parameter()
            .addresses(spread(operands, [true, true, true, p.mask.is_some(), true]))
            .ints(p.strides.into_iter().flatten())
            .ints(mask.strides)
            .ints([p.queries, p.keys, p.depth, p.value_depth])
            .divisors([query_tiles, p.heads, p.heads / p.key_heads])
            .floats([p.scale])
            .flags([mask.is_vectors, p.zero_nan_rows])
            .finish();
        Ok(vec![Step::Launch(Launch {
            shared_bytes: p.shared_bytes(*tile) as u32,
            ..Launch::new(kernel, p.batch * p.heads * query_tiles, 32 * tile.warps, arguments)
        })])
    }
}
