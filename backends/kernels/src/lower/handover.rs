//! Offering work to the driver, with as much of its epilogue as a [`Task`] can describe.

use abreast_graph::ops::Binary;
use abreast_graph::{Addend, DataType, EpilogueFinder, Strided};
use abreast_hal::Result;

use crate::expr::{Expr, Function, TermId};
use crate::plan::Plan;
use crate::{Epilogue, Task, View, kernels};

pub(super) fn is_offered(dtype: DataType) -> bool {
    dtype.is_float() && !dtype.is_narrow()
}

/// Whether there is a task, and the driver took it.
pub(super) fn offer(plan: &mut Plan, dtype: DataType, task: Option<Task>) -> Result<bool> {
    task.filter(|_| is_offered(dtype)).map_or(Ok(false), |task| plan.offer(&task))
}

/// A result that the driver may compute, and what is to become of it.
pub(super) struct Handover<'a> {
    pub epilogue: &'a Expr,
    /// Dense with its axes in `order`, or an image with gaps between its pixels.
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
        if !is_offered(self.epilogue.terms[argument].dtype) {
            return Ok(false);
        }
        if !self.output.is_dense(self.order) {
            let whole = self.epilogues(argument, self.output).into_iter().find(|&(_, end)| end == self.epilogue.root);
            if let Some(task) = whole.map(|(epilogue, _)| task(plan, epilogue, self.output.clone()))
                && plan.offer(&task)?
            {
                return Ok(true);
            }
        }
        self.offer_each(
            plan,
            self.epilogues(argument, &self.output.reinterpreted(&self.output.shape, self.order)),
            task,
        )
    }

    /// As [`offer`](Self::offer), for these epilogues of a dense result in turn, each with the term at which it ends.
    pub fn offer_each(
        &self,
        plan: &mut Plan,
        epilogues: Vec<(Epilogue, TermId)>,
        task: impl Fn(&mut Plan, Epilogue, View) -> Task,
    ) -> Result<bool> {
        for (epilogue, end) in epilogues {
            let is_whole = end == self.epilogue.root && self.output.is_dense(self.order);
            let dtype = self.epilogue.terms[end].dtype;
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

    /// The epilogues to offer for the product at the term `end`, the longest first, each with the term at which it ends.
    /// A residual must be laid out as `result` is.
    fn epilogues(&self, mut end: TermId, result: &View) -> Vec<(Epilogue, TermId)> {
        let (mut sum, shape, terms) = (Epilogue::default(), &self.output.shape, &self.epilogue.terms);
        let Some(axis) = self.bias_axis else { return vec![(sum, end)] };
        let mut finder = EpilogueFinder::new(terms[end].dtype, shape[axis], false);
        while let Some((next, Function::Binary(Binary::Add), pair)) = self.epilogue.sole_use(end)
            && let Some(other) = self.epilogue.view_at(pair[usize::from(pair[0] == end)])
        {
            match finder.add(result, &other) {
                Some(Addend::Bias) => sum.bias = Some(other.as_row_major(&[shape[axis]])),
                Some(Addend::Residual) => {
                    sum.residual = Some(other.with(Strided { offset: other.offset, ..result.layout.clone() }))
                }
                None => break,
            }
            end = next;
        }
        match self.epilogue.sole_use(end) {
            Some((next, Function::Unary(unary), _)) if finder.activate(terms[next].dtype) => {
                vec![(Epilogue { activation: Some(unary), ..sum.clone() }, next), (sum, end)]
            }
            _ => vec![(sum, end)],
        }
    }
}
