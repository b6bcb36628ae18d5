//! Launches `kernels/product_hopper.cu`.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{Method, Program};

use super::quantized::Quantized;
use super::{HOPPER, Image, Planes, Product, Tiling};
use crate::api::{Address, Arguments, ImageWindows, Kernel, Launch, Limits, TensorMap};
use crate::program::{self};

const MOST_STAGES: usize = 24;
/// The blocks of k that each part of a sum must have for splitting it to be a good guess.
const LEAST_SPLIT_BLOCKS: usize = 8;
const BARRIER_BYTES: usize = 16 * (MOST_STAGES + 1);

/// What a block's consumer warpgroups do.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Team {
    /// So many share each tile, one above the other.
    Stacked(usize),
    /// Two take tiles in turn.
    Alternating,
}

#[derive(Clone, Copy, Debug)]
struct Tile {
    team: Team,
    rows: usize,
    columns: usize,
    /// Whether two blocks share the fetching of `b`.
    paired: bool,
}

const fn tile(team: Team, rows: usize, columns: usize) -> Tile {
    Tile { team, rows, columns, paired: false }
}

const fn paired(team: Team, rows: usize, columns: usize) -> Tile {
    Tile { team, rows, columns, paired: true }
}

/// The positions of the usual tiles.
const SMALL: usize = 0;
const LARGE: usize = 1;
const TILES: [Tile; 27] = [
    tile(Team::Stacked(1), 64, 64),
    tile(Team::Stacked(1), 128, 128),
    tile(Team::Stacked(1), 64, 32),
    tile(Team::Stacked(1), 64, 96),
    tile(Team::Stacked(1), 64, 128),
    tile(Team::Stacked(2), 128, 64),
    tile(Team::Stacked(2), 128, 96),
    tile(Team::Stacked(2), 128, 128),
    tile(Team::Stacked(2), 128, 192),
    tile(Team::Stacked(2), 128, 256),
    tile(Team::Stacked(2), 256, 64),
    tile(Team::Stacked(3), 192, 64),
    tile(Team::Stacked(3), 192, 128),
    tile(Team::Stacked(3), 192, 192),
    tile(Team::Alternating, 64, 128),
    tile(Team::Alternating, 64, 256),
    tile(Team::Alternating, 128, 128),
    tile(Team::Alternating, 128, 192),
    tile(Team::Alternating, 256, 64),
    paired(Team::Stacked(2), 128, 256),
    paired(Team::Alternating, 128, 128),
    paired(Team::Alternating, 128, 192),
    paired(Team::Alternating, 256, 64),
    tile(Team::Stacked(2), 128, 32),
    tile(Team::Stacked(2), 256, 32),
    tile(Team::Stacked(2), 128, 160),
    tile(Team::Alternating, 128, 160),
];

impl Tile {
    fn groups(self) -> usize {
        match self.team {
            Team::Stacked(groups) => groups,
            Team::Alternating => 2,
        }
    }

    /// Slabs of 64 rows that a warpgroup holds.
    fn slabs(self) -> usize {
        self.rows / 64 / if self.team == Team::Alternating { 1 } else { self.groups() }
    }

    fn sums_per_thread(self) -> usize {
        self.slabs() * self.columns / 2
    }

    /// Two producer warps, or a whole warpgroup of them where the consumers need its registers.
    fn threads(self) -> usize {
        128 * self.groups() + if self.groups() == 2 && self.sums_per_thread() >= 96 { 128 } else { 64 }
    }

    /// How many blocks a multiprocessor has registers for.
    fn most_resident(self) -> usize {
        match (self.groups(), self.sums_per_thread()) {
            (1, ..=48) => 3,
            (1, _) | (2, ..=48) => 2,
            _ => 1,
        }
    }

    /// The registers of a consumer that are left beside its sums and its other needs.
    fn spare_registers(self, resident: usize) -> isize {
        const OTHER_REGISTERS: usize = 40;
        let warps_per_quadrant = (self.threads() / 32 * resident).div_ceil(4);
        let registers = if self.threads() == 384 { 232 } else { (512 / warps_per_quadrant / 8 * 8).min(255) };
        registers as isize - (self.sums_per_thread() + OTHER_REGISTERS) as isize
    }

    fn blocks(self) -> usize {
        if self.paired { 2 } else { 1 }
    }

    fn stage_bytes(self, product: &Product) -> usize {
        (self.rows + self.columns) * row_bytes(product)
    }

    /// Shared memory other than the stages.
    fn fixed_bytes(self, product: &Product, split: usize) -> usize {
        let inbox = if split > 1 { self.rows * self.columns * 4 } else { 0 };
        BARRIER_BYTES + inbox + if stages_columns(product, split) { 8 * product.n } else { 0 }
    }
}

pub(super) struct Hopper<'a> {
    product: &'a Product,
    tile: Tile,
    tiling: Tiling,
    /// Blocks meant to share a multiprocessor.
    resident: usize,
    blocks: usize,
}

pub(super) fn suits(product: &Product, limits: &Limits) -> bool {
    let axes = if product.planes.is_some() { 3 } else { 2 };
    let mixes_types = product.quantized.is_some_and(|Quantized { types: [a, b], .. }| a != b);
    limits.architecture == 90
        && product.operand_bytes() <= 2
        && (limits.every_8_bit_product || !mixes_types)
        // These products keep too few bits of a sum of 8-bit floats for a result in `f32`.
        && !(is_fp8(product) && !product.float.is_half() && product.quantized.is_some_and(|codes| codes.output.is_none()))
        && product.batch == 1
        && product.image.as_ref().is_none_or(|image| ImageWindows::are_encodable(&windows(image, product.planes)[..axes]))
}

fn is_fp8(product: &Product) -> bool {
    product.quantized.is_some_and(|quantized| quantized.is_fp8())
}

/// The bytes in a block of k. A layer may have too few channels to fill the longer one.
fn row_bytes(product: &Product) -> usize {
    let channels = product.image.map_or(product.k, |image| image.channels);
    if matches!(channels * product.operand_bytes(), 0..=64 | 129..=192) { 64 } else { 128 }
}

/// Whether the scales and offsets of a product of codes are few enough to keep in shared memory.
fn stages_columns(product: &Product, split: usize) -> bool {
    product.quantized.is_some() && product.has_vector_output() && split == 1 && product.n <= 1024
}

fn block_k(product: &Product) -> usize {
    row_bytes(product) / product.operand_bytes()
}

/// The registers that codes add to a thread: for the partial sums of 8-bit floats, and for dequantising a residual.
fn extra_registers(product: &Product, tile: Tile) -> isize {
    let partial_sums = if is_fp8(product) { tile.sums_per_thread() - 16 } else { 0 };
    (partial_sums + if product.quantized.is_some() && product.residual { 16 } else { 0 }) as isize
}

/// How many blocks a multiprocessor has registers for. It is 0 if not even one fits.
fn most_resident(product: &Product, tile: Tile) -> usize {
    let fits = |&resident: &usize| {
        product.quantized.is_none() || tile.spare_registers(resident) >= extra_registers(product, tile)
    };
    (1..=tile.most_resident()).rfind(fits).unwrap_or(0)
}

/// Whether rounding each tap's channels up to whole blocks adds a third or more.
pub(super) fn wastes_depth(product: &Product) -> bool {
    3 * k_blocks(product).0 * block_k(product) >= 4 * product.k
}

/// All the blocks of k, and those of one tap.
fn k_blocks(product: &Product) -> (usize, usize) {
    let channels = product.image.map_or(product.k, |image| image.channels);
    let blocks_per_tap = channels.div_ceil(block_k(product));
    (product.k / channels * blocks_per_tap, blocks_per_tap)
}

/// Along x, y and z. Without planes, only the first two count.
fn windows(image: &Image, planes: Option<Planes>) -> [ImageWindows; 3] {
    let along = |taps: usize, step: usize, dilation: usize, [before, after]: [usize; 2]| {
        let reach = ((taps - 1) * dilation) as i64;
        ImageWindows { lower: -(before as i64), upper: after as i64 - reach, step, reach }
    };
    let [x, y] = [1, 0].map(|axis| {
        along(
            image.taps[axis],
            image.strides[axis],
            image.dilations[axis],
            [image.pads_begin[axis], image.pads_end[axis]],
        )
    });
    let Planes { taps, stride, dilation, pads, .. } = planes.unwrap_or(Planes::ONE);
    [x, y, along(taps, stride, dilation, pads)]
}

fn method(tile: usize, split: usize, resident: usize, backwards: bool) -> Method {
    Method::of_kernel(HOPPER, [tile, split, resident, backwards.into()])
}

pub(super) fn usual(product: &Product, limits: &Limits) -> Vec<Method> {
    let fills_gpu = Hopper::new(product, TILES[LARGE], 1, 2, limits).tiling.count() >= limits.multiprocessors;
    let large =
        (product.n > 64 && fills_gpu && most_resident(product, TILES[LARGE]) >= 2).then(|| method(LARGE, 1, 2, false));
    // A long sum of few tiles would leave most of the GPU idle.
    let (tiles, k_blocks) = (Hopper::new(product, TILES[SMALL], 1, 2, limits).tiling.count(), k_blocks(product).0);
    let pays =
        |&split: &usize| split > 1 && tiles * split <= limits.multiprocessors && k_blocks >= split * LEAST_SPLIT_BLOCKS;
    let split = product.splits(k_blocks, limits).filter(pays).last().map(|split| method(SMALL, split, 2, false));
    large.into_iter().chain(split).chain([method(SMALL, 1, 2, false)]).collect()
}

pub(super) fn candidates(product: &Product, limits: &Limits) -> Vec<Method> {
    let mut methods = Vec::new();
    for (position, tile) in TILES.into_iter().enumerate() {
        for split in product.splits(k_blocks(product).0, limits) {
            let mut previous = None;
            for resident in 1..=most_resident(product, tile) {
                let hopper = Hopper::new(product, tile, split, resident, limits);
                let launch = Some((hopper.blocks, hopper.tiling.stages));
                if hopper.is_promising(limits) && std::mem::replace(&mut previous, launch) != launch {
                    methods.push(method(position, split, resident, false));
                    methods.extend(hopper.may_gain_backwards().then(|| method(position, split, resident, true)));
                }
            }
        }
    }
    methods
}

impl<'a> Hopper<'a> {
    /// `None` unless the method is a usual one, or is promising for this product.
    pub fn of(product: &'a Product, method: Method, limits: &Limits) -> Option<Self> {
        let [position, split, resident, backwards] = method.parameters.map(usize::from);
        let tile = *TILES.get(position).filter(|tile| (1..=most_resident(product, **tile)).contains(&resident))?;
        let split = product.splits(k_blocks(product).0, limits).find(|&possible| possible == split)?;
        let mut hopper = suits(product, limits).then(|| Self::new(product, tile, split, resident, limits))?;
        hopper.tiling.backwards = backwards != 0 && hopper.may_gain_backwards();
        let is_usual = position <= LARGE && (split, resident) == (1, 2);
        (is_usual || hopper.is_promising(limits)).then_some(hopper)
    }

    fn new(product: &'a Product, tile: Tile, split: usize, resident: usize, limits: &Limits) -> Self {
        let (k_blocks, blocks_per_tap) = k_blocks(product);
        let tiles = [product.m.div_ceil(tile.rows * tile.blocks()), product.n.div_ceil(tile.columns)];
        let count = tiles[0] * tiles[1];
        let clusters = if split > 1 { count } else { count.min(limits.multiprocessors * resident / tile.blocks()) };
        let steps = count.div_ceil(clusters) * k_blocks.div_ceil(split);
        let room = limits.shared_bytes_for(resident).saturating_sub(tile.fixed_bytes(product, split))
            / tile.stage_bytes(product);
        let stages = room.min(steps.max(2)).min(MOST_STAGES);
        let tiling = Tiling { tiles, k_blocks, blocks_per_tap, split, stages, backwards: false };
        Self { product, tile, tiling, resident, blocks: clusters * split * tile.blocks() }
    }

    /// Where the operands overflow the cache, it holds only the end of what the kernel before wrote.
    fn may_gain_backwards(&self) -> bool {
        const CACHED_ELEMENTS: usize = 8 << 20;
        let Product { m, n, k, image, .. } = *self.product;
        let overflows = m * (n + image.map_or(k, |image| image.channels)) > CACHED_ELEMENTS;
        let has_waves = self.tiling.count() * self.tile.blocks() > self.blocks;
        overflows && has_waves
    }

    /// Rules out what cannot run or cannot win, since each candidate costs a compilation.
    fn is_promising(&self, limits: &Limits) -> bool {
        let Self { tile, tiling, .. } = self;
        let units = limits.multiprocessors;
        let shares = tiling.count() * tile.blocks() * tiling.split;
        let area = tile.rows * tile.columns;
        let can_split = tile.team != Team::Alternating && !tile.paired && area <= 128 * 128;
        let n = self.product.n;
        let suits_width = match tile.columns {
            32 => tile.rows == 64 || n <= 32,
            160 => n.next_multiple_of(160) <= n.next_multiple_of(128).min(n.next_multiple_of(192)),
            _ => true,
        };
        self.product.fills([tile.rows, tile.columns], [64, 64])
            && suits_width
            && tiling.stages >= 2
            && (tiling.split == 1 || can_split && shares <= units * self.resident)
            && (tile.team != Team::Alternating || shares > units)
            && (area <= 64 * 64 || shares >= if area <= 128 * 64 { units / 4 } else { units / 2 })
            && (area >= 128 * 64 || shares <= 6 * units || tile.columns >= n)
    }

    fn run(&self) -> usize {
        self.product.run(self.tile.columns / self.tile.blocks())
    }

    /// Whether a consumer has registers for the residual beside its sums.
    fn can_hold_residual(&self) -> bool {
        let Self { product, tile, .. } = *self;
        let is_codes = product.quantized.is_some_and(|quantized| quantized.residual.is_some());
        let words = tile.sums_per_thread() * if is_codes { 1 } else { product.float.bytes() } / 4;
        let spare = tile.spare_registers(most_resident(product, tile)) - extra_registers(product, tile);
        product.residual && product.has_vector_output() && words as isize <= spare
    }

    pub fn name(&self) -> String {
        let Tile { team, rows, columns, paired } = self.tile;
        let pairing = if paired { " paired" } else { "" };
        let direction = if self.tiling.backwards { " backwards" } else { "" };
        let (split, resident) = (self.tiling.split, self.resident);
        format!("hopper {rows}x{columns} {team:?}{pairing} split {split} resident {resident}{direction}")
    }

    pub fn program(&self) -> Program {
        self.product
            .specialise([&program::PRODUCT_HOPPER, &program::QUANTIZED_HOPPER], &self.tiling)
            .define_all(["ROW_BYTES", "RUN"], [row_bytes(self.product), self.run()])
            .define("STAGES_COLUMNS", stages_columns(self.product, self.tiling.split))
            .define("LATE_RESIDUAL", self.can_hold_residual())
            .define("SLABS", self.tile.slabs())
            .define("COLUMNS", self.tile.columns)
            .define("GROUPS", self.tile.groups())
            .define("THREADS", self.tile.threads())
            .define("RESIDENT_BLOCKS", most_resident(self.product, self.tile))
            .define("ALTERNATE", self.tile.team == Team::Alternating)
            .define("PAIRED", self.tile.paired)
    }

    pub fn launch(&self, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        let Self { product, tile, tiling, .. } = self;
        let [a, b, ..] = product.operands(operands);
        let (bytes, block_k, run) = (product.operand_bytes(), block_k(product), self.run());
        let a_map = match &product.image {
            None => TensorMap::tiled(a, bytes, [product.k, product.m], &[product.a.row], [block_k, tile.rows])?,
            Some(image) => {
                let images = product.m / (image.output[0] * image.output[1]);
                let (windows, tile) = (windows(image, product.planes), [block_k, tile.rows]);
                let ([height, width], row) = (image.input, product.a.row);
                match product.planes {
                    None => {
                        let shape = [image.channels, width, height, images];
                        let strides = [row, image.line_stride, image.image_stride];
                        TensorMap::windowed(a, bytes, shape, &strides, &windows[..2], tile)?
                    }
                    Some(planes) => {
                        let shape = [image.channels, width, height, planes.input, images / planes.output];
                        let strides = [row, image.line_stride, image.image_stride, planes.input * image.image_stride];
                        TensorMap::windowed(a, bytes, shape, &strides, &windows, tile)?
                    }
                }
            }
        };
        // Splitting each group of rows as 2 x (run / 2) x 4 and swapping the last two is the kernels' `interleaved`.
        let b_map = TensorMap::tiled(
            b,
            bytes,
            [product.k, 2, 4, run / 2, product.n.div_ceil(4 * run)],
            &[1, run, 2, 4 * run].map(|rows| rows * product.b.row),
            [block_k, 2, 4, run / 2, tile.columns / tile.blocks() / (4 * run)],
        )?;

        let mut arguments = Arguments::new();
        product.append_to(tiling, operands, &mut arguments);
        let arguments = arguments.tensor_map(&a_map).tensor_map(&b_map).finish();
        Ok(Launch {
            shared_bytes: (tiling.stages * tile.stage_bytes(product) + tile.fixed_bytes(product, tiling.split)) as u32,
            cluster: (tiling.split * tile.blocks()) as u32,
            ..Launch::new(kernel, self.blocks, tile.threads(), arguments)
        })
    }
}
