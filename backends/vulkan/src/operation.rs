//! A step of this back end's own in an executable.

use std::sync::Arc;

use abreast_kernels::{self as kernels, Driver, Method, Problem, Program};

use crate::api::Pipeline;
use crate::memory::Memory;
use crate::ops::attention::Attention;
use crate::ops::product::Product;
use crate::ops::{Limits, Operator};

/// The back end's driver, as the modules that it calls see it.
pub(crate) trait VulkanDriver: Driver<Memory = Memory, Kernel = Pipeline, Native = Operation> {}

pub(crate) struct Operation {
    work: Work,
    limits: Arc<Limits>,
}

pub(crate) enum Work {
    Product(Product),
    Attention(Attention),
}

impl Work {
    pub fn operator(&self) -> &dyn Operator {
        match self {
            Self::Product(product) => product,
            Self::Attention(attention) => attention,
        }
    }
}

impl Operation {
    pub fn new(work: Work, limits: &Arc<Limits>) -> Self {
        Self { work, limits: limits.clone() }
    }

    /// The groups to dispatch, if the method is one of its own.
    pub fn groups(&self, method: Method) -> Option<[u32; 3]> {
        let operator = self.work.operator();
        Some(operator.groups(operator.tiling(method, &self.limits)?).map(|count| count as u32))
    }

    /// The shader's push constants, given the device addresses of its first two bindings.
    pub fn parameters(&self, addresses: [u64; 2]) -> Vec<u32> {
        self.work.operator().parameters(addresses)
    }
}

impl kernels::Operation for Operation {
    fn problem(&self) -> Problem {
        self.work.operator().problem()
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
        self.work.operator().tiling(method, &self.limits).map_or_else(String::new, |tiling| tiling.to_string())
    }
}
