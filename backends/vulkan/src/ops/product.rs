//! Launches `shaders/product.comp`: `activation(a * transpose(b) + bias + residual)`.

use abreast_graph::ops::Unary;

use super::{Limits, Method, Problem, VECTOR, roughly, with_subgroup_matrices};
use crate::api::Matrices;
use crate::program::{Program, Shader};

const fn tiling(tile: [usize; 3], warps: [usize; 3], stages: usize, ahead: usize) -> Method {
    Method::Subgroup { tile, warps, stages, ahead }
}

/// What an untuned product runs by: the first of these that gives every multiprocessor a tile.
const USUAL: [Method; 3] = [
    tiling([128, 128, 64], [2, 2, 1], 1, 1),
    tiling([64, 64, 64], [2, 2, 1], 1, 1),
    tiling([32, 32, 128], [1, 1, 4], 1, 1),
];

const OTHERS: &[Method] = &[
    tiling([192, 128, 64], [4, 2, 1], 1, 1),
    tiling([160, 128, 32], [2, 2, 1], 2, 1),
    tiling([128, 128, 32], [2, 2, 1], 2, 1),
    tiling([96, 128, 64], [2, 2, 1], 1, 1),
    tiling([128, 64, 32], [2, 2, 1], 2, 1),
    tiling([128, 64, 64], [2, 2, 1], 1, 1),
    tiling([128, 64, 64], [2, 2, 1], 1, 2),
    tiling([64, 64, 64], [2, 2, 1], 2, 1),
    tiling([64, 64, 64], [2, 2, 1], 2, 3),
    tiling([64, 64, 128], [2, 2, 2], 1, 1),
    tiling([64, 32, 128], [2, 1, 4], 1, 1),
    tiling([64, 32, 128], [2, 1, 4], 1, 3),
    tiling([32, 64, 128], [1, 2, 4], 1, 1),
    tiling([32, 32, 64], [2, 2, 1], 2, 1),
    tiling([32, 32, 128], [1, 1, 4], 2, 3),
    tiling([32, 32, 256], [1, 1, 8], 1, 1),
    tiling([32, 32, 256], [1, 1, 8], 1, 3),
    tiling([16, 32, 256], [1, 1, 8], 1, 1),
    tiling([16, 32, 256], [1, 1, 8], 1, 3),
    tiling([16, 16, 512], [1, 1, 8], 1, 1),
    tiling([16, 16, 256], [1, 1, 8], 2, 3),
];

/// The channels of a pixel that is half a vector, as a colour image's is. Two taps then share each vector.
pub(crate) const NARROW_PIXEL: usize = VECTOR / 2;

/// A batch of matrices whose rows are contiguous. Everything counts elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rows {
    pub start: usize,
    pub row: usize,
    pub batch: usize,
}

/// The windows of a channels-last image, as the rows of `a`, whose own row stride is then a pixel's.
/// Pairs are for the height and the width.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Windows {
    pub channels: usize,
    pub taps: [usize; 2],
    pub input: [usize; 2],
    pub output: [usize; 2],
    pub strides: [usize; 2],
    pub dilations: [usize; 2],
    pub pads: [usize; 2],
}

/// A function of `activation.glsl`, and its `alpha` and `beta`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Activation(&'static str, [f32; 2]);

impl Activation {
    /// `None` if the shaders lack it.
    pub fn of(unary: Option<Unary>) -> Option<Self> {
        let plain = |name| Self(name, [0.0; 2]);
        Some(match unary {
            None => plain("identity"),
            Some(Unary::Relu) => plain("relu"),
            Some(Unary::Sigmoid) => plain("sigmoid"),
            Some(Unary::Silu) => plain("silu"),
            Some(Unary::Gelu) => plain("gelu"),
            Some(Unary::GeluTanh) => plain("gelu_tanh"),
            Some(Unary::LeakyRelu { alpha }) => Self("leaky_relu", [alpha, 0.0]),
            Some(Unary::Clip { min, max }) => Self("clip", [min, max]),
            Some(Unary::HardSigmoid { alpha, beta }) => Self("hard_sigmoid", [alpha, beta]),
            Some(Unary::HardSwish) => Self("hard_swish", [1.0 / 6.0, 0.5]),
            Some(_) => return None,
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Product {
    pub batch: usize,
    /// M, N and K. The last is whole vectors, as are the starts and strides of `a` and `b`; with
    /// narrow pixels, K and the strides of `a` are whole pixels.
    pub extents: [usize; 3],
    pub a: Rows,
    pub b: Rows,
    pub result: Rows,
    /// Where it starts. Each group of a convolution has its own.
    pub bias: Option<usize>,
    /// Where it starts. Its strides are the result's.
    pub residual: Option<usize>,
    pub activation: Activation,
    pub windows: Option<Windows>,
}

impl Product {
    /// Whether the epilogue can move whole vectors.
    fn has_whole_vectors(&self) -> bool {
        let Rows { start, row, batch } = self.result;
        let mut offsets = [start, row, batch, self.extents[1]].into_iter().chain(self.bias).chain(self.residual);
        offsets.all(|elements| elements.is_multiple_of(VECTOR))
    }

    fn shared_vectors(method: Method, matrices: &Matrices) -> usize {
        let Method::Subgroup { tile: [m, n, k], warps, stages, .. } = method else { return 0 };
        let operands = stages * (m + n) * (k / VECTOR + 1);
        operands.max(warps[2] * warps[0] * matrices.subgroup_shape[0] * (n / 4 + 1))
    }

    fn is_possible(&self, method: Method, limits: &Limits, matrices: &Matrices) -> bool {
        let ([_, columns, depth], threads) = (method.tile(), method.threads(matrices));
        threads.is_multiple_of(columns.max(depth) / VECTOR)
            && limits.allows(threads, Self::shared_vectors(method, matrices), self.groups(method))
    }

    /// The columns of the operands that are on their way at once.
    fn depth_in_flight(method: Method) -> usize {
        method.tile()[2] * if let Method::Subgroup { ahead, .. } = method { ahead } else { 1 }
    }

    fn tiles(&self, method: Method) -> usize {
        self.groups(method).iter().product()
    }

    /// Whether a method could win: its tiles are neither mostly empty, nor far too few or too many for the device.
    fn is_worth_timing(&self, method: Method, limits: &Limits) -> bool {
        let (tile, tiles) = (method.tile(), self.tiles(method));
        let area = tile[0] * tile[1];
        let reach = [tile[0], tile[1], Self::depth_in_flight(method)];
        (0..3).all(|axis| reach[axis] <= 64 || reach[axis] < 2 * self.extents[axis])
            && (tiles * 4 >= limits.compute_units || area <= 32 * 32)
            && (tiles <= limits.compute_units * 8 || area >= 64 * 64)
    }
}

/// `r` such that `n / divisor == 2 * n * r >> 32` while `n * divisor < 2^31`.
fn reciprocal(divisor: usize) -> usize {
    (1usize << 31).div_ceil(divisor)
}

impl Problem for Product {
    fn kind(&self) -> String {
        let [m, n, k] = self.extents;
        let windows = self.windows.map(|Windows { taps, strides, .. }| format!(" of windows {taps:?} at {strides:?}"));
        let parts = [
            (self.bias.is_some(), " + bias"),
            (self.residual.is_some(), " + residual"),
            (!self.has_whole_vectors(), ", ragged"),
        ];
        let parts: String = parts.into_iter().filter_map(|(present, part)| present.then_some(part)).collect();
        format!("{} {}x{}x{n}x{k}{}{parts}", self.activation.0, self.batch, roughly(m), windows.unwrap_or_default())
    }

    fn methods(&self, limits: &Limits) -> Vec<Method> {
        let Some(matrices) = &limits.matrices else { return Vec::new() };
        let is_possible = |method: &Method| self.is_possible(*method, limits, matrices);
        let usual = USUAL.into_iter().filter(is_possible);
        let fills =
            |method: &Method| self.tiles(*method) >= limits.compute_units && method.tile()[1] < 2 * self.extents[1];
        let Some(first) = usual.clone().find(fills).or(usual.clone().next_back()) else { return Vec::new() };
        let others = usual.chain(OTHERS.iter().copied().filter(is_possible));
        [first]
            .into_iter()
            .chain(others.filter(|&other| other != first && self.is_worth_timing(other, limits)))
            .collect()
    }

    fn program(&self, method: Method, limits: &Limits) -> Program {
        let (threads, shared_vectors) =
            limits.matrices.as_ref().map_or((0, 0), |each| (method.threads(each), Self::shared_vectors(method, each)));
        let (warps, stages) = match method {
            Method::Subgroup { warps, stages, .. } => (warps, stages),
            Method::Workgroup { .. } => ([1; 3], 1),
        };
        let in_flight = Self::depth_in_flight(method);
        let wholes = [self.has_whole_vectors(), self.extents[2].is_multiple_of(in_flight)];
        let parts = [self.windows.is_some(), self.bias.is_some(), self.residual.is_some()];
        let is_narrow = self.windows.is_some_and(|windows| windows.channels == NARROW_PIXEL);
        with_subgroup_matrices(Program::new(Shader::Product, threads), limits, shared_vectors)
            .define(["TILE_M", "TILE_N", "TILE_K"], method.tile())
            .define(["WARPS_M", "WARPS_N", "SLICES"], warps)
            .define(["STAGES", "AHEAD"], [stages, in_flight / method.tile()[2]])
            .define(["WHOLE_VECTORS", "WHOLE_DEPTH"], wholes)
            .define(["WINDOWS", "BIAS", "RESIDUAL"], parts)
            .define(["A_PARTS"], [1 + usize::from(is_narrow)])
            .activated_by(self.activation.0)
    }

    fn groups(&self, method: Method) -> [usize; 3] {
        let ([m, n, _], tile) = (self.extents, method.tile());
        [n.div_ceil(tile[1]), m.div_ceil(tile[0]), self.batch]
    }

    fn parameters(&self, addresses: [u64; 2]) -> Vec<u32> {
        let Self { a, b, result, .. } = self;
        let starts = [addresses[0] + 2 * a.start as u64, addresses[1] + 2 * b.start as u64];
        let mut words = self.extents.to_vec();
        words.extend([a.row, a.batch, b.row, b.batch, result.start, result.row, result.batch]);
        words.extend([self.bias, self.residual].map(Option::unwrap_or_default));
        words.extend(self.activation.1.map(|constant| constant.to_bits() as usize));
        if let Some(Windows { channels, taps, input, output, strides, dilations, pads }) = self.windows {
            words.extend([channels, reciprocal(channels), taps[1], reciprocal(taps[1])]);
            words.extend([input, output, strides, dilations, pads].as_flattened());
        }
        bytemuck::cast_slice(&starts).iter().copied().chain(words.into_iter().map(|word| word as u32)).collect()
    }
}
