//! What a driver may do while it takes a task over.

use std::marker::PhantomData;
use std::sync::Arc;

use abreast_hal::Result;

use crate::plan::{Operand, Plan, Work};
use crate::{Driver, View};

/// Adds a driver's own steps to the executable being planned.
pub struct Planner<'a, D: Driver> {
    pub(crate) plan: &'a mut Plan,
    pub(crate) driver: PhantomData<D>,
}

impl<D: Driver> Planner<'_, D> {
    /// Whether a view's elements are the same in every run.
    pub fn is_constant(&self, view: &View) -> bool {
        self.plan.weight(view).is_some()
    }

    /// If `view` is a copy that has not been made yet, the view that it would copy, whose type is
    /// another if the copy converts between floats, saturating. A step that reads that instead saves the copy.
    pub fn origin(&self, view: &View) -> Option<View> {
        self.plan.pending_copy(view)?.as_converted_view().filter(|view| view.strides.iter().all(|&stride| stride >= 0))
    }

    /// The same tensor, dense with its axes in `order`, outermost first.
    ///
    /// A constant is packed on the host, once for all shapes. Anything else that is not already in
    /// that order costs a launch, if a step reads the result.
    pub fn arrange(&mut self, view: &View, order: &[usize]) -> Result<View> {
        Ok(self.plan.arrange(view, order))
    }

    /// Like [`arrange`](Self::arrange), with zeros added at both ends of each axis. If `view` is a copy
    /// that has not been made yet, one launch does both.
    pub fn arrange_padded(&mut self, view: &View, order: &[usize], before: &[usize], after: &[usize]) -> Result<View> {
        Ok(self.plan.arrange_padded(view, order, before, after))
    }

    /// Bytes of arbitrary contents, which last from the first step that lists them to the last.
    pub fn workspace(&mut self, bytes: usize) -> View {
        self.plan.scratch(abreast_graph::DataType::U8, &[bytes.max(1)], &[0])
    }

    /// Adds one step, which comes back as a [`Command::Native`](crate::Command::Native).
    pub fn native(&mut self, label: &str, op: D::Native, reads: &[&View], writes: &[&View]) -> Result<()> {
        let operand = |view: &View, writes| Operand {
            storage: view.storage,
            offset: view.offset as usize * view.dtype.size(),
            writes,
        };
        let reads = reads.iter().map(|view| operand(view, false));
        let operands = reads.chain(writes.iter().map(|view| operand(view, true))).collect();
        self.plan.push(label.into(), Work::Native(Arc::new(op)), operands);
        Ok(())
    }
}
