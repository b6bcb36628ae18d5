//! A MatMul task as a [`Product`].

use abreast_graph::{Extent, Instance};
use abreast_hal::Result;
use abreast_kernels::{Driver, Epilogue, Label, MatMul, View};

use super::{Planner, float_of, has_runs, is_addressable, padded_to, stride};
use crate::api::Limits;
use crate::operation::Operation;
use crate::ops::activation::Activation;
use crate::ops::product::{MOST_BATCH, Product, ROW_GROUP, SHORTEST_SIDE, Strides, weight_row_len};

pub(super) fn take(task: &MatMul, limits: Limits, planner: Planner<impl Driver<Native = Operation>>) -> Result<bool> {
    let MatMul { output, epilogue, .. } = task;
    let (Some(float), Some(activation)) = (float_of(output), Activation::of(epilogue.activation)) else {
        return Ok(false);
    };
    let (batch, m, n, depth) = (output.shape[0], output.shape[1], task.b.shape[2], task.b.shape[1]);
    let k = depth.next_multiple_of(float.vector());
    let (mut a, mut b) = (without_repeats(&task.a), without_repeats(&task.b).transposed(&[0, 2, 1]));
    let a_shape = [a.shape[0], a.shape[1], k];
    let b_rows = if batch == 1 { n.next_multiple_of(ROW_GROUP) } else { n };
    let b_is_constant = planner.is_constant(&b);
    let b_shape = [b.shape[0], b_rows, if b_is_constant { weight_row_len(k.fix(), float).into() } else { k }];

    let is_wide = n.min(depth).likely_reaches(SHORTEST_SIDE) && (batch == 1 || m.likely_reaches(SHORTEST_SIDE));
    if !is_wide || batch > MOST_BATCH || !is_addressable(&a_shape) || !is_addressable(&b_shape) {
        return Ok(false);
    }
    let has_rows =
        |view: &View| has_runs(&view.layout, float.vector()) && (view.shape[1].is_always(1) || view.strides[1] >= k);
    if !has_rows(&a) {
        a = padded_to(&a, &a_shape, float, planner)?;
    }
    if !has_rows(&b) || !b.has_shape(&b_shape) {
        b = padded_to(&b, &b_shape, float, planner)?;
    }

    let (bias, residual) = (epilogue.bias.as_ref().map(|_| 0), epilogue.residual.is_some());
    let b_is_constant = b_is_constant && planner.is_constant(&b);
    let vector_output = has_vector_output(n, output, epilogue);
    let strides = [&a, &b, output].map(|view| [stride(view, 1).max(view.shape[2]), stride(view, 0)]);
    let product_at = move |instance: &Instance| {
        let [batch, m, n, k] = [batch, m, n, k].map(|extent| instance.size(extent));
        let [a, b, output] =
            strides.map(|[row, batch]| Strides { row: instance.size(row), batch: instance.size(batch) });
        Product {
            float,
            batch,
            m,
            n,
            k,
            a,
            b,
            output,
            image: None,
            bias,
            residual,
            activation,
            b_is_constant,
            vector_output,
        }
    };
    planner.operands_are([&a, &b.transposed(&[0, 2, 1])]);
    add(Label::sized("product", [m, n, k]), product_at, [&a, &b, output], epilogue, limits, planner)
}

/// Adds the step of a product whose operands are `[a, b, output]`.
pub(super) fn add(
    label: Label,
    product_at: impl Fn(&Instance) -> Product + Send + Sync + 'static,
    [a, b, output]: [&View; 3],
    epilogue: &Epilogue,
    limits: Limits,
    planner: Planner<impl Driver<Native = Operation>>,
) -> Result<bool> {
    let reads: Vec<_> = [a, b].into_iter().chain(&epilogue.bias).chain(&epilogue.residual).collect();
    let make = move |instance: &Instance| Operation::new(product_at(instance), limits);
    planner.native(label, make, &reads, &[output])?;
    Ok(true)
}

/// For a dense output whose rows have `n` elements.
pub(super) fn has_vector_output(n: Extent, output: &View, epilogue: &Epilogue) -> bool {
    let views = [output].into_iter().chain(&epilogue.bias).chain(&epilogue.residual);
    views.map(|view| view.offset).chain([n]).all(|start| start.is_always_multiple_of(8))
}

/// A batch that repeats one matrix, as that one, so that it is not copied many times.
fn without_repeats(view: &View) -> View {
    let mut view = view.clone();
    if view.strides[0].is_always(0) {
        view.shape[0] = Extent::ONE;
    }
    view
}
