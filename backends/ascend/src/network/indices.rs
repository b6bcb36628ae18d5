//! The NPU checks no index and may not count from the end, so none reaches a gather or a scatter as it was given.

use abreast_graph::ops::{Binary, Reduction, Unary};
use abreast_graph::{Builder, Constant, DataType, Error, Graph, Node, Op, Result, Tensor, TensorType, ValueId};

/// The extents that a node's indices, its second operand, index in turn.
pub struct Bounds(Vec<i128>);

impl Bounds {
    /// `None` if the node takes no indices.
    pub fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let data = &graph.ty(node.inputs[0]).shape;
        let depth = || graph.ty(node.inputs[1]).shape.last().copied().unwrap_or(1);
        let axes = match &node.op {
            Op::Gather(gather) => &data[gather.axis..][..1],
            Op::GatherElements(gather) => &data[gather.axis..][..1],
            Op::ScatterElements(scatter) => &data[scatter.axis..][..1],
            Op::GatherNd(gather) => &data[gather.batch_axes..][..depth()],
            Op::ScatterNd(_) => &data[..depth()],
            _ => return None,
        };
        Some(Self(axes.iter().map(|&extent| extent as i128).collect()))
    }

    /// Constant indices, checked and counted from the start.
    pub fn resolve(&self, indices: &Constant) -> Result<Tensor> {
        let resolve = |(index, &extent): (i128, &i128)| {
            (-extent..extent).contains(&index).then(|| index.rem_euclid(extent)).ok_or(Error::IndexOutOfRange)
        };
        let given = indices.tensor()?.to_wide::<i128>()?;
        let resolved = given.into_iter().zip(self.0.iter().cycle()).map(resolve).collect::<Result<Vec<_>>>()?;
        Tensor::from_wide(indices.ty().clone(), &resolved)
    }

    /// Indices that are in range and count from the start. If they are computed, also a flag that is
    /// one if any was out of range, and has been replaced by zero.
    pub(super) fn guard(&self, b: &mut Builder, indices: ValueId) -> Result<(ValueId, Option<ValueId>)> {
        if let Some(constant) = b.as_constant(indices) {
            return self.resolve(constant).map(|resolved| (b.constant(resolved), None));
        }
        let shape = if self.0.len() == 1 { Vec::new() } else { vec![self.0.len()] };
        let extents = b.constant(Tensor::from_wide(TensorType::new(b.dtype(indices), shape), &self.0)?);
        let is_negative = b.with_scalar(Binary::Less, indices, 0.0)?;
        let offset = b.keep_where(is_negative, extents, 0.0)?;
        let from_start = b.add(Binary::Add, &[indices, offset])?;
        let tests = [b.with_scalar(Binary::Greater, from_start, -1.0)?, b.add(Binary::Less, &[from_start, extents])?];
        let is_good = b.add(Binary::And, &tests)?;

        let is_bad = b.add(Unary::Not, &[is_good])?;
        let mut flag = b.cast(is_bad, DataType::I32)?;
        if b.rank(flag) > 0 {
            flag = b.reduce(Reduction::Max, flag, &Vec::from_iter(0..b.rank(flag)))?;
        }
        Ok((b.keep_where(is_good, from_start, 0.0)?, Some(b.reshape(flag, &[1])?)))
    }
}
