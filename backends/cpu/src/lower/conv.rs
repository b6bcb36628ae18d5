//! Convolutions and pools, all on channels-last tensors.

use std::sync::{Arc, OnceLock};

use abreast_graph::ops::{self, Conv, ConvTranspose, Pool, PoolKind};
use abreast_graph::{Constant, DataType, Node, Strided, Tensor};

use super::view::{View, row_major, with_innermost};
use super::{Lowering, computed_as};
use crate::kernels::Place;
use crate::kernels::gemm::element::Element;
use crate::kernels::gemm::pack::{Matrix, Stack};
use crate::kernels::gemm::{Batch, Epilogue, Gemm, Product, Rows};
use crate::kernels::sliding::{Combine, Sliding};
use crate::kernels::window::{Axis, Window};
use crate::kernels::winograd::{Convolution, POINTS, Shape, Stage, Winograd};
use crate::weights::Form;

/// With fewer channels, a tap is so short that padding the image to join a row of taps pays off.
const FEW_CHANNELS: usize = 16;
/// The most channels in a group for which permuting a vector is faster than a product for each group.
const NARROW_GROUP: usize = 8;
/// Each phase of a transposed convolution is a step, so wider strides are left to the reference.
const MOST_PHASES: usize = 4096;

fn channels_last(rank: usize) -> Vec<usize> {
    with_innermost(row_major(rank), 1)
}

/// The axes of a window over an image of `input` that gives `output`, if there are at most three.
fn axes(window: &ops::Window, input: &[usize], output: &[usize]) -> Option<Vec<Axis>> {
    let axis = |axis: usize| Axis {
        input: input[axis + 2],
        output: output[axis + 2],
        positions: output[axis + 2],
        taps: window.kernel[axis],
        origin: -(window.pads_before[axis] as isize),
        stride: window.strides[axis],
        dilation: window.dilations[axis] as isize,
        ..Axis::UNIT
    };
    (window.kernel.len() <= 3).then(|| (0..window.kernel.len()).map(axis).collect())
}

/// The outputs of a transposed convolution that are `phase` modulo its stride, as a plain window,
/// with the first of the kernel's taps that reach them and the step between those.
fn phase_of(whole: &Axis, phase: usize) -> (Axis, usize, usize) {
    let (stride, dilation) = (whole.stride as isize, whole.dilation);
    let distance = |tap: usize| phase as isize - whole.origin - tap as isize * dilation;
    let taps: Vec<usize> = (0..whole.taps).filter(|&tap| distance(tap) % stride == 0).collect();
    let first = taps.first().copied().unwrap_or(0);
    let step = taps.get(1).map_or(1, |second| second - first);
    let axis = Axis {
        positions: (whole.output - phase).div_ceil(whole.stride),
        taps: taps.len().max(1),
        // With no taps, one that reads only padding leaves the bias.
        origin: if taps.is_empty() { whole.input as isize } else { distance(first) / stride },
        stride: 1,
        dilation: -(step as isize) * dilation / stride,
        output_start: phase,
        output_step: whole.stride,
        ..*whole
    };
    (axis, first, step)
}

/// The matrices of weights laid out as `[filters, channels, taps...]`, where each group's are
/// `group_stride` elements after the last's.
fn stack(weights: &Strided, groups: usize, group_stride: isize) -> Stack {
    let Strided { offset, shape, strides } = weights;
    let taps = Strided { offset: *offset, shape: shape[2..].to_vec(), strides: strides[2..].to_vec() };
    Stack {
        segment: Matrix { rows: shape[1], columns: shape[0], row_stride: strides[1], column_stride: strides[0] },
        segment_offsets: taps.positions().map(|position| position as isize).collect(),
        matrix_offsets: (0..groups as isize).map(|group| group * group_stride).collect(),
    }
}

/// What every kind of convolution has.
struct Operands {
    dtype: DataType,
    input: Place,
    channels: usize,
    filters: usize,
    groups: usize,
    output: Place,
    epilogue: Epilogue,
}

impl Lowering<'_> {
    pub fn conv(&mut self, node: &Node, op: &Conv) -> Option<View> {
        let (input_shape, shape) = (&self.graph.ty(node.inputs[0]).shape, &self.graph.ty(node.output).shape);
        let mut window = Window::new(shape[0], &axes(&op.window, input_shape, shape)?);
        let (channels, filters, groups) = (input_shape[1], shape[1], op.groups);
        let dtype = computed_as(self.graph.ty(node.output).dtype);
        let is_within_vector = self.machine.isa.lanes().min(NARROW_GROUP).is_multiple_of(channels / groups);
        let has_narrow_groups = dtype == DataType::F32 && groups > 1 && channels == filters && is_within_vector;
        let winograd = Shape { window, channels, filters };
        let is_plain_3x3 = op.window.kernel == [3, 3] && op.window.strides == [1, 1] && op.window.dilations == [1, 1];
        let constant_weights = self.graph.constant(node.inputs[1]).filter(|_| dtype == DataType::F32);
        let winograd_weights = constant_weights.filter(|_| is_plain_3x3 && groups == 1 && winograd.pays_off());

        let can_join_taps = groups == 1 && window.width().dilation == 1 && winograd_weights.is_none();
        let input = self.image(node, &mut window, can_join_taps && channels < FEW_CHANNELS);
        let result = self.allocate(dtype, shape, &channels_last(shape.len()));
        let bias = node.inputs.get(2).map(|&bias| self.bias(bias));
        let fused = self.fuse(node.output, &result, filters, bias);
        let output = self.place(&result);
        let operands = Operands { dtype, input, channels, filters, groups, output, epilogue: fused.epilogue.clone() };

        if let Some(weights) = winograd_weights {
            self.winograd(winograd, weights, operands);
        } else if has_narrow_groups {
            self.narrow_groups(node, window, operands);
        } else {
            let (right, packed_stride) = self.packed(node.inputs[1], |mut weights| {
                weights.shape[0] /= groups;
                stack(&weights, groups, weights.shape[0] as isize * weights.strides[0])
            });
            let mut depth = channels / groups;
            // Without padding, a row of taps is one run in memory.
            if can_join_taps && !window.width().reads_padding() {
                depth *= std::mem::replace(&mut window.axes[2].taps, 1);
            }
            self.accumulate_in_place(&fused, &result, [input, right]);
            self.implicit_gemm(window, depth, right, packed_stride, &operands);
        }
        Some(result)
    }

    /// A convolution's input, channels last. With `pad_width`, the window no longer reads padding there.
    fn image(&mut self, node: &Node, window: &mut Window, pad_width: bool) -> Place {
        let view = self.view(node.inputs[0]);
        let (rank, width) = (view.shape().len(), &mut window.axes[2]);
        let before = width.origin.unsigned_abs();
        let after = (width.coordinate(width.positions - 1, width.taps - 1) + 1 - width.input as isize).max(0) as usize;
        let image = if pad_width && (1..=2 * width.taps).contains(&(before + after)) {
            (width.origin, width.input) = (0, before + width.input + after);
            let on_width = |count| [vec![0; rank - 1], vec![count]].concat();
            // Its bits are an integer's zero too.
            let zero = self.constant(&Tensor::scalar(0.0f32).into());
            self.surrounded(&view, &zero, &on_width(before), &on_width(after), &channels_last(rank))
        } else {
            self.arranged(view, &channels_last(rank))
        };
        self.place(&image)
    }

    fn implicit_gemm(&mut self, window: Window, depth: usize, right: Place, packed_stride: usize, operands: &Operands) {
        let &Operands { input: left, channels, filters, groups, output, .. } = operands;
        let is_pointwise = |axis: &Axis| {
            let is_whole = axis.input == axis.positions && axis.output == axis.positions;
            is_whole && axis.taps == 1 && axis.stride == 1 && axis.origin == 0
        };
        let rows = if window.axes.iter().all(is_pointwise) {
            Rows::Strided { count: window.positions(), left_stride: channels, output_stride: filters }
        } else {
            Rows::Sliding { window, left_channels: channels, output_channels: filters }
        };
        let columns = filters / groups;
        let batch = |group| Batch {
            left: group * depth,
            right: group * packed_stride,
            output: group * columns,
            bias: group * columns,
        };
        let (batches, epilogue) = ((0..groups).map(batch).collect(), operands.epilogue.clone());
        let element = Element::of(operands.dtype);
        let product = Product { element, left, rows, depth, right, columns, batches, output, epilogue };
        self.emit(Gemm::new(self.machine, product));
    }

    /// A depthwise convolution, or one whose groups lie side by side in a vector, where a product would waste lanes.
    fn narrow_groups(&mut self, node: &Node, window: Window, operands: Operands) {
        let Operands { input, channels, groups, output, epilogue, .. } = operands;
        let members = channels / groups;
        // Each member of each tap is a matrix of one row, which packing leaves as it is but for padding.
        let (weights, row_stride) = self.packed(node.inputs[1], |weights| {
            let Stack { segment, segment_offsets, .. } = stack(&weights, 1, 0);
            let rows_of = |tap| (0..members as isize).map(move |member| tap + member * segment.row_stride);
            let matrix_offsets = segment_offsets.into_iter().flat_map(rows_of).collect();
            Stack { segment: Matrix { rows: 1, ..segment }, segment_offsets: vec![0], matrix_offsets }
        });
        let combine = Combine::Weighted { weights, row_stride, members };
        self.emit(Sliding { machine: self.machine, input, window, channels, combine, output, epilogue });
    }

    fn winograd(&mut self, shape: Shape, weights: &Constant, operands: Operands) {
        let Operands { input, channels, filters, output, epilogue, .. } = operands;
        let (machine, tiles) = (self.machine, shape.tiles());
        let right = self.weight(weights, Form::Winograd { channels, filters });
        let (zeros, weights, loaded_weights) = (vec![0.0; channels], weights.clone(), OnceLock::new());
        let convolution =
            Arc::new(Convolution { machine, shape, input, output, epilogue, zeros, weights, loaded_weights });
        let stage = |stage| Winograd { convolution: convolution.clone(), stage };
        if shape.suits_fusing(machine) {
            return self.emit(stage(Stage::Fused(right)));
        }

        let (left_stride, output_stride) = (Shape::point_stride(tiles, channels), Shape::point_stride(tiles, filters));
        let packed_stride = channels * filters.next_multiple_of(machine.isa.lanes());
        let (points, products) = (self.temporary(POINTS * left_stride), self.temporary(POINTS * output_stride));
        let batch = |point| Batch {
            left: point * left_stride,
            right: point * packed_stride,
            output: point * output_stride,
            bias: 0,
        };
        let product = Product {
            element: Element::Float,
            left: points,
            rows: Rows::Strided { count: tiles, left_stride: channels, output_stride: filters },
            depth: channels,
            right,
            columns: filters,
            batches: (0..POINTS).map(batch).collect(),
            output: products,
            epilogue: Epilogue::default(),
        };
        self.emit(stage(Stage::Input(points)));
        self.emit(Gemm::new(machine, product));
        self.emit(stage(Stage::Output(products)));
    }

    /// One plain convolution for each phase of the output, which together multiply no inserted zeros.
    pub fn conv_transpose(&mut self, node: &Node, op: &ConvTranspose) -> Option<View> {
        let (input_shape, shape) = (&self.graph.ty(node.inputs[0]).shape, &self.graph.ty(node.output).shape);
        let whole = axes(&op.window, input_shape, shape)?;
        let phase_counts: Vec<usize> = whole.iter().map(|axis| axis.stride.min(axis.output)).collect();
        let phase_counts = Some(Strided::dense(&phase_counts)).filter(|counts| counts.elements() <= MOST_PHASES)?;
        let (channels, filters, groups) = (input_shape[1], shape[1], op.groups);
        let input = self.view_in(node.inputs[0], &channels_last(shape.len()));
        let result = self.allocate(DataType::F32, shape, &channels_last(shape.len()));
        let bias = node.inputs.get(2).map(|&bias| self.bias(bias));
        let epilogue = self.fuse(node.output, &result, filters, bias).epilogue;
        let (input, output) = (self.place(&input), self.place(&result));
        let operands = Operands { dtype: DataType::F32, input, channels, filters, groups, output, epilogue };

        for index in 0..phase_counts.elements() {
            let phase = |axis: usize| index / phase_counts.strides[axis] as usize % phase_counts.shape[axis];
            let phases: Vec<_> = whole.iter().enumerate().map(|(axis, whole)| phase_of(whole, phase(axis))).collect();
            let (right, packed_stride) = self.packed(node.inputs[1], |mut weights| {
                weights.shape[0] /= groups;
                weights.shape.swap(0, 1);
                weights.strides.swap(0, 1);
                for (index, (axis, first, step)) in (2..).zip(&phases) {
                    weights.offset = weights.offset.wrapping_add_signed(*first as isize * weights.strides[index]);
                    weights.shape[index] = axis.taps;
                    weights.strides[index] *= *step as isize;
                }
                stack(&weights, groups, weights.shape[1] as isize * weights.strides[1])
            });
            let window = Window::new(shape[0], &phases.iter().map(|(axis, ..)| *axis).collect::<Vec<_>>());
            self.implicit_gemm(window, channels / groups, right, packed_stride, &operands);
        }
        Some(result)
    }

    pub fn pool(&mut self, node: &Node, op: &Pool) -> Option<View> {
        let (input_shape, shape) = (&self.graph.ty(node.inputs[0]).shape, &self.graph.ty(node.output).shape);
        let window = Window::new(shape[0], &axes(&op.window, input_shape, shape)?);
        let combine = match op.kind {
            PoolKind::Max => Combine::Maximum,
            PoolKind::Sum => Combine::Average(window.axes.map(|axis| vec![1.0; axis.positions])),
            PoolKind::Average { count_padding } => {
                let mut pads_after = [0; 3];
                pads_after[5 - shape.len()..].copy_from_slice(&op.window.pads_after);
                Combine::Average(
                    [0, 1, 2].map(|axis| shares(&window.axes[axis], count_padding.then_some(pads_after[axis]))),
                )
            }
            _ => return None,
        };
        let input = self.view_in(node.inputs[0], &channels_last(shape.len()));
        let result = self.allocate(DataType::F32, shape, &channels_last(shape.len()));
        let (input, output, epilogue) = (self.place(&input), self.place(&result), Epilogue::default());
        self.emit(Sliding { machine: self.machine, input, window, channels: shape[1], combine, output, epilogue });
        Some(result)
    }
}

/// For each position, one over the taps that an average counts. `pad_after` is given if padding counts.
fn shares(axis: &Axis, pad_after: Option<usize>) -> Vec<f32> {
    let counted = pad_after.map_or(0..axis.input as isize, |after| axis.origin..(axis.input + after) as isize);
    let taps = |position| (0..axis.taps).filter(|&tap| counted.contains(&axis.coordinate(position, tap))).count();
    (0..axis.positions).map(|position| 1.0 / taps(position) as f32).collect()
}
