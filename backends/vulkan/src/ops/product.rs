//! Launches `shaders/product_*.comp`: `activation(a * transpose(b) + bias + residual)`.

use abreast_graph::ops::Unary;

use super::{Limits, Method, Problem, VECTOR, roughly, with_subgroup_matrices};
use crate::api::Matrices;
use crate::program::{Program, Shader};

const fn subgroups(tile: [usize; 3], warps: [usize; 3], stages: usize) -> Method {
    Method::Subgroup { tile, warps, stages }
}

const fn workgroup(tile: [usize; 3], threads: usize, steps: usize) -> Method {
    Method::Workgroup { tile, threads, steps }
}

/// What an untuned product runs by: the first of these that gives every multiprocessor a tile.
const USUAL: [Method; 3] = [
    subgroups([128, 128, 32], [2, 2, 1], 2),
    subgroups([64, 64, 64], [2, 2, 1], 1),
    subgroups([32, 32, 128], [1, 1, 4], 1),
];

const OTHERS: &[Method] = &[
    subgroups([128, 256, 32], [2, 4, 1], 1),
    subgroups([256, 128, 32], [4, 2, 1], 1),
    subgroups([192, 128, 64], [4, 2, 1], 1),
    subgroups([128, 128, 64], [2, 2, 1], 1),
    subgroups([128, 128, 32], [2, 4, 1], 2),
    subgroups([128, 128, 64], [2, 4, 1], 1),
    subgroups([256, 64, 32], [4, 1, 1], 1),
    subgroups([128, 64, 32], [2, 2, 1], 2),
    subgroups([128, 64, 64], [2, 2, 1], 1),
    subgroups([64, 128, 64], [1, 4, 1], 1),
    subgroups([64, 64, 64], [2, 2, 1], 2),
    subgroups([64, 64, 128], [2, 2, 2], 1),
    subgroups([64, 32, 128], [2, 1, 4], 1),
    subgroups([32, 64, 128], [1, 2, 4], 1),
    subgroups([32, 32, 64], [2, 2, 1], 2),
    subgroups([32, 32, 256], [1, 1, 8], 1),
    subgroups([16, 32, 256], [1, 1, 8], 1),
    subgroups([16, 16, 512], [1, 1, 8], 1),
    workgroup([128, 256, 64], 256, 1),
    workgroup([128, 256, 64], 256, 2),
    workgroup([128, 256, 64], 256, 6),
    workgroup([128, 256, 32], 256, 4),
    workgroup([256, 128, 64], 256, 2),
    workgroup([128, 128, 64], 256, 1),
    workgroup([128, 128, 64], 256, 2),
    workgroup([128, 128, 64], 128, 2),
    workgroup([128, 128, 32], 128, 4),
    workgroup([128, 64, 64], 128, 1),
    workgroup([64, 64, 64], 128, 2),
    workgroup([32, 32, 128], 128, 3),
];

/// A batch of matrices whose rows are contiguous. Everything counts elements.
#[derive(Clone, Copy, Debug, Default)]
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

/// A function of `product.glsl`, and its `alpha` and `beta`.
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
    /// M, N and K. The last is whole vectors, as are the starts and strides of `a` and `b`.
    pub extents: [usize; 3],
    pub a: Rows,
    pub b: Rows,
    pub result: Rows,
    pub bias: Option<Rows>,
    /// Where it starts. Its strides are the result's.
    pub residual: Option<usize>,
    pub activation: Activation,
    pub windows: Option<Windows>,
}

impl Product {
    /// Whether the epilogue can move whole vectors.
    fn has_whole_vectors(&self) -> bool {
        let tensors = [self.result].into_iter().chain(self.bias).flat_map(|rows| [rows.start, rows.row, rows.batch]);
        tensors.chain(self.residual).chain([self.extents[1]]).all(|elements| elements.is_multiple_of(VECTOR))
    }

    fn shared_vectors(method: Method, matrices: &Matrices) -> usize {
        let Method::Subgroup { tile: [m, n, k], warps, stages } = method else { return 0 };
        let operands = stages * (m + n) * (k / VECTOR + 1);
        operands.max(warps[2] * warps[0] * matrices.subgroup_shape[0] * (n / 4 + 1))
    }

    fn is_possible(&self, method: Method, limits: &Limits, matrices: &Matrices) -> bool {
        let ([m, n, k], tile, threads) = (self.extents, method.tile(), method.threads(matrices));
        let suits = match method {
            Method::Subgroup { .. } => threads.is_multiple_of(tile[1].max(tile[2]) / VECTOR),
            Method::Workgroup { steps, .. } => {
                matrices.has_workgroup_shape(threads, tile)
                    && self.windows.is_none()
                    && self.has_whole_vectors()
                    && m >= tile[0]
                    && n >= tile[1]
                    && k.is_multiple_of(tile[2] * steps)
            }
        };
        suits && limits.allows(threads, Self::shared_vectors(method, matrices), self.groups(method))
    }

    fn tiles(&self, method: Method) -> usize {
        self.groups(method).iter().product()
    }

    /// Whether a method could win: its tiles are neither mostly empty, nor far too few or too many for the device.
    fn is_worth_timing(&self, method: Method, limits: &Limits) -> bool {
        let (tile, tiles) = (method.tile(), self.tiles(method));
        let area = tile[0] * tile[1];
        (0..3).all(|axis| tile[axis] <= 64 || tile[axis] < 2 * self.extents[axis])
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
        let program = match method {
            Method::Subgroup { warps, stages, .. } => {
                with_subgroup_matrices(Program::new(Shader::ProductSubgroup, threads), limits, shared_vectors)
                    .define(["WARPS_M", "WARPS_N", "SLICES"], warps)
                    .define(["STAGES", "WHOLE_VECTORS"], [stages, self.has_whole_vectors().into()])
            }
            Method::Workgroup { steps, .. } => {
                Program::new(Shader::ProductWorkgroup, threads).define(["STEPS"], [steps])
            }
        };
        let parts = [self.windows.is_some(), self.bias.is_some(), self.residual.is_some()];
        program
            .define(["TILE_M", "TILE_N", "TILE_K"], method.tile())
            .define(["WINDOWS", "BIAS", "RESIDUAL"], parts)
            .activated_by(self.activation.0)
    }

    fn groups(&self, method: Method) -> [usize; 3] {
        let ([m, n, _], tile) = (self.extents, method.tile());
        [n.div_ceil(tile[1]), m.div_ceil(tile[0]), self.batch]
    }

    fn parameters(&self) -> Vec<u32> {
        let bias = self.bias.unwrap_or_default();
        let mut words = self.extents.to_vec();
        words.extend([self.a, self.b, self.result].iter().flat_map(|rows| [rows.start, rows.row, rows.batch]));
        words.extend([bias.start, bias.batch, self.residual.unwrap_or(0)]);
        words.extend(self.activation.1.map(|constant| constant.to_bits() as usize));
        if let Some(Windows { channels, taps, input, output, strides, dilations, pads }) = self.windows {
            words.extend([channels, reciprocal(channels), taps[1], reciprocal(taps[1])]);
            words.extend([input, output, strides, dilations, pads].as_flattened());
        }
        words.into_iter().map(|word| word as u32).collect()
    }
}
