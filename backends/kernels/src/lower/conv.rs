//! Convolutions, with the channels last in memory.

use abreast_graph::ops::{self, Binary, Window};
use abreast_graph::{Extent, Node, Strided, ValueId};
use abreast_hal::Result;

use super::handover::{Handover, is_offered};
use super::{Lowering, Value, conv_volume};
use crate::expr::Expr;
use crate::kernels::{self, Depthwise, Matrices, Multiplication, Rows};
use crate::plan::Plan;
use crate::view::channels_last;
use crate::{Conv, Epilogue, MatMul, Task, View};

/// With no more filters than this in a group, nearly all of a tile would be wasted.
pub(super) const FEW_FILTERS: usize = 4;

/// The most floats that a kernel moves at once.
const VECTOR: usize = 8;

impl Lowering<'_> {
    pub(super) fn conv(&mut self, node: &Node, op: &ops::Conv) -> Result<Value> {
        let (x, weight) = (self.conv_input(node.inputs[0])?, self.view(node.inputs[1])?);
        let shape = self.graph.dims(node.output);
        let result = convolution(&mut self.plan, &x, &weight, &op.window, op.groups, shape);
        let bias = node.inputs.get(2).map(|&bias| self.view(bias)).transpose()?;
        Ok(match bias {
            Some(bias) => {
                result.then(|total| total.binary(Binary::Add, &Expr::load(&bias).followed_by(shape.len() - 2)))
            }
            None => result,
        })
    }

    pub(super) fn conv_input(&mut self, id: ValueId) -> Result<Expr> {
        match self.graph.sole_consumer(id) {
            Some(_) => self.partly_read(id),
            None => Ok(Expr::load(&self.view(id)?)),
        }
    }
}

pub(super) fn convolution(
    plan: &mut Plan,
    x: &Expr,
    weight: &View,
    window: &Window,
    groups: usize,
    shape: &[Extent],
) -> Value {
    let order = channels_last(shape.len());
    let convolution = Convolution::new(plan, x, weight, window, groups, shape);
    Value::produced(x.dtype(), shape, &order.clone(), move |plan, epilogue, output| {
        let handover = Handover { epilogue, output, order: &order, bias_axis: Some(1) };
        let as_volume = |plan: &mut Plan, epilogue, output| Task::Conv(convolution.as_it_is(plan, epilogue, output));
        let is_taken = conv_volume::needs_a_copy(&convolution.window) && handover.offer(plan, as_volume)?
            || handover.offer(plan, |plan, epilogue, output| convolution.task(plan, epilogue, output))?;
        if !is_taken {
            convolution.run(plan, None, epilogue, output);
        }
        Ok(())
    })
    .leaving_gaps(allows_gaps(window, groups))
}

/// Whether the input and the output of a convolution's task may have gaps between their pixels.
fn allows_gaps(window: &Window, groups: usize) -> bool {
    groups == 1 && window.kernel.len() <= 2
}

/// Whether a view is an image of floats whose pixels are whole vectors, with gaps between them or not.
fn has_spaced_pixels(view: &View) -> bool {
    let is_vectors = |count: Extent| count.is_always_multiple_of(VECTOR);
    is_offered(view.dtype)
        && [view.offset, view.shape[1]].into_iter().all(is_vectors)
        && view.pixel_pitch().is_some_and(|pitch| is_vectors(pitch.into()))
}

/// An image as `[1, pixels, channels]`.
fn pixels_as_rows(image: &View) -> View {
    let pixels = image.shape[0] * image.shape[2..].iter().product::<Extent>();
    let pitch = image.pixel_pitch().map_or(image.shape[1], Extent::from);
    image.as_row_major(&[Extent::ONE, pixels, pitch]).narrowed(2, Extent::ZERO, image.shape[1])
}

fn tiles_the_input(window: &Window) -> bool {
    *window == Window { strides: window.kernel.clone(), ..Window::new(&window.kernel) }
}

/// A tensor of one spatial axis as an image of one row. Any other stays as it is.
fn planar(view: &View) -> View {
    if view.shape.len() == 3 { view.split(2, &[Extent::ONE, view.shape[2]]) } else { view.clone() }
}

pub(super) struct Convolution {
    /// Channels-last, and dense but perhaps for gaps between its pixels.
    pub input: View,
    pub weight: View,
    pub window: Window,
    pub groups: usize,
}

impl Convolution {
    /// For a result of this shape.
    pub fn new(plan: &mut Plan, x: &Expr, weight: &View, window: &Window, groups: usize, shape: &[Extent]) -> Self {
        let is_in_place =
            x.as_view().is_some_and(|view| view.is_dense(&channels_last(shape.len())) || has_spaced_pixels(&view));
        match groups == 1 && tiles_the_input(window) && !is_in_place {
            true => Self::of_patches(plan, x, weight, window, &shape[2..]),
            false => Self::whole(plan, x, weight, window, groups),
        }
    }

    /// With the window as it is.
    pub fn whole(plan: &mut Plan, x: &Expr, weight: &View, window: &Window, groups: usize) -> Self {
        let in_place = x.as_view().filter(|view| allows_gaps(window, groups) && has_spaced_pixels(view));
        let with_gaps = in_place.filter(|view| !view.is_dense(&channels_last(x.shape.len())));
        let input = with_gaps.unwrap_or_else(|| plan.defer(x, &channels_last(x.shape.len())));
        Self { input, weight: weight.clone(), window: window.clone(), groups }
    }

    /// Where windows tile an input that must be copied anyway, the copy makes each window one pixel.
    fn of_patches(plan: &mut Plan, x: &Expr, weight: &View, window: &Window, positions: &[Extent]) -> Self {
        let (axes, ones) = (positions.len(), vec![Extent::ONE; positions.len()]);
        let patches = x.windows(window, positions, &Expr::number(x.dtype(), 0.0));
        let order: Vec<usize> = channels_last(2 + axes).into_iter().chain(2 + axes..2 + 2 * axes).collect();
        let patches = plan.defer(&patches, &order);
        let depth = weight.elements() / weight.shape[0];
        let shape = [&[x.shape[0], depth], positions].concat();
        let input = patches.reinterpreted(&shape, &channels_last(2 + axes));
        let weight = plan.reshape(weight, &[&[weight.shape[0], depth], &ones[..]].concat());
        Self { input, weight, window: Window::new(&vec![1; axes]), groups: 1 }
    }

    pub fn task(&self, plan: &mut Plan, mut epilogue: Epilogue, output: View) -> Task {
        if self.groups > 1 || self.window != Window::new(&vec![1; self.window.kernel.len()]) {
            let task = self.as_it_is(plan, epilogue, output);
            return Task::Conv(conv_volume::flattened(plan, &task).unwrap_or(task));
        }
        let weight = plan.forward(&self.weight);
        let (filters, depth) = (weight.shape[0], weight.shape[1]);
        let strides = vec![Extent::ZERO, weight.strides[1], weight.strides[0]];
        epilogue.residual = epilogue.residual.as_ref().map(pixels_as_rows);
        Task::MatMul(MatMul {
            a: pixels_as_rows(&self.input),
            b: weight.with(Strided { offset: weight.offset, shape: vec![Extent::ONE, depth, filters], strides }),
            output: pixels_as_rows(&output),
            epilogue,
        })
    }

    /// The task with all its axes, and two at least.
    fn as_it_is(&self, plan: &mut Plan, mut epilogue: Epilogue, output: View) -> Conv {
        let weight = plan.forward(&self.weight);
        let Window { strides, dilations, pads_before, pads_after, .. } = self.window.planar();
        epilogue.residual = epilogue.residual.as_ref().map(planar);
        Conv {
            input: planar(&self.input),
            weight: planar(&weight),
            output: planar(&output),
            strides,
            dilations,
            pads_begin: pads_before,
            pads_end: pads_after,
            groups: self.groups,
            epilogue,
        }
    }

    /// The input and the weights, with zeros that make whole vectors of the channels if that costs no launch.
    fn operands(&self, plan: &mut Plan, may_pad: bool) -> (View, View) {
        let rank = self.input.shape.len();
        let (none, mut added) = (vec![Extent::ZERO; rank], vec![Extent::ZERO; rank]);
        let is_free = plan.pending_copy(&self.input).is_some() && plan.weight(&self.weight).is_some();
        let channels = self.weight.shape[1];
        if may_pad && self.groups == 1 && is_free && channels > 2 {
            added[1] = channels.next_multiple_of(4) - channels;
        }
        let filters_last: Vec<usize> = (2..rank).chain([1, 0]).collect();
        let weight = plan.arrange_padded(&self.weight, &filters_last, &none, &added);
        match added[1].is_always(0) {
            true => (self.input.clone(), weight),
            false => (plan.arrange_padded(&self.input, &channels_last(rank), &none, &added), weight),
        }
    }

    pub fn label(&self) -> String {
        let sizes: Vec<String> = self.window.kernel.iter().map(usize::to_string).collect();
        format!("conv {}", sizes.join("x"))
    }

    /// Adds the portable launch. With `zeros`, the input and the weights are codes, which are cast to the type of those
    /// and lose them.
    pub fn run(&self, plan: &mut Plan, zeros: Option<&[Expr; 2]>, epilogue: &Expr, output: &View) {
        let (input, weight) = self.operands(plan, zeros.is_none());
        let [mut input, mut weight] = [&input, &weight].map(Expr::load);
        for (operand, zero) in [&mut input, &mut weight].into_iter().zip(zeros.into_iter().flatten()) {
            *operand = operand.cast(zero.dtype()).binary(Binary::Sub, zero);
        }
        let (axes, groups, label) = (self.window.kernel.len(), self.groups, self.label());
        if groups > 1 && weight.shape[0].is_always(groups) && weight.shape[1].is_always(1) && axes <= 2 {
            let planar_expr = |expr: &Expr| if axes == 1 { expr.unsqueezed(2) } else { expr.clone() };
            let [input, weight] = [&input, &weight].map(planar_expr);
            let depthwise = Depthwise { input, weight, output: planar(output), window: self.window.planar() };
            if depthwise.suits(&plan.target) {
                return depthwise.launch(plan, &label, &planar_expr(epilogue));
            }
        }
        let windows = input.windows(&self.window, &output.shape[2..], &Expr::number(input.dtype(), 0.0));
        let grouped = Grouped::new(&windows, &weight, groups, epilogue, output);
        match (output.shape[1] / groups).likely_reaches(FEW_FILTERS + 1) {
            true => grouped.multiply(plan, &label, Multiplication::Elements),
            false => grouped.reduce(plan, &label),
        }
    }
}

/// A convolution's tensors with their channels split into groups.
pub(super) struct Grouped {
    /// `[N, group, channel, ...positions, ...taps]`.
    windows: Expr,
    /// `[group, filter, channel, ...taps]`.
    weights: Expr,
    /// Both are `[N, group, filter, ...positions]`.
    epilogue: Expr,
    output: View,
}

impl Grouped {
    pub fn new(windows: &Expr, weight: &Expr, groups: usize, epilogue: &Expr, output: &View) -> Self {
        let by_group = |extent: Extent| [groups.into(), extent / groups];
        let filters = by_group(output.shape[1]);
        Self {
            windows: windows.split(1, &by_group(windows.shape[1])),
            weights: weight.split(0, &by_group(weight.shape[0])),
            epilogue: epilogue.split(1, &filters),
            output: output.split(1, &filters),
        }
    }

    fn spatial_axes(&self) -> usize {
        self.output.shape.len() - 3
    }

    /// Computes it as the product of its windows and its filters.
    pub fn multiply(self, plan: &mut Plan, label: &str, multiplication: Multiplication) {
        let axes = self.spatial_axes();
        let pixels: Vec<usize> = [0].into_iter().chain(3..3 + axes).collect();
        let taps_and_channel = |first: usize| (first..first + axes).chain([2]).collect();
        let a = Matrices { expr: self.windows, axes: [vec![1], pixels.clone(), taps_and_channel(3 + axes)] };
        let b = Matrices { expr: self.weights, axes: [vec![0], taps_and_channel(3), vec![1]] };
        let result = Matrices { expr: self.epilogue, axes: [vec![1], pixels, vec![2]] };
        kernels::matmul(plan, label, multiplication, [&a, &b, &result], &self.output);
    }

    /// Computes it as the sum of its terms, `[N, group, filter, ...positions, ...taps, channel]`.
    fn reduce(self, plan: &mut Plan, label: &str) {
        let axes = self.spatial_axes();
        let channel_last = |expr: &Expr| {
            expr.transposed(&[0, 1].into_iter().chain(3..expr.shape.len()).chain([2]).collect::<Vec<_>>())
        };
        let weights = (0..axes).fold(channel_last(&self.weights), |weights, _| weights.unsqueezed(2));
        let terms = channel_last(&self.windows).unsqueezed(2).binary(Binary::Mul, &weights);
        let rows = Rows::of_windows(terms, &[0].into_iter().chain(3..3 + axes).chain([1, 2]).collect::<Vec<_>>());
        kernels::reduce(plan, label, Binary::Add, &rows, &self.epilogue, &self.output);
    }
}
