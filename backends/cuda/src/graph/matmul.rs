//! A MatMul task as a [`Product`].

use abreast_graph::{Extent, Instance};
use abreast_hal::Result;
use abreast_kernels::{Driver, Epilogue, Label, MatMul, Rescaling, View};

use super::{Planner, float_of, float_type, has_runs, is_addressable, padded_to, stride, vector_of};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::activation::Activation;
use crate::ops::codes;
use crate::ops::product::quantized::Quantized;
use crate::ops::product::{MOST_BATCH, Product, SHORTEST_SIDE, Strides, row_group, weight_row_len};
use crate::program::Float;

pub(super) fn take(
    task: &MatMul,
    is_gated: bool,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let MatMul { output, epilogue, .. } = task;
    let types = types_of([&task.a, &task.b, output], epilogue, &limits);
    let (Some((float, quantized)), Some(activation)) = (types, Activation::of(epilogue.activation)) else {
        return Ok(false);
    };
    let (vector, operand_bytes) = (vector_of(&task.a), task.a.dtype.size());
    let (batch, m, n, depth) = (output.shape[0], output.shape[1], task.b.shape[2], task.b.shape[1]);
    let k = depth.next_multiple_of(vector);
    let (mut a, mut b) = (without_repeats(&task.a), without_repeats(&task.b).transposed(&[0, 2, 1]));
    let a_shape = [a.shape[0], a.shape[1], k];
    let b_rows = if batch == 1 { n.next_multiple_of(row_group(operand_bytes)) } else { n };
    let b_is_constant = planner.is_constant(&b);
    let b_shape = [b.shape[0], b_rows, if b_is_constant { weight_row_len(k.fix(), operand_bytes).into() } else { k }];

    let is_wide = n.min(depth).likely_reaches(SHORTEST_SIDE) && (batch == 1 || m.likely_reaches(SHORTEST_SIDE));
    if !is_wide || batch > MOST_BATCH || !is_addressable(&a_shape) || !is_addressable(&b_shape) {
        return Ok(false);
    }
    let has_rows = |view: &View| has_runs(&view.layout, vector) && (view.shape[1].is_always(1) || view.strides[1] >= k);
    if !has_rows(&a) {
        a = padded_to(&a, &a_shape, planner)?;
    }
    if !has_rows(&b) || !b.has_shape(&b_shape) {
        b = padded_to(&b, &b_shape, planner)?;
    }

    let (bias, residual) = (epilogue.bias.as_ref().map(|_| 0), epilogue.residual.is_some());
    let b_is_constant = b_is_constant && planner.is_constant(&b);
    let output_run = output_run([n, stride(output, 1)], output, epilogue);
    let strides = [&a, &b, output].map(|view| [stride(view, 1).max(view.shape[2]), stride(view, 0)]);
    let product_at = move |instance: &Instance| {
        let [batch, m, n, k] = [batch, m, n, k].map(|extent| instance.size(extent));
        let [a, b, output] =
            strides.map(|[row, batch]| Strides { row: instance.size(row), batch: instance.size(batch) });
        Product {
            float,
            quantized,
            batch,
            m,
            n,
            k,
            a,
            b,
            output,
            image: None,
            planes: None,
            is_gated,
            bias,
            residual,
            activation,
            b_is_constant,
            output_run,
        }
    };
    planner.operands_are([&a, &b.transposed(&[0, 2, 1])]);
    add(Label::sized("product", [m, n, k]), product_at, [&a, &b, output], None, epilogue, limits, planner)
}

/// Adds the step of a product whose operands are `[a, b, output]`.
pub(super) fn add(
    label: Label,
    product_at: impl Fn(&Instance) -> Product + Send + Sync + 'static,
    [a, b, output]: [&View; 3],
    borders: Option<&View>,
    epilogue: &Epilogue,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let reads = reads_of([a, b], borders, epilogue);
    let make = move |instance: &Instance| Operation::new(product_at(instance), limits);
    planner.native(label, make, &reads, &[output])?;
    Ok(true)
}

/// What a product reads, in the order of its operands.
pub(super) fn reads_of<'a>(factors: [&'a View; 2], borders: Option<&'a View>, epilogue: &'a Epilogue) -> Vec<&'a View> {
    let vectors = epilogue.rescaling.iter().flat_map(|rescaling| rescaling.offsets.iter().chain([&rescaling.scales]));
    vectors.chain(borders).chain(factors).chain(&epilogue.bias).chain(&epilogue.residual).collect()
}

/// The epilogue's type and what codes add, if this GPU's kernels take the operands `[a, b, output]`.
pub(super) fn types_of(
    [a, b, output]: [&View; 3],
    epilogue: &Epilogue,
    limits: &Limits,
) -> Option<(Float, Option<Quantized>)> {
    let Some(&Rescaling { rounding, residual, output: output_codes, float, .. }) = epilogue.rescaling.as_deref() else {
        return Some((float_of(output)?, None));
    };
    let mut all_codes =
        [a.dtype, b.dtype].into_iter().chain(residual.iter().chain(&output_codes).map(|codes| codes.dtype));
    // Only Hopper's warp products keep every bit of a sum of 8-bit floats, as a result in `f32` needs.
    let is_precise = a.dtype.is_integer() || output.dtype.size() < 4 || limits.architecture == 90;
    let quantized =
        Quantized { types: [a.dtype, b.dtype], rounding, residual, output: output_codes, has_borders: false };
    let suits = is_precise && all_codes.all(|dtype| codes::are_possible(dtype, limits));
    suits.then_some((float_type(float)?, Some(quantized)))
}

/// [`Product::output_run`], for an output whose rows have `n` elements and are `pitch` apart.
pub(super) fn output_run([n, pitch]: [Extent; 2], output: &View, epilogue: &Epilogue) -> usize {
    let starts = [output].into_iter().chain(&epilogue.bias).chain(&epilogue.residual).map(|view| view.offset);
    let divides = |&run: &usize| starts.clone().chain([n, pitch]).all(|start| start.is_always_multiple_of(run));
    [16, 8, 4, 2].into_iter().find(divides).unwrap_or(1)
}

/// A batch that repeats one matrix, as that one, so that it is not copied many times.
fn without_repeats(view: &View) -> View {
    let mut view = view.clone();
    if view.strides[0].is_always(0) {
        view.shape[0] = Extent::ONE;
    }
    view
}
