//! A PackedMatMul task as this back end's [`Linear`].

use abreast_graph::{DataType, Extent, Instance};
use abreast_hal::Result;
use abreast_kernels::{self as kernels, Driver, PackedMatrix, View, ZeroPoints};
use half::f16;

use super::matmul::output_run;
use super::{Planner, float_of, has_runs, padded_to, stride};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::activation::Activation;
use crate::ops::linear::{CODE_ORIGIN, FEW_ROWS, Format, LONGEST_STAGED_ROW, Linear};
use crate::program::Float;

const VECTOR_WORDS: usize = 4;

pub(super) fn take(
    task: &kernels::PackedMatMul,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let kernels::PackedMatMul { x, norm, weights, gate, output, epilogue } = task;
    let (depth, format) = (x.shape[1].fix(), format_of(weights));
    // The kernel has one activation.
    let unary = gate.as_ref().map(|gate| gate.activation).or(epilogue.activation);
    let activation = Activation::of(unary).filter(|_| gate.is_none() || epilogue.activation.is_none());
    let is_vectors = |view: &View| float_of(view) == Some(Float::F16) && has_runs(&view.layout, Float::F16.vector());
    let suits = |matrix: &PackedMatrix| {
        let has_constant_zeros = !matches!(&matrix.zeros, ZeroPoints::ByBlock(zeros) if !planner.is_constant(zeros));
        let scales = &matrix.scales;
        let has_usable_scales =
            scales.dtype == DataType::F16 || scales.dtype == DataType::F32 && planner.is_constant(scales);
        format_of(matrix) == format
            && has_usable_scales
            && matrix.has_whole_zero_points()
            && has_constant_zeros
            && has_runs(&matrix.codes.layout, VECTOR_WORDS)
    };
    let can_normalize = norm.as_ref().is_none_or(|norm| is_vectors(&norm.scale) && depth <= LONGEST_STAGED_ROW);
    let is_vector_output = output_run([output.shape[1]; 2], output, epilogue) >= 8;
    let is_quick = !x.shape[0].likely_reaches(FEW_ROWS + 1) || is_vector_output && format.has_matrix_kernel(&limits);
    let is_possible = is_quick && format.is_supported() && is_vectors(x) && can_normalize && task.matrices().all(suits);
    let Some(activation) = activation.filter(|_| is_possible) else { return Ok(false) };

    let columns = weights.codes.shape[0].fix();
    let scale_stride = depth.next_multiple_of(format.step()) / format.block;
    let mut matrices = Vec::new();
    for matrix in task.matrices() {
        matrices.push(matrix.codes.clone());
        let (blocks, bytes) = (matrix.scales.shape[1].fix(), columns * scale_stride * size_of::<f16>());
        if matrix.scales.dtype == DataType::F16 {
            matrices.push(padded_to(&matrix.scales, &[columns.into(), scale_stride.into()], planner)?);
        } else {
            // An f32 model that runs in f16 keeps its scales.
            let pack = move |scales: &[u8]| in_half(scales.as_chunks().0, f32::from_le_bytes, blocks, scale_stride);
            matrices.extend(planner.pack(&matrix.scales, "scales in f16", bytes, pack));
        }
        if let ZeroPoints::ByBlock(zeros) = &matrix.zeros {
            let pack = move |zeros: &[u8]| in_half(zeros, |zero| CODE_ORIGIN + f32::from(zero), blocks, scale_stride);
            matrices.extend(planner.pack(zeros, "zero points in f16", bytes, pack));
        }
    }
    let one_row = Linear {
        float: Float::F16,
        rows: 1,
        columns,
        depth,
        format,
        x_stride: 0,
        code_stride: weights.codes.shape[1].fix() * size_of::<u32>(),
        scale_stride,
        output_stride: columns,
        epsilon: norm.as_ref().map(|norm| norm.epsilon),
        is_gated: gate.is_some(),
        activation,
        bias: epilogue.bias.is_some(),
        residual: epilogue.residual.is_some(),
        vector_output: is_vector_output,
        weights_are_constant: matrices.iter().all(|view| planner.is_constant(view)),
    };
    let [rows, x_stride]: [Extent; 2] = [x.shape[0], stride(x, 0)];
    let make = move |instance: &Instance| {
        Operation::new(
            Linear { rows: instance.size(rows), x_stride: instance.size(x_stride).max(depth), ..one_row },
            limits,
        )
    };
    let inputs = [x].into_iter().chain(norm.as_ref().map(|norm| &norm.scale));
    let reads: Vec<_> = inputs.chain(&matrices).chain(&epilogue.bias).chain(&epilogue.residual).collect();
    planner.native(&*format!("{} {columns}x{depth}", task.name()), make, &reads, &[output])?;
    Ok(true)
}

fn format_of(matrix: &PackedMatrix) -> Format {
    let zero = if let ZeroPoints::Uniform(zero) = matrix.zeros { Some(zero) } else { None };
    Format { bits: matrix.bits, block: matrix.block, zero }
}

/// Rows of `blocks` scales or zero points as the kernel reads them: in f16, and padded with zeros to `stride`.
fn in_half<T: Copy>(elements: &[T], value: impl Fn(T) -> f32, blocks: usize, stride: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(elements.len() / blocks * stride * size_of::<f16>());
    for row in elements.chunks(blocks) {
        bytes.extend(row.iter().flat_map(|&element| f16::from_f32(value(element)).to_le_bytes()));
        bytes.resize(bytes.len() + (stride - blocks) * size_of::<f16>(), 0);
    }
    bytes
}
