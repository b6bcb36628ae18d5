//! Launches `shaders/product.comp`: `activation(a * transpose(b) + bias + residual)`.

use abreast_graph::ops::Unary;
use abreast_kernels::{Method, Problem, Program};

use super::quantized::Quantized;
use super::{Limits, Operator, Tiling, VECTOR, with_subgroup_matrices};
use crate::api::Matrices;
use crate::program;

const fn tiling(tile: [usize; 3], warps: [usize; 3], stages: usize, ahead: usize) -> Tiling {
    Tiling::Subgroup { tile, warps, stages, ahead }
}

/// An untuned product runs by the first of this many tilings that gives every multiprocessor a tile.
const USUAL: usize = 3;

/// The most rows that any device's matrix has.
const MATRIX_ROWS: usize = 16;

const TILINGS: &[Tiling] = &[
    tiling([128, 128, 64], [2, 2, 1], 1, 1),
    tiling([64, 64, 64], [2, 2, 1], 1, 1),
    tiling([32, 32, 128], [1, 1, 4], 1, 1),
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

/// The registers that a thread fills with sums, and with the operands of the steps ahead.
fn registers(tiling: Tiling, matrices: &Matrices) -> usize {
    let [m, n, _] = tiling.tile();
    let slices = if let Tiling::Subgroup { warps, .. } = tiling { warps[2] } else { 1 };
    (m * n * slices + (m + n) * Product::depth_in_flight(tiling) / 2).div_ceil(tiling.threads(matrices))
}

/// One of [`TILINGS`], with more subgroups along its rows if a thread would otherwise spill registers.
/// `None` if it has too few rows for that.
fn fitted(position: usize, matrices: &Matrices) -> Option<Tiling> {
    let Tiling::Subgroup { tile, warps: [m, n, k], stages, ahead } = *TILINGS.get(position)? else { return None };
    let shares = [m, 2 * m, 4 * m].into_iter().filter(|&m| tile[0].is_multiple_of(m * MATRIX_ROWS));
    let mut tilings = shares.map(|m| tiling(tile, [m, n, k], stages, ahead));
    tilings.find(|&tiling| registers(tiling, matrices) <= matrices.spare_registers)
}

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
    /// See [`Task::GatedMatMul`](abreast_kernels::Task::GatedMatMul). N counts both the gates and the values.
    pub is_gated: bool,
    pub windows: Option<Windows>,
    /// Present if the operands are codes, with the code of the padding.
    pub quantized: Option<(Quantized, u8)>,
}

impl Product {
    /// Whether the epilogue can move whole vectors.
    fn has_whole_vectors(&self) -> bool {
        let Rows { start, row, batch } = self.result;
        let mut offsets = [start, row, batch, self.extents[1]].into_iter().chain(self.bias).chain(self.residual);
        offsets.all(|elements| elements.is_multiple_of(VECTOR))
    }

    /// The M, N and K of a subgroup's matrices.
    fn matrix_shape(&self, matrices: &Matrices) -> [usize; 3] {
        let of_codes = matrices.integer_shape.filter(|_| self.quantized.is_some());
        of_codes.map_or(matrices.subgroup_shape, |[m, n, k]| [m, n, k / 2])
    }

    fn shared_vectors(&self, tiling: Tiling, matrices: &Matrices) -> usize {
        let Tiling::Subgroup { tile: [m, n, k], warps, stages, .. } = tiling else { return 0 };
        let operands = stages * (m + n) * (k / VECTOR + 1);
        operands.max(warps[2] * warps[0] * self.matrix_shape(matrices)[0] * (n / 4 + 1))
    }

    /// Those of the first `count` tilings that the device can run, with their positions.
    fn possible_tilings(&self, count: usize, limits: &Limits) -> Vec<(usize, Tiling)> {
        let Some(matrices) = &limits.matrices else { return Vec::new() };
        let tilings = (0..count).filter_map(|position| Some((position, fitted(position, matrices)?)));
        tilings.filter(|&(_, tiling)| self.is_possible(tiling, limits, matrices)).collect()
    }

    fn is_possible(&self, tiling: Tiling, limits: &Limits, matrices: &Matrices) -> bool {
        let ([_, columns, depth], threads) = (tiling.tile(), tiling.threads(matrices));
        threads.is_multiple_of(columns.max(depth) / VECTOR)
            && limits.allows(threads, self.shared_vectors(tiling, matrices), self.groups(tiling))
    }

    /// The columns of the operands that are on their way at once.
    fn depth_in_flight(tiling: Tiling) -> usize {
        tiling.tile()[2] * if let Tiling::Subgroup { ahead, .. } = tiling { ahead } else { 1 }
    }

    fn tiles(&self, tiling: Tiling) -> usize {
        self.groups(tiling).iter().product()
    }

    /// Whether a tiling could win: its tiles are neither mostly empty, nor far too few or too many for the device.
    fn is_worth_timing(&self, tiling: Tiling, limits: &Limits) -> bool {
        let (tile, tiles) = (tiling.tile(), self.tiles(tiling));
        let area = tile[0] * tile[1];
        let reach = [tile[0], tile[1], Self::depth_in_flight(tiling)];
        (0..3).all(|axis| reach[axis] <= 64 || reach[axis] < 2 * self.extents[axis])
            && (tiles * 4 >= limits.compute_units || area <= 32 * 32)
            && (tiles <= limits.compute_units * 8 || area >= 64 * 64)
    }
}

/// `r` such that `n / divisor == 2 * n * r >> 32` while `n * divisor < 2^31`.
fn reciprocal(divisor: usize) -> usize {
    (1usize << 31).div_ceil(divisor)
}

impl Operator for Product {
    fn problem(&self) -> Problem {
        let (batch, [m, n, k]) = (self.batch, self.extents);
        let windows = self.windows.map(|Windows { taps, strides, .. }| (taps, strides));
        let parts = [self.bias.is_some(), self.residual.is_some(), self.has_whole_vectors(), self.is_gated];
        let kind = ("product", self.activation.0, windows, parts, self.quantized.map(|(quantized, _)| quantized));
        // A batch of products, unless it is a convolution's groups, has no weights. So any of its extents may vary.
        let problem = match batch > 1 && windows.is_none() {
            true => Problem::new(kind).sizes([(batch * m, 16), (n, 16), (k, 16)]),
            false => Problem::new((kind, batch, n, k)).sizes([(m, 16)]),
        };
        problem.work([batch, m, n, k])
    }

    fn usual_methods(&self, limits: &Limits) -> Vec<Method> {
        let possible = self.possible_tilings(USUAL, limits);
        let fills = |&(_, tiling): &(usize, Tiling)| {
            self.tiles(tiling) >= limits.compute_units && tiling.tile()[1] < 2 * self.extents[1]
        };
        let first = possible.iter().position(fills).unwrap_or(possible.len().saturating_sub(1));
        possible[first..].iter().map(|&(position, _)| Method::of_kernel(0, [position])).collect()
    }

    fn candidates(&self, limits: &Limits) -> Vec<Method> {
        let mut possible = self.possible_tilings(TILINGS.len(), limits);
        possible.retain(|&(_, tiling)| self.is_worth_timing(tiling, limits));
        possible.into_iter().map(|(position, _)| Method::of_kernel(0, [position])).collect()
    }

    fn tiling(&self, method: Method, limits: &Limits) -> Option<Tiling> {
        fitted(method.parameters[0].into(), limits.matrices.as_ref()?)
    }

    fn program(&self, method: Method, limits: &Limits) -> Option<Program> {
        let (tiling, matrices) = (self.tiling(method, limits)?, limits.matrices.as_ref()?);
        let is_usual = usize::from(method.parameters[0]) < USUAL;
        if !self.is_possible(tiling, limits, matrices) || !(is_usual || self.is_worth_timing(tiling, limits)) {
            return None;
        }
        let (warps, stages) = match tiling {
            Tiling::Subgroup { warps, stages, .. } => (warps, stages),
            Tiling::Workgroup { .. } => ([1; 3], 1),
        };
        let in_flight = Self::depth_in_flight(tiling);
        let wholes = [self.has_whole_vectors(), self.extents[2].is_multiple_of(in_flight)];
        let parts = [self.windows.is_some(), self.bias.is_some(), self.residual.is_some()];
        let is_narrow = self.windows.is_some_and(|windows| windows.channels == NARROW_PIXEL);
        let program = match self.quantized {
            Some((quantized, _)) => quantized.specialise(Program::new(&program::QUANTIZED_PRODUCT)),
            None => Program::new(&program::PRODUCT),
        };
        let program = program.define("QUANTIZED", self.quantized.is_some()).define("THREADS", tiling.threads(matrices));
        let program = with_subgroup_matrices(
            program,
            matrices,
            self.matrix_shape(matrices),
            self.shared_vectors(tiling, matrices),
        )
        .define_all(["TILE_M", "TILE_N", "TILE_K"], tiling.tile())
        .define_all(["WARPS_M", "WARPS_N", "SLICES"], warps)
        .define_all(["STAGES", "AHEAD"], [stages, in_flight / tiling.tile()[2]])
        .define_all(["WHOLE_VECTORS", "WHOLE_DEPTH"], wholes)
        .define_all(["WINDOWS", "BIAS", "RESIDUAL"], parts)
        .define("GATED", self.is_gated)
        .define("A_PARTS", 1 + usize::from(is_narrow))
        .define("ACTIVATION", self.activation.0);
        Some(program)
    }

    fn groups(&self, tiling: Tiling) -> [usize; 3] {
        let ([m, n, _], tile) = (self.extents, tiling.tile());
        [n.div_ceil(tile[1]), m.div_ceil(tile[0]), self.batch]
    }

    fn parameters(&self, addresses: [u64; 2]) -> Vec<u32> {
        let Self { a, b, result, .. } = self;
        let starts = [addresses[0] + 2 * a.start as u64, addresses[1] + 2 * b.start as u64];
        let mut words = Vec::with_capacity(32);
        words.extend(self.extents);
        let batch_or_padding = self.quantized.map_or(b.batch, |(_, code)| u32::from_le_bytes([code; 4]) as usize);
        words.extend([a.row, a.batch, b.row, batch_or_padding, result.start, result.row, result.batch]);
        words.extend([self.bias, self.residual].map(Option::unwrap_or_default));
        words.extend(self.activation.1.map(|constant| constant.to_bits() as usize));
        if let Some(Windows { channels, taps, input, output, strides, dilations, pads }) = self.windows {
            words.extend([channels, reciprocal(channels), taps[1], reciprocal(taps[1])]);
            words.extend([input, output, strides, dilations, pads].as_flattened());
        }
        bytemuck::cast_slice(&starts).iter().copied().chain(words.into_iter().map(|word| word as u32)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::tests::limits;

    #[test]
    fn only_a_device_with_fewer_spare_registers_gets_more_subgroups() {
        let tight = limits(32, [16; 3], 64 << 10).matrices.unwrap();
        assert_eq!(fitted(0, &tight), Some(tiling([128, 128, 64], [4, 2, 1], 1, 1)));
        let roomy = Matrices { spare_registers: 200, ..tight };
        assert!(TILINGS.iter().enumerate().all(|(position, &tiling)| fitted(position, &roomy) == Some(tiling)));
    }
}
