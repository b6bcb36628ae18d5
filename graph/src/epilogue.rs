//! Finding what a product or a convolution can do to its results before it stores them.

use crate::symbolic::Extent;
use crate::tensor::{DataType, Strided};

/// What an addition after a product is to the kernel that absorbs it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Addend {
    /// One element for each column, dense.
    Bias,
    /// One element for each result, laid out as the results are.
    Residual,
}

/// Decides which of the operators after a product make up its epilogue, `activations(product + bias + residual)`.
///
/// A back end presents them in order, for as long as each is the only reader of the one before, and stops at the first
/// that is refused or that its kernel lacks.
#[derive(Clone, Debug)]
pub struct EpilogueFinder {
    dtype: DataType,
    columns: Extent,
    has_bias: bool,
    has_residual: bool,
    has_activation: bool,
}

impl EpilogueFinder {
    /// For results of this type that lie in dense rows of `columns` elements. A convolution may have a bias already.
    pub fn new(dtype: DataType, columns: Extent, has_bias: bool) -> Self {
        Self { dtype, columns, has_bias, has_residual: false, has_activation: false }
    }

    /// Whether an addition could still be absorbed, whatever it adds.
    pub fn takes_addends(&self) -> bool {
        !(self.has_activation || self.has_bias && self.has_residual)
    }

    /// Absorbs an addition, if its other operand is laid out as a bias or a residual that the epilogue lacks.
    ///
    /// `result` is the layout of the results as the addition reads them, which may be after reshapes and transposes.
    /// `addend` broadcasts to it.
    pub fn add(&mut self, result: &Strided<Extent>, addend: &Strided<Extent>) -> Option<Addend> {
        if !self.takes_addends() {
            return None;
        }
        let strides = addend.broadcast_to(&result.shape).strides;
        let long_axes = || (0..strides.len()).filter(|&axis| !result.shape[axis].is_always(1));
        let is_column = |axis: usize| result.strides[axis].is_always(1) && result.shape[axis].is_always(self.columns);
        let is_bias = (self.columns.is_always(1) || long_axes().any(is_column))
            && long_axes().all(|axis| strides[axis].is_always(usize::from(is_column(axis))));
        if is_bias && !self.has_bias {
            self.has_bias = true;
            return Some(Addend::Bias);
        }
        // Extents that only a guard makes equal give equal strides with different formulas.
        if !self.has_residual && long_axes().all(|axis| strides[axis].happens_to_be(result.strides[axis])) {
            self.has_residual = true;
            return Some(Addend::Residual);
        }
        None
    }

    /// Absorbs a function of each result alone, if what it gives, of type `dtype`, can take that result's place.
    pub fn activate(&mut self, dtype: DataType) -> bool {
        self.has_activation |= dtype == self.dtype;
        dtype == self.dtype
    }
}

#[cfg(test)]
mod tests {
    use super::Addend::{Bias, Residual};
    use super::*;
    use crate::symbolic::{Family, extents};

    fn dense(shape: &[usize]) -> Strided<Extent> {
        Strided::dense(&extents(shape))
    }

    fn finder() -> EpilogueFinder {
        EpilogueFinder::new(DataType::F32, 4.into(), false)
    }

    #[test]
    fn an_addend_is_known_by_its_layout() {
        let channels_last = Strided::dense_in(&extents(&[1, 4, 3, 3]), &[0, 2, 3, 1]);
        let cases = [
            (dense(&[2, 3, 4]), dense(&[4]), Some(Bias)),
            (dense(&[2, 3, 4]), dense(&[2, 3, 4]), Some(Residual)),
            (dense(&[2, 3, 4]), dense(&[3, 4]), None),
            (dense(&[4, 4]), dense(&[4, 1]), None),
            (dense(&[4, 4]), dense(&[4, 4]).transposed(&[1, 0]), None),
            // After a reshape, the last axis is no longer a row of the product.
            (dense(&[3, 8]), dense(&[8]), None),
            (channels_last.clone(), dense(&[4, 1, 1]), Some(Bias)),
            (channels_last.clone(), channels_last.clone(), Some(Residual)),
            (channels_last, dense(&[1, 4, 3, 3]), None),
        ];
        for (result, addend, expected) in cases {
            assert_eq!(finder().add(&result, &addend), expected, "{addend:?} to {result:?}");
        }
    }

    #[test]
    fn each_addend_comes_once_and_before_any_activation() {
        let (mut one_row, row) = (finder(), dense(&[1, 4]));
        assert_eq!([(); 3].map(|()| one_row.add(&row, &row)), [Some(Bias), Some(Residual), None]);
        let mut activated = finder();
        assert!(!activated.activate(DataType::Bool) && activated.takes_addends());
        assert!(activated.activate(DataType::F32));
        assert_eq!(activated.add(&row, &row), None);
    }

    #[test]
    fn a_residual_whose_extents_are_equal_by_a_guard_is_found() {
        let (addend, family) = Family::default().trace(|| {
            let length = Extent::symbol(6);
            let [result, addend] = [length, length / 2 * 2].map(|length| Strided::dense(&[2.into(), length, 4.into()]));
            finder().add(&result, &addend)
        });
        assert_eq!(addend, Some(Residual));
        assert_eq!([8, 7].map(|length| family.instance(&[length]).is_some()), [true, false]);
    }
}
