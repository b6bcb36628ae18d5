//! Products of 8-bit integers.

use abreast_graph::ops::Expand;
use abreast_graph::{Constant, DataType, Extent, Instance, Node, Op, Strided, ValueId};

use super::Lowering;
use super::matmul::{MatrixProduct, Packed};
use super::view::{View, row_major};
use crate::kernels::Place;
use crate::kernels::gemm::Epilogue;
use crate::kernels::gemm::element::Element;
use crate::kernels::quantized::{Center, IntegerMatrices, PackIntegers, ZeroPointBias, Zeros, sign_flip};
use crate::simd::InstructionSet;
use crate::weights::Form;

impl Lowering<'_> {
    pub fn matmul_integer(&mut self, node: &Node) -> Option<View> {
        let &[a, b, a_zero, b_zero] = &node.inputs[..] else { return None };
        let (graph, machine) = (self.graph, self.machine);
        let (shape, right_shape) = (graph.dims(node.output), graph.dims(b));
        let (rank, flip) = (shape.len(), sign_flip(graph.dtype(b) == DataType::I8));
        let (right_batch, depth, columns) = (&right_shape[..rank - 2], right_shape[rank - 2], right_shape[rank - 1]);
        let count: Extent = right_batch.iter().product();
        let zeros_shape = [right_batch, &[Extent::ONE, columns]].concat();
        let known_zeros = graph.constant(b_zero).map(Constant::tensor).and_then(Result::ok);

        let left = self.view_in(a, &row_major(rank));
        let is_symmetric =
            known_zeros.as_ref().is_some_and(|zeros| zeros.bytes().iter().all(|zero| zero ^ flip == 0x80));
        let has_one_left_zero = left.dtype == DataType::U8 && graph.symbolic_ty(a_zero).elements().is_always(1);
        let suits_vnni = depth.is_always_multiple_of(4) && is_symmetric && count.is_always(1) && has_one_left_zero;
        let uses_vnni = suits_vnni && machine.isa.set() >= InstructionSet::Avx512Vnni;
        let element = if uses_vnni { Element::Quad } else { Element::Pair };
        let matrices = IntegerMatrices { element, flip, count, depth, columns };
        let (packed_depth, packed_stride) = (matrices.packed_depth(), matrices.packed_stride(machine.isa));

        // A constant's extents are the same in every instance.
        let example = Instance::example();
        let weight = graph.constant(b).zip(known_zeros).and_then(|(constant, zeros)| {
            let spread = Op::from(Expand { shape: example.sizes(&zeros_shape) }).evaluate(&[zeros]).ok()?;
            Some(self.weight(constant, Form::Integers(matrices.at(&example), spread.bytes().to_vec())))
        });
        let right = weight.unwrap_or_else(|| {
            let (source, zeros) = (self.dense_place(b), self.spread(b_zero, &zeros_shape));
            let target = self.temporary(matrices.packed_len(machine.isa));
            self.emit(move |instance| {
                let (matrices, zeros) = (matrices.at(instance), Zeros::Computed(zeros));
                PackIntegers { machine, source, matrices, zeros, target }
            });
            target
        });

        let left_rows = &left.shape()[..rank - 1];
        let mut epilogue = Epilogue::default();
        let source = self.place(&left);
        let packed_left = if uses_vnni {
            let (zero, target) = (self.dense_place(a_zero), self.temporary(columns));
            let column_sums = self.advanced(right, packed_stride * size_of::<i32>());
            self.emit(move |instance| ZeroPointBias { zero, column_sums, columns: instance.size(columns), target });
            epilogue.bias = Some(target);
            source
        } else {
            let (rows, flip): (Extent, _) = (left_rows.iter().product(), sign_flip(left.dtype == DataType::I8));
            let zeros = self.spread(a_zero, &[left_rows, &[Extent::ONE]].concat());
            let target = self.temporary(rows * packed_depth);
            self.emit(move |instance| {
                let (rows, depth) = (instance.size(rows), instance.size(depth));
                Center { machine, source, zeros, flip, rows, depth, target }
            });
            target
        };

        let result = self.allocate(DataType::I32, shape, &row_major(rank));
        self.multiply(MatrixProduct {
            element,
            left: packed_left,
            left_layout: &Strided::dense(&[left_rows, &[packed_depth]].concat()),
            right: Packed { place: right, stride: packed_stride },
            right_batch,
            result: &result,
            epilogue,
        });
        Some(result)
    }

    /// A value broadcast to `shape`, dense.
    fn spread(&mut self, value: ValueId, shape: &[Extent]) -> Place {
        let view = self.view(value);
        let spread = self.arranged(view.with(view.layout.broadcast_to(shape)), &row_major(shape.len()));
        self.place(&spread)
    }
}
