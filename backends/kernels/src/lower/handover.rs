//! Offering work to the driver, with as much of its epilogue as a [`Task`] can describe.

use abreast_graph::ops::{Binary, Unary};
use abreast_graph::{DataType, Extent};
use abreast_hal::Result;

use crate::expr::{Address, Expr, Function, TermId};
use crate::plan::Plan;
use crate::{Epilogue, Task, View, kernels};

fn is_offered(dtype: DataType) -> bool {
    dtype.is_float() && !dtype.is_narrow()
}

/// Whether there is a task, and the driver took it.
pub(super) fn offer(plan: &mut Plan, dtype: DataType, task: Option<Task>) -> Result<bool> {
    task.filter(|_| is_offered(dtype)).map_or(Ok(false), |task| plan.offer(&task))
}

/// A result that the driver may compute, and what is to become of it.
pub(super) struct Handover<'a> {
    pub epilogue: &'a Expr,
    /// Dense, with its axes in `order`.
    pub output: &'a View,
    pub order: &'a [usize],
    /// The axis along which a bias lies; `None` if the task has no epilogue.
    pub bias_axis: Option<usize>,
}

impl Handover<'_> {
    /// Whether the driver took the task that `task` makes of an epilogue and an output.
    /// A portable launch then does what the epilogue leaves.
    pub fn offer(&self, plan: &mut Plan, task: impl Fn(&mut Plan, Epilogue, View) -> Task) -> Result<bool> {
        let Some(argument) = self.epilogue.find_argument() else { return Ok(false) };
        let dtype = self.epilogue.terms[argument].dtype;
        if !is_offered(dtype) {
            return Ok(false);
        }
        let (sum, sum_end) = self.additions(argument);
        let activated = match self.epilogue.sole_use(sum_end) {
            Some((end, Function::Unary(unary), _)) if unary != Unary::IsNan && self.bias_axis.is_some() => {
                Some((Epilogue { activation: Some(unary), ..sum.clone() }, end))
            }
            _ => None,
        };
        for (epilogue, end) in activated.into_iter().chain([(sum, sum_end)]) {
            let is_whole = end == self.epilogue.root;
            let result =
                if is_whole { self.output.clone() } else { plan.scratch(dtype, &self.output.shape, self.order) };
            let task = task(plan, epilogue, result.clone());
            if plan.offer(&task)? {
                if !is_whole {
                    kernels::map(plan, &self.epilogue.replacing(end, &Expr::load(&result)), self.output);
                }
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The bias and the residual that are added to the term `end` first, and the term that is their sum.
    fn additions(&self, mut end: TermId) -> (Epilogue, TermId) {
        let mut found = Epilogue::default();
        let Some(axis) = self.bias_axis else { return (found, end) };
        let shape = &self.output.shape;
        let bias_strides = Address::along(axis, shape.len(), Extent::ZERO).strides;
        while let Some((sum, Function::Binary(Binary::Add), pair)) = self.epilogue.sole_use(end)
            && let Some(other) = self.epilogue.view_at(pair[usize::from(pair[0] == end)])
        {
            if found.bias.is_none() && other.steps_like(&bias_strides) {
                found.bias = Some(other.as_row_major(&[shape[axis]]));
            } else if found.residual.is_none() && other.is_dense(self.order) {
                found.residual = Some(other.reinterpreted(shape, self.order));
            } else {
                break;
            }
            end = sum;
        }
        (found, end)
    }
}
