//! Errors and the version.

use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use abreast::{Error, graph, hal};

use crate::pointer::{Keep, Lent, Take, c_string};

pub(crate) type Result<T> = std::result::Result<T, AbreastError>;

/// What sort of failure an error is.
pub type AbreastCode = u32;

/// There is no error.
pub const ABREAST_OK: AbreastCode = 0;
/// An argument, an input or the model breaks a rule.
pub const ABREAST_INVALID: AbreastCode = 1;
/// The request is valid, but Abreast or the device can't meet it.
pub const ABREAST_UNSUPPORTED: AbreastCode = 2;
/// A file can't be read.
pub const ABREAST_FILE: AbreastCode = 3;
/// A device that was named is not there.
pub const ABREAST_NO_DEVICE: AbreastCode = 4;
/// A device or the host failed to carry out a sound request.
pub const ABREAST_FAILED: AbreastCode = 5;
/// A bug in Abreast or in a plugin. Delete the handles that the call used.
pub const ABREAST_BUG: AbreastCode = 6;

/// Why a call failed.
pub struct AbreastError {
    code: AbreastCode,
    message: CString,
}

impl AbreastError {
    pub(crate) fn invalid(message: String) -> Self {
        Self { code: ABREAST_INVALID, message: c_string(&message) }
    }
}

impl<E: Into<Error>> From<E> for AbreastError {
    fn from(error: E) -> Self {
        let error = error.into();
        let code = match &error {
            Error::NoDevice { .. } => ABREAST_NO_DEVICE,
            Error::Hal(hal::Error::Unsupported(_) | hal::Error::OverLimit { .. }) => ABREAST_UNSUPPORTED,
            _ if error.is_run_failure() => ABREAST_FAILED,
            Error::CompiledFile(_) => ABREAST_FILE,
            Error::Graph(error) => match error.cause() {
                graph::Error::Io { .. } => ABREAST_FILE,
                graph::Error::Unsupported(_) | graph::Error::UnknownOperators(_) => ABREAST_UNSUPPORTED,
                _ => ABREAST_INVALID,
            },
            _ => ABREAST_INVALID,
        };
        Self { code, message: c_string(&error.to_string()) }
    }
}

/// What a fallible function returns.
#[repr(transparent)]
pub struct Outcome(Option<Box<AbreastError>>);

/// Runs a function's body, and turns a panic into an error.
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> Outcome {
    let result = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let said = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        let message = format!("this is a bug in Abreast: {}", said.unwrap_or("it panicked"));
        Err(AbreastError { code: ABREAST_BUG, message: c_string(&message) })
    });
    Outcome(result.err().map(Box::new))
}

/// What sort of failure it is: `ABREAST_OK` for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_error_code(error: Keep<AbreastError>) -> AbreastCode {
    error.0.map_or(ABREAST_OK, |error| error.code)
}

/// What failed and why, for a person to read: empty for NULL.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_error_message(error: Keep<AbreastError>) -> Lent<c_char> {
    Lent::text(error.0.map_or(c"", |error| &error.message))
}

/// Deletes an error.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_error_delete(error: Take<AbreastError>) {
    error.delete();
}

/// The library's version, which lasts for ever. `ABREAST_VERSION` is the header's.
#[unsafe(no_mangle)]
pub extern "C" fn abreast_version() -> Lent<c_char> {
    Lent::text(CStr::from_bytes_until_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes()).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error() {
        let error = guard(|| panic!("lost {} lanes", std::hint::black_box(2))).0.unwrap();
        assert_eq!((error.code, &*error.message), (ABREAST_BUG, c"this is a bug in Abreast: lost 2 lanes"));
    }
}
