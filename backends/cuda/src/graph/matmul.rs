//! A MatMul task as a [`Product`].

use abreast_hal::Result;
use abreast_kernels::{Epilogue, MatMul, View};

use super::{Planner, float_of, has_runs, is_addressable, padded_to, stride};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::activation::Activation;
use crate::ops::product::{MOST_BATCH, Product, ROW_GROUP, SHORTEST_SIDE, Strides, weight_row_len};

pub(super) fn take(task: &MatMul, limits: &Limits, planner: Planner) -> Result<bool> {
    let MatMul { output, epilogue, .. } = task;
    let (Some(float), Some(activation)) = (float_of(output), Activation::of(epilogue.activation)) else {
        return Ok(false);
    };
    let (batch, m, n) = (output.shape[0], output.shape[1], output.shape[2]);
    let k = task.a.shape[2].next_multiple_of(float.vector());
    let (mut a, mut b) = (without_repeats(&task.a), without_repeats(&task.b).transposed(&[0, 2, 1]));
    let a_shape = [a.shape[0], m, k];
    let b_rows = if batch == 1 { n.next_multiple_of(ROW_GROUP) } else { n };
    let b_is_constant = planner.is_constant(&b);
    let b_shape = [b.shape[0], b_rows, if b_is_constant { weight_row_len(k, float) } else { k }];

    let is_narrow = n.min(task.a.shape[2]) < SHORTEST_SIDE || batch > 1 && m < SHORTEST_SIDE;
    if is_narrow || batch > MOST_BATCH || !is_addressable(&a_shape) || !is_addressable(&b_shape) {
        return Ok(false);
    }
    let has_rows = |view: &View| has_runs(view, float.vector()) && (view.shape[1] == 1 || stride(view, 1) >= k);
    if !has_rows(&a) {
        a = padded_to(&a, &a_shape, float, planner)?;
    }
    if !has_rows(&b) || b.shape != b_shape {
        b = padded_to(&b, &b_shape, float, planner)?;
    }

    let strides = |view: &View| Strides { row: stride(view, 1).max(view.shape[2]), batch: stride(view, 0) };
    let product = Product {
        float,
        batch,
        m,
        n,
        k,
        a: strides(&a),
        b: strides(&b),
        output: strides(output),
        image: None,
        bias: epilogue.bias.as_ref().map(|_| 0),
        residual: epilogue.residual.is_some(),
        activation,
        b_is_constant: b_is_constant && planner.is_constant(&b),
        vector_output: has_vector_output(n, output, epilogue),
    };
    add(product, [&a, &b, output], epilogue, limits, planner)
}

/// Adds the step of a product whose operands are `[a, b, output]`.
pub(super) fn add(
    product: Product,
    [a, b, output]: [&View; 3],
    epilogue: &Epilogue,
    limits: &Limits,
    planner: Planner,
) -> Result<bool> {
    let reads: Vec<_> = [a, b].into_iter().chain(&epilogue.bias).chain(&epilogue.residual).collect();
    let kind = if product.image.is_some() { "convolution" } else { "product" };
    let label = format!("{kind} {}x{}x{}", product.m, product.n, product.k);
    planner.native(&label, Operation::tunable(product, limits), &reads, &[output])?;
    Ok(true)
}

/// For a dense output whose rows have `n` elements.
pub(super) fn has_vector_output(n: usize, output: &View, epilogue: &Epilogue) -> bool {
    let views = [output].into_iter().chain(&epilogue.bias).chain(&epilogue.residual);
    views.map(|view| view.offset as usize).chain([n]).all(|start| start.is_multiple_of(8))
}

/// A batch that repeats one matrix, as that one, so that it is not copied many times.
fn without_repeats(view: &View) -> View {
    let mut view = view.clone();
    if view.strides[0] == 0 {
        view.shape[0] = 1;
    }
    view
}
