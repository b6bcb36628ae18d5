//! Reading by index.

use super::{Operator, check_axis, operands};
use crate::error::{Error, Result, ensure};
use crate::symbolic::SymbolicType;
use crate::tensor::{DataType, Strided, Tensor, TensorType};

/// `(data, indices)`: whole slices of `data` along one axis, whose place the indices' axes take.
///
/// Indices are `I32` or `I64`, and count from the end if negative, here and in the other gathers
/// and scatters. One out of range is [`Error::IndexOutOfRange`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gather {
    /// The axis that the indices index.
    pub axis: usize,
}

impl Operator for Gather {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [data, indices] = operands(inputs)?;
        check_axis(self.axis, data)?;
        check_indices(indices)?;
        let shape = [&data.shape[..self.axis], &indices.shape, &data.shape[self.axis + 1..]].concat();
        Ok(SymbolicType::new(data.dtype, &shape))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let (outer, extent, inner) = inputs[0].ty().around(self.axis);
        let indices = inputs[1].to_wide()?.into_iter().map(|index| resolve(index, extent));
        let indices = indices.collect::<Result<Vec<_>>>()?;
        let starts = (0..outer).flat_map(|row| indices.iter().map(move |index| (row * extent + index) * inner));
        copy_runs(&inputs[0], starts, inner, output)
    }
}

/// `(data, indices)`: for each index, one element of `data`, from the same place on the other axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GatherElements {
    /// The axis that the indices index.
    pub axis: usize,
}

impl Operator for GatherElements {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [data, indices] = operands(inputs)?;
        check_axis(self.axis, data)?;
        check_indices(indices)?;
        let fits = |axis: usize| axis == self.axis || indices.shape[axis] <= data.shape[axis];
        ensure!(indices.rank() == data.rank() && (0..data.rank()).all(fits), "indices {indices} don't suit {data}");
        Ok(SymbolicType::new(data.dtype, &indices.shape))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        copy_runs(&inputs[0], self.starts(inputs[0].shape(), &inputs[1])?, 1, output)
    }
}

impl GatherElements {
    /// The position in the data that each index names.
    pub(super) fn starts(self, shape: &[usize], indices: &Tensor) -> Result<Vec<usize>> {
        let mut others = Strided::dense(shape);
        let stride = std::mem::take(&mut others.strides[self.axis]) as usize;
        others.shape = indices.shape().to_vec();
        let position = |(base, index)| Ok(base + resolve(index, shape[self.axis])? * stride);
        others.positions().zip(indices.to_wide()?).map(position).collect()
    }
}

/// `(data, indices)`: for each row of the indices' last axis, the slice of `data` that it names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GatherNd {
    /// How many leading axes the operands share; the rows index the axes after them.
    pub batch_axes: usize,
}

impl Operator for GatherNd {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let [data, indices] = operands(inputs)?;
        check_indices(indices)?;
        let batch = self.batch_axes;
        let (depth, rows) = indices.shape.split_last().map_or((0, &[][..]), |(depth, rows)| (depth.fix(), rows));
        let fits =
            depth > 0 && batch <= rows.len() && batch + depth <= data.rank() && rows[..batch] == data.shape[..batch];
        ensure!(fits, "indices {indices} don't suit {data}");
        Ok(SymbolicType::new(data.dtype, &[rows, &data.shape[batch + depth..]].concat()))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        let (starts, length) = self.runs(inputs[0].shape(), &inputs[1])?;
        copy_runs(&inputs[0], starts, length, output)
    }
}

impl GatherNd {
    /// Where each named slice starts in the data, and the length of them all.
    pub(super) fn runs(self, shape: &[usize], indices: &Tensor) -> Result<(Vec<usize>, usize)> {
        let depth = indices.shape()[indices.shape().len() - 1];
        let rows_a_batch: usize = indices.shape()[self.batch_axes..].iter().product::<usize>() / depth;
        let (indexed, rest) = shape[self.batch_axes..].split_at(depth);
        let length: usize = rest.iter().product();
        let start = |(row, index): (usize, &[i128])| {
            let mut position = row / rows_a_batch;
            for (&index, &extent) in index.iter().zip(indexed) {
                position = position * extent + resolve(index, extent)?;
            }
            Ok(position * length)
        };
        let starts = indices.to_wide()?.chunks_exact(depth).enumerate().map(start).collect::<Result<_>>()?;
        Ok((starts, length))
    }
}

fn check_indices(indices: &SymbolicType) -> Result<()> {
    let accepted = matches!(indices.dtype, DataType::I32 | DataType::I64);
    ensure!(accepted, "indices must be int32 or int64, not {}", indices.dtype);
    Ok(())
}

fn resolve(index: i128, extent: usize) -> Result<usize> {
    let from_start = if index < 0 { index + extent as i128 } else { index };
    usize::try_from(from_start).ok().filter(|&index| index < extent).ok_or(Error::IndexOutOfRange)
}

fn copy_runs(
    data: &Tensor,
    starts: impl IntoIterator<Item = usize>,
    length: usize,
    output: TensorType,
) -> Result<Tensor> {
    let size = data.dtype().size();
    Tensor::build(output, |bytes| {
        for (run, start) in bytes.chunks_exact_mut(length * size).zip(starts) {
            run.copy_from_slice(&data.bytes()[start * size..][..length * size]);
        }
        Ok(())
    })
}
