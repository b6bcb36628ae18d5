//! What a stream carries from one run to the next.

use pyo3::prelude::*;

use crate::error::{detached, exception};
use crate::memory::Output;

/// PyO3 refuses a second use of it while a run has it.
#[pyclass(module = "abreast._native")]
pub struct State(pub abreast::State);

#[pymethods]
impl State {
    fn get<'py>(&self, py: Python<'py>, input: &str) -> PyResult<Bound<'py, PyAny>> {
        detached(py, || Output::new(self.0.get(input).map_err(exception)?))?.into_python(py)
    }

    fn reset(&mut self) {
        self.0.reset();
    }
}
