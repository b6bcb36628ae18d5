//! Launches `kernels/product_tiled.cu`.

use std::sync::Arc;

use super::{Product, Tiling};
use crate::api::{Address, Arguments, Kernel, Launch, Limits};
use crate::libraries::Libraries;
use crate::ops::Method;
use crate::program::{Entry, Program};
use crate::step::Step;
use abreast_hal::Result;

const ROW_BYTES: usize = 128;
const BARRIER_BYTES: usize = 16;
/// A split deals a tile out in runs, and each block must get one.
const SUMS_PER_RUN: usize = 32 * 8;

#[derive(Clone, Copy, Debug)]
struct Tile {
    /// Rows and columns.
    size: [usize; 2],
    /// Warps down and across.
    warps: [usize; 2],
    stages: usize,
    /// Blocks that a multiprocessor should have registers for.
    resident: usize,
}

const SMALL: Tile = Tile { size: [64, 64], warps: [2, 2], stages: 3, resident: 4 };
const LARGE: Tile = Tile { size: [128, 64], warps: [2, 2], stages: 3, resident: 3 };
const TILES: [Tile; 9] = [
    Tile { size: [32, 32], warps: [2, 1], stages: 4, resident: 6 },
    Tile { size: [32, 64], warps: [2, 2], stages: 4, resident: 4 },
    Tile { size: [128, 32], warps: [4, 1], stages: 3, resident: 3 },
    SMALL,
    Tile { size: [64, 128], warps: [2, 2], stages: 3, resident: 3 },
    LARGE,
    Tile { size: [128, 96], warps: [4, 1], stages: 3, resident: 2 },
    Tile { size: [128, 128], warps: [2, 4], stages: 3, resident: 2 },
    Tile { size: [128, 128], warps: [2, 2], stages: 3, resident: 2 },
];

struct Tiled {
    product: Product,
    tile: Tile,
    tiling: Tiling,
}

pub(super) fn usual(product: &Product, limits: &Limits) -> Arc<dyn Method> {
    let large = Tiled::new(product, LARGE, 1);
    if product.fills(LARGE.size, SMALL.size) && large.blocks() >= 2 * limits.multiprocessors {
        return Arc::new(large);
    }
    Arc::new(Tiled::new(product, SMALL, 1))
}

pub(super) fn methods(product: &Product, limits: &Limits) -> Vec<Arc<dyn Method>> {
    TILES
        .into_iter()
        .filter(|tile| product.fills(tile.size, [32, 32]))
        .flat_map(|tile| product.splits(k_blocks(product), limits).map(move |split| Tiled::new(product, tile, split)))
        .filter(|method| method.is_promising(limits))
        .map(|method| Arc::new(method) as Arc<dyn Method>)
        .collect()
}

fn k_blocks(product: &Product) -> usize {
    product.k.div_ceil(ROW_BYTES / product.float.bytes())
}

impl Tiled {
    fn new(product: &Product, tile: Tile, split: usize) -> Self {
        let tiles = [product.m.div_ceil(tile.size[0]), product.n.div_ceil(tile.size[1])];
        let tiling = Tiling {
            tiles,
            k_blocks: k_blocks(product),
            blocks_per_tap: 1,
            split,
            stages: tile.stages,
            backwards: false,
        };
        Self { product: *product, tile, tiling }
    }

    fn blocks(&self) -> usize {
        self.product.batch * self.tiling.count() * self.tiling.split
    }

    /// Rules out what cannot run or cannot win, since each rival costs a compilation.
    fn is_promising(&self, limits: &Limits) -> bool {
        let (blocks, units) = (self.blocks(), limits.multiprocessors);
        let area = self.tile.size[0] * self.tile.size[1];
        (self.tiling.split == 1 || blocks <= 5 * units * self.tile.resident)
            && self.tiling.split <= area / SUMS_PER_RUN
            && (area <= 64 * 64 || blocks >= units / 2)
            && (area >= 64 * 64 || blocks <= 16 * units)
    }
}

impl Method for Tiled {
    fn name(&self) -> String {
        let Tile { size: [rows, columns], warps: [down, across], .. } = self.tile;
        format!("tiled {rows}x{columns} warps {down}x{across} split {}", self.tiling.split)
    }

    fn program(&self) -> Program {
        let Tile { size, warps, stages, resident } = self.tile;
        self.product
            .program(Entry::ProductTiled, &self.tiling)
            .flag("LATE_RESIDUAL", false)
            .define("SLABS", size[0] / warps[0] / 16)
            .define("COLUMNS", size[1] / warps[1])
            .define("WARPS_DOWN", warps[0])
            .define("WARPS_ACROSS", warps[1])
            .define("STAGES", stages)
            .define("RESIDENT_BLOCKS", resident)
    }

    fn bind(&self, kernel: &Arc<Kernel>, operands: &[Address], _: &Libraries) -> Result<Vec<Step>> {
        let Self { product, tile, tiling } = self;
        let mut arguments = Arguments::default();
        product.describe(tiling, operands, &mut arguments);
        Ok(vec![Step::Launch(Launch {
            kernel: kernel.clone(),
            grid: [(tiling.count() * tiling.split) as u32, product.batch as u32, 1],
            block: [(32 * tile.warps[0] * tile.warps[1]) as u32, 1, 1],
            shared_bytes: (tile.stages * (tile.size[0] + tile.size[1]) * ROW_BYTES + BARRIER_BYTES) as u32,
            cluster: tiling.split as u32,
            arguments: arguments.finish(),
        })])
    }
}
