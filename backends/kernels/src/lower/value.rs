//! Results that have not been computed yet.

use std::rc::Rc;

use abreast_graph::{DataType, Extent, NodeId, Strided};
use abreast_hal::Result;

use crate::expr::Expr;
use crate::plan::Plan;
use crate::{View, kernels};

/// Adds the steps that compute a result, apply an epilogue to it, and store that.
type Emit = dyn Fn(&mut Plan, &Expr, &View) -> Result<()>;

/// A kernel that waits to learn its epilogue.
pub(super) struct Producer {
    dtype: DataType,
    shape: Vec<Extent>,
    /// The order of axes in which it writes.
    order: Vec<usize>,
    emit: Box<Emit>,
}

#[derive(Clone)]
pub(super) struct Value {
    pub expr: Expr,
    /// What computes the expression's argument. Only elementwise functions of the same shape have been
    /// applied since, and reshapes if it writes in row-major order.
    pub producer: Option<Rc<Producer>>,
    /// The nodes whose work is still to be done, in ascending order.
    pub nodes: Vec<NodeId>,
}

impl From<Expr> for Value {
    fn from(expr: Expr) -> Self {
        Self { expr, producer: None, nodes: Vec::new() }
    }
}

impl From<&View> for Value {
    fn from(view: &View) -> Self {
        Expr::load(view).into()
    }
}

impl Producer {
    pub fn is_row_major(&self) -> bool {
        Strided::dense_in(&self.shape, &self.order).is_contiguous()
    }

    /// Runs with an epilogue of its own shape, into `output` if that has its layout.
    fn run(&self, plan: &mut Plan, epilogue: &Expr, output: Option<View>) -> Result<View> {
        let output = output.filter(|output| output.is_dense(&self.order));
        let output = output.unwrap_or_else(|| plan.scratch(epilogue.dtype(), &self.shape, &self.order));
        (self.emit)(plan, epilogue, &output)?;
        Ok(output)
    }
}

impl Value {
    pub fn produced(
        dtype: DataType,
        shape: &[Extent],
        order: &[usize],
        emit: impl Fn(&mut Plan, &Expr, &View) -> Result<()> + 'static,
    ) -> Self {
        let producer = Producer { dtype, shape: shape.to_vec(), order: order.to_vec(), emit: Box::new(emit) };
        Self { producer: Some(Rc::new(producer)), ..Expr::argument(dtype, shape).into() }
    }

    /// The value with another expression in the same argument.
    pub fn then(self, change: impl FnOnce(&Expr) -> Expr) -> Self {
        Self { expr: change(&self.expr), ..self }
    }

    /// Adds the steps that put it in memory, at `destination` if there is one.
    pub fn compute(&self, plan: &mut Plan, destination: Option<View>) -> Result<View> {
        let shape = &self.expr.shape;
        let rest = match &self.producer {
            None => self.expr.clone(),
            Some(producer) => match self.expr.reshaped(&producer.shape) {
                Some(epilogue) => {
                    let output = destination.as_ref().and_then(|destination| destination.reshaped(&producer.shape));
                    let result = producer.run(plan, &epilogue, output)?;
                    Expr::load(&plan.reshape(&result, shape))
                }
                None => {
                    let result = producer.run(plan, &Expr::argument(producer.dtype, &producer.shape), None)?;
                    self.expr.after(&Expr::load(&plan.reshape(&result, shape)))
                }
            },
        };
        let Some(destination) = destination else {
            return Ok(plan.materialize(&rest));
        };
        if rest.as_view().is_none_or(|view| view.storage != destination.storage) {
            kernels::map(plan, &rest, &destination);
        }
        Ok(destination)
    }
}
