//! Convolutions, over any number of spatial axes.

use super::{Operator, Window, check_same_dtype, operands_and_optional};
use crate::error::{Result, ensure};
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::{DataType, Tensor, TensorType, try_filled};

/// `(x [N, C, ...], weights [M, C / groups, ...kernel], bias [M]?)` gives `[N, M, ...]`. Padding is zeros.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conv {
    /// Where each output reads.
    pub window: Window,
    /// How many independent sets the channels form.
    pub groups: usize,
}

impl Operator for Conv {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let (x, weights) = check_operands(inputs, &self.window, self.groups)?;
        let (filters, depth) = (weights.shape[0], weights.shape[1]);
        ensure!(depth * self.groups == x.shape[1], "{x} doesn't have the channels that weights {weights} take");
        check_bias(inputs, filters)?;
        Ok(SymbolicType::new(x.dtype, &self.window.output_shape(x, filters, false)?))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        convolve(&self.window, self.groups, false, inputs, output)
    }
}

/// `(x [N, C, ...], weights [C, M / groups, ...kernel], bias [M]?)` gives `[N, M, ...]`.
///
/// The window runs the other way: input index `i` adds to output index
/// `i * stride + k * dilation - pad_before`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConvTranspose {
    /// Where each input writes. Its padding is cut from the result.
    pub window: Window,
    /// How many independent sets the channels form.
    pub groups: usize,
    /// Elements added at the end of each spatial axis of the result.
    pub output_padding: Vec<usize>,
}

impl Operator for ConvTranspose {
    fn infer(&self, inputs: &[&SymbolicType]) -> Result<SymbolicType> {
        let window = &self.window;
        let (x, weights) = check_operands(inputs, window, self.groups)?;
        ensure!(weights.shape[0] == x.shape[1], "{x} doesn't have the channels that weights {weights} take");
        ensure!(
            self.output_padding.len() == window.kernel.len(),
            "output padding {:?} doesn't suit {x}",
            self.output_padding
        );
        let filters = weights.shape[1] * self.groups;
        check_bias(inputs, filters)?;
        let mut shape = vec![x.shape[0], filters];
        for (axis, &extent) in x.shape[2..].iter().enumerate() {
            let reach = (extent - 1) * window.strides[axis] + window.span(axis);
            let extent = reach + self.output_padding[axis] - window.pads_before[axis] - window.pads_after[axis];
            ensure!(extent >= 0, "the padding is larger than the result");
            shape.push(extent);
        }
        Ok(SymbolicType::new(x.dtype, &shape))
    }

    fn evaluate(&self, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
        convolve(&self.window, self.groups, true, inputs, output)
    }
}

fn check_operands<'a>(
    inputs: &[&'a SymbolicType],
    window: &Window,
    groups: usize,
) -> Result<(&'a SymbolicType, &'a SymbolicType)> {
    let ([x, weights], _) = operands_and_optional(inputs, 1)?;
    check_same_dtype(inputs)?;
    ensure!(x.dtype.is_float() || x.dtype == DataType::I32, "a convolution is not defined on {}", x.dtype);
    window.validate(x)?;
    let fits = weights.rank() == x.rank() && weights.shape[2..] == window.kernel[..];
    ensure!(fits, "weights {weights} don't suit {x} and a kernel of {:?}", window.kernel);
    ensure!(
        groups > 0 && weights.shape[0].is_multiple_of(groups),
        "weights {weights} don't divide into {groups} groups"
    );
    Ok((x, weights))
}

fn check_bias(inputs: &[&SymbolicType], filters: Extent) -> Result<()> {
    ensure!(inputs.get(2).is_none_or(|bias| bias.shape[..] == [filters]), "the bias must have shape [{filters}]");
    Ok(())
}

/// `f64` is exact for the sums of 8-bit products that an `I32` convolution holds.
fn convolve(window: &Window, groups: usize, transposed: bool, inputs: &[Tensor], output: TensorType) -> Result<Tensor> {
    let (x, weights) = (inputs[0].to_wide::<f64>()?, inputs[1].to_wide::<f64>()?);
    let (batch, channels, plane) = inputs[0].ty().around(1);
    let (_, filters, new_plane) = output.around(1);
    let (depth, width, taps) = (channels / groups, filters / groups, window.kernel.iter().product::<usize>());
    let mut results = try_filled(0.0, output.elements())?;
    if let Some(bias) = inputs.get(2) {
        for (result, &bias) in results.chunks_exact_mut(new_plane).zip(bias.to_wide::<f64>()?.iter().cycle()) {
            result.fill(bias);
        }
    }
    // Weights with no channels can claim a window of any size.
    if weights.is_empty() {
        return Tensor::from_wide(output, &results);
    }
    let (space, new_space) = (&inputs[0].shape()[2..], &output.shape[2..]);
    let (read, written) = if transposed { (new_space, space) } else { (space, new_space) };
    window.for_each_tap(read, written, |tap, pairs| {
        for (image, filter) in (0..batch).flat_map(|image| (0..filters).map(move |filter| (image, filter))) {
            let result = &mut results[(image * filters + filter) * new_plane..][..new_plane];
            for member in 0..depth {
                let channel = filter / width * depth + member;
                let source = &x[(image * channels + channel) * plane..][..plane];
                if transposed {
                    let weight = weights[(channel * width + filter % width) * taps + tap];
                    pairs.iter().for_each(|&(from, to)| result[to] += weight * source[from]);
                } else {
                    let weight = weights[(filter * depth + member) * taps + tap];
                    pairs.iter().for_each(|&(to, from)| result[to] += weight * source[from]);
                }
            }
        }
    });
    Tensor::from_wide(output, &results)
}
