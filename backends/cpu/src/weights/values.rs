//! Reading a constant's values as kernels want them.

use abreast_graph::ops::Binary;
use abreast_graph::{Constant, DataType, Op, TensorType, bf16, f16};
use bytemuck::cast_slice_mut;
use half::slice::HalfFloatSliceExt;

/// Writes a constant's value to aligned memory, as `f32` if it is half precision.
pub fn load(constant: &Constant, bytes: &mut [u8]) -> abreast_graph::Result<()> {
    match (constant.ty().dtype, constant.recipe()) {
        (DataType::F16, _) => constant.tensor()?.as_slice::<f16>()?.convert_to_f32_slice(cast_slice_mut(bytes)),
        (DataType::BF16, _) => constant.tensor()?.as_slice::<bf16>()?.convert_to_f32_slice(cast_slice_mut(bytes)),
        // The same values as the reference gives, without its detour through `f64`.
        (DataType::F32, Some((Op::Binary(Binary::Mul), [rows, factors]))) if scales_rows(rows.ty(), factors.ty()) => {
            load(rows, bytes)?;
            let length = rows.ty().elements() / factors.ty().elements();
            let rows = cast_slice_mut::<_, f32>(bytes).chunks_exact_mut(length);
            for (row, factor) in rows.zip(factors.tensor()?.as_slice::<f32>()?) {
                row.iter_mut().for_each(|value| *value *= factor);
            }
        }
        _ => constant.read_into(bytes)?,
    }
    Ok(())
}

/// Whether `factors` has one value for each index of the first axis, as when a BatchNorm is folded.
fn scales_rows(rows: &TensorType, factors: &TensorType) -> bool {
    let same_rows = rows.rank() == factors.rank() && rows.shape.first() == factors.shape.first();
    same_rows && rows.elements() > 0 && factors.shape.first() == Some(&factors.elements())
}

/// Makes zeros of subnormal weights, unless all the others are tiny too.
///
/// Weight decay leaves them in a trained model's dead channels, where they add nothing to a sum. But
/// Intel's processors take a hundred times as long to multiply by one.
pub fn drop_subnormals(weights: &mut [f32]) {
    /// Beside a weight of this size, a subnormal one is 2⁻⁶⁴ or less.
    const DOMINANT: f32 = f32::MIN_POSITIVE * (1u128 << 64) as f32;
    // With no early exit, the search is vectorised.
    let has_any = weights.iter().fold(false, |found, weight| found | weight.is_subnormal());
    if has_any && weights.iter().any(|weight| weight.abs() >= DOMINANT) {
        weights.iter_mut().filter(|weight| weight.is_subnormal()).for_each(|weight| *weight = 0.0);
    }
}
