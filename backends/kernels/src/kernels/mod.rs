//! The host's side of each portable kernel: choosing its variant, and adding its launch to a plan.
//!
//! A kernel that computes something takes an *epilogue*: an expression in its result, which it evaluates
//! before it stores. Variants are few and change only at wide steps of an extent, since each costs a compilation.

mod append;
mod attention;
mod depthwise;
mod fft;
mod map;
mod matmul;
mod matvec;
mod moments;
mod non_zero;
mod normalize;
mod ranking;
mod recurrent;
mod reduce;
mod sampling;
mod scan;
mod scatter;
mod suppression;
mod team;
mod unmasked_range;

use abreast_graph::DataType;
use abreast_graph::ops::Binary;

pub(crate) use self::append::{Append, append};
pub(crate) use self::attention::{attention, attention_by_splits, attention_fits};
pub(crate) use self::depthwise::Depthwise;
pub(crate) use self::fft::{Complex, fft, padded_length};
pub(crate) use self::map::map;
pub(crate) use self::matmul::{Matrices, Multiplication, matmul};
pub(crate) use self::matvec::matvec;
pub(crate) use self::moments::group_statistics;
pub(crate) use self::non_zero::{MASK_CHUNK, non_zero};
pub(crate) use self::normalize::{Normalization, normalize};
pub(crate) use self::ranking::{arg_reduce, top_k};
pub(crate) use self::recurrent::{RecurrentLayer, recurrent};
pub(crate) use self::reduce::{Rows, reduce};
pub(crate) use self::sampling::{Sampling, grid_sample, most_samples, roi_align};
pub(crate) use self::scan::scan;
pub(crate) use self::scatter::{Updates, scatter};
pub(crate) use self::suppression::{Detections, suppression};
pub(crate) use self::team::steps_of_a_lane;
pub(crate) use self::unmasked_range::unmasked_ranges;
use crate::Target;
use crate::codegen::{Compute, Kernel};
use crate::expr::Expr;

/// Threads in a group, unless a kernel has a reason for another number or the device allows fewer.
const GROUP_SIZE: usize = 256;

/// The fewest threads in a group with which every kernel has a form.
pub(crate) const MIN_GROUP_SIZE: usize = 64;

impl Target {
    /// The usual number of threads in a group on this device: a power of two.
    pub(crate) fn group_size(&self) -> usize {
        1 << self.max_group_size.clamp(MIN_GROUP_SIZE, GROUP_SIZE).ilog2()
    }
}

/// The elements in a vector for which the main load and the store both move 16 bytes, up to eight.
fn vector_width(source: &Expr, stored: DataType) -> usize {
    let loaded = source.main_load().map_or(stored, |(dtype, _)| dtype);
    (16 / loaded.size().min(stored.size())).min(8)
}

/// Defines `VALUE`, and `combine` on it with its `IDENTITY`.
fn define_combine(kernel: &mut Kernel, binary: Binary, dtype: DataType) {
    let compute = Compute::of(dtype);
    let identity = match (binary, compute.dtype().integer_range()) {
        (Binary::Max, Some((least, _))) => compute.literal(least),
        (Binary::Min, Some((_, greatest))) => compute.literal(greatest),
        (Binary::Max, None) => "CAST(VALUE, -F32_INFINITY)".into(),
        (Binary::Min, None) => "CAST(VALUE, F32_INFINITY)".into(),
        _ => format!("CAST(VALUE, {})", u8::from(binary == Binary::Mul)),
    };
    let combine =
        if binary == Binary::Add && dtype.is_float() { "ACCUMULATE".into() } else { kernel.combiner(binary, dtype) };
    kernel.define_type("VALUE", dtype);
    kernel.define("combine", combine);
    kernel.define("IDENTITY", identity);
}
