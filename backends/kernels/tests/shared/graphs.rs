//! Families of random graphs: one for each kernel, with what fuses into it on either side.

#[path = "decoder_graphs.rs"]
mod decoder;
#[path = "quantized_graphs.rs"]
mod quantized;
#[path = "region_graphs.rs"]
mod regions;
#[path = "signal_graphs.rs"]
mod signals;

use abreast_graph::ops::{self, Binary, Combine, PadMode, Reduction, Unary};
use abreast_graph::{DataType, Result, Tensor, TensorType, ValueId};

use crate::case::{Case, Family};
use crate::windows::{conv, conv_transpose, depthwise, pool, resample};

pub const FAMILIES: [(&str, Family); 34] = [
    ("functions", functions),
    ("casts", casts),
    ("views", views),
    ("gather", gather),
    ("scatter", scatter),
    ("reduce", reduce),
    ("ranking", ranking),
    ("cumulative", cumulative),
    ("softmax", softmax),
    ("layer_norm", layer_norm),
    ("group_norm", |case| group_norm(case, &[&[], &[5], &[7, 9], &[16, 24], &[3, 4, 5]])),
    ("large_group_norm", |case| group_norm(case, &[&[70_001], &[258, 260]])),
    ("matmul", matmul),
    ("matmul_integer", matmul_integer),
    ("quantized", quantized::quantized),
    ("views_of_results", views_of_results),
    ("joined_images", joined_images),
    ("projections", projections),
    ("attention", attention),
    ("packed_weights", decoder::packed_weights),
    ("cached_attention", decoder::cached_attention),
    ("conv", conv),
    ("conv_transpose", conv_transpose),
    ("depthwise", depthwise),
    ("pool", pool),
    ("resample", resample),
    ("recurrent", signals::recurrent),
    ("dft", signals::dft),
    ("stft", signals::stft),
    ("random", signals::random),
    ("grid_sample", regions::grid_sample),
    ("roi_align", regions::roi_align),
    ("non_zero", regions::non_zero),
    ("suppression", regions::suppression),
];

pub type Outputs = Result<Vec<ValueId>>;

/// A few elementwise operators, whose other operands broadcast along random axes.
fn chain(case: &mut Case, mut x: ValueId) -> Result<ValueId> {
    for _ in 0..case.random.usize(..4) {
        let TensorType { dtype, shape } = case.builder.ty(x).clone();
        x = match case.random.usize(..6) {
            0 => case.add(Unary::Relu, &[x])?,
            1 if dtype.is_float() => {
                let gate = case.add(Unary::Sigmoid, &[x])?;
                case.add(Binary::Mul, &[x, gate])?
            }
            _ => {
                let other: Vec<usize> = shape.iter().map(|&extent| if case.chance(2) { 1 } else { extent }).collect();
                let (other, binary) =
                    (case.weight(dtype, &other)?, case.pick(&[Binary::Add, Binary::Add, Binary::Mul]));
                case.add(binary, &[other, x])?
            }
        };
    }
    Ok(x)
}

pub fn operand(case: &mut Case, dtype: DataType, shape: &[usize]) -> Result<ValueId> {
    let x = case.input(dtype, shape)?;
    if case.chance(3) { chain(case, x) } else { Ok(x) }
}

pub fn finish(case: &mut Case, x: ValueId) -> Outputs {
    Ok(vec![chain(case, x)?])
}

/// Every pair of the values at which functions and conversions go wrong, as a column and a row.
fn awkward_pairs(case: &mut Case, dtype: DataType) -> Result<[ValueId; 2]> {
    let sizes = [0.0, 1e-3, 0.3, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 7.0, 8.0, 33.0, 64.0, 300.0, 500.0, 7e4, 3e9, 1e19];
    let mut values: Vec<f64> = sizes.iter().flat_map(|&size| [size, -size]).collect();
    values.extend([f64::INFINITY, f64::NEG_INFINITY, f64::NAN]);
    let tensor = Tensor::from_wide(TensorType::new(dtype, [values.len()]), &values)?;
    Ok([case.given(tensor.reshape([values.len(), 1])?)?, case.given(tensor)?])
}

/// Several functions side by side, joined so that they share kernels.
fn functions(case: &mut Case) -> Outputs {
    use Binary::*;
    use Unary::*;
    #[rustfmt::skip]
    let unaries = [
        Abs, Neg, Sign, Ceil, Floor, Round, Sqrt, Reciprocal, Exp, Log, Erf, Sin, Cos, Tan, Asin, Acos, Atan, Sinh,
        Cosh, Tanh, Asinh, Acosh, Atanh, Sigmoid, Relu, Softplus, Gelu, GeluTanh, Silu, HardSwish, Not, IsNan,
        HardSigmoid { alpha: 0.3, beta: 0.6 }, LeakyRelu { alpha: 0.1 }, Elu { alpha: 2.0 }, Clip { min: -1.0, max: 6.0 },
    ];
    #[rustfmt::skip]
    let binaries = [
        Add, Sub, Mul, Div, Mod, Rem, Pow, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight,
        Equal, Less, LessOrEqual, Greater, GreaterOrEqual,
    ];
    let dtype = if case.chance(10) { DataType::Bool } else { case.number() };
    let [column, row] = awkward_pairs(case, dtype)?;
    let mut results = Vec::new();
    for _ in 0..16 {
        let (unary, binary) = (case.pick(&unaries), case.pick(&binaries));
        for result in [case.add(unary, &[column]), case.add(binary, &[column, row])].into_iter().flatten() {
            results.push(case.builder.cast(result, dtype)?);
        }
    }
    Ok(vec![case.builder.concat(&results, 1)?])
}

fn casts(case: &mut Case) -> Outputs {
    use DataType::*;
    let any = |case: &mut Case| match case.chance(3) {
        true => case.pick(&[Bool, I4, U4, I2, U2, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F4E2M1]),
        false => case.number(),
    };
    let from = any(case);
    let [_, row] = awkward_pairs(case, from)?;
    let random = case.input(from, &[4096 - 39])?;
    let x = case.builder.concat(&[row, random], 0)?;
    let cast = |case: &mut Case, x| {
        let op = ops::Cast { to: any(case), saturate: case.chance(2) };
        case.add(op, &[x])
    };
    let once = cast(case, x)?;
    Ok(vec![once, cast(case, once)?])
}

fn views(case: &mut Case) -> Outputs {
    let (dtype, rank) = (case.number(), case.random.usize(2..5));
    let shape = case.shape(rank, 40_000);
    let mut x = operand(case, dtype, &shape)?;
    for _ in 0..4 {
        let mut shape = case.builder.shape(x);
        let axis = case.random.usize(..rank);
        x = match case.random.usize(..7) {
            6 if rank > 2 => {
                let merged = case.builder.reshape(x, &[&[shape[0] * shape[1]], &shape[2..]].concat())?;
                let transposed = case.builder.transpose(merged, &(0..rank - 1).rev().collect::<Vec<_>>())?;
                shape.rotate_left(2);
                case.builder.reshape(transposed, &shape)?
            }
            0 => {
                let mut perm: Vec<usize> = (0..rank).collect();
                case.random.shuffle(&mut perm);
                case.builder.transpose(x, &perm)?
            }
            1 => {
                case.random.shuffle(&mut shape);
                case.builder.reshape(x, &shape)?
            }
            2 => case.builder.narrow(x, axis, shape[axis] / 4, shape[axis].div_ceil(2))?,
            3 => {
                shape[axis] = case.pick(&[1, 3, 8]);
                let mut parts = vec![x];
                for _ in 0..case.pick(&[1, 1, 2, 9]) {
                    parts.push(operand(case, dtype, &shape)?);
                }
                case.random.shuffle(&mut parts);
                case.builder.concat(&parts, axis)?
            }
            4 => {
                let mode =
                    case.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap]);
                let [before, after] = [(); 2].map(|()| (0..rank).map(|_| case.pick(&[0, 0, 0, 1, 8])).collect());
                let value = case.weight(dtype, &[])?;
                case.add(ops::Pad { mode, before, after }, &[x, value])?
            }
            _ => chain(case, x)?,
        };
    }
    Ok(vec![x])
}

fn gather(case: &mut Case) -> Outputs {
    let (dtype, shape, axis) = (case.number(), case.shape(3, 5000), case.random.usize(..3));
    let data = operand(case, dtype, &shape)?;
    let result = match case.random.usize(..3) {
        0 => {
            let rank = case.random.usize(..3);
            let index_shape = case.shape(rank, 64);
            let indices = case.indices(&index_shape, &[shape[axis]])?;
            case.add(ops::Gather { axis }, &[data, indices])?
        }
        1 => {
            let mut index_shape = shape.clone();
            index_shape[axis] = case.pick(&[1, 5, 8]);
            let indices = case.indices(&index_shape, &[shape[axis]])?;
            case.add(ops::GatherElements { axis }, &[data, indices])?
        }
        _ => {
            let depth = case.random.usize(1..=3 - axis);
            let indices = case.indices(&[&shape[..axis], &[5, depth]].concat(), &shape[axis..axis + depth])?;
            case.add(ops::GatherNd { batch_axes: axis }, &[data, indices])?
        }
    };
    finish(case, result)
}

fn scatter(case: &mut Case) -> Outputs {
    let (dtype, shape) = (case.pick(&[DataType::F32, DataType::I64, DataType::U8]), case.shape(3, 2000));
    let combine =
        case.pick(&[Combine::Replace, Combine::Replace, Combine::Add, Combine::Mul, Combine::Max, Combine::Min]);
    let (data, axis) = (operand(case, dtype, &shape)?, case.random.usize(..3));
    // A long sum of floats that cancels has no relative accuracy to check.
    let is_exact = !dtype.is_float() || !matches!(combine, Combine::Add | Combine::Mul);
    let count = case.pick(&[3, 50, if is_exact { 100_000 / shape.iter().product::<usize>() } else { 100 }]);
    let (op, indices, update_shape): (ops::Op, _, _) = if case.chance(2) {
        let mut index_shape = shape.clone();
        index_shape[axis] = count;
        (ops::ScatterElements { axis, combine }.into(), case.indices(&index_shape, &[shape[axis]])?, index_shape)
    } else {
        let indices = case.indices(&[count, axis + 1], &shape[..=axis])?;
        (ops::ScatterNd { combine }.into(), indices, [&[count], &shape[axis + 1..]].concat())
    };
    let updates = operand(case, dtype, &update_shape)?;
    Ok(vec![case.add(op, &[data, indices, updates])?])
}

/// A shape and an axis of it, which is sometimes very long.
fn rows(case: &mut Case) -> (Vec<usize>, usize) {
    let (axis, length) = (case.random.usize(..3), case.pick(&[1, 5, 8, 64, 197, 768, 3000, 20_000, 70_001]));
    let mut shape = case.shape(2, 150_000 / length);
    shape.insert(axis, length);
    (shape, axis)
}

fn reduce(case: &mut Case) -> Outputs {
    let (dtype, (shape, axis)) = (case.number(), rows(case));
    let mut kind = case.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min, Reduction::Product]);
    if kind == Reduction::Mean && dtype.is_integer() && dtype.size() == 8 {
        kind = Reduction::Sum;
    }
    let axes: Vec<usize> = (0..3).filter(|&other| other == axis || case.chance(3)).collect();
    let x = operand(case, dtype, &shape)?;
    // A sum that cancels has no relative accuracy to check.
    let x = case.add(Unary::Abs, &[x])?;
    let result = case.builder.reduce(kind, x, &axes)?;
    finish(case, result)
}

fn ranking(case: &mut Case) -> Outputs {
    let (dtype, (shape, axis), greatest) = (case.number(), rows(case), case.chance(2));
    let mut x = case.input(dtype, &shape)?;
    if dtype.is_float() && case.chance(2) {
        let root = case.add(Unary::Sqrt, &[x])?;
        x = case.add(Unary::Round, &[root])?;
    }
    let (last, count) = (case.chance(2), shape[axis].min(case.pick(&[1, 2, 7, 64, 300, 1500, 30_000])));
    Ok(vec![
        case.add(ops::ArgReduce { axis, greatest, last }, &[x])?,
        case.add(ops::TopK { axis, count, greatest }, &[x])?,
    ])
}

fn cumulative(case: &mut Case) -> Outputs {
    let (dtype, (shape, axis)) = (case.number(), rows(case));
    let x = case.input(dtype, &shape)?;
    let op = ops::Cumulative { axis, product: case.chance(4), exclusive: case.chance(2), reverse: case.chance(2) };
    Ok(vec![case.add(op, &[x])?])
}

fn softmax(case: &mut Case) -> Outputs {
    let (dtype, (mut shape, axis), log) = (case.float(), rows(case), case.chance(3));
    if dtype == DataType::F16 {
        shape[axis] = shape[axis].min(3000);
    }
    let x = operand(case, dtype, &shape)?;
    let result = case.add(ops::Softmax { axis, log }, &[x])?;
    finish(case, result)
}

fn layer_norm(case: &mut Case) -> Outputs {
    let (dtype, (shape, axis), rms) = (case.float(), rows(case), case.chance(3));
    let mut operands = vec![case.input(dtype, &shape)?];
    if case.chance(2) {
        let residual = case.input(dtype, &shape)?;
        operands[0] = case.add(Binary::Add, &[operands[0], residual])?;
    }
    for _ in 0..case.random.usize(..3) {
        operands.push(case.weight(dtype, &shape[axis..])?);
    }
    let result = case.add(ops::LayerNorm { axis, epsilon: 1e-3, rms }, &operands)?;
    finish(case, result)
}

/// On an image with one of these sizes.
fn group_norm(case: &mut Case, sizes: &[&[usize]]) -> Outputs {
    let (dtype, groups, batch) = (case.float(), case.pick(&[1, 2, 3]), case.pick(&[1, 2]));
    let channels = groups * case.pick(&[1, 1, 2, 4]);
    let shape = [&[batch, channels][..], case.pick(sizes)].concat();
    let operands = [case.input(dtype, &shape)?, case.weight(dtype, &[channels])?, case.weight(dtype, &[channels])?];
    let result = case.add(ops::GroupNorm { groups, epsilon: 1e-3 }, &operands)?;
    finish(case, result)
}

/// The shapes of two operands, as stored.
fn matrices(case: &mut Case, op: ops::MatMul) -> [Vec<usize>; 2] {
    let [rows, columns] = [(); 2].map(|()| case.pick(&[1, 7, 32, 50, 64, 127, 256]));
    let depth = case.pick(&[1, 3, 16, 67, 132]);
    let batch = [case.pick(&[1, 2]), case.pick(&[1, 1, 3])];
    [(op.transpose_a, [rows, depth]), (op.transpose_b, [depth, columns])].map(|(transposed, [first, second])| {
        let batch = batch.map(|extent| if case.chance(2) { 1 } else { extent });
        [batch, if transposed { [second, first] } else { [first, second] }].concat()
    })
}

fn matmul(case: &mut Case) -> Outputs {
    let dtype = if case.chance(4) { case.number() } else { DataType::F32 };
    let op = ops::MatMul { transpose_a: case.chance(3), transpose_b: case.chance(2) };
    let [a, b] = matrices(case, op);
    let operands = [operand(case, dtype, &a)?, case.weight(dtype, &b)?];
    let product = case.add(op, &operands)?;
    let product = chain(case, product)?;
    let mut shape = case.builder.shape(product);
    case.random.shuffle(&mut shape);
    let reshaped = case.builder.reshape(product, &shape)?;
    finish(case, reshaped)
}

fn matmul_integer(case: &mut Case) -> Outputs {
    let [a, b] = matrices(case, ops::MatMul::default());
    let [a_type, b_type] = [(); 2].map(|()| case.pick(&[DataType::I8, DataType::U8]));
    let zeros = [[1, 1, case.pick(&[1, a[2]]), 1], [1, 1, 1, case.pick(&[1, b[3]])]];
    let operands = [
        case.input(a_type, &a)?,
        case.weight(b_type, &b)?,
        case.weight(a_type, &zeros[0])?,
        case.weight(b_type, &zeros[1])?,
    ];
    let product = case.add(ops::MatMulInteger, &operands)?;
    let product = case.builder.cast(product, DataType::F32)?;
    finish(case, product)
}

/// A convolution's result, rearranged a few times on its way through an epilogue.
fn views_of_results(case: &mut Case) -> Outputs {
    let (dtype, filters) = (case.float(), case.pick(&[6, 32]));
    let (x, weights) = (case.input(dtype, &[2, 8, 18, 4])?, case.weight(dtype, &[filters, 8, 1, 1])?);
    let mut y = case.add(ops::Conv { window: ops::Window::new(&[1, 1]), groups: 1 }, &[x, weights])?;
    for _ in 0..4 {
        let mut shape = case.builder.shape(y);
        let axis = case.random.usize(..shape.len());
        y = match case.random.usize(..4) {
            0 if axis > 0 => {
                let merged = shape[axis - 1] * shape[axis];
                shape.splice(axis - 1..=axis, [merged]);
                case.builder.reshape(y, &shape)?
            }
            1 if shape[axis].is_multiple_of(2) => {
                let halves = [shape[axis] / 2, 2];
                shape.splice(axis..=axis, halves);
                case.builder.reshape(y, &shape)?
            }
            2 => chain(case, y)?,
            _ => {
                let mut perm: Vec<usize> = (0..shape.len()).collect();
                case.random.shuffle(&mut perm);
                case.builder.transpose(y, &perm)?
            }
        };
    }
    finish(case, y)
}

/// Convolutions of concatenations of earlier results, which share parts, repeat them and contain each other.
fn joined_images(case: &mut Case) -> Outputs {
    let dtype = case.pick(&[DataType::F32, DataType::F16]);
    let mut images = vec![case.input(dtype, &[2, 8, 5, 3])?];
    let mut parts = images.clone();
    for _ in 0..5 {
        if case.chance(2) {
            parts = (0..case.pick(&[1, 2, 3])).map(|_| case.pick(&images)).collect();
        }
        let whole = case.builder.concat(&parts, 1)?;
        let (channels, size) = (case.builder.shape(whole)[1], case.pick(&[1, 3]));
        let weights = case.weight(dtype, &[8, channels, size, size])?;
        let weights = case.builder.scaled(weights, ((channels * size * size) as f64).powf(-0.5))?;
        let pads = vec![size / 2; 2];
        let window = ops::Window { pads_before: pads.clone(), pads_after: pads, ..ops::Window::new(&[size; 2]) };
        let mut result = case.add(ops::Conv { window, groups: 1 }, &[whole, weights])?;
        if let Some(&residual) = parts.first().filter(|&&part| case.builder.shape(part)[1] == 8 && case.random.bool()) {
            result = case.add(Binary::Add, &[result, residual])?;
        }
        parts.push(result);
        images.extend([whole, result]);
    }
    let whole = case.builder.concat(&parts, 1)?;
    Ok(vec![case.add(Unary::Neg, &[whole])?])
}

/// Products that share an operand.
fn projections(case: &mut Case) -> Outputs {
    let (dtype, rows) = (case.float(), case.pick(&[1, 20]));
    let x = operand(case, dtype, &[2, rows, 24])?;
    let project = |_| {
        let (columns, transposed) = (case.pick(&[5, 16]), case.chance(2));
        let weight = case.weight(dtype, &if transposed { [1, columns, 24] } else { [1, 24, columns] })?;
        let product = case.builder.matmul(x, weight, false, transposed)?;
        let bias = case.weight(dtype, &[columns])?;
        if case.chance(4) { Ok(product) } else { case.add(Binary::Add, &[product, bias]) }
    };
    (0..3).map(project).collect()
}

fn attention(case: &mut Case) -> Outputs {
    let dtype = case.pick(&[DataType::F32, DataType::F16]);
    let (batch, groups, shared) = (case.pick(&[1, 2]), case.pick(&[1, 2]), case.pick(&[1, 3]));
    let [queries, keys] = [(); 2].map(|()| case.pick(&[1, 5, 32, 70, 130]));
    let depth = case.pick(&[3, 32, 64, 64, 80, 128, 136]);
    let width = if case.chance(3) { case.pick(&[5, 32]) } else { depth };
    let shapes = [[batch, queries, groups * shared, depth], [batch, keys, groups, depth], [batch, keys, groups, width]];
    let mut operands = shapes.iter().map(|shape| case.input(dtype, shape)).collect::<Result<Vec<_>>>()?;
    if !case.chance(3) {
        let shape = [batch, groups * shared, queries, keys].map(|extent| if case.chance(3) { 1 } else { extent });
        // The second masks half of the rows whole.
        let share = case.pick(&[0.3, 0.5f64.powf(1.0 / shape[3] as f64)]);
        let ty = TensorType::new(dtype, shape);
        let masking = |_| if case.random.f64() < share { f64::NEG_INFINITY } else { case.random.f64() };
        let mask = Tensor::from_wide(ty.clone(), &(0..ty.elements()).map(masking).collect::<Vec<_>>())?;
        operands.push(case.given(mask)?);
    }
    let op = ops::Attention { scale: 0.6, zero_nan_rows: case.chance(2) };
    let result = case.add(op, &operands)?;
    finish(case, result)
}
