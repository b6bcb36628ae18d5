//! MatMul and convolution as one problem, which `kernels/product.cuh` states.

pub(crate) mod first_layer;
pub(crate) mod grouped;
mod hopper;
mod library;
pub(crate) mod quantized;
mod tiled;

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{Engine, Method, Problem, Program, Template};

use self::grouped::Grouped;
use self::hopper::Hopper;
pub(crate) use self::library::Libraries;
use self::quantized::Quantized;
use self::tiled::Tiled;
use super::activation::Activation;
use super::linear::{Format, Linear, MATVEC};
use super::{Operator, no_such_method, spread};
use crate::api::{Address, Arguments, Kernel, Launch, Limits};
use crate::program::Float;

/// The numbers of the kernels, as methods have them. The matrix-vector kernel's is 2.
const TILED: u8 = 0;
const HOPPER: u8 = 1;
const GROUPED: u8 = 3;

/// Up to this many rows, the matrix-vector kernel is the usual one, and up to twice as many it is timed.
const FEW_ROWS: usize = 8;

/// Unless there is a batch, `b` is allocated in whole groups of this many rows, which the kernels interleave.
pub(crate) fn row_group(operand_bytes: usize) -> usize {
    if operand_bytes == 1 { 4 * LONG_RUN } else { 4 * RUN }
}

/// The neighbouring columns that a thread holds, and those that fill a vector if the output is codes.
const RUN: usize = 8;
const LONG_RUN: usize = 16;

/// The batch is a grid's second axis.
pub(crate) const MOST_BATCH: usize = 65_535;

/// Below this, tiles are mostly empty and a portable kernel does better.
pub(crate) const SHORTEST_SIDE: usize = 8;

/// The length to pad rows of `k` weights to: long ones start on cache lines.
pub(crate) fn weight_row_len(k: usize, operand_bytes: usize) -> usize {
    let line = 128 / operand_bytes;
    if k > line { k.next_multiple_of(line) } else { k }
}

/// `output = activation(a · bᵀ + bias + residual)`, on the operands `a, b, bias?, residual?, output`.
///
/// Rows of `a` and `b` are contiguous, whole, aligned vectors. Strides are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub float: Float,
    /// Present if `a` and `b` are codes. `float` is then only the epilogue's type.
    pub quantized: Option<Quantized>,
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
    /// Present if the images are the planes of volumes.
    pub planes: Option<Planes>,
    /// See [`Task::GatedMatMul`](abreast_kernels::Task::GatedMatMul). `n` counts both the gates and the values.
    pub is_gated: bool,
    /// The bias's stride over the batch, if there is a bias.
    pub bias: Option<usize>,
    pub residual: bool,
    pub activation: Activation,
    pub b_is_constant: bool,
    /// Rows of the output, bias and residual are whole, aligned runs of this many elements: a power of two up to 16.
    pub output_run: usize,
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

/// A convolution's third axis.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Planes {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Before and after.
    pub pads: [usize; 2],
}

impl Planes {
    pub const ONE: Self = Self { input: 1, output: 1, taps: 1, stride: 1, dilation: 1, pads: [0; 2] };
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
    /// For a kernel that divides its work by itself.
    const WHOLE: Self = Self { tiles: [1; 2], k_blocks: 1, blocks_per_tap: 1, split: 1, stages: 1, backwards: false };

    fn count(&self) -> usize {
        self.tiles[0] * self.tiles[1]
    }
}

impl Product {
    /// The size of an element of `a` and `b`.
    pub fn operand_bytes(&self) -> usize {
        if self.quantized.is_some() { 1 } else { self.float.bytes() }
    }

    pub fn suits_hopper(&self, limits: &Limits) -> bool {
        hopper::suits(self, limits)
    }

    /// The tiled kernel reads images of two axes, in whole vectors.
    fn suits_tiles(&self) -> bool {
        let has_vectors = |image: Image| (image.channels * self.operand_bytes()).is_multiple_of(16);
        self.planes.is_none() && self.image.is_none_or(has_vectors)
    }

    pub fn has_vector_output(&self) -> bool {
        self.output_run >= RUN
    }

    /// The kernels' `RUN`, where a thread's columns are some of so many that were fetched together.
    fn run(&self, columns: usize) -> usize {
        let gives_codes = self.quantized.is_some_and(|quantized| quantized.output.is_some());
        if gives_codes && self.output_run == LONG_RUN && columns.is_multiple_of(4 * LONG_RUN) { LONG_RUN } else { RUN }
    }

    /// The same problem for the matrix-vector kernel, if it has few enough rows. The operands are in the same order.
    fn as_matvec(&self, most_rows: usize) -> Option<Linear> {
        let suits = self.operand_bytes() == 2
            && self.batch == 1
            && self.image.is_none()
            && !self.is_gated
            && self.m <= most_rows;
        suits.then_some(Linear {
            float: self.float,
            rows: self.m,
            columns: self.n,
            depth: self.k,
            format: Format::HALF,
            x_stride: self.a.row,
            code_stride: self.b.row * self.float.bytes(),
            scale_stride: 0,
            output_stride: self.output.row,
            epsilon: None,
            is_gated: false,
            activation: self.activation,
            bias: self.bias.is_some(),
            residual: self.residual,
            vector_output: self.has_vector_output(),
            weights_are_constant: self.b_is_constant,
        })
    }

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

    /// The templates are for floats and for codes.
    fn specialise(&self, templates: [&'static Template; 2], tiling: &Tiling) -> Program {
        let program = match self.quantized {
            Some(quantized) => quantized.specialise(self.float.program(templates[1]).define("QUANTIZED", true)),
            None => self.float.program(templates[0]).define("PIECE", self.output_run.min(self.float.vector())),
        };
        program
            .define("ACTIVATION", self.activation.function)
            .define("BIAS", self.bias.is_some())
            .define("RESIDUAL", self.residual)
            .define("VECTOR_OUTPUT", self.has_vector_output())
            .define_all(["GATED", "VOLUME"], [self.is_gated, self.planes.is_some()])
            .define("WINDOWED", self.image.is_some())
            .define("SPLIT", tiling.split > 1)
    }

    /// `[a, b, bias, residual, output]`.
    pub fn operands(&self, addresses: &[Address]) -> [Address; 5] {
        let others = self.quantized.map_or(0, |quantized| quantized.operand_count());
        spread(&addresses[others..], [true, true, self.bias.is_some(), self.residual, true])
    }

    /// Appends the kernels' `Product`.
    fn append_to(&self, tiling: &Tiling, addresses: &[Address], arguments: &mut Arguments) {
        let (image, planes) = (self.image.unwrap_or(Image::POINTWISE), self.planes.unwrap_or(Planes::ONE));
        // Tiles in flight together should share the larger operand, so that it is read once.
        let rows_are_fast = self.n > self.m;
        arguments.parameter();
        self.quantized.inspect(|quantized| quantized.append_to(&image, addresses, arguments));
        arguments
            .addresses(self.operands(addresses))
            .floats(self.activation.constants)
            .ints([self.m, self.n, self.k])
            .ints([self.a.row, image.line_stride, image.image_stride])
            .ints([self.b.row, self.output.row])
            .ints([self.a.batch, self.b.batch, self.bias.unwrap_or(0), self.output.batch])
            .ints([image.input, image.strides, image.dilations, image.pads_begin].into_iter().flatten())
            .divisors([image.output[0], image.output[1], image.taps[1], image.channels])
            .ints([planes.stride, planes.dilation, planes.pads[0]])
            .divisors([planes.output, image.taps[0]])
            .ints([tiling.k_blocks])
            .divisors([tiling.blocks_per_tap])
            .ints([tiling.count()])
            .divisors([tiling.tiles[usize::from(!rows_are_fast)]])
            .flags([rows_are_fast, tiling.backwards])
            .ints([tiling.split.ilog2() as usize, tiling.stages])
            .flags([self.b_is_constant]);
    }
}

impl Operator for Product {
    fn problem(&self, limits: &Limits) -> Problem {
        let Self { float, batch, m, n, k, residual, .. } = *self;
        let vector_output = self.has_vector_output();
        let window = self.image.map(|image| (image.taps, image.strides, image.dilations, self.planes.is_some()));
        let codes = self.quantized.map(|quantized| quantized.kind());
        let kind = (
            "product",
            float,
            codes,
            window,
            (self.activation.function, self.is_gated),
            residual,
            vector_output,
            limits.libraries,
        );
        // With weights for `b`, only the rows vary between requests.
        let problem = match self.b_is_constant {
            true if m <= 2 * FEW_ROWS => Problem::new((kind, batch, n, k)).sizes([(m.next_power_of_two(), 1)]),
            true => Problem::new((kind, batch, n, k)).sizes([(m, 64)]),
            false => Problem::new((kind, batch > 1)).sizes([(batch * m, 64), (n, 32), (k, 32)]),
        };
        problem.work([batch, m, n, k])
    }

    fn usual_methods(&self, limits: &Limits) -> Vec<Method> {
        let mut methods = self.as_matvec(FEW_ROWS).map_or_else(Vec::new, |matvec| matvec.usual_methods(limits));
        methods.extend(grouped::usual(self, limits));
        if hopper::suits(self, limits) {
            methods.extend(hopper::usual(self, limits));
        } else if self.suits_tiles() {
            methods.extend(tiled::usual(self, limits));
        }
        methods
    }

    fn candidates(&self, limits: &Limits) -> Vec<Method> {
        let mut methods = self.as_matvec(2 * FEW_ROWS).map_or_else(Vec::new, |matvec| matvec.candidates(limits));
        if hopper::suits(self, limits) {
            methods.extend(hopper::candidates(self, limits));
        }
        methods.extend(grouped::candidates(self, limits));
        if self.suits_tiles() && (!hopper::suits(self, limits) || hopper::wastes_depth(self)) {
            methods.extend(tiled::candidates(self, limits));
        }
        methods.extend(library::candidates(self, limits));
        methods
    }

    fn program(&self, method: Method, limits: &Limits) -> Option<Program> {
        match method.engine {
            Engine::Kernel(MATVEC) => self.as_matvec(2 * FEW_ROWS)?.program(method, limits),
            Engine::Kernel(HOPPER) => Hopper::of(self, method, limits).map(|hopper| hopper.program()),
            Engine::Kernel(GROUPED) => Grouped::of(self, method, limits).map(|grouped| grouped.program()),
            Engine::Kernel(_) if !self.suits_tiles() => None,
            Engine::Kernel(_) => Tiled::of(self, method, limits).map(|tiled| tiled.program()),
            _ => library::program(self, method, limits),
        }
    }

    fn describe(&self, method: Method, limits: &Limits) -> String {
        let name = match method.engine {
            Engine::Kernel(MATVEC) => self.as_matvec(usize::MAX).map(|matvec| matvec.describe(method, limits)),
            Engine::Kernel(HOPPER) => Hopper::of(self, method, limits).map(|hopper| hopper.name()),
            Engine::Kernel(GROUPED) => Grouped::of(self, method, limits).map(|grouped| grouped.name()),
            Engine::Kernel(_) => Tiled::of(self, method, limits).map(|tiled| tiled.name()),
            _ => Some(library::name(method)),
        };
        name.unwrap_or_default()
    }

    fn launch(&self, method: Method, limits: &Limits, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        let launch = match method.engine {
            Engine::Kernel(MATVEC) => {
                self.as_matvec(usize::MAX).map(|matvec| matvec.launch(method, limits, kernel, operands))
            }
            Engine::Kernel(HOPPER) => Hopper::of(self, method, limits).map(|hopper| hopper.launch(kernel, operands)),
            Engine::Kernel(GROUPED) => {
                Grouped::of(self, method, limits).map(|grouped| grouped.launch(kernel, operands))
            }
            Engine::Kernel(_) => Tiled::of(self, method, limits).map(|tiled| tiled.launch(kernel, operands)),
            _ => None,
        };
        launch.ok_or_else(no_such_method)?
    }

    fn as_product(&self) -> Option<&Product> {
        Some(self)
    }
}
