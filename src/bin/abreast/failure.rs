//! Why a command stopped, and with which exit code.

use std::fmt::Display;
use std::path::Path;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

#[derive(Clone)]
pub enum Failure {
    /// Bad usage, bad input, an unsupported model or an absent device.
    Request(String),
    /// A run or a conformance case failed.
    Run(String),
}

impl Failure {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Run(_) => 1,
            Self::Request(_) => 2,
        }
    }

    pub fn message(&self) -> &str {
        match self {
            Self::Run(message) | Self::Request(message) => message,
        }
    }
}

impl<E: Into<abreast::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error: abreast::Error = error.into();
        if error.is_run_failure() { Self::Run(error.to_string()) } else { Self::Request(error.to_string()) }
    }
}

/// Blames a file.
pub fn in_file<E: Display>(path: &Path) -> impl Fn(E) -> Failure + '_ {
    move |cause| Failure::Request(format!("{}: {cause}", path.display()))
}

/// Returns a [`Failure::Request`].
macro_rules! refuse {
    ($($message:tt)+) => { return Err($crate::failure::Failure::Request(format!($($message)+))) };
}

pub(crate) use refuse;
