//! A step of this back end's own in an executable.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{self as kernels, Method, Problem, Program};

use crate::api::{Address, Kernel, Launch, Limits};
use crate::ops::Operator;
use crate::ops::attention::Attention;
use crate::ops::depthwise::Depthwise;
use crate::ops::layer_norm::LayerNorm;
use crate::ops::product::{Libraries, Product};
use crate::ops::unfold::Unfold;
use crate::step::Step;

#[derive(PartialEq)]
pub(crate) struct Operation {
    work: Work,
    limits: Limits,
}

/// Declares an enum with a variant for each [`Operator`].
macro_rules! work {
    ($($operator:ident),+) => {
        #[derive(PartialEq)]
        pub(crate) enum Work {
            $($operator($operator)),+
        }

        impl Work {
            fn operator(&self) -> &dyn Operator {
                match self {
                    $(Self::$operator(operator) => operator),+
                }
            }
        }

        $(impl From<$operator> for Work {
            fn from(operator: $operator) -> Self {
                Self::$operator(operator)
            }
        })+
    };
}

work!(Attention, Depthwise, LayerNorm, Product, Unfold);

impl Operation {
    pub fn tunable(work: impl Into<Work>, limits: &Limits) -> Self {
        Self { work: work.into(), limits: *limits }
    }

    /// One that has a single method, whatever the GPU.
    pub fn fixed(work: impl Into<Work>) -> Self {
        Self::tunable(work, &Limits::default())
    }

    /// The launch of a method that needs no library, given its program loaded.
    pub fn launch(&self, method: Method, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        self.work.operator().launch(method, &self.limits, kernel, operands)
    }

    /// The steps of any method.
    pub fn steps(
        &self,
        method: Method,
        kernel: &Arc<Kernel>,
        operands: &[Address],
        libraries: &Libraries,
    ) -> Result<Vec<Step>> {
        match &self.work {
            Work::Product(product) if method.uses_library() => libraries.steps(product, method, kernel, operands),
            _ => Ok(vec![Step::Launch(self.launch(method, kernel, operands)?)]),
        }
    }
}

impl kernels::Operation for Operation {
    fn problem(&self) -> Problem {
        self.work.operator().problem(&self.limits)
    }

    fn usual_methods(&self) -> Vec<Method> {
        let usual = self.work.operator().usual_methods(&self.limits);
        #[cfg(test)]
        let usual = crate::tests::rotation::rotated(self, usual);
        usual
    }

    fn candidates(&self) -> Vec<Method> {
        self.work.operator().candidates(&self.limits)
    }

    fn program(&self, method: Method) -> Option<Program> {
        self.work.operator().program(method, &self.limits)
    }

    fn describe(&self, method: Method) -> String {
        self.work.operator().describe(method, &self.limits)
    }
}
