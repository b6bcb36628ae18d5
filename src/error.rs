//! Why a model could not be loaded or run.

use crate::Selector;

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to load, place or run a model.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A fault in the model, or in the data given to it.
    #[error(transparent)]
    Graph(#[from] abreast_graph::Error),
    /// A bad request to a device, or a selector that can't be read.
    #[error(transparent)]
    Hal(#[from] abreast_hal::Error),
    /// The model could not be placed, or a device failed.
    #[error(transparent)]
    Scheduler(abreast_scheduler::Error),
    /// A device that was named is not there.
    #[error("no device matches \"{selector}\": {reason}")]
    NoDevice {
        /// How it was named.
        selector: Selector,
        /// What is missing, and what to install.
        reason: String,
    },
    /// An input or output was named that the model lacks, or an input was left out or given twice.
    #[error("{0}")]
    Name(String),
    /// A compiled file can't be read or written.
    #[error("{0}")]
    CompiledFile(String),
    /// A tensor's or an image's file can't be read or written, or a model can't be fetched.
    #[cfg(feature = "io")]
    #[error(transparent)]
    Io(abreast_io::Error),
    /// A language model's files, or a prompt or a setting for it, can't be used.
    #[cfg(feature = "generate")]
    #[error(transparent)]
    Generate(abreast_generate::Error),
}

impl From<abreast_scheduler::Error> for Error {
    fn from(error: abreast_scheduler::Error) -> Self {
        match error {
            abreast_scheduler::Error::Graph(error) => Self::Graph(error),
            other => Self::Scheduler(other),
        }
    }
}

#[cfg(feature = "io")]
impl From<abreast_io::Error> for Error {
    fn from(error: abreast_io::Error) -> Self {
        match error {
            abreast_io::Error::Tensor(error) => Self::Graph(error),
            other => Self::Io(other),
        }
    }
}

#[cfg(feature = "generate")]
impl From<abreast_generate::Error> for Error {
    fn from(error: abreast_generate::Error) -> Self {
        match error {
            abreast_generate::Error::Io(error) => error.into(),
            abreast_generate::Error::Run(error) => error.into(),
            other => Self::Generate(other),
        }
    }
}

impl Error {
    /// Whether the request was sound, and a device or the host failed to carry it out.
    pub fn is_run_failure(&self) -> bool {
        match self {
            Self::Graph(error) => {
                use abreast_graph::Error::{Interrupted, OutOfMemory, Timeout};
                matches!(error.cause(), OutOfMemory { .. } | Timeout { .. } | Interrupted)
            }
            Self::Hal(error) => !matches!(error, abreast_hal::Error::InvalidArgument(_)),
            Self::Scheduler(error) => match error {
                abreast_scheduler::Error::Device { cause, .. } => {
                    !matches!(cause, abreast_hal::Error::InvalidArgument(_))
                }
                other => matches!(other, abreast_scheduler::Error::Thread(_) | abreast_scheduler::Error::Lost { .. }),
            },
            #[cfg(feature = "io")]
            Self::Io(error) => matches!(error, abreast_io::Error::Write { .. }),
            #[cfg(feature = "generate")]
            Self::Generate(_) => false,
            Self::NoDevice { .. } | Self::Name(_) | Self::CompiledFile(_) => false,
        }
    }
}
