//! OpenCL's status codes as errors.

use abreast_hal::Error;
use opencl3::error_codes::ClError;

/// For `map_err`: the failure of the OpenCL function `call`.
pub(crate) fn failed<E: Into<ClError>>(call: &'static str) -> impl Fn(E) -> Error {
    move |status| {
        let status = status.into();
        Error::Driver { call, message: format!("{status} ({})", status.0) }
    }
}
