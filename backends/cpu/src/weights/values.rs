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
