//! Results that have not been computed yet.

use std::cmp::Reverse;
use std::rc::Rc;

use abreast_graph::{DataType, Extent, NodeId, Strided};
use abreast_hal::Result;

use crate::expr::Expr;
use crate::extents::magnitude;
use crate::plan::Plan;
use crate::view::{inverse, reshaped, row_major};
use crate::{View, kernels};

/// Adds the steps that compute a result, apply an epilogue to it, and store that.
type Emit = dyn Fn(&mut Plan, &Expr, &View) -> Result<()>;

/// A kernel that waits to learn its epilogue.
struct Kernel {
    dtype: DataType,
    shape: Vec<Extent>,
    /// The order of axes in which it writes.
    order: Vec<usize>,
    /// Whether it can write an image that has [gaps between its pixels](View::pixel_pitch).
    leaves_gaps: bool,
    emit: Box<Emit>,
}

/// What computes the argument of a value's expression. Only elementwise functions of the same shape, transposes and
/// reshapes have been applied since.
#[derive(Clone)]
pub(super) struct Producer {
    kernel: Rc<Kernel>,
    /// The value's axes in the order in which the kernel writes them, outermost first.
    order: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Value {
    pub expr: Expr,
    pub producer: Option<Producer>,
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

fn permuted(shape: &[Extent], perm: &[usize]) -> Vec<Extent> {
    perm.iter().map(|&axis| shape[axis]).collect()
}

impl Producer {
    pub fn is_same(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.kernel, &other.kernel)
    }

    /// Whether the value was transposed, so that the kernel would read this operand of the same rank with a stride.
    pub fn would_stride_through(&self, operand: &Expr) -> bool {
        let is_long = |axis: &usize| !operand.shape[*axis].is_always(1) && operand.varies_along(*axis);
        let innermost = self.order.last().filter(|axis| is_long(axis));
        self.order != self.kernel.order && innermost.is_some_and(|&axis| !operand.is_contiguous_along(axis))
    }

    /// The same, for the value in another shape, if the kernel's result is dense in that too.
    fn reshaped(&self, from: &[Extent], to: &[Extent]) -> Option<Self> {
        let (layout, mut order) = (Strided::dense_in(from, &self.order), row_major(to.len()));
        if !layout.is_contiguous() {
            let layout = reshaped(&layout, to)?;
            order.sort_by_key(|&axis| Reverse(magnitude(layout.strides[axis])));
            layout.is_dense_in(&order).then_some(())?;
        }
        Some(Self { kernel: self.kernel.clone(), order })
    }

    /// An expression of the value's shape, in the kernel's.
    fn epilogue(&self, expr: &Expr) -> Option<Expr> {
        let Kernel { shape, order, .. } = &*self.kernel;
        Some(expr.transposed(&self.order).reshaped(&permuted(shape, order))?.transposed(&inverse(order)))
    }

    /// A view of the value's shape in the kernel's, if the kernel can write there.
    fn output(&self, view: &View) -> Option<View> {
        let Kernel { shape, order, leaves_gaps, .. } = &*self.kernel;
        if view.is_dense(&self.order) {
            return Some(view.reinterpreted(shape, order));
        }
        let has_gaps = *leaves_gaps && self.order == *order && view.has_shape(shape) && view.pixel_pitch().is_some();
        has_gaps.then(|| view.clone())
    }

    /// Runs with an epilogue of the kernel's shape, and gives the result in the value's `shape`.
    fn run(&self, plan: &mut Plan, epilogue: &Expr, output: Option<View>, shape: &[Extent]) -> Result<Expr> {
        let kernel = &self.kernel;
        let output = output.unwrap_or_else(|| plan.scratch(epilogue.dtype(), &kernel.shape, &kernel.order));
        (kernel.emit)(plan, epilogue, &output)?;
        Ok(Expr::load(&if output.is_dense(&kernel.order) { output.reinterpreted(shape, &self.order) } else { output }))
    }

    /// Runs with as much of `expr` as is worth fusing, and gives what is left of it.
    fn start(&self, plan: &mut Plan, expr: &Expr, destination: Option<&View>) -> Result<Expr> {
        let output = destination.and_then(|destination| self.output(destination));
        // A result that must be copied anyway is converted on the way.
        let fused =
            if destination.is_some() && output.is_none() { expr.before_float_cast(expr.root) } else { expr.root };
        let Some(epilogue) = self.epilogue(&Expr { root: fused, ..expr.clone() }) else {
            let bare = Expr::argument(self.kernel.dtype, &self.kernel.shape);
            return Ok(expr.after(&self.run(plan, &bare, None, &expr.shape)?));
        };
        Ok(expr.replacing(fused, &self.run(plan, &epilogue, output, &expr.shape)?))
    }
}

impl Value {
    pub fn produced(
        dtype: DataType,
        shape: &[Extent],
        order: &[usize],
        emit: impl Fn(&mut Plan, &Expr, &View) -> Result<()> + 'static,
    ) -> Self {
        let kernel = Rc::new(Kernel {
            dtype,
            shape: shape.to_vec(),
            order: order.to_vec(),
            leaves_gaps: false,
            emit: Box::new(emit),
        });
        Self { producer: Some(Producer { kernel, order: order.to_vec() }), ..Expr::argument(dtype, shape).into() }
    }

    /// Says that the kernel of a value that has just been [`produced`](Self::produced) can leave gaps between its pixels.
    pub fn leaving_gaps(mut self, can: bool) -> Self {
        if let Some(kernel) = self.producer.as_mut().and_then(|producer| Rc::get_mut(&mut producer.kernel)) {
            kernel.leaves_gaps = can;
        }
        self
    }

    /// The value with another expression in the same argument.
    pub fn then(self, change: impl FnOnce(&Expr) -> Expr) -> Self {
        Self { expr: change(&self.expr), ..self }
    }

    pub fn transposed(self, perm: &[usize]) -> Self {
        let (mut value, new_axes) = (self.then(|expr| expr.transposed(perm)), inverse(perm));
        for axis in value.producer.iter_mut().flat_map(|producer| &mut producer.order) {
            *axis = new_axes[*axis];
        }
        value
    }

    /// The same elements in another shape, if that needs no copy.
    pub fn reshaped(&self, shape: &[Extent]) -> Option<Self> {
        let producer = match &self.producer {
            Some(producer) => Some(producer.reshaped(&self.expr.shape, shape)?),
            None => None,
        };
        Some(Self { expr: self.expr.reshaped(shape)?, producer, nodes: self.nodes.clone() })
    }

    /// Adds the steps that put it in memory, at `destination` if there is one.
    pub fn compute(&self, plan: &mut Plan, destination: Option<View>) -> Result<View> {
        let rest = match &self.producer {
            None => self.expr.clone(),
            Some(producer) => producer.start(plan, &self.expr, destination.as_ref())?,
        };
        let Some(destination) = destination else {
            return Ok(plan.materialize(&rest));
        };
        let is_there = |view: View| view.storage == destination.storage && view.offset.is_always(destination.offset);
        if !rest.as_view().is_some_and(is_there) {
            kernels::map(plan, &rest, &destination);
        }
        Ok(destination)
    }
}
