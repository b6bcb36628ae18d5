//! How large the values in constants are.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::constant::{Constant, ConstantId};
use crate::error::Result;
use crate::ops::Op;
use crate::tensor::{DataType, Tensor};

/// Constants that depend on the input shapes keep coming, so the table starts anew at this size.
const MAX_ENTRIES: usize = 1 << 16;

/// Remembers the greatest finite magnitude in each constant, so that a weight is read once for all input shapes.
#[derive(Default)]
pub struct Magnitudes(Mutex<HashMap<ConstantId, f64>>);

impl Magnitudes {
    /// The greatest absolute value among a constant's finite elements, or 0 if it has none.
    pub fn of(&self, constant: &Constant) -> Result<f64> {
        let constant = under_rearrangements(constant);
        if let Some(&known) = self.0.lock().get(&constant.id()) {
            return Ok(known);
        }
        let mut greatest = 0.0f64;
        constant.read_in_pieces(|piece| piece.greatest_magnitude().map(|own| greatest = greatest.max(own)))?;
        let mut known = self.0.lock();
        if known.len() >= MAX_ENTRIES {
            known.clear();
        }
        known.insert(constant.id(), greatest);
        Ok(greatest)
    }

    /// Whether [`of`](Self::of) would answer without reading the constant.
    pub fn knows(&self, constant: &Constant) -> bool {
        self.0.lock().contains_key(&under_rearrangements(constant).id())
    }
}

fn under_rearrangements(mut constant: &Constant) -> &Constant {
    while let Some((Op::Reshape(_) | Op::Transpose(_) | Op::Expand(_), [operand])) = constant.recipe() {
        constant = operand;
    }
    constant
}

impl Tensor {
    /// The greatest absolute value among its finite elements, or 0 if it has none.
    pub fn greatest_magnitude(&self) -> Result<f64> {
        if self.dtype() == DataType::F32 {
            return Ok(Extremes::of(self.as_slice()?).greatest.into());
        }
        let finite = self.to_wide::<f64>()?.into_iter().filter(|value| value.is_finite());
        Ok(finite.fold(0.0, |greatest, value| value.abs().max(greatest)))
    }
}

/// What one pass over some floats finds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Extremes {
    /// The greatest absolute value among the finite ones, or 0 if there is none.
    pub greatest: f32,
    /// Whether any is NaN or infinite.
    pub has_non_finite: bool,
}

impl Extremes {
    /// Scans `values` at the speed of memory.
    pub fn of(values: &[f32]) -> Self {
        // Without their signs, floats sort as their bits do, with the infinities and NaN last. Integers vectorise.
        let magnitudes = || values.iter().map(|value| value.abs().to_bits() as i32);
        let infinity = f32::INFINITY.to_bits() as i32;
        let mut greatest = magnitudes().fold(0, i32::max);
        let has_non_finite = greatest >= infinity;
        if has_non_finite {
            greatest =
                magnitudes().fold(0, |greatest, bits| if bits < infinity { greatest.max(bits) } else { greatest });
        }
        Self { greatest: f32::from_bits(greatest as u32), has_non_finite }
    }

    /// The extremes of both sets of values.
    pub fn merge(self, other: Self) -> Self {
        Self {
            greatest: self.greatest.max(other.greatest),
            has_non_finite: self.has_non_finite || other.has_non_finite,
        }
    }
}
