//! Reshapes, transposes and concatenation.

use abreast_graph::Node;

use super::{Lowered, Lowering, need};
use crate::dialect::Dialect;
use crate::network::Kind;

impl Lowering<'_> {
    pub(super) fn reshape(&mut self, node: &Node) -> Lowered {
        need!(self.is_vivante(), "the standard layers can't reshape");
        let x = self.operand(node.inputs[0], self.shape(node.inputs[0]))?;
        Ok(self.layer(Kind::Reshape, &[x], self.shape(node.output)))
    }

    pub(super) fn transpose(&mut self, node: &Node, perm: &[usize]) -> Lowered {
        need!(self.dialect != Dialect::Amd, "no layer for Transpose");
        let mut shape = self.shape(node.inputs[0]).to_vec();
        let mut x = self.operand(node.inputs[0], &shape)?;
        if self.is_vivante() {
            return Ok(self.layer(Kind::Permute(perm.to_vec()), &[x], self.shape(node.output)));
        }
        // The standard layer swaps two axes.
        let mut order: Vec<usize> = (0..perm.len()).collect();
        for (axis, wanted) in perm.iter().enumerate() {
            let Some(other) = order.iter().position(|known| known == wanted).filter(|&other| other != axis) else {
                continue;
            };
            order.swap(axis, other);
            shape.swap(axis, other);
            x = self.layer(Kind::SwapAxes(axis, other), &[x], &shape);
        }
        Ok(x)
    }

    /// The layer only puts one tensor's bytes after another's, so the axis is first made the outermost.
    /// That is a copy even where nothing moves, since the layer goes wrong on tensors that others share.
    pub(super) fn concat(&mut self, node: &Node, axis: usize) -> Lowered {
        need!(self.is_vivante(), "no layer for Concat");
        let repeats = (1..node.inputs.len()).any(|index| node.inputs[..index].contains(&node.inputs[index]));
        need!(!repeats, "the driver can crash when it joins a tensor to itself");
        let (before, whole, after) = self.graph.ty(node.output).around(axis);
        let swap_outer = |lowering: &mut Self, x, [outer, inner]: [usize; 2]| match outer.min(inner) {
            1 => lowering.layer(Kind::Reshape, &[x], &[1, inner, outer, after]),
            _ => lowering.layer(Kind::Permute(vec![0, 2, 1, 3]), &[x], &[1, inner, outer, after]),
        };
        let (mut joined, mut so_far) = (None, 0);
        for &input in &node.inputs {
            let extent = self.shape(input)[axis];
            let x = self.operand(input, &[1, before, extent, after])?;
            let x = swap_outer(self, x, [before, extent]);
            so_far += extent;
            joined =
                Some(joined.map_or(x, |earlier| self.layer(Kind::Concat, &[earlier, x], &[1, so_far, before, after])));
        }
        Ok(swap_outer(self, joined.ok_or("nothing to join")?, [whole, before]))
    }
}
