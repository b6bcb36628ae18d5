//! Gathers, scatters and resampling.

use abreast_graph::ops::{Binary, Combine, Resample, Resizing};
use abreast_graph::{DataType, Extent, Node, NodeId, Op, SymbolicType, Tensor};
use abreast_hal::Result;

use super::{Lowering, Value};
use crate::View;
use crate::codegen::Compute;
use crate::expr::{Address, Expr};
use crate::extents::magnitude;
use crate::kernels::{self, Rows, Updates};
use crate::view::row_major;

impl Lowering<'_> {
    pub(super) fn gather(&mut self, id: NodeId, axis: usize) -> Result<Value> {
        let [data, indices] = [0, 1].map(|operand| self.graph[id].inputs[operand]);
        let extent = self.graph.dims(data)[axis];
        // One known index, as of a class token, makes a view.
        if let Some(index) = self.graph.constant(indices).and_then(|constant| constant.scalar())
            && let index = Extent::signed(index as i64) + if index < 0.0 { extent } else { Extent::ZERO }
            && (index >= 0 && index < extent)
        {
            let slice = self.partly_read(data)?.selected(axis, index);
            return Ok((0..self.graph.rank(indices)).fold(slice, |slice, _| slice.unsqueezed(axis)).into());
        }
        let data = Expr::load(&self.view(data)?);
        Ok(data.gathered(axis, &self.cheap(indices)?.checked(extent, id)).into())
    }

    pub(super) fn gather_elements(&mut self, id: NodeId) -> Result<Value> {
        let data = Expr::load(&self.view(self.graph[id].inputs[0])?);
        Ok(self.read_by_index(id, &data)?.0.into())
    }

    /// What a node that indexes by elements or by tuples reads of `data`, and the axes of the result along
    /// which it may read one element twice.
    fn read_by_index(&mut self, id: NodeId, data: &Expr) -> Result<(Expr, Vec<usize>)> {
        let node = &self.graph[id];
        let batch = match &node.op {
            Op::GatherElements(op) => return self.read_elements(id, data, op.axis),
            Op::ScatterElements(op) => return self.read_elements(id, data, op.axis),
            Op::GatherNd(op) => op.batch_axes,
            _ => 0,
        };
        let tuples = Expr::load(&self.view(node.inputs[1])?);
        let last = tuples.shape.len() - 1;
        let rest = batch + tuples.shape[last].fix()..data.shape.len();
        let shape = [&tuples.shape[..last], &data.shape[rest.clone()]].concat();
        let walks: Vec<_> =
            (0..last).map(|axis| (axis < batch).then_some(axis)).chain(rest.clone().map(Some)).collect();
        let index = |axis: usize| {
            (axis, tuples.selected(last, (axis - batch).into()).checked(data.shape[axis], id).followed_by(rest.len()))
        };
        let indices: Vec<_> = (batch..rest.start).map(index).collect();
        Ok((data.looked_up(&shape, &walks, &indices), (batch..last).collect()))
    }

    fn read_elements(&mut self, id: NodeId, data: &Expr, axis: usize) -> Result<(Expr, Vec<usize>)> {
        let index = self.cheap(self.graph[id].inputs[1])?.checked(data.shape[axis], id);
        let walks: Vec<_> = (0..data.shape.len()).map(|other| (other != axis).then_some(other)).collect();
        Ok((data.looked_up(&index.shape.clone(), &walks, &[(axis, index)]), vec![axis]))
    }

    /// The position of the graph's output that a node gives, if that may be its first operand's buffer.
    fn aliased_output(&self, node: &Node) -> Option<usize> {
        let output = self.graph.outputs().iter().position(|&output| output == node.output);
        output.filter(|&output| self.graph.aliased_input(output).is_some())
    }

    /// A dense copy of a node's first operand, for the node to update. A run in which the two are one buffer skips it.
    pub(super) fn copy_to_update(&mut self, node: &Node) -> Result<View> {
        let result = self.destination(node, &row_major(self.graph.rank(node.output)));
        let data = self.value(node.inputs[0])?;
        match self.aliased_output(node) {
            Some(output) => self.plan.copy_to_alias(&data.expr, &result, output),
            None => drop(data.compute(&mut self.plan, Some(result.clone()))?),
        }
        Ok(result)
    }

    pub(super) fn scatter(&mut self, id: NodeId, combine: Combine) -> Result<Value> {
        let node = &self.graph[id];
        let has_updates = !self.graph.symbolic_ty(node.inputs[2]).is_empty();
        if !has_updates && self.aliased_output(node).is_none() {
            return Ok(self.expr(node.inputs[0])?.into());
        }
        let result = self.copy_to_update(node)?;
        if !has_updates {
            return Ok(Value::from(&result));
        }
        let positions = Expr::position(&result.shape, Address::new(Extent::ZERO, result.strides.clone()));
        let (targets, colliding) = self.read_by_index(id, &positions)?;
        let values = self.expr(node.inputs[2])?;
        let binary = match combine {
            Combine::Replace => None,
            Combine::Add => Some(Binary::Add),
            Combine::Mul => Some(Binary::Mul),
            Combine::Max => Some(Binary::Max),
            Combine::Min => Some(Binary::Min),
        };
        // Along the other axes, the updates of one row share their coordinates.
        let indexed = match &node.op {
            Op::ScatterElements(op) => op.axis..op.axis + 1,
            _ => 0..self.graph.dims(node.inputs[1]).last().map_or(0, |depth| depth.fix()),
        };
        let stride = |axis| if indexed.contains(&axis) { result.strides[axis] } else { Extent::ZERO };
        let key_strides = (0..result.shape.len()).map(stride).collect();
        let (keys, _) =
            self.read_by_index(id, &Expr::position(&result.shape, Address::new(Extent::ZERO, key_strides)))?;
        let targets = Rows::along(targets, &colliding, &row_major(values.shape.len()));
        kernels::scatter(&mut self.plan, binary, &Updates { targets, keys, values }, &result);
        Ok(Value::from(&result))
    }

    pub(super) fn resample(&mut self, node: &Node, op: &Resample) -> Result<Value> {
        let x = self.cheap(node.inputs[0])?;
        let (ty, axis) = (self.graph.symbolic_ty(node.output), op.axis);
        let (resizing, table_shape) = (Resizing::of(node, op), [ty.shape[axis], op.taps.into()]);
        let mut table = |dtype, make: fn(Resample) -> Tensor| {
            let (ty, resizing) = (SymbolicType::new(dtype, &table_shape), resizing.clone());
            Expr::load(&self.plan.table(&ty, resizing.is_symbolic(), move |instance| make(resizing.at(instance))))
        };
        let indices = table(DataType::I32, |op| Tensor::vector(op.indices.iter().map(|&index| index as i32).collect()));
        // Only the nearest mode has one tap, so the example's weights stand for every instance's.
        if op.taps == 1 && op.weights.iter().all(|&weight| weight == 1.0) {
            return Ok(x.gathered(axis, &indices.selected(1, Extent::ZERO)).into());
        }
        let weights = table(DataType::F32, |op| Tensor::vector(op.weights.to_vec()));
        let weights = match Compute::of(ty.dtype) {
            Compute::Double => weights.cast(DataType::F64),
            _ => weights,
        };
        let terms = weights.followed_by(ty.rank() - axis - 1).binary(Binary::Mul, &x.gathered(axis, &indices));
        let taps_last: Vec<usize> = (0..=axis).chain(axis + 2..=ty.rank()).chain([axis + 1]).collect();
        // Transposing costs least before an image is enlarged.
        let is_last_enlargement =
            self.leads_to_output(node.output) && magnitude(ty.shape[axis]) > magnitude(x.shape[axis]);
        let order = if is_last_enlargement { row_major(ty.rank()) } else { x.natural_order() };
        let rows = Rows::of_windows(terms.transposed(&taps_last), &order);
        Ok(Value::produced(ty.dtype, &ty.shape, &order, move |plan, epilogue, output| {
            kernels::reduce(plan, "resample", Binary::Add, &rows, epilogue, output);
            Ok(())
        }))
    }
}
