//! Absorbing the nodes after a product or a convolution into it.

use abreast_graph::ops::Binary;
use abreast_graph::{DataType, Extent, NodeId, Op, Strided, ValueId};

use super::Lowering;
use super::elementwise::as_activation;
use super::view::{View, fills};
use crate::kernels::Place;
use crate::kernels::activation::Activation;
use crate::kernels::gemm::Epilogue;
use crate::weights::Form;

const FEWEST_COLUMNS: usize = 8;

/// An epilogue, with the residual that it adds.
#[derive(Default)]
pub struct Fused {
    pub epilogue: Epilogue,
    pub residual: Option<View>,
}

impl Fused {
    /// Whether an addition still comes before everything else that the epilogue does.
    fn can_add(&self) -> bool {
        self.epilogue.clamp.is_none() && self.epilogue.activations.is_empty()
    }

    fn push(&mut self, activation: Activation) {
        let can_clamp = self.can_add();
        match (activation, self.epilogue.activations.last_mut()) {
            (Activation::Clamp { low, high }, _) if can_clamp => self.epilogue.clamp = Some((low, high)),
            (Activation::Affine { scale: 1.0, shift }, Some(Activation::Affine { shift: earlier @ 0.0, .. })) => {
                *earlier = shift;
            }
            _ => self.epilogue.activations.push(activation),
        }
    }
}

impl Lowering<'_> {
    /// Follows `value` for as long as it has one reader that an epilogue can stand in for.
    ///
    /// `result` is where `value` would be written: rows of `columns` elements. It ends up holding
    /// the last absorbed node's value instead, which is the only one that anything else reads.
    pub fn fuse(&mut self, mut value: ValueId, result: &View, columns: Extent, bias: Option<Place>) -> Fused {
        let graph = self.graph;
        let mut fused = Fused { epilogue: Epilogue { bias, ..Epilogue::default() }, residual: None };
        let mut current = result.clone();
        while let Some(id) = graph.sole_consumer(value).filter(|_| result.dtype == DataType::F32) {
            let node = &graph[id];
            if let Op::Reshape(_) | Op::Transpose(_) = node.op {
                let Some(moved) = current.layout.after(node) else { break };
                current.layout = moved;
            } else if graph.dtype(node.output) != graph.dtype(value)
                || !fills(graph.dims(value), graph.dims(node.output))
            {
                break;
            } else if let Some((activation, _)) = as_activation(graph, node) {
                // An epilogue goes row by row, which wastes most of each vector on very short rows.
                let has_short_rows = columns.constant().is_some_and(|columns| columns < FEWEST_COLUMNS);
                if has_short_rows && !matches!(activation, Activation::Clamp { .. }) {
                    break;
                }
                fused.push(activation);
            } else if node.op != Op::Binary(Binary::Add) || !self.fuse_addend(&mut fused, id, value, &current, columns)
            {
                break;
            }
            value = node.output;
            self.absorbed[id] = true;
            self.working_for.push(id);
            self.views[value.index()] = Some(current.clone());
        }
        fused
    }

    /// Takes the other operand of an addition as the bias or the residual, if it is laid out as one.
    fn fuse_addend(&mut self, fused: &mut Fused, add: NodeId, value: ValueId, result: &View, columns: Extent) -> bool {
        let inputs = &self.graph[add].inputs;
        let other = if inputs[0] == value { inputs[1] } else { inputs[0] };
        // Nodes are lowered in order, so whatever comes before the product can be had by now.
        let is_ready = self.views[other.index()].is_some() || self.graph.producer(other) < Some(self.working_for[0]);
        if !is_ready || !fused.can_add() {
            return false;
        }
        // A constant is not viewed yet, since its form depends on what it turns out to be.
        let computed = self.graph.constant(other).is_none().then(|| self.view(other));
        let own_layout = match &computed {
            Some(view) => view.layout.clone(),
            None => Strided::dense(self.graph.dims(other)),
        };
        let layout = &result.layout;
        let spread = own_layout.broadcast_to(&layout.shape);
        let has_strides = |stride: &dyn Fn(usize) -> Extent| {
            result.long_axes().all(|axis| spread.strides[axis].is_always(stride(axis)))
        };
        let is_column = |axis: usize| layout.strides[axis].is_always(1) && layout.shape[axis].is_always(columns);
        let is_bias = result.long_axes().any(is_column) && has_strides(&|axis| usize::from(is_column(axis)).into());
        // Extents that only a guard makes equal give strides with different formulas.
        let is_dense_alike = || {
            let order = result.order();
            fills(&own_layout.shape, &layout.shape) && own_layout.is_dense_in(&order) && layout.is_dense_in(&order)
        };
        if is_bias && fused.epilogue.bias.is_none() {
            fused.epilogue.bias = Some(match &computed {
                Some(view) => self.place(view),
                None => self.bias(other),
            });
        } else if fused.residual.is_none() && (has_strides(&|axis| layout.strides[axis]) || is_dense_alike()) {
            let addend = self.view(other);
            fused.epilogue.residual = Some(self.place(&addend));
            fused.residual = Some(addend);
        } else {
            return false;
        }
        true
    }

    /// Where a product's bias is, dense.
    pub fn bias(&mut self, value: ValueId) -> Place {
        match self.graph.constant(value) {
            Some(constant) => self.weight(constant, Form::Bias),
            None => self.dense_place(value),
        }
    }

    /// Lets the next step, which also reads `operands`, add to its residual in place.
    pub fn accumulate_in_place(&mut self, fused: &Fused, result: &View, operands: [Place; 2]) {
        let mut others = operands.iter().chain(&fused.epilogue.bias);
        if let Some(residual) = &fused.residual
            && others.all(|other| !self.is_within(*other, residual))
        {
            self.may_overwrite(result, residual);
        }
    }
}
