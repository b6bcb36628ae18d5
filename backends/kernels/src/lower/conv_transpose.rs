//! Transposed convolutions, as plain ones whose results are interleaved.
//!
//! Along an axis, write an output index as `q * stride + phase`. Each phase gets only some of the
//! kernel's taps, and is a plain convolution over `q` with those. Phases that read the input alike
//! share one convolution, with a set of filters for each. No kernel is padded with zeros to make
//! more of them alike, since zero times an infinity or a NaN would spoil results that never read it.

use abreast_graph::ops::{Binary, ConvTranspose, Slice, Window};
use abreast_graph::{Extent, Node, extents};
use abreast_hal::Result;

use super::conv::convolution;
use super::layout::{merged_axes, merging_copy};
use super::{Lowering, Value};
use crate::View;
use crate::expr::Expr;
use crate::view::{channels_last, row_major};

/// Consecutive phases of one axis that read the input alike.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Phases {
    first: usize,
    count: usize,
    /// The first phase's first tap. Each later phase starts one tap further on.
    first_tap: usize,
    /// How many taps each phase has.
    taps: usize,
    /// By how much `q` exceeds the input index that the first tap reads.
    shift: usize,
}

/// How one axis divides into phases.
struct Axis {
    stride: usize,
    /// The distance between a phase's taps in the kernel.
    tap_step: usize,
    /// The distance between the input elements that they read.
    dilation: usize,
    /// In ascending order. A phase that no tap reaches is in none.
    runs: Vec<Phases>,
}

impl Axis {
    fn new(window: &Window, axis: usize) -> Self {
        let (kernel, stride, dilation) = (window.kernel[axis], window.strides[axis], window.dilations[axis]);
        let common = greatest_common_divisor(stride, dilation);
        let tap_step = stride / common;
        let phase_of = |first_tap: usize| Phases {
            first: first_tap * dilation % stride,
            count: 1,
            first_tap,
            taps: (kernel - first_tap).div_ceil(tap_step),
            shift: first_tap * dilation / stride,
        };
        let mut runs: Vec<Phases> = Vec::new();
        for phase in (0..tap_step.min(kernel)).map(phase_of) {
            match runs.last_mut() {
                Some(run) if dilation == 1 && run.taps == phase.taps => run.count += 1,
                _ => runs.push(phase),
            }
        }
        runs.sort_by_key(|run| run.first);
        Self { stride, tap_step, dilation: dilation / common, runs }
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// How many more values of `q` than input indices each axis has: enough for the result, and for all that the taps reach.
pub(super) fn extra_positions(op: &ConvTranspose) -> Vec<usize> {
    let window = &op.window;
    let along = |axis: usize| {
        let shift = Axis::new(window, axis).runs.iter().map(|run| run.shift).max().unwrap_or(0);
        let (stride, reach) = (window.strides[axis], window.span(axis).saturating_add(op.output_padding[axis]));
        reach.saturating_sub(window.pads_after[axis] + stride).div_ceil(stride).max(shift)
    };
    (0..window.kernel.len()).map(along).collect()
}

/// What the convolutions of all the phases share.
struct Problem {
    x: Expr,
    /// `[group, channel, filter, ...kernel]`.
    weight: View,
    axes: Vec<Axis>,
    /// See [`extra_positions`].
    extra: Vec<usize>,
    /// How many values of `q` each axis has.
    positions: Vec<Extent>,
}

impl Lowering<'_> {
    pub(super) fn conv_transpose(&mut self, node: &Node, op: &ConvTranspose) -> Result<Value> {
        let (mut x, weight) = (self.conv_input(node.inputs[0])?, self.view(node.inputs[1])?);
        let (shape, strides) = (self.graph.dims(node.output), &op.window.strides);
        let (rank, filters) = (strides.len(), shape[1] / op.groups);
        let axes: Vec<Axis> = (0..rank).map(|axis| Axis::new(&op.window, axis)).collect();
        if axes.iter().any(|axis| axis.runs.len() > 1) {
            // Several convolutions read it, and should share one copy.
            x = Expr::load(&self.plan.defer(&x, &channels_last(shape.len())));
        }
        let extra = extra_positions(op);
        let positions: Vec<Extent> = x.shape[2..].iter().zip(&extra).map(|(&extent, &extra)| extent + extra).collect();
        let weight = weight.split(0, &[op.groups.into(), weight.shape[0] / op.groups]);
        let phased = self.phases(&Problem { x, weight, axes, extra, positions: positions.clone() }, &[])?;

        // From `[N, group, ...phase, filter, ...q]` to `[N, q, phase, q, phase, ..., group, filter]`.
        let interleaved = (0..rank).flat_map(|axis| [3 + rank + axis, 2 + axis]);
        let perm: Vec<usize> = [0].into_iter().chain(interleaved).chain([1, 2 + rank]).collect();
        let mut result = phased.transposed(&perm);
        if let Some(&bias) = node.inputs.get(2) {
            result = result.binary(Binary::Add, &Expr::load(&self.view(bias)?).split(0, &[op.groups.into(), filters]));
        }
        let space = positions.iter().zip(strides).map(|(&positions, &stride)| positions * stride);
        let whole: Vec<Extent> = [shape[0]].into_iter().chain(space).chain([shape[1]]).collect();
        let channels_first: Vec<usize> = [0, rank + 1].into_iter().chain(1..=rank).collect();
        let (in_place, is_cropped) =
            (result.reshaped(&whole), (0..rank).any(|axis| !whole[1 + axis].is_always(shape[2 + axis])));
        if let (None, false, Some(ranges)) = (&in_place, is_cropped, merged_axes(&result.shape, &whole)) {
            return Ok(merging_copy(result, &whole, ranges, &row_major(whole.len())).transposed(&channels_first));
        }
        let result = in_place.unwrap_or_else(|| {
            let dense = self.plan.defer(&result, &row_major(perm.len()));
            Expr::load(&self.plan.reshape(&dense, &whole))
        });
        let crop = Slice { starts: extents(&[&[0, 0], &op.window.pads_before[..]].concat()), ..Slice::whole(shape) };
        Ok(result.transposed(&channels_first).sliced(&crop).into())
    }

    /// The results, as `[N, group, ...phase, filter, ...q]`, for these phases of the first axes and all of the rest.
    fn phases(&mut self, problem: &Problem, chosen: &[Phases]) -> Result<Expr> {
        let Some(axis) = problem.axes.get(chosen.len()) else {
            return self.convolve_phases(problem, chosen);
        };
        let phase_axis = 2 + chosen.len();
        let zeros = |like: &Expr, count: usize| {
            let mut shape = like.shape.clone();
            shape[phase_axis] = count.into();
            (count > 0).then(|| Expr::number(like.dtype(), 0.0).broadcast_to(&shape))
        };
        let (mut parts, mut next) = (Vec::new(), 0);
        for &run in &axis.runs {
            let part = self.phases(problem, &[chosen, &[run]].concat())?;
            parts.extend(zeros(&part, run.first - next));
            parts.push(part);
            next = run.first + run.count;
        }
        parts.extend(zeros(&parts[0], axis.stride - next));
        Ok(self
            .join(&parts, phase_axis, |lowering, shape, order| lowering.plan.scratch(problem.x.dtype(), shape, order)))
    }

    /// One convolution, for one run of phases on every axis.
    fn convolve_phases(&mut self, problem: &Problem, runs: &[Phases]) -> Result<Expr> {
        let Problem { x, weight, axes, extra, positions } = problem;
        let (groups, depth, filters) = (weight.shape[0], weight.shape[1], weight.shape[2]);
        let counts: Vec<Extent> = runs.iter().map(|run| run.count.into()).collect();
        let mut window = Window::new(&runs.iter().map(|run| run.taps).collect::<Vec<_>>());
        // `[group, channel, filter, ...phase, ...tap]`, with the taps from last to first.
        let mut taps = weight.clone();
        for (index, (run, axis)) in runs.iter().zip(axes).enumerate() {
            taps = taps.narrowed(3 + index, run.first_tap.into(), run.count.into());
            taps.shape.push(run.taps.into());
            taps.strides.push(weight.strides[3 + index] * axis.tap_step);
            taps = taps.reversed(taps.shape.len() - 1);
            window.dilations[index] = axis.dilation;
            window.pads_before[index] = run.shift + (run.taps - 1) * axis.dilation;
            window.pads_after[index] = extra[index] - run.shift;
        }
        let rank = runs.len();
        let perm: Vec<usize> = [0].into_iter().chain(3..3 + rank).chain([2, 1]).chain(3 + rank..3 + 2 * rank).collect();
        let all_filters = groups * counts.iter().product::<Extent>() * filters;
        let taps =
            self.plan.reshape(&taps.transposed(&perm), &[&[all_filters, depth], &extents(&window.kernel)[..]].concat());
        let shape = [&[x.shape[0], all_filters], &positions[..]].concat();
        let result =
            convolution(&mut self.plan, x, &taps, &window, groups.fix(), &shape).compute(&mut self.plan, None)?;
        Ok(Expr::load(&result.split(1, &[&[groups], &counts[..], &[filters]].concat())))
    }
}
