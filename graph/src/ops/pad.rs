//! Padding.

use super::lanes::for_each_index;
use super::{Operator, check_same_dtype, operands};
use crate::error::{Result, ensure};
use crate::symbolic::{Size, SymbolicType};
use crate::tensor::{Tensor, TensorType};

/// What lies beyond a tensor's edge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PadMode {
    /// The second operand.
    Constant,
    /// The tensor mirrored about its edge element, again and again.
    Reflect,
    /// The edge element.
    Edge,
    /// The tensor repeated.
    Wrap,
}

impl PadMode {
    /// The index that `position` reads on an axis of this extent; `None` for the constant.
    pub fn source(self, position: isize, extent: usize) -> Option<usize> {
        let extent = extent as isize;
        let index = match self {
            _ if (0..extent).contains(&position) => position,
            Self::Constant => return None,
            Self::Edge => position.clamp(0, extent - 1),
            Self::Wrap => position.rem_euclid(extent),
            Self::Reflect => {
                let period = (2 * extent - 2).max(1);
                let phase = position.rem_euclid(period);
                phase.min(period - phase)
            }
        };
        Some(index as usize)
    }
}

/// `(x, value)`: `x` with elements added at both ends of each axis. `value` has no axes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pad<S: Size = usize> {
    /// What the new elements hold.
    pub mode: PadMode,
    /// Elements added at the start of each axis.
    pub before: Vec<S>,
    /// Elements added at the end of each axis.
    pub after: Vec<S>,
}

impl<S: Size> Pad<S> {
    pub(super) fn result_type(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [x, value] = operands(inputs)?;
        check_same_dtype(inputs)?;
        ensure!(value.rank() == 0, "the value to pad with must be a scalar, not {value}");
        ensure!([self.before.len(), self.after.len()] == [x.rank(); 2], "{self:?} doesn't suit {x}");
        let mut output = x.clone();
        for (axis, extent) in output.shape.iter_mut().enumerate() {
            let (before, after) = (self.before[axis].extent(), self.after[axis].extent());
            ensure!(before >= 0 && after >= 0, "{self:?} pads by less than nothing");
            let has_source = *extent > 0 || before + after == 0 || self.mode == PadMode::Constant;
            ensure!(has_source, "an empty axis has no edge to pad from");
            *extent += before + after;
        }
        Ok(output)
    }
}

impl Operator for Pad {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        self.result_type(inputs)
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let (x, fill, shape) = (&inputs[0], inputs[1].bytes(), output.shape.clone());
        // The axes after the last padded one move as whole runs.
        let padded = (0..shape.len()).rfind(|&axis| shape[axis] != x.shape()[axis]).map_or(0, |last| last + 1);
        let run = shape[padded..].iter().product::<usize>() * fill.len();
        Tensor::build(output, |bytes| {
            let mut written = 0;
            for_each_index(&shape[..padded], |index| {
                let position = x.shape()[..padded].iter().enumerate().try_fold(0, |position, (axis, &extent)| {
                    let along = self.mode.source(index[axis] as isize - self.before[axis] as isize, extent)?;
                    Some(position * extent + along)
                });
                let target = &mut bytes[written..][..run];
                match position {
                    Some(position) => target.copy_from_slice(&x.bytes()[position * run..][..run]),
                    None => target.iter_mut().zip(fill.iter().cycle()).for_each(|(byte, fill)| *byte = *fill),
                }
                written += run;
            });
            Ok(())
        })
    }
}
