//! Sources that between them use every part of every portable kernel, for testing a compiler without a device.

use abreast_graph::ops::{self, Binary, Combine, PadMode, PoolKind, Reduction, Unary, Window};
use abreast_graph::{Builder, DataType, Op, Result, TensorType, ValueId};
use abreast_kernels::{Dialect, Source, Target};

use super::recorder::{large_gpu, sources_of};

use DataType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8, U32, U64};

#[rustfmt::skip]
const UNARIES: [Unary; 36] = {
    use Unary::*;
    [
        Abs, Neg, Sign, Ceil, Floor, Round, Sqrt, Reciprocal, Exp, Log, Erf, Sin, Cos, Tan, Asin, Acos, Atan,
        Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Sigmoid, Relu, Softplus, Gelu, GeluTanh, Silu, HardSwish,
        HardSigmoid { alpha: 0.2, beta: 0.5 }, LeakyRelu { alpha: 0.1 }, Elu { alpha: 1.0 },
        Clip { min: 0.0, max: 6.0 }, Not, IsNan,
    ]
};

#[rustfmt::skip]
const BINARIES: [Binary; 19] = {
    use Binary::*;
    [
        Add, Sub, Mul, Div, Mod, Rem, Pow, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight,
        Equal, Less, LessOrEqual, Greater, GreaterOrEqual,
    ]
};

/// Representative kernels: those of a large GPU, and a CPU's own.
pub fn sample_sources(dialect: Dialect) -> Vec<Source> {
    sources_for(&large_gpu(dialect))
}

/// The same for another GPU, which has every type but perhaps `f64`.
pub fn sources_for(target: &Target) -> Vec<Source> {
    let sources = |target: Target, build: &dyn Fn(&mut Samples) -> Result<()>| {
        let mut samples = Samples { builder: Builder::new(), outputs: Vec::new() };
        let graph = build(&mut samples).and_then(|()| samples.builder.finish(&samples.outputs)).expect("valid samples");
        sources_of(&graph, target).expect("supported samples")
    };
    let for_gpu = sources(target.clone(), &|samples| {
        samples.elementwise(target.f64)?;
        samples.movement()?;
        samples.rows()?;
        samples.decoder()?;
        samples.signals()?;
        samples.regions()?;
        samples.products()
    });
    let for_cpu = sources(Target { cpu: true, ..target.clone() }, &|samples| {
        samples.add(ops::MatMul::default(), &[(F32, &[32, 32]), (F32, &[32, 32])])?;
        samples.add(ops::Attention { scale: 1.0, zero_nan_rows: false }, &[(F32, &[1, 1, 1, 1][..]); 4])
    });
    [for_gpu, for_cpu].concat()
}

struct Samples {
    builder: Builder,
    outputs: Vec<ValueId>,
}

impl Samples {
    fn input(&mut self, dtype: DataType, shape: &[usize]) -> Result<ValueId> {
        self.builder.input(TensorType::new(dtype, shape))
    }

    fn add(&mut self, op: impl Into<Op>, operands: &[(DataType, &[usize])]) -> Result<()> {
        let inputs = operands.iter().map(|(dtype, shape)| self.input(*dtype, shape)).collect::<Result<Vec<_>>>()?;
        self.outputs.push(self.builder.add(op, &inputs)?);
        Ok(())
    }

    /// For each type, one long chain of every function that it has. Then every conversion.
    fn elementwise(&mut self, has_f64: bool) -> Result<()> {
        let doubles = has_f64.then_some(F64);
        for dtype in [F16, I8, I64, U8, U64, Bool].into_iter().chain(doubles) {
            let (mut x, y) = (self.input(dtype, &[64, 64])?, self.input(dtype, &[64])?);
            let unaries = UNARIES.map(|unary| (Op::from(unary), 1));
            let binaries = BINARIES.map(|binary| (Op::from(binary), 2));
            for (op, operands) in unaries.into_iter().chain(binaries) {
                if let Ok(result) = self.builder.add(op, &[x, y][..operands]) {
                    x = self.builder.cast(result, dtype)?;
                }
            }
            self.outputs.push(x);
        }
        let mut x = self.input(BF16, &[7])?;
        let narrow = [DataType::I4, DataType::F8E4M3, DataType::F8E5M2, DataType::F8E5M2Fnuz, DataType::F4E2M1];
        for to in [I32, F32, U32, F16, I64, Bool, U64, F32].into_iter().chain(doubles).chain([BF16]).chain(narrow) {
            x = self.builder.add(ops::Cast { to, saturate: true }, &[x])?;
        }
        self.outputs.push(x);
        Ok(())
    }

    fn movement(&mut self) -> Result<()> {
        self.add(ops::Transpose { perm: vec![0, 2, 1] }, &[(F16, &[2, 70, 50])])?;
        self.add(ops::Concat { axis: 1 }, &[(F32, &[512, 8]), (F32, &[512, 3]), (F32, &[512, 5])])?;
        self.add(ops::Where, &[(Bool, &[4096]), (DataType::I16, &[4096]), (DataType::I16, &[])])?;
        for mode in [PadMode::Reflect, PadMode::Edge, PadMode::Wrap] {
            self.add(ops::Pad { mode, before: vec![1, 2], after: vec![0, 3] }, &[(F32, &[5, 5]), (F32, &[])])?;
        }
        let pixels = self.input(F16, &[64, 1, 64])?;
        let repeated = self.builder.expand(pixels, &[64, 3, 64])?;
        self.outputs.push(self.builder.reshape(repeated, &[192, 64])?);
        self.add(ops::Gather { axis: 0 }, &[(F16, &[100, 64]), (I64, &[128])])?;
        self.add(ops::ScatterElements { axis: 0, combine: Combine::Add }, &[(F32, &[9]), (I32, &[4]), (F32, &[4])])?;
        self.add(ops::ScatterNd { combine: Combine::Max }, &[(F16, &[9, 2]), (I64, &[2000, 1]), (F16, &[2000, 2])])?;
        self.add(ops::ScatterNd { combine: Combine::Replace }, &[(U8, &[9, 2]), (I64, &[40, 1]), (U8, &[40, 2])])
    }

    fn rows(&mut self) -> Result<()> {
        self.add(ops::Reduce { kind: Reduction::Mean, axes: vec![1] }, &[(F16, &[2, 1 << 20])])?;
        self.add(ops::Reduce { kind: Reduction::Max, axes: vec![0] }, &[(I64, &[100, 64])])?;
        self.add(ops::ArgReduce { axis: 1, greatest: true, last: false }, &[(F32, &[2, 1000])])?;
        self.add(ops::TopK { axis: 1, count: 5, greatest: true }, &[(I32, &[2, 50])])?;
        self.add(ops::Cumulative { axis: 1, product: false, exclusive: true, reverse: true }, &[(F32, &[2, 1000])])?;
        self.add(ops::Softmax { axis: 1, log: false }, &[(F32, &[9, 197])])?;
        self.add(ops::Softmax { axis: 1, log: true }, &[(F32, &[2, 50_000])])?;
        for rms in [false, true] {
            self.add(ops::LayerNorm { axis: 1, epsilon: 1e-5, rms }, &[(F16, &[128, 768]), (F16, &[768])])?;
        }
        self.add(ops::GroupNorm { groups: 2, epsilon: 1e-5 }, &[(F16, &[1, 4, 64, 64]), (F16, &[4]), (F16, &[4])])?;
        let (heads, mask): (&[usize], &[usize]) = (&[1, 256, 2, 8], &[1, 1, 256, 256]);
        let attention = ops::Attention { scale: 1.0, zero_nan_rows: false };
        self.add(attention, &[(F16, heads), (F16, heads), (F16, heads), (F16, mask)])?;
        let window = Window { pads_before: vec![1, 1], ..Window::new(&[3, 3]) };
        let average = PoolKind::Average { count_padding: false };
        self.add(ops::Pool { kind: average, window: window.clone(), ceil: true }, &[(F16, &[1, 8, 9, 9])])?;
        self.add(ops::Pool { kind: PoolKind::MaxIndex, window, ceil: false }, &[(F32, &[1, 8, 9, 9])])
    }

    fn decoder(&mut self) -> Result<()> {
        let packing = Some(ops::Packing { bits: 4, length: 256 });
        let scheme = ops::Scheme { blocks: Some(ops::Blocks { axis: 1, size: 32 }), packing };
        for rows in [1, 100] {
            let operands = [self.input(F16, &[rows, 256])?, self.input(F16, &[256])?];
            let x = self.builder.add(ops::LayerNorm { axis: 1, epsilon: 1e-5, rms: true }, &operands)?;
            let mut product = || {
                let operands = [x, self.input(U8, &[64, 128])?, self.input(F16, &[64, 8])?, self.input(U8, &[64, 8])?];
                self.builder.add(ops::DequantizeMatMul { scheme, allows_8_bit_activations: false }, &operands)
            };
            let (gate, up) = (product()?, product()?);
            let gate = self.builder.add(Unary::Silu, &[gate])?;
            self.outputs.push(self.builder.add(Binary::Mul, &[gate, up])?);
        }
        let (token, cache): (&[usize], &[usize]) = (&[2, 1, 2, 64], &[2, 500, 2, 64]);
        self.add(ops::CacheAppend { axis: 1, wraps: false }, &[(F16, cache), (F16, token), (I64, &[2])])?;
        let causal = ops::MaskedAttention {
            soft_cap: Some(30.0),
            after: Some(0),
            has_sinks: true,
            ..ops::Attention { scale: 0.125, zero_nan_rows: false }.into()
        };
        for queries in [token, cache] {
            self.add(causal, &[(F16, queries), (F16, cache), (F16, cache), (I64, &[2]), (F16, &[2])])?;
        }
        self.add(ops::ArgReduce { axis: 1, greatest: true, last: false }, &[(F16, &[1, 50_000])])?;
        self.add(ops::TopK { axis: 1, count: 50, greatest: true }, &[(F16, &[1, 50_000])])
    }

    fn signals(&mut self) -> Result<()> {
        let lstm = ops::Cell::Lstm { input_forget: false, has_peepholes: true };
        let gru = ops::Cell::Gru { linear_before_reset: false };
        for (cell, units) in [(ops::Cell::Rnn, 20), (gru, 512), (lstm, 128), (lstm, 512)] {
            let (gates, activations) = (cell.gates() * units, cell.default_activations().into());
            let mut shapes = vec![vec![9, 4, gates], vec![gates, units], vec![gates]];
            shapes.extend(vec![vec![4, units]; cell.states()]);
            shapes.extend((cell == lstm).then(|| vec![3 * units]));
            let operands: Vec<_> = shapes.iter().map(|shape| (F16, &shape[..])).chain([(I64, &[4][..])]).collect();
            self.add(ops::Recurrent { cell, activations, clip: Some(3.0), reverse: false }, &operands)?;
        }
        self.add(ops::Dft { length: 400, inverse: false, one_sided: true }, &[(F16, &[30, 400, 1])])?;
        self.add(ops::Dft { length: 101, inverse: true, one_sided: true }, &[(F32, &[51, 2])])?;
        self.add(ops::Random { distribution: ops::Distribution::Normal, shape: vec![64, 64] }, &[(U64, &[])])
    }

    fn regions(&mut self) -> Result<()> {
        let image: (_, &[usize]) = (F16, &[2, 8, 30, 40]);
        let (interpolation, padding) = (ops::Interpolation::Cubic, ops::GridPadding::Reflection);
        self.add(ops::GridSample { interpolation, padding, align_corners: true }, &[image, (F16, &[2, 9, 9, 2])])?;
        let pooling = ops::RoiAlign { bins: [7, 7], scale: 0.25, samples: 0, half_pixel: true, takes_max: true };
        self.add(pooling, &[image, (F16, &[5, 4]), (I64, &[5])])?;
        self.add(ops::NonZero { count: 100 }, &[(Bool, &[30, 70])])?;
        let operands = [(F32, &[2, 900, 4][..]), (F32, &[2, 3, 900]), (F32, &[]), (F32, &[])];
        self.add(ops::NonMaxSuppression { most: 100, centered: false }, &operands)
    }

    fn products(&mut self) -> Result<()> {
        for (rows, columns) in [(4096, 4096), (16384, 64), (512, 1024), (16384, 32), (65, 97)] {
            self.add(ops::MatMul::default(), &[(F32, &[rows, 512]), (F32, &[512, columns])])?;
        }
        self.add(ops::MatMul { transpose_a: true, transpose_b: true }, &[(I64, &[31, 40]), (I64, &[50, 31])])?;
        self.add(ops::MatMulInteger, &[(U8, &[40, 32]), (I8, &[32, 40]), (U8, &[1, 1]), (I8, &[1, 40])])?;
        let window = Window { pads_before: vec![1, 1], pads_after: vec![1, 1], ..Window::new(&[3, 3]) };
        let weights =
            self.builder.constant(abreast_graph::Tensor::from_bytes(TensorType::new(I8, [32, 40]), &[1; 32 * 40])?);
        let zero = self.builder.scalar(I8, 3.0)?;
        let operands =
            [self.input(U8, &[40, 32])?, weights, self.input(U8, &[1, 1])?, self.builder.with_rank(zero, 2)?];
        self.outputs.push(self.builder.add(ops::MatMulInteger, &operands)?);
        self.add(ops::Dequantize::default(), &[(I8, &[64]), (F16, &[])])?;
        for to in [U8, DataType::F8E4M3] {
            self.add(ops::Quantize::new(to), &[(F16, &[64]), (F16, &[]), (to, &[])])?;
        }
        let image: (_, &[usize]) = (F16, &[8, 64, 56, 56]);
        self.add(ops::Conv { window: window.clone(), groups: 1 }, &[image, (F16, &[128, 64, 3, 3]), (F16, &[128])])?;
        for side in [3, 7] {
            let window = Window { kernel: vec![side; 2], ..window.clone() };
            self.add(ops::Conv { window, groups: 64 }, &[(F16, &[4, 64, 56, 56]), (F16, &[64, 1, side, side])])?;
        }
        let attention = ops::Attention { scale: 0.125, zero_nan_rows: true };
        let (narrow, wide): ((_, &[usize]), (_, &[usize])) = ((F32, &[2, 50, 4, 32]), (F16, &[2, 50, 4, 128]));
        self.add(attention, &[narrow, narrow, narrow, (F32, &[2, 1, 1, 50])])?;
        self.add(attention, &[wide, wide, wide])
    }
}
