//! Why text could not be generated.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of anything in this crate.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to load a language model, or to decode with it.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file could not be read or fetched.
    #[error(transparent)]
    Io(#[from] abreast_io::Error),
    /// The model could not be read, placed or run.
    #[error(transparent)]
    Run(#[from] abreast_scheduler::Error),
    /// One of the model's files is missing, or says something that can't be used.
    #[error("{}: {reason}", path.display())]
    File {
        /// The file, or the model's folder or address.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// The model doesn't have the inputs and outputs of a decoder.
    #[error("{} is not a decoder that can generate text: {reason}", path.display())]
    NoDecoder {
        /// The ONNX file.
        path: PathBuf,
        /// What it lacks, or has too many of.
        reason: String,
    },
    /// A prompt is text, and the model has no tokenizer.
    #[error("{} has no tokenizer.json, which text needs: add the model's own, or give token ids", folder.display())]
    NoTokenizer {
        /// The model's folder or address.
        folder: PathBuf,
    },
    /// A prompt leaves no room for a new token.
    #[error("the prompt has {tokens} tokens, but the model's context of {context} has room for {room}: shorten it")]
    PastContext {
        /// The prompt's length.
        tokens: usize,
        /// The most tokens that a sequence may have.
        context: usize,
        /// The most of those that may be the prompt's.
        room: usize,
    },
    /// A prompt or a setting doesn't suit the model.
    #[error("{0}")]
    Request(String),
}

impl Error {
    pub(crate) fn file(path: &Path, reason: impl Display) -> Self {
        Self::File { path: path.into(), reason: reason.to_string() }
    }
}

impl From<abreast_graph::Error> for Error {
    fn from(error: abreast_graph::Error) -> Self {
        Self::Run(error.into())
    }
}

/// Returns an [`Error::Request`].
macro_rules! refuse {
    ($($message:tt)+) => { return Err($crate::Error::Request(format!($($message)+))) };
}

pub(crate) use refuse;
