//! A step of this back end's own in an executable, and the method that it has settled on.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use crate::api::Limits;
use crate::ops::{Method, Problem};

pub(crate) struct Operation {
    usual: Arc<dyn Method>,
    /// `None` if there is only one method.
    problem: Option<Box<dyn Problem>>,
    settled: OnceLock<Arc<dyn Method>>,
    runs: AtomicUsize,
}

impl Operation {
    pub fn tunable(problem: impl Problem + 'static, limits: &Limits) -> Self {
        let usual = problem.usual_method(limits);
        Self { usual, problem: Some(Box::new(problem)), settled: OnceLock::new(), runs: 0.into() }
    }

    pub fn fixed(method: impl Method + 'static) -> Self {
        Self { usual: Arc::new(method), problem: None, settled: OnceLock::new(), runs: 0.into() }
    }

    pub fn method(&self) -> &Arc<dyn Method> {
        self.settled.get().unwrap_or(&self.usual)
    }

    pub fn usual_method(&self) -> &Arc<dyn Method> {
        &self.usual
    }

    /// Its problem, while the choice of method is open.
    pub fn open_problem(&self) -> Option<&dyn Problem> {
        self.problem.as_deref().filter(|_| self.settled.get().is_none())
    }

    /// The first choice stands.
    pub fn settle(&self, method: Arc<dyn Method>) {
        self.settled.get_or_init(|| method);
    }

    /// Counts a run, whichever command list it is in, and gives its number, from 1.
    pub fn count_run(&self) -> usize {
        self.runs.fetch_add(1, Ordering::Relaxed) + 1
    }
}
