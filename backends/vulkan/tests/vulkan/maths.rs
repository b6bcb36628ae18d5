//! The functions that the GLSL prelude supplies, since Vulkan promises little of its own.

use abreast_conformance::{Outcome, Tolerance, check_graph};
use abreast_graph::ops::{Binary, Cast, Unary};
use abreast_graph::{Builder, DataType, Op, Tensor};
use abreast_hal::Device;
use libtest_mimic::Failed;

use crate::Test;

pub const TESTS: [(&str, Test); 3] = [
    ("maths::functions_are_accurate_everywhere", functions_are_accurate_everywhere),
    ("maths::quotients_roots_and_remainders_are_exact", quotients_roots_and_remainders_are_exact),
    ("maths::halves_round_to_nearest_even", halves_round_to_nearest_even),
];

const COUNT: usize = 1 << 14;

/// A device may flush subnormal results to zero.
const SUBNORMAL: f64 = 2.0 * f32::MIN_POSITIVE as f64;

/// Special values, small whole numbers, neighbours of 1, and numbers of every size up to `2^reach`, shuffled.
fn numbers(seed: u64, reach: i32) -> Tensor {
    let mut random = fastrand::Rng::with_seed(seed);
    let special = [0.0, 1.0, f32::INFINITY, f32::NAN, 0.5];
    let mut number = |at: usize| {
        let size = match at % 8 {
            0 => special[at / 8 % special.len()],
            1 => random.u32(..100) as f32,
            2 => 1.0 + (random.f32() - 0.5) * 0.5f32.powi(random.i32(0..20)),
            3..=5 => random.f32() * 8.0,
            _ => (1.0 + random.f32()) * 2f32.powi(random.i32(-reach..reach)),
        };
        if random.bool() { size } else { -size }
    };
    let mut numbers: Vec<f32> = (0..COUNT).map(&mut number).collect();
    random.shuffle(&mut numbers);
    Tensor::new([COUNT], numbers).unwrap()
}

fn check(device: &Device, op: impl Into<Op>, inputs: &[Tensor], relative: f64) -> Result<(), String> {
    let (op, mut builder): (Op, _) = (op.into(), Builder::new());
    let operands: Vec<_> = inputs.iter().map(|input| builder.input(input.ty().clone()).unwrap()).collect();
    let (name, result) = (op.name(), builder.add(op, &operands).unwrap());
    match check_graph(device, &builder.finish(&[result]).unwrap(), inputs, Tolerance::each(relative, SUBNORMAL)) {
        Outcome::Passed(_) => Ok(()),
        outcome => Err(format!("{name}: {outcome:?}\n")),
    }
}

fn all(outcomes: impl IntoIterator<Item = Result<(), String>>) -> Result<(), Failed> {
    let failures: String = outcomes.into_iter().filter_map(Result::err).collect();
    if failures.is_empty() { Ok(()) } else { Err(failures.into()) }
}

fn functions_are_accurate_everywhere(device: &Device) -> Result<(), Failed> {
    use Unary::{Acos, Acosh, Asin, Asinh, Atan, Atanh, Cos, Cosh, Erf, Exp, Log, Sin, Sinh, Softplus, Tan, Tanh};
    let (x, y) = (numbers(1, 120), numbers(2, 6));
    let close = [Log, Erf, Sin, Cos, Tan, Asin, Acos, Atan, Tanh, Asinh, Acosh, Atanh].map(|unary| (unary, 1e-6));
    // The rounding of an exponent near 128 is this much of its power.
    let growing = [Exp, Sinh, Cosh, Softplus].map(|unary| (unary, 2e-5));
    let unaries =
        close.into_iter().chain(growing).map(|(unary, error)| check(device, unary, std::slice::from_ref(&x), error));
    all(unaries.chain([check(device, Binary::Pow, &[x.clone(), y], 3e-5)]))
}

fn quotients_roots_and_remainders_are_exact(device: &Device) -> Result<(), Failed> {
    let (x, pair) = ([numbers(3, 120)], [numbers(4, 50), numbers(5, 50)]);
    let unaries = [Unary::Sqrt, Unary::Reciprocal].map(|unary| check(device, unary, &x, 0.0));
    all(unaries.into_iter().chain([Binary::Div, Binary::Rem].map(|binary| check(device, binary, &pair, 0.0))))
}

/// Every f16, and the point halfway to the next.
fn halves_round_to_nearest_even(device: &Device) -> Result<(), Failed> {
    let bits: Vec<u8> = (0..=u16::MAX).flat_map(u16::to_le_bytes).collect();
    let halves = Tensor::from_bytes(abreast_graph::TensorType::new(DataType::F16, [1 << 16]), &bits)?;
    let wide = halves.to_wide::<f64>()?;
    let between = wide.windows(2).flat_map(|pair| [pair[0] as f32, ((pair[0] + pair[1]) / 2.0) as f32]);
    let floats: Vec<f32> = between.chain([65519.99, 65520.0]).collect();
    all([
        check(device, Cast { to: DataType::F32, saturate: false }, &[halves], 0.0),
        check(device, Cast { to: DataType::F16, saturate: false }, &[Tensor::new([floats.len()], floats)?], 0.0),
    ])
}
