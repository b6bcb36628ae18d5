//! The ways in which a random graph grows. Each is continuous, so that rounding can't flip a result.

use abreast::graph::Tensor;
use abreast::graph::ops::{
    Binary, Concat, Conv, ConvTranspose, Gather, LayerNorm, MatMul, Pad, PadMode, Pool, PoolKind, Reduce, Reduction,
    Reshape, Slice, Softmax, Transpose, Unary, Where, Window,
};

use super::draft::{Draft, Operand};

/// Adds a few nodes that start from one value.
type Step = fn(&mut Draft, &Operand) -> Option<Operand>;

/// What every NPU takes is listed twice, so that partitions have several nodes.
pub const STEPS: [Step; 24] = [
    activation,
    activation,
    with_constant,
    with_constant,
    with_value,
    with_value,
    convolution,
    convolution,
    pool,
    pool,
    product,
    product,
    reshape,
    reshape,
    transpose,
    concat,
    softmax,
    reduce,
    quotient,
    scale_and_shift,
    layer_norm,
    slice,
    pad,
    select,
];

fn shape(x: &Operand) -> Vec<usize> {
    x.tensor.shape().to_vec()
}

fn axis(draft: &mut Draft, x: &Operand) -> usize {
    draft.random.usize(..x.tensor.shape().len())
}

fn activation(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    use Unary::{Abs, Clip, Erf, Gelu, HardSigmoid, LeakyRelu, Neg, Relu, Sigmoid, Softplus, Tanh};
    let with_attributes =
        [LeakyRelu { alpha: 0.1 }, Clip { min: 0.0, max: 0.5 }, HardSigmoid { alpha: 0.2, beta: 0.5 }];
    let op = draft.pick(&[&[Relu, Relu, Sigmoid, Tanh, Abs, Neg, Erf, Gelu, Softplus][..], &with_attributes].concat());
    draft.apply(op, &[x])
}

fn arithmetic(draft: &mut Draft, mut operands: [&Operand; 2]) -> Option<Operand> {
    draft.random.shuffle(&mut operands);
    let op = draft.pick(&[Binary::Add, Binary::Add, Binary::Sub, Binary::Mul, Binary::Mul, Binary::Max]);
    draft.apply(op, &operands)
}

fn with_constant(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let first = draft.random.usize(..=shape(x).len());
    let broadcast = Vec::from_iter(shape(x)[first..].iter().map(|&extent| draft.pick(&[1, extent])));
    let constant = draft.weights(&broadcast, 1)?;
    arithmetic(draft, [x, &constant])
}

/// The other operand may be `x` itself, and either may broadcast.
fn with_value(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let own = shape(x);
    let other = draft
        .value_where(|other| other.iter().rev().zip(own.iter().rev()).all(|(&a, &b)| a == b || a == 1 || b == 1))?;
    arithmetic(draft, [x, &other])
}

/// `x` over a divisor that is kept away from zero.
fn quotient(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let (other, half) = (draft.value_where(|other| other == shape(x))?, draft.constant(Tensor::scalar(0.5f32)));
    let magnitude = draft.apply(Unary::Abs, &[&other])?;
    let mut divisor = draft.apply(Binary::Add, &[&magnitude, &half])?;
    if draft.random.bool() {
        divisor = draft.apply(Unary::Sqrt, &[&divisor])?;
    }
    draft.apply(Binary::Div, &[x, &divisor])
}

/// What batch normalisation becomes.
fn scale_and_shift(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let mut by_channel = shape(x).split_off(1);
    by_channel.get_mut(1..)?.fill(1);
    let (scale, shift) = (draft.weights(&by_channel, 1)?, draft.weights(&by_channel, 1)?);
    let scaled = draft.apply(Binary::Mul, &[x, &scale])?;
    draft.apply(Binary::Add, &[&scaled, &shift])
}

fn window(draft: &mut Draft, x: &Operand) -> Option<Window> {
    let axes = shape(x).len().checked_sub(2).filter(|&axes| axes > 0)?;
    let mut window = Window::new(&Vec::from_iter((0..axes).map(|_| draft.pick(&[1, 1, 2, 3, 3]))));
    for axis in 0..axes {
        window.strides[axis] = draft.pick(&[1, 1, 1, 2, 3]);
        window.pads_before[axis] = draft.random.usize(..window.kernel[axis]);
        let uneven = draft.random.usize(..window.kernel[axis]);
        window.pads_after[axis] = if draft.random.u8(..4) == 0 { uneven } else { window.pads_before[axis] };
    }
    Some(window)
}

fn convolution(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let (mut window, channels) = (window(draft, x)?, shape(x)[1]);
    window.dilations[0] = draft.pick(&[1, 1, 1, 2]);
    let groups = draft.pick(&[1, 1, channels]);
    let filters = if groups == 1 { draft.random.usize(1..6) } else { groups };
    let terms = channels / groups * window.kernel.iter().product::<usize>();
    if draft.random.u8(..8) == 0 {
        let weights = draft.weights(&[&[channels, filters / groups], &window.kernel[..]].concat(), terms)?;
        let output_padding = vec![0; window.kernel.len()];
        return draft.apply(ConvTranspose { window, groups, output_padding }, &[x, &weights]);
    }
    let weights = draft.weights(&[&[filters, channels / groups], &window.kernel[..]].concat(), terms)?;
    let (bias, operands) = (draft.weights(&[filters], 1)?, draft.random.usize(2..=3));
    draft.apply(Conv { window, groups }, &[x, &weights, &bias][..operands])
}

fn pool(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let average = PoolKind::Average { count_padding: draft.random.bool() };
    let op = Pool {
        kind: draft.pick(&[PoolKind::Max, average]),
        window: window(draft, x)?,
        ceil: draft.random.u8(..4) == 0,
    };
    draft.apply(op, &[x])
}

/// With weights, or now and then with the transpose of another value.
fn product(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let own = shape(x);
    let (batch, &[_, depth]) = own.split_last_chunk()?;
    if draft.random.u8(..5) == 0 {
        let other = draft.value_where(|other| other == own)?;
        return draft.apply(MatMul { transpose_a: false, transpose_b: true }, &[x, &other]);
    }
    let (columns, transpose_b) = (draft.pick(&[1, 2, 3, 8]), draft.random.bool());
    let matrix = if transpose_b { [columns, depth] } else { [depth, columns] };
    let weights = draft.weights(&[&vec![1; batch.len()][..], &matrix].concat(), depth)?;
    draft.apply(MatMul { transpose_a: false, transpose_b }, &[x, &weights])
}

/// Deals the extents out among one to four axes.
fn reshape(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let mut dealt = vec![1; draft.pick(&[1, 2, 3, 4, 4, 4])];
    for extent in shape(x) {
        let axis = draft.random.usize(..dealt.len());
        dealt[axis] *= extent;
    }
    draft.apply(Reshape { shape: dealt }, &[x])
}

fn transpose(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let mut perm = Vec::from_iter(0..shape(x).len());
    draft.random.shuffle(&mut perm);
    draft.apply(Transpose { perm }, &[x])
}

fn concat(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let (own, axis) = (shape(x), axis(draft, x));
    let fits = |other: &[usize]| {
        other.len() == own.len() && other[..axis] == own[..axis] && other[axis + 1..] == own[axis + 1..]
    };
    let (second, third) = (draft.value_where(fits)?, draft.value_where(fits)?);
    let parts = draft.pick(&[2, 2, 3]);
    draft.apply(Concat { axis }, &[x, &second, &third][..parts])
}

fn softmax(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let op = Softmax { axis: axis(draft, x), log: draft.random.u8(..4) == 0 };
    draft.apply(op, &[x])
}

fn reduce(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let [one, other] = [(); 2].map(|()| axis(draft, x));
    let kind = draft.pick(&[Reduction::Mean, Reduction::Mean, Reduction::Sum, Reduction::Max]);
    draft.apply(Reduce { kind, axes: (one.min(other)..=one.max(other)).collect() }, &[x])
}

fn layer_norm(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    // With a small epsilon, a row of nearly equal values would magnify their rounding.
    let op = LayerNorm { axis: axis(draft, x), epsilon: 0.25, rms: draft.random.bool() };
    let scale = draft.weights(&shape(x)[op.axis..], 1)?;
    draft.apply(op, &[x, &scale])
}

fn slice(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let (mut slice, axis) = (Slice::whole(&shape(x)), axis(draft, x));
    slice.starts[axis] = draft.random.usize(..slice.shape[axis]);
    slice.shape[axis] = draft.random.usize(1..=slice.shape[axis] - slice.starts[axis]);
    draft.apply(slice, &[x])
}

fn pad(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let mut amounts = || Vec::from_iter(shape(x).iter().map(|_| draft.pick(&[0, 0, 0, 1])));
    let (before, after) = (amounts(), amounts());
    let mode = draft.pick(&[PadMode::Constant, PadMode::Constant, PadMode::Edge, PadMode::Reflect]);
    let zero = draft.constant(Tensor::scalar(0f32));
    draft.apply(Pad { mode, before, after }, &[x, &zero])
}

/// Picks elements by constant indices, or by a constant mask.
fn select(draft: &mut Draft, x: &Operand) -> Option<Operand> {
    let own = shape(x);
    if draft.random.bool() {
        let axis = axis(draft, x);
        let extent = own[axis] as i64;
        let indices = Tensor::vector((0..3).map(|_| draft.random.i64(-extent..extent)).collect());
        let indices = draft.constant(indices);
        return draft.apply(Gather { axis }, &[x, &indices]);
    }
    let mask = Tensor::vector((0..*own.last()?).map(|_| draft.random.bool()).collect());
    let (mask, other) = (draft.constant(mask), draft.value_where(|other| other == own)?);
    draft.apply(Where, &[&mask, x, &other])
}
