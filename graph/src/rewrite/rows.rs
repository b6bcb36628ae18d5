//! Selecting rows before the operators that compute each row by itself.
//!
//! A language model gives logits for every position of a prompt, and its caller wants only the last. With the selection
//! moved ahead of them, the output head and the last layer's MLP are computed for that one position.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use super::Site;
use crate::error::Result;
use crate::graph::{Node, NodeId, ValueId};
use crate::ops::{Gather, Op, Slice, SymbolicOp};
use crate::symbolic::Extent;

/// The adjacent axes of a value that together number its rows.
type RowAxes = Range<usize>;

/// Which rows are wanted.
#[derive(Clone, Copy)]
enum Choice {
    Run { start: Extent, step: isize },
    Listed { indices: ValueId },
}

struct Selection {
    choice: Choice,
    count: Extent,
    /// Of the root's first operand.
    axis: usize,
}

/// A node that need compute only the wanted rows.
struct Member {
    node: Node,
    rows: RowAxes,
    /// `None` for an operand that is the same for every row.
    operand_rows: Vec<Option<RowAxes>>,
}

/// A Slice or a Gather of some rows of a result that nothing else needs, if a matrix product is among what it saves.
pub(super) fn select_early(site: &mut Site) -> Result<Option<ValueId>> {
    let Some(selection) = Selection::of_root(site) else { return Ok(None) };
    let root = site.root().clone();
    let members = members(site, root.inputs[0], selection.axis);
    let has_product = members.iter().any(|member| matches!(member.node.op, Op::MatMul(_) | Op::DequantizeMatMul(_)));
    if !has_product || selection.count >= site.dim(root.inputs[0], selection.axis) {
        return Ok(None);
    }
    let mut selected = HashMap::new();
    for Member { node, rows, operand_rows } in members.into_iter().rev() {
        site.set_origin(root.origin.clone());
        let mut operands = node.inputs.clone();
        for (operand, rows) in operands.iter_mut().zip(operand_rows) {
            let Some(rows) = rows else { continue };
            let key = (*operand, rows.clone());
            *operand = selected.get(&key).copied().map_or_else(|| selection.take(site, key.0, rows), Ok)?;
            selected.insert(key, *operand);
        }
        site.set_origin(node.origin.clone());
        let result = selection.repeat(site, &node, &rows, &operands)?;
        selected.insert((node.output, rows), result);
    }
    site.set_origin(root.origin.clone());
    let (rows, shape) = (selected[&(root.inputs[0], selection.axis..selection.axis + 1)], site.dims(root.output));
    match root.symbolic_op().as_deref() {
        // It may narrow later axes too.
        Some(SymbolicOp::Slice(slice)) => {
            let mut rest = slice.clone();
            (rest.starts[selection.axis], rest.steps[selection.axis]) = (Extent::ZERO, 1);
            site.add_symbolic(SymbolicOp::Slice(rest), &[rows]).map(Some)
        }
        _ => site.reshape_to(rows, &shape).map(Some),
    }
}

impl Selection {
    fn of_root(site: &Site) -> Option<Self> {
        let root = site.root();
        match root.op {
            Op::Gather(Gather { axis }) => {
                let indices = root.inputs[1];
                Some(Self { choice: Choice::Listed { indices }, count: site.elements(indices), axis })
            }
            Op::Slice(_) => {
                let SymbolicOp::Slice(slice) = &*root.symbolic_op()? else { return None };
                let is_narrowed = |&axis: &usize| !slice.shape[axis].is_always(site.dim(root.inputs[0], axis));
                let axis = (0..slice.shape.len()).find(is_narrowed)?;
                let choice = Choice::Run { start: slice.starts[axis], step: slice.steps[axis] };
                Some(Self { choice, count: slice.shape[axis], axis })
            }
            _ => None,
        }
    }

    /// A shape with only the wanted rows. It keeps its rank, so that operators' axes keep their meaning.
    fn narrowed(&self, mut shape: Vec<Extent>, rows: &RowAxes) -> Vec<Extent> {
        shape[rows.clone()].fill(Extent::ONE);
        shape[rows.end - 1] = self.count;
        shape
    }

    /// The wanted rows of a value that is computed whole.
    fn take(&self, site: &mut Site, value: ValueId, rows: RowAxes) -> Result<ValueId> {
        let (shape, axis) = (site.dims(value), rows.start);
        let mut merged = shape.clone();
        merged.splice(rows.clone(), [shape[rows.clone()].iter().product()]);
        let all = site.reshape_to(value, &merged)?;
        let wanted = match self.choice {
            Choice::Listed { indices } => site.add(Gather { axis }, &[all, indices])?,
            Choice::Run { start, step } => {
                let mut slice = Slice::whole(&merged);
                (slice.starts[axis], slice.steps[axis], slice.shape[axis]) = (start, step, self.count);
                site.add_symbolic(SymbolicOp::Slice(slice), &[all])?
            }
        };
        site.reshape_to(wanted, &self.narrowed(shape, &rows))
    }

    /// Applies a node's operator to operands that have only the wanted rows.
    fn repeat(&self, site: &mut Site, node: &Node, rows: &RowAxes, operands: &[ValueId]) -> Result<ValueId> {
        let shape = self.narrowed(site.dims(node.output), rows);
        match node.symbolic_op().as_deref() {
            Some(SymbolicOp::Reshape(_)) => site.reshape_to(operands[0], &shape),
            Some(SymbolicOp::Slice(slice)) => {
                site.add_symbolic(SymbolicOp::Slice(Slice { shape, ..slice.clone() }), operands)
            }
            _ => site.add_like(node, operands),
        }
    }
}

/// The nodes behind `value` of whose results only the wanted rows are ever read, the last first.
fn members(site: &Site, value: ValueId, axis: usize) -> Vec<Member> {
    // For each node, what each of its readers so far wants of its result. Its readers all come before it here.
    let mut wanted: BTreeMap<NodeId, (ValueId, Vec<RowAxes>)> = BTreeMap::new();
    let want = |wanted: &mut BTreeMap<_, (_, Vec<_>)>, value: ValueId, rows: RowAxes| {
        if let Some(position) = site.position(value) {
            wanted.entry(position).or_insert((value, Vec::new())).1.push(rows);
        }
    };
    want(&mut wanted, value, axis..axis + 1);
    let mut members = Vec::new();
    while let Some((_, (value, requests))) = wanted.pop_last() {
        let rows = requests[0].clone();
        let is_all_that_is_read = requests.len() == site.uses(value) && requests.iter().all(|other| *other == rows);
        let Some(node) = site.producer(value).filter(|_| is_all_that_is_read) else { continue };
        let Some(operand_rows) = operand_rows(site, node, &rows) else { continue };
        for (&operand, rows) in node.inputs.iter().zip(&operand_rows) {
            rows.iter().for_each(|rows| want(&mut wanted, operand, rows.clone()));
        }
        members.push(Member { node: node.clone(), rows, operand_rows });
    }
    members
}

/// Where each operand has the rows of a node's result, if the node computes each of those by itself.
fn operand_rows(site: &Site, node: &Node, rows: &RowAxes) -> Option<Vec<Option<RowAxes>>> {
    let shape = &site.symbolic_ty(node.output).shape;
    let has_same_rows = |operand: ValueId| rows.clone().all(|axis| site.dim(operand, axis).is_always(shape[axis]));
    let is_in_first_operand = match &node.op {
        Op::Unary(_) | Op::Binary(_) | Op::Where(_) | Op::Cast(_) => {
            return node.inputs.iter().map(|&operand| broadcast_rows(&site.dims(operand), shape, rows)).collect();
        }
        Op::Reshape(_) => return Some(vec![Some(reshaped_rows(&site.dims(node.inputs[0]), shape, rows)?)]),
        Op::Slice(slice) => has_same_rows(node.inputs[0]) && rows.clone().all(|axis| slice.steps[axis] == 1),
        Op::LayerNorm(norm) => rows.end <= norm.axis,
        Op::Softmax(softmax) => !rows.contains(&softmax.axis),
        Op::Reduce(reduce) => !reduce.axes.iter().any(|axis| rows.contains(axis)),
        Op::DequantizeMatMul(_) => rows.end < shape.len(),
        Op::MatMul(product) => {
            let mut batch_axes = rows.clone().filter(|axis| axis + 2 < shape.len());
            let shares_weights = batch_axes.all(|axis| site.dim(node.inputs[1], axis).is_always(1));
            rows.end < shape.len() && !product.transpose_a && shares_weights
        }
        _ => false,
    };
    is_in_first_operand.then(|| (0..node.inputs.len()).map(|position| (position == 0).then(|| rows.clone())).collect())
}

/// The rows of an operand that broadcasts to `result`. The outer `None` is for one that has only some of their axes.
fn broadcast_rows(operand: &[Extent], result: &[Extent], rows: &RowAxes) -> Option<Option<RowAxes>> {
    let missing = result.len() - operand.len();
    let extent = |axis: usize| axis.checked_sub(missing).map_or(Extent::ONE, |axis| operand[axis]);
    if rows.clone().all(|axis| extent(axis).is_always(1)) {
        return Some(None);
    }
    let has_all = rows.clone().all(|axis| extent(axis).is_always(result[axis]));
    has_all.then(|| Some(rows.start.saturating_sub(missing)..rows.end - missing))
}

/// The axes of a reshape's operand that become the rows of its result.
fn reshaped_rows(operand: &[Extent], result: &[Extent], rows: &RowAxes) -> Option<RowAxes> {
    let product = |extents: &[Extent]| extents.iter().product::<Extent>();
    let start =
        (0..operand.len()).find(|&start| product(&operand[..start]).is_always(product(&result[..rows.start])))?;
    let count = product(&result[rows.clone()]);
    let end = (start + 1..=operand.len()).find(|&end| product(&operand[start..end]).is_always(count))?;
    Some(start..end)
}
