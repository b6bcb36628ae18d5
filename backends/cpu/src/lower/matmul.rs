//! Matrix products and attention.

use abreast_graph::ops::{Attention, MatMul};
use abreast_graph::{Constant, DataType, Node, Op, Strided, ValueId};

use super::Lowering;
use super::view::{View, row_major};
use crate::kernels::Place;
use crate::kernels::attention::{self, Heads};
use crate::kernels::gemm::element::Element;
use crate::kernels::gemm::pack::{Matrix, Pack, Stack};
use crate::kernels::gemm::{Batch, Gemm, Product, Rows};
use crate::weights::Form;

/// The layout with its last two axes exchanged, if `condition` holds.
pub fn turned_if(condition: bool, mut layout: Strided) -> Strided {
    if condition {
        let rank = layout.shape.len();
        layout.shape.swap(rank - 2, rank - 1);
        layout.strides.swap(rank - 2, rank - 1);
    }
    layout
}

/// The layout of the first element of each matrix.
pub fn leading(layout: &Strided) -> Strided {
    let rank = layout.shape.len() - 2;
    Strided { offset: layout.offset, shape: layout.shape[..rank].to_vec(), strides: layout.strides[..rank].to_vec() }
}

/// The constant under any reshapes and transposes, and the view of it that they make. Packing can
/// read that directly.
pub fn peeled(constant: &Constant) -> (&Constant, Strided) {
    if let Some((op @ (Op::Reshape(_) | Op::Transpose(_)), [operand])) = constant.recipe() {
        let (base, layout) = peeled(operand);
        if let Some(layout) = layout.apply(op) {
            return (base, layout);
        }
    }
    (constant, Strided::dense(&constant.ty().shape))
}

/// The rows and the batch of a product with a dense result of `shape`.
///
/// `left` has contiguous rows and no negative strides. The right operand has the leading axes
/// `right_batch`, and its packed matrices are `packed_stride` apart.
pub fn rows_and_batches(
    left: &Strided,
    right_batch: &[usize],
    packed_stride: usize,
    shape: &[usize],
) -> (Rows, Vec<Batch>) {
    let rank = shape.len();
    let (batch_shape, count, columns) = (&shape[..rank - 2], shape[rank - 2], shape[rank - 1]);
    let rows = |count, stride: isize| Rows::Strided { count, left_stride: stride as usize, output_stride: columns };

    // Against one matrix, the whole batch is one tall product.
    let all_rows = count * batch_shape.iter().product::<usize>();
    if right_batch.iter().all(|&extent| extent == 1)
        && let Some(tall) = left.reshaped(&[all_rows, left.shape[rank - 1]])
    {
        return (rows(all_rows, tall.strides[0]), vec![Batch { left: left.offset, ..Batch::default() }]);
    }
    let lefts = leading(left).broadcast_to(batch_shape).positions();
    let rights = Strided::dense(right_batch).broadcast_to(batch_shape).positions();
    let batch =
        |(index, (left, right))| Batch { left, right: right * packed_stride, output: index * count * columns, bias: 0 };
    (rows(count, left.strides[rank - 2]), lefts.zip(rights).enumerate().map(batch).collect())
}

impl Lowering<'_> {
    /// Packs a right operand: now if it is a constant, else in each run. `describe` says how its
    /// layout makes matrices. Also gives the distance between packed matrices.
    pub fn packed(&mut self, value: ValueId, describe: impl FnOnce(Strided) -> Stack) -> (Place, usize) {
        let isa = self.machine.isa;
        if let Some(constant) = self.graph.constant(value) {
            let (base, layout) = peeled(constant);
            let stack = describe(layout);
            let stride = stack.packed_stride(isa);
            return (self.weight(base, Form::Panels(stack)), stride);
        }
        let view = self.view(value);
        let (source, stack) = (self.base(&view), describe(view.layout));
        let (target, stride) = (self.temporary(stack.packed_len(isa)), stack.packed_stride(isa));
        self.emit(Pack { machine: self.machine, source, stack, target });
        (target, stride)
    }

    pub fn matmul(&mut self, node: &Node, op: &MatMul) -> View {
        let shape = &self.graph.ty(node.output).shape;
        let (rank, columns) = (shape.len(), shape[shape.len() - 1]);
        let left = self.view(node.inputs[0]);
        let mut left = left.with(turned_if(op.transpose_a, left.layout.clone()));
        if !left.has_contiguous_rows() || left.layout.strides.iter().any(|&stride| stride < 0) {
            left = self.arranged(left, &row_major(rank));
        }
        let depth = left.shape()[rank - 1];
        let (right, packed_stride) = self.packed(node.inputs[1], |layout| {
            let layout = turned_if(op.transpose_b, layout);
            let (row_stride, column_stride) = (layout.strides[rank - 2], layout.strides[rank - 1]);
            Stack {
                segment: Matrix { rows: depth, columns, row_stride, column_stride },
                segment_offsets: vec![0],
                matrix_offsets: leading(&layout).positions().map(|position| position as isize).collect(),
            }
        });
        let right_batch = &self.graph.ty(node.inputs[1]).shape[..rank - 2];
        let (rows, batches) = rows_and_batches(&left.layout, right_batch, packed_stride, shape);

        let result = self.allocate(left.dtype, shape, &row_major(rank));
        let fused = self.fuse(node.output, &result, columns, None);
        let (left, output) = (self.base(&left), self.place(&result));
        self.accumulate_in_place(&fused, &result, [left, right]);
        let (element, epilogue) = (Element::of(result.dtype), fused.epilogue);
        let product = Product { element, left, rows, depth, right, columns, batches, output, epilogue };
        self.emit(Gemm::new(self.machine, product));
        result
    }

    pub fn attention(&mut self, node: &Node, op: &Attention) -> View {
        let graph = self.graph;
        let extent = |operand: usize, axis: usize| graph.ty(node.inputs[operand]).shape[axis];
        let (batch, queries, heads, keys) = (extent(0, 0), extent(0, 1), extent(0, 2), extent(1, 1));

        let mut by_head = |operand: usize| {
            let view = self.view(node.inputs[operand]);
            view.with(view.layout.transposed(&[0, 2, 1, 3]))
        };
        let (q, k, v) = (by_head(0), by_head(1), by_head(2));
        let q = self.with_contiguous_rows(q);
        let mask = node.inputs.get(3).map(|&mask| {
            let mask = self.view(mask);
            let whole_rows = [&mask.shape()[..3], &[keys]].concat();
            let mask = self.with_contiguous_rows(mask.with(mask.layout.broadcast_to(&whole_rows)));
            self.heads(&mask.with(mask.layout.broadcast_to(&[batch, heads, queries, keys])))
        });

        let result = self.allocate(DataType::F32, &graph.ty(node.output).shape, &row_major(4));
        let kernel = attention::Attention {
            machine: self.machine,
            q: self.heads(&q),
            k: self.heads(&k),
            v: self.heads(&v),
            mask,
            output: self.place(&result),
            batch,
            heads,
            group_size: heads / extent(1, 2),
            queries,
            keys,
            depth: extent(0, 3),
            width: extent(2, 3),
            scale: op.scale,
            zero_nan_rows: op.zero_nan_rows,
        };
        self.emit(kernel);
        result
    }

    fn with_contiguous_rows(&mut self, view: View) -> View {
        let order = row_major(view.shape().len());
        if view.has_contiguous_rows() { view } else { self.arranged(view, &order) }
    }

    fn heads(&mut self, view: &View) -> Heads {
        Heads { place: self.place(view), strides: std::array::from_fn(|axis| view.layout.strides[axis]) }
    }
}
