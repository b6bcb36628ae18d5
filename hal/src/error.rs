//! What can go wrong on a device.

/// The result of anything in this crate, and of a back end's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of a device, or a bad request to one.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A back end has no device. The text says what is missing and how to install it.
    #[error("{0}")]
    Unavailable(String),
    /// The caller broke a rule of the interface.
    #[error("{0}")]
    InvalidArgument(String),
    /// The request is valid, but this device can't meet it.
    #[error("the device does not support {0}")]
    Unsupported(String),
    /// The device has no room.
    #[error("the device is out of memory: {requested} bytes could not be allocated")]
    OutOfMemory {
        /// The size asked for.
        requested: usize,
    },
    /// The request is over one of the device's limits.
    #[error("{what} of {requested} is over the device's limit of {limit}")]
    OverLimit {
        /// What was measured, as in "a buffer size".
        what: &'static str,
        /// The amount asked for.
        requested: u64,
        /// The most that the device allows.
        limit: u64,
    },
    /// The device's compiler refused its input.
    #[error("the device's compiler failed:\n{log}")]
    Compile {
        /// The build log.
        log: String,
    },
    /// A call into the driver failed.
    #[error("{call} failed: {message}")]
    Driver {
        /// The driver's function.
        call: &'static str,
        /// What it reported.
        message: String,
    },
    /// The device can run nothing more.
    #[error("the device was lost: {0}")]
    DeviceLost(String),
    /// The work had not finished when the wait ended. It goes on, and its buffers stay alive.
    #[error("timed out waiting for the device")]
    Timeout,
    /// A fault in the graph or its data, such as an index out of range.
    #[error(transparent)]
    Graph(#[from] abreast_graph::Error),
}

/// Returns an [`Error::InvalidArgument`] unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::InvalidArgument(format!($($message)+)));
        }
    };
}

pub(crate) use require;
