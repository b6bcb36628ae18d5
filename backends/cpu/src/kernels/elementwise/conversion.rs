//! The loops that convert between element types.

use abreast_graph::ops::Cast;
use abreast_graph::{DataType, Op, Tensor, TensorType, bf16, f16};
use parking_lot::Mutex;

use super::function::{Arguments, Function, each};
use crate::kernels::number::{by_size, by_type};
use crate::simd::{Vector, vectorized};

/// From a float to an integer, saturating. Unlike `as`, it is written so that the compiler makes vector instructions of it.
macro_rules! truncation {
    ($each:ident $float:ty, $integer:ty) => {
        each!($each | x: $float | {
            let (is_below, is_above) = (x < <$integer>::MIN as $float, x >= <$integer>::MAX as $float);
            let inside = if is_below | is_above | x.is_nan() { 0.0 } else { x };
            let whole = inside.to_int_unchecked::<$integer>();
            if is_above { <$integer>::MAX } else if is_below { <$integer>::MIN } else { whole }
        })
    };
}

/// Whether it is an integer code of 8 or 16 bits.
fn is_code(dtype: DataType) -> bool {
    matches!(dtype, DataType::U8 | DataType::I8 | DataType::U16 | DataType::I16)
}

#[allow(clippy::unnecessary_cast, reason = "one macro covers every pair of types")]
impl Function {
    /// A cast between `f32` and a float of up to 8 bits. The reference fills its table, once in a process.
    pub fn tabulated(from: DataType, op: Cast) -> Option<Self> {
        static TABLES: Mutex<Vec<((DataType, Cast), Function)>> = Mutex::new(Vec::new());
        let is_small_float = |dtype: DataType| dtype.is_narrow() && dtype.is_float();
        let mut tables = TABLES.lock();
        if let Some(&(_, function)) = tables.iter().find(|(known, _)| *known == (from, op)) {
            return Some(function);
        }
        let cast = |all: Tensor| Op::from(op).evaluate(&[all]).ok();
        let function = match (from, op.to) {
            (DataType::F32, to) if is_small_float(to) => {
                let codes = cast(Tensor::vector(Vec::from_iter((0..1 << 16).map(|bits| f32::from_bits(bits << 16)))))?;
                Self::Encode(codes.bytes().to_vec().leak().first_chunk()?)
            }
            (_, DataType::F32) if is_small_float(from) => {
                let bytes = Vec::from_iter((0..=u8::MAX).map(|byte| byte & u8::MAX >> (8 - from.bits())));
                let values = cast(Tensor::from_bytes(TensorType::new(from, [bytes.len()]), &bytes).ok()?)?;
                Self::Decode(values.as_slice().ok()?.to_vec().leak().first_chunk()?)
            }
            _ => return None,
        };
        tables.push(((from, op), function));
        Some(function)
    }

    /// Between any types but half precision, and not to or from a narrow float or to a narrow integer.
    pub fn cast(from: DataType, to: DataType) -> Option<Self> {
        Some(match (from, to) {
            _ if from.is_narrow() && from.is_signed_integer() => return Self::cast(DataType::I8, to),
            _ if from.is_narrow() && from.is_integer() => return Self::cast(DataType::U8, to),
            _ if from.is_narrow() || to.is_narrow() => return None,
            (_, DataType::Bool) => by_type!(from, T => each!(auto |x: T| x != T::default())),
            (_, DataType::F32) => by_type!(from, T => each!(wide |x: T| x as f32)),
            (_, DataType::F64) => by_type!(from, T => each!(auto |x: T| x as f64)),
            (DataType::F32, _) => by_type!(integer to, T => truncation!(wide f32, T)),
            (DataType::F64, _) => by_type!(integer to, T => truncation!(auto f64, T)),
            _ => by_type!(integer from, T => by_size!(to.size(), U => each!(auto |x: T| x as U))),
        })
    }

    /// From `f32` to codes, with a scale and a zero point for each element.
    pub fn quantize_each(to: DataType) -> Option<Self> {
        is_code(to).then(|| {
            by_type!(code to, T => each!(wide |x: f32, scale: f32, zero: T| {
                let code = ((x / scale).round_ties_even() + f32::from(zero)).clamp(T::MIN.into(), T::MAX.into());
                (if code.is_nan() { 0.0 } else { code }).to_int_unchecked::<i32>() as T
            }))
        })
    }

    /// The other way.
    pub fn dequantize_each(from: DataType) -> Option<Self> {
        is_code(from).then(|| {
            by_type!(code from, T => each!(wide |code: T, scale: f32, zero: T| {
                (i32::from(code) - i32::from(zero)) as f32 * scale
            }))
        })
    }

    /// From `F16` or `BF16` to `f32`.
    pub fn widen(half: DataType) -> Self {
        if half == DataType::BF16 {
            return each!(wide |x: u16| f32::from_bits(u32::from(x) << 16));
        }
        // SAFETY: that of `Function::apply`.
        Self::Loop(|arguments| unsafe { vectorized!(arguments.isa, from_f16(arguments)) })
    }

    /// From `f32` to `F16` or `BF16`.
    pub fn narrow(half: DataType) -> Self {
        if half == DataType::BF16 {
            return each!(wide |x: f32| to_bf16(x));
        }
        // SAFETY: that of `Function::apply`.
        Self::Loop(|arguments| unsafe { vectorized!(arguments.isa, to_f16(arguments)) })
    }

    /// Brings finite `f32` values into the range of `F16` or `BF16`.
    pub fn saturate(half: DataType) -> Self {
        #[inline(always)]
        fn limit(x: f32, greatest: f32) -> f32 {
            if x.is_finite() { x.clamp(-greatest, greatest) } else { x }
        }
        match half {
            DataType::BF16 => each!(auto |x: f32| limit(x, const { bf16::MAX.to_f32_const() })),
            _ => each!(auto |x: f32| limit(x, const { f16::MAX.to_f32_const() })),
        }
    }
}

#[inline(always)]
unsafe fn from_f16<V: Vector>(arguments: &Arguments) {
    let (source, target) = (arguments.sources[0].cast::<u16>(), arguments.target.cast::<f32>());
    let (count, whole) = (arguments.count, arguments.count / V::LANES * V::LANES);
    // SAFETY: the caller's.
    unsafe {
        for at in (0..whole).step_by(V::LANES) {
            V::load_f16(source.add(at)).store(target.add(at));
        }
        for at in whole..count {
            *target.add(at) = f16::from_bits(*source.add(at)).to_f32();
        }
    }
}

#[inline(always)]
unsafe fn to_f16<V: Vector>(arguments: &Arguments) {
    let (source, target) = (arguments.sources[0].cast::<f32>(), arguments.target.cast::<u16>());
    let (count, whole) = (arguments.count, arguments.count / V::LANES * V::LANES);
    // SAFETY: the caller's.
    unsafe {
        for at in (0..whole).step_by(V::LANES) {
            V::load(source.add(at)).store_f16(target.add(at));
        }
        for at in whole..count {
            *target.add(at) = f16::from_f32(*source.add(at)).to_bits();
        }
    }
}

/// Rounds as `bf16::from_f32` does, in a way that the compiler turns into vector instructions.
#[inline(always)]
fn to_bf16(x: f32) -> u16 {
    const QUIET: u32 = 1 << 22;
    let bits = x.to_bits();
    let rounded = if x.is_nan() { bits | QUIET } else { bits.wrapping_add(0x7fff + (bits >> 16 & 1)) };
    (rounded >> 16) as u16
}
