//! Products of 8-bit integers.

use abreast_graph::ops::Expand;
use abreast_graph::{DataType, Node, Op, Strided, ValueId};

use super::Lowering;
use super::matmul::rows_and_batches;
use super::view::{View, row_major};
use crate::kernels::Place;
use crate::kernels::gemm::element::Element;
use crate::kernels::gemm::{Epilogue, Gemm, Product};
use crate::kernels::quantized::{Center, IntegerMatrices, PackIntegers, ZeroPointBias, Zeros, sign_flip};
use crate::simd::InstructionSet;
use crate::weights::Form;

impl Lowering<'_> {
    pub fn matmul_integer(&mut self, node: &Node) -> Option<View> {
        let &[a, b, a_zero, b_zero] = &node.inputs[..] else { return None };
        let (graph, machine) = (self.graph, self.machine);
        let (shape, right_shape) = (&graph.ty(node.output).shape, &graph.ty(b).shape);
        let (rank, flip) = (shape.len(), sign_flip(graph.ty(b).dtype == DataType::I8));
        let (right_batch, depth, columns) = (&right_shape[..rank - 2], right_shape[rank - 2], right_shape[rank - 1]);
        let count = right_batch.iter().product();
        let zeros_shape = [right_batch, &[1, columns]].concat();
        let known_zeros = graph.constant(b_zero).and_then(|zeros| {
            let spread = Op::from(Expand { shape: zeros_shape.clone() }).evaluate(&[zeros.tensor().ok()?]);
            Some(spread.ok()?.bytes().to_vec())
        });

        let left = self.view_in(a, &row_major(rank));
        let is_symmetric = known_zeros.as_ref().is_some_and(|zeros| zeros.iter().all(|zero| zero ^ flip == 0x80));
        let has_quads = depth.is_multiple_of(4);
        let suits_vnni =
            has_quads && is_symmetric && count == 1 && left.dtype == DataType::U8 && graph.ty(a_zero).elements() == 1;
        let uses_vnni = suits_vnni && machine.isa.set() == InstructionSet::Avx512Vnni;
        let element = if uses_vnni { Element::Quad } else { Element::Pair };
        let matrices = IntegerMatrices { element, flip, count, depth, columns };
        let (depth, packed_stride) = (matrices.packed_depth(), matrices.packed_stride(machine.isa));

        let right = match (graph.constant(b), known_zeros) {
            (Some(constant), Some(zeros)) => self.weight(constant, Form::Integers(matrices, zeros)),
            _ => {
                let (source, zeros) = (self.dense_place(b), Zeros::Computed(self.spread(b_zero, &zeros_shape)));
                let target = self.temporary(matrices.packed_len(machine.isa));
                self.emit(PackIntegers { machine, source, matrices, zeros, target });
                target
            }
        };

        let left_rows = &left.shape()[..rank - 1];
        let mut epilogue = Epilogue::default();
        let source = self.place(&left);
        let packed_left = if uses_vnni {
            let (zero, target) = (self.dense_place(a_zero), self.temporary(columns));
            let column_sums = Place { byte: right.byte + packed_stride * size_of::<i32>(), ..right };
            self.emit(ZeroPointBias { zero, column_sums, columns, target });
            epilogue.bias = Some(target);
            source
        } else {
            let (rows, flip) = (left_rows.iter().product(), sign_flip(left.dtype == DataType::I8));
            let (zeros, target) = (self.spread(a_zero, &[left_rows, &[1]].concat()), self.temporary(rows * depth));
            self.emit(Center { machine, source, zeros, flip, rows, depth: matrices.depth, target });
            target
        };

        let left_layout = Strided::dense(&[left_rows, &[depth]].concat());
        let (rows, batches) = rows_and_batches(&left_layout, right_batch, packed_stride, shape);
        let result = self.allocate(DataType::I32, shape, &row_major(rank));
        let output = self.place(&result);
        let product = Product { element, left: packed_left, rows, depth, right, columns, batches, output, epilogue };
        self.emit(Gemm::new(machine, product));
        Some(result)
    }

    /// A value broadcast to `shape`, dense.
    fn spread(&mut self, value: ValueId, shape: &[usize]) -> Place {
        let view = self.view(value);
        let spread = self.arranged(view.with(view.layout.broadcast_to(shape)), &row_major(shape.len()));
        self.place(&spread)
    }
}
