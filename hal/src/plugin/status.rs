//! Errors as statuses, and back.

use std::any::Any;
use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use abreast_graph::Error as GraphError;
use parking_lot::Mutex;

use super::table::{self, Bytes, Failure, Status};
use super::transfer::collect;
use crate::{Error, Result};

/// A plugin's failure that is of no other kind, or an answer that breaks the interface.
pub(super) fn failed(message: impl Into<String>) -> Error {
    Error::Driver { call: "the plugin", message: message.into() }
}

/// Makes a call to the other side.
pub(super) fn checked(call: impl FnOnce(*mut Failure) -> Status) -> Result<()> {
    let ((status, requested, limit), message) = collect(|message| {
        let mut failure = Failure { message, requested: 0, limit: 0 };
        (call(&raw mut failure), failure.requested, failure.limit)
    });
    let message = String::from_utf8_lossy(&message).into_owned();
    Err(match status {
        table::OK => return Ok(()),
        table::UNAVAILABLE => Error::Unavailable(message),
        table::INVALID_ARGUMENT => Error::InvalidArgument(message),
        table::UNSUPPORTED => Error::Unsupported(message),
        table::OUT_OF_MEMORY => Error::OutOfMemory { requested: requested as usize },
        table::OVER_LIMIT => Error::OverLimit { what: interned(message), requested, limit },
        table::COMPILE_FAILED => Error::Compile { log: message },
        table::DEVICE_LOST => Error::DeviceLost(message),
        table::TIMEOUT => Error::Timeout,
        table::INDEX_OUT_OF_RANGE if message.is_empty() => GraphError::IndexOutOfRange.into(),
        table::INDEX_OUT_OF_RANGE => GraphError::IndexOutOfRange.at(message).into(),
        table::BAD_MODEL => GraphError::Invalid(message).into(),
        _ => failed(message),
    })
}

/// A device has only a few limits, so few names are kept.
fn interned(name: String) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock();
    let name = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
    names.insert(name);
    name
}

/// Answers a call from the other side. No panic gets past it.
///
/// # Safety
/// `failure` is the one that came with the call.
pub(super) unsafe fn answer(failure: *mut Failure, body: impl FnOnce() -> Result<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| Err(panicked(&*panic)));
    let Err(error) = outcome else { return table::OK };
    // SAFETY: the caller's promise.
    let failure = unsafe { &mut *failure };
    let (status, message) = describe(error, failure);
    // SAFETY: the call is still going on.
    unsafe { failure.message.show(Bytes::of(message.as_bytes())) };
    status
}

fn panicked(panic: &(dyn Any + Send)) -> Error {
    let message = panic.downcast_ref::<&str>().copied().or_else(|| panic.downcast_ref::<String>().map(String::as_str));
    Error::DeviceLost(format!("the plugin panicked: {}", message.unwrap_or("it gave no message")))
}

fn describe(error: Error, failure: &mut Failure) -> (Status, String) {
    match error {
        Error::Unavailable(message) => (table::UNAVAILABLE, message),
        Error::InvalidArgument(message) => (table::INVALID_ARGUMENT, message),
        Error::Unsupported(what) => (table::UNSUPPORTED, what),
        Error::OutOfMemory { requested } => {
            failure.requested = requested as u64;
            (table::OUT_OF_MEMORY, String::new())
        }
        Error::OverLimit { what, requested, limit } => {
            (failure.requested, failure.limit) = (requested, limit);
            (table::OVER_LIMIT, what.into())
        }
        Error::Compile { log } => (table::COMPILE_FAILED, log),
        Error::Driver { .. } => (table::FAILED, error.to_string()),
        Error::DeviceLost(message) => (table::DEVICE_LOST, message),
        Error::Timeout => (table::TIMEOUT, String::new()),
        Error::Graph(error) => match (error.cause(), &error) {
            (GraphError::IndexOutOfRange, GraphError::AtNode { node, .. }) => (table::INDEX_OUT_OF_RANGE, node.clone()),
            (GraphError::IndexOutOfRange, _) => (table::INDEX_OUT_OF_RANGE, String::new()),
            (GraphError::Unsupported(what), _) => (table::UNSUPPORTED, what.clone()),
            (&GraphError::OutOfMemory { bytes }, _) => describe(Error::OutOfMemory { requested: bytes }, failure),
            _ => (table::BAD_MODEL, error.to_string()),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crossed(body: impl FnOnce() -> Result<()>) -> Error {
        // SAFETY: it is the call's own `failure`.
        checked(|failure| unsafe { answer(failure, body) }).unwrap_err()
    }

    #[test]
    fn an_error_keeps_its_kind_and_its_facts() {
        let errors = [
            Error::Unavailable("no card".into()),
            Error::InvalidArgument("no such option".into()),
            Error::Unsupported("blobs".into()),
            Error::OutOfMemory { requested: 7 },
            Error::OverLimit { what: "a buffer size", requested: 9, limit: 8 },
            Error::Compile { log: "line 1\nline 2".into() },
            Error::DeviceLost("unplugged".into()),
            Error::Timeout,
            GraphError::IndexOutOfRange.into(),
            GraphError::IndexOutOfRange.at("\"pick\" (Gather)").into(),
            GraphError::Invalid("a bad weight".into()).into(),
        ];
        for error in errors {
            assert_eq!(format!("{:?}", crossed(|| Err(error.clone()))), format!("{error:?}"));
        }
        let driver = crossed(|| Err(Error::Driver { call: "acmeRun", message: "code 3".into() }));
        assert_eq!(driver.to_string(), "the plugin failed: acmeRun failed: code 3");
    }
}
