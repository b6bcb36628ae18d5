//! The loops that the reference operators share.

use crate::error::Result;
use crate::tensor::{Strided, Tensor, TensorType, Wide, try_filled};

/// Elements widened at a time: few enough to stay in the cache.
const CHUNK: usize = 2048;

/// `tensor` repeated to fill `shape`.
pub(super) fn broadcast(tensor: &Tensor, shape: &[usize]) -> Result<Tensor> {
    if tensor.shape() == shape {
        return Ok(tensor.clone());
    }
    Strided::dense(tensor.shape()).broadcast_to(shape).read(tensor)
}

/// Applies `function` to each tuple of elements of operands that broadcast to `output`.
pub(super) fn map<W: Wide, const N: usize>(
    inputs: &[Tensor],
    output: TensorType,
    function: impl Fn([W; N]) -> W,
) -> Result<Tensor> {
    let inputs = inputs.iter().map(|input| broadcast(input, &output.shape)).collect::<Result<Vec<_>>>()?;
    let (dtype, chunk) = (output.dtype, output.elements().clamp(1, CHUNK));
    let mut operands: [Vec<W>; N] = std::array::from_fn(|_| vec![W::default(); chunk]);
    let mut results = vec![W::default(); chunk];
    Tensor::build(output, |bytes| {
        for (index, target) in bytes.chunks_mut(chunk * dtype.size()).enumerate() {
            for (input, operand) in inputs.iter().zip(&mut operands) {
                W::decode(input.dtype(), &input.bytes()[index * chunk * input.dtype().size()..], operand);
            }
            for (lane, result) in results.iter_mut().enumerate() {
                *result = function(std::array::from_fn(|operand| operands[operand][lane]));
            }
            W::encode(dtype, &results, target);
        }
        Ok(())
    })
}

/// Turns each line of `input` along `axis` into the matching line of `output`.
pub(super) fn map_lines<In: Wide, Out: Wide>(
    input: &Tensor,
    axis: usize,
    output: TensorType,
    mut function: impl FnMut(&[In], &mut [Out]),
) -> Result<Tensor> {
    let (outer, length, inner) = input.ty().around(axis);
    let new_length = output.elements() / (outer * inner);
    let values = input.to_wide::<In>()?;
    let mut results = try_filled(Out::default(), output.elements())?;
    let mut line = try_filled(In::default(), length)?;
    let mut new_line = try_filled(Out::default(), new_length)?;
    for before in 0..outer {
        for after in 0..inner {
            for (index, value) in line.iter_mut().enumerate() {
                *value = values[(before * length + index) * inner + after];
            }
            function(&line, &mut new_line);
            for (index, &result) in new_line.iter().enumerate() {
                results[(before * new_length + index) * inner + after] = result;
            }
        }
    }
    Tensor::from_wide(output, &results)
}

/// Calls `visit` with each index of `shape`, in row-major order.
pub(super) fn for_each_index(shape: &[usize], mut visit: impl FnMut(&[usize])) {
    let mut index = vec![0; shape.len()];
    for _ in 0..shape.iter().product() {
        visit(&index);
        for axis in (0..shape.len()).rev() {
            index[axis] += 1;
            if index[axis] < shape[axis] {
                break;
            }
            index[axis] = 0;
        }
    }
}

/// The arithmetic that the reference does on either wide type. Integers wrap.
pub(super) trait Number: Wide {
    const ONE: Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn is_nan(self) -> bool;

    /// The greater, or NaN if either is.
    fn greater(self, other: Self) -> Self {
        if self.is_nan() || self > other { self } else { other }
    }

    /// The lesser, or NaN if either is.
    fn lesser(self, other: Self) -> Self {
        if self.is_nan() || self < other { self } else { other }
    }
}

impl Number for f64 {
    const ONE: Self = 1.0;

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn is_nan(self) -> bool {
        f64::is_nan(self)
    }
}

impl Number for i128 {
    const ONE: Self = 1;

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn is_nan(self) -> bool {
        false
    }
}
