//! The library's errors as the exceptions of `abreast/_errors.py`.

use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};

use abreast::{Error, graph};
use pyo3::import_exception;
use pyo3::prelude::*;

import_exception!(abreast._errors, Fail);
import_exception!(abreast._errors, InvalidArgument);
import_exception!(abreast._errors, InvalidGraph);
import_exception!(abreast._errors, NoDevice);
import_exception!(abreast._errors, NoSuchFile);

pub fn exception(error: impl Into<Error>) -> PyErr {
    classify(error.into(), InvalidArgument::new_err)
}

/// For an error from reading a model, whose faults are not the caller's arguments'.
pub fn model_exception(error: Error) -> PyErr {
    classify(error, InvalidGraph::new_err)
}

fn classify(error: Error, invalid: fn(String) -> PyErr) -> PyErr {
    let message = error.to_string();
    match &error {
        Error::NoDevice { .. } => NoDevice::new_err(message),
        _ if error.is_run_failure() => Fail::new_err(message),
        Error::Graph(error) => match error.cause() {
            graph::Error::Io { cause, .. } if cause.kind() == ErrorKind::NotFound => NoSuchFile::new_err(message),
            graph::Error::Io { .. } => Fail::new_err(message),
            graph::Error::Unsupported(_) | graph::Error::UnknownOperators(_) => InvalidGraph::new_err(message),
            _ => invalid(message),
        },
        _ => invalid(message),
    }
}

/// Lets other threads run during `work`. PyO3's own exception for a panic would escape `except Exception`.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    py.detach(|| catch_unwind(AssertUnwindSafe(work)).ok())
        .unwrap_or_else(|| Err(Fail::new_err("this is a bug in Abreast: see the panic on standard error")))
}
