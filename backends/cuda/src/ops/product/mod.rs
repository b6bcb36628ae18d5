//! MatMul and convolution as one problem, which `kernels/product.cuh` states.

mod hopper;
mod library;
mod tiled;

use std::sync::Arc;

use super::activation::Activation;
use super::{Method, Problem, bucket, spread};
use crate::api::{Address, Arguments, Limits};
use crate::program::{Entry, Float, Program};

/// Unless there is a batch, `b` is allocated in whole groups of this many rows, which the kernels interleave.
pub(crate) const ROW_GROUP: usize = 32;

/// The batch is a grid's second axis.
pub(crate) const MOST_BATCH: usize = 65_535;

/// Below this, tiles are mostly empty and a portable kernel does better.
pub(crate) const SHORTEST_SIDE: usize = 8;

/// The length to pad rows of `k` weights to: long ones start on cache lines.
pub(crate) fn weight_row_len(k: usize, float: Float) -> usize {
    let line = 128 / float.bytes();
    if k > line { k.next_multiple_of(line) } else { k }
}

/// `output = activation(a · bᵀ + bias + residual)`, on the operands `a, b, bias?, residual?, output`.
///
/// Rows of `a` and `b` are contiguous, whole, aligned vectors. Strides are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub float: Float,
    /// Independent products: a MatMul's batch, or a convolution's groups.
    pub batch: usize,
    pub m: usize,
    pub n: usize,
    pub k: usize,
    /// For an image, `row` is the stride from pixel to pixel.
    pub a: Strides,
    pub b: Strides,
    /// The residual's too.
    pub output: Strides,
    pub image: Option<Image>,
    /// The bias's stride over the batch, if there is a bias.
    pub bias: Option<usize>,
    pub residual: bool,
    pub activation: Activation,
    pub b_is_constant: bool,
    /// Whether rows of the output, bias and residual are whole, aligned runs of eight.
    pub vector_output: bool,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Strides {
    pub row: usize,
    pub batch: usize,
}

/// How the rows of `a` are gathered from channels-last images. Pairs are (y, x).
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image {
    pub channels: usize,
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub taps: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub pads_begin: [usize; 2],
    pub pads_end: [usize; 2],
    pub line_stride: usize,
    pub image_stride: usize,
}

impl Image {
    /// One tap of one pixel.
    pub const POINTWISE: Self = Self {
        channels: 1,
        input: [1; 2],
        output: [1; 2],
        taps: [1; 2],
        strides: [1; 2],
        dilations: [1; 2],
        pads_begin: [0; 2],
        pads_end: [0; 2],
        line_stride: 0,
        image_stride: 0,
    };
}

/// How a kernel cuts a product up.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    /// Tiles along m and along n.
    tiles: [usize; 2],
    k_blocks: usize,
    blocks_per_tap: usize,
    /// Blocks that share a tile, each with a part of k.
    split: usize,
    stages: usize,
    /// Whether the last tile comes first.
    backwards: bool,
}

impl Tiling {
    fn count(&self) -> usize {
        self.tiles[0] * self.tiles[1]
    }
}

impl Product {
    /// Sizes of cluster that can share a tile. Each block must be left a couple of steps to take.
    fn splits(&self, k_blocks: usize, limits: &Limits) -> impl Iterator<Item = usize> + use<> {
        let most = if limits.architecture >= 90 { k_blocks / 2 } else { 1 };
        [1, 2, 4, 8].into_iter().filter(move |&split| split == 1 || split <= most)
    }

    /// Whether a tile is at most about half empty, given the smallest that there is.
    fn fills(&self, tile: [usize; 2], smallest: [usize; 2]) -> bool {
        let fills = |axis: usize, extent: usize| tile[axis] <= smallest[axis] || tile[axis] < 2 * extent;
        fills(0, self.m) && fills(1, self.n)
    }

    fn program(&self, entry: Entry, tiling: &Tiling) -> Program {
        Program::new(entry, self.float)
            .define("ACTIVATION", self.activation.function)
            .flag("BIAS", self.bias.is_some())
            .flag("RESIDUAL", self.residual)
            .flag("VECTOR_OUTPUT", self.vector_output)
            .flag("WINDOWED", self.image.is_some())
            .flag("SPLIT", tiling.split > 1)
    }

    /// `[a, b, bias, residual, output]`.
    pub fn operands(&self, addresses: &[Address]) -> [Address; 5] {
        spread(addresses, [true, true, self.bias.is_some(), self.residual, true])
    }

    /// Appends the kernels' `Product`.
    fn describe(&self, tiling: &Tiling, addresses: &[Address], arguments: &mut Arguments) {
        let image = self.image.unwrap_or(Image::POINTWISE);
        // Tiles in flight together should share the larger operand, so that it is read once.
        let rows_are_fast = self.n > self.m;
        arguments
            .parameter()
            .addresses(self.operands(addresses))
            .floats(self.activation.constants)
            .ints([self.m, self.n, self.k])
            .ints([self.a.row, image.line_stride, image.image_stride])
            .ints([self.b.row, self.output.row])
            .ints([self.a.batch, self.b.batch, self.bias.unwrap_or(0), self.output.batch])
            .ints([image.input, image.strides, image.dilations, image.pads_begin].into_iter().flatten())
            .divisors([image.output[0], image.output[1], image.taps[1], image.channels])
            .ints([tiling.k_blocks])
            .divisors([tiling.blocks_per_tap])
            .ints([tiling.count()])
            .divisors([tiling.tiles[usize::from(!rows_are_fast)]])
            .flags([rows_are_fast, tiling.backwards])
            .ints([tiling.split.ilog2() as usize, tiling.stages])
            .flags([self.b_is_constant]);
    }
}

impl Problem for Product {
    fn usual_method(&self, limits: &Limits) -> Arc<dyn Method> {
        if hopper::suits(self, limits) { hopper::usual(self, limits) } else { tiled::usual(self, limits) }
    }

    fn methods(&self, limits: &Limits) -> Vec<Arc<dyn Method>> {
        let mut methods = Vec::new();
        if hopper::suits(self, limits) {
            methods.extend(hopper::methods(self, limits));
        }
        if !hopper::suits(self, limits) || hopper::wastes_depth(self) {
            methods.extend(tiled::methods(self, limits));
        }
        methods.extend(library::methods(self));
        methods
    }

    fn family(&self) -> String {
        let Self { float, batch, n, k, residual, vector_output, .. } = self;
        let window = self.image.map(|image| (image.taps, image.strides, image.dilations));
        let (m, activation) = (bucket(self.m, 64), self.activation.function);
        format!("product {float:?} {batch}x{m}x{n}x{k} {window:?} {activation} {residual} {vector_output}")
    }

    fn work(&self) -> usize {
        [self.batch, self.m, self.n, self.k].into_iter().fold(1, usize::saturating_mul)
    }
}
