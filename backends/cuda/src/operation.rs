//! A step of this back end's own in an executable.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{self as kernels, Driver, Method, Problem, Program};

use crate::api::{Address, Kernel, Launch, Limits, Memory};
use crate::ops::Operator;
use crate::ops::product::Libraries;
use crate::step::Step;

/// The back end's driver, as the modules that it calls see it.
pub(crate) trait CudaDriver: Driver<Memory = Memory, Kernel = Kernel, Native = Operation> {}

#[derive(Debug)]
pub(crate) struct Operation {
    operator: Box<dyn Operator>,
    limits: Limits,
}

impl Operation {
    pub fn new(operator: impl Operator + 'static, limits: Limits) -> Self {
        Self { operator: Box::new(operator), limits }
    }

    /// The launch of a method that needs no library, given its program loaded.
    pub fn launch(&self, method: Method, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        self.operator.launch(method, &self.limits, kernel, operands)
    }

    /// The steps of any method.
    pub fn steps(
        &self,
        method: Method,
        kernel: &Arc<Kernel>,
        operands: &[Address],
        libraries: &Libraries,
    ) -> Result<Vec<Step>> {
        match self.operator.as_product() {
            Some(product) if method.uses_library() => libraries.steps(product, method, kernel, operands),
            _ => Ok(vec![Step::Launch(self.launch(method, kernel, operands)?)]),
        }
    }
}

impl kernels::Operation for Operation {
    fn problem(&self) -> Problem {
        self.operator.problem(&self.limits)
    }

    fn usual_methods(&self) -> Vec<Method> {
        let usual = self.operator.usual_methods(&self.limits);
        #[cfg(test)]
        let usual = crate::tests::rotation::rotated(self, usual);
        usual
    }

    fn candidates(&self) -> Vec<Method> {
        self.operator.candidates(&self.limits)
    }

    fn program(&self, method: Method) -> Option<Program> {
        self.operator.program(method, &self.limits)
    }

    fn describe(&self, method: Method) -> String {
        self.operator.describe(method, &self.limits)
    }
}
