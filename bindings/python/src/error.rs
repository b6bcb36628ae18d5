//! The library's errors as the exceptions of `abreast/_errors.py`.

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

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

/// Lets other threads run during `work`, and lets Ctrl-C stop it.
pub fn detached<T: Send>(py: Python<'_>, work: impl FnOnce() -> PyResult<T> + Send) -> PyResult<T> {
    py.detach(|| {
        let signals = Rc::new(Signals::default());
        let watcher = signals.clone();
        // PyO3's own exception for a panic would escape `except Exception`.
        let outcome = catch_unwind(AssertUnwindSafe(|| abreast::interruptible(move || watcher.has_raised(), work)));
        match signals.raised.take() {
            Some(raised) => Err(raised),
            None => outcome
                .unwrap_or_else(|_| Err(Fail::new_err("this is a bug in Abreast: see the panic on standard error"))),
        }
    })
}

/// Runs Python's signal handlers now and then, during a call that has left the interpreter.
#[derive(Default)]
struct Signals {
    last_checked: Cell<Option<Instant>>,
    raised: RefCell<Option<PyErr>>,
}

impl Signals {
    /// Taking the interpreter back can wait for another thread, so it is done this seldom.
    const INTERVAL: Duration = Duration::from_millis(100);

    fn has_raised(&self) -> bool {
        let now = Instant::now();
        match self.last_checked.get() {
            None => self.last_checked.set(Some(now)),
            Some(last) if now - last >= Self::INTERVAL && self.raised.borrow().is_none() => {
                self.raised.replace(Python::try_attach(|py| py.check_signals().err()).flatten());
                self.last_checked.set(Some(Instant::now()));
            }
            Some(_) => {}
        }
        self.raised.borrow().is_some()
    }
}
