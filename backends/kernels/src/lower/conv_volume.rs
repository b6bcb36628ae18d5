//! A convolution over three axes as one over two, which drivers have kernels for.

use abreast_graph::Extent;
use abreast_graph::ops::Window;

use super::handover::is_offered;
use super::support::size_fits;
use crate::expr::Expr;
use crate::plan::Plan;
use crate::view::channels_last;
use crate::{Conv, View};

/// Whether a window spans both the planes of a volume and their pixels.
pub(super) fn needs_a_copy(window: &Window) -> bool {
    matches!(window.kernel[..], [planes, rows, columns] if planes > 1 && rows * columns > 1)
}

/// The task with two spatial axes, if it has three and can do with two.
pub(super) fn flattened(plan: &mut Plan, task: &Conv) -> Option<Conv> {
    if task.strides.len() != 3 {
        return None;
    }
    let is_pointwise = |axis: usize| {
        let is_unpadded = task.pads_begin[axis] + task.pads_end[axis] == 0;
        task.weight.shape[2 + axis].is_always(1) && task.strides[axis] == 1 && is_unpadded
    };
    if is_pointwise(1) && is_pointwise(2) {
        let shape = &task.weight.shape;
        let weight = plan.reshape(&task.weight, &[shape[0], shape[1], shape[2], Extent::ONE]);
        return Some(with_axes(task, [0, 1], planes_as_rows(&task.input), weight, planes_as_rows));
    }
    let input = if is_pointwise(0) { planes_as_images(&task.input) } else { stacked(plan, task)? };
    let shape = &task.weight.shape;
    let taps_first = task.weight.transposed(&[0, 2, 1, 3, 4]);
    let weight = plan.reshape(&taps_first, &[shape[0], shape[2] * shape[1], shape[3], shape[4]]);
    Some(with_axes(task, [1, 2], input, weight, planes_as_images))
}

/// An image for each plane of the result, whose channels are those of all the planes that its window covers. It is a
/// copy, which is made only if a driver takes the task.
fn stacked(plan: &mut Plan, task: &Conv) -> Option<View> {
    let (input, taps) = (&task.input, task.weight.shape[2].fix());
    let positions = [task.output.shape[2], input.shape[3], input.shape[4]];
    let shape = [input.shape[0] * positions[0], input.shape[1] * taps, positions[1], positions[2]];
    // Codes are padded with their zero point, which a task doesn't have yet.
    let is_plain = task.groups == 1 && is_offered(input.dtype);
    if !is_plain || !size_fits(&plan.target, input.dtype, shape.iter().product()) {
        return None;
    }
    let mut window = Window::new(&[taps, 1, 1]);
    (window.strides[0], window.dilations[0]) = (task.strides[0], task.dilations[0]);
    (window.pads_before[0], window.pads_after[0]) = (task.pads_begin[0], task.pads_end[0]);
    // `[N, C, ...positions, ...taps]`.
    let windows = plan.cheapest_reading(input).windows(&window, &positions, &Expr::number(input.dtype, 0.0));
    Some(plan.copy_later(windows, &channels_last(8)).reinterpreted(&shape, &channels_last(4)))
}

/// The task along two of its axes. `flatten` gives the result's new shape.
fn with_axes(task: &Conv, axes: [usize; 2], input: View, weight: View, flatten: fn(&View) -> View) -> Conv {
    let pick = |values: &[usize]| axes.map(|axis| values[axis]).to_vec();
    let mut epilogue = task.epilogue.clone();
    epilogue.residual = epilogue.residual.as_ref().map(flatten);
    Conv {
        input,
        weight,
        output: flatten(&task.output),
        strides: pick(&task.strides),
        dilations: pick(&task.dilations),
        pads_begin: pick(&task.pads_begin),
        pads_end: pick(&task.pads_end),
        groups: task.groups,
        epilogue,
    }
}

/// Channels-last `[N, C, D, H, W]` as `[N, C, D, H * W]`.
fn planes_as_rows(view: &View) -> View {
    let shape = &view.shape;
    view.reinterpreted(&[shape[0], shape[1], shape[2], shape[3] * shape[4]], &channels_last(4))
}

/// The same as `[N * D, C, H, W]`.
fn planes_as_images(view: &View) -> View {
    let shape = &view.shape;
    view.reinterpreted(&[shape[0] * shape[2], shape[1], shape[3], shape[4]], &channels_last(4))
}
