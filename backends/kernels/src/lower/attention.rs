//! Attention, on views of the projections around it.

use abreast_graph::{Node, ValueId, ops};
use abreast_hal::Result;

use super::handover::Handover;
use super::{Lowering, Value};
use crate::view::row_major;
use crate::{Attention, Task, View, kernels};

impl Lowering<'_> {
    pub(super) fn attention(&mut self, node: &Node, op: &ops::Attention) -> Result<Value> {
        let (q, k, v) = (self.heads(node.inputs[0])?, self.heads(node.inputs[1])?, self.heads(node.inputs[2])?);
        let scores = [q.shape[0], q.shape[2], q.shape[1], k.shape[1]];
        let mask = node.inputs.get(3).map(|&mask| self.view(mask)).transpose()?;
        let mask = mask.map(|mask| self.plan.forward(&mask).broadcast_to(&scores));
        let (ty, ops::Attention { scale, zero_nan_rows }) = (self.graph.ty(node.output), *op);
        let task = move |output| Attention {
            q: q.clone(),
            k: k.clone(),
            v: v.clone(),
            mask: mask.clone(),
            output,
            scale,
            zero_nan_rows,
        };
        Ok(Value::produced(ty.dtype, &ty.shape, &row_major(4), move |plan, epilogue, output| {
            let handover = Handover { epilogue, output, order: &row_major(4), bias_axis: None };
            if !handover.offer(plan, |_, _, output| Task::Attention(task(output)))? {
                kernels::attention(plan, &task(output.clone()), epilogue);
            }
            Ok(())
        }))
    }

    /// A view whose features are contiguous.
    fn heads(&mut self, id: ValueId) -> Result<View> {
        let view = self.view(id)?;
        Ok(if view.strides[3] == 1 { self.plan.forward(&view) } else { self.plan.arrange(&view, &row_major(4)) })
    }
}
