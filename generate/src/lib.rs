//! Decodes text with language and speech models: decoders such as Llama and GPT-2, T5, and Whisper.
//!
//! # Design
//!
//! - There is no engine for one architecture. A model's ONNX files are composed with a few standard operators into one
//!   *step* program, which the scheduler places and runs like any other, on any device or split across several.
//! - A step takes a small table of integers and gives token ids. The attention mask is made on the device, and the next
//!   token is chosen there. The KV cache is the step's state, and is updated in place.
//! - The host knows which tokens the cache holds. So any prompt reuses its common prefix with the last, and a step can
//!   be repeated without harm.
//! - A model's files may come from a stranger. Its chat template runs in a sandbox with a limit on its work, and the
//!   text of a message never becomes a control token.
//!
//! # Folders
//!
//! Each imports only those above it.
//!
//! | Folder | Does |
//! |---|---|
//! | `text` | turns text and messages into tokens, and tokens into text |
//! | `speech` | turns a recording into Whisper's input |
//! | `model` | finds and reads a model's files, and learns the form of its export |
//! | `step` | composes the step program, and runs it over the KV cache |
//! | the rest | batches prompts, and decodes each to its end |

mod batching;
mod error;
mod generation;
mod generator;
mod model;
mod request;
mod speech;
mod step;
mod text;

pub use crate::error::{Error, Result};
pub use crate::generation::{Completion, Generation, Piece, Stop};
pub use crate::generator::{Generator, Phases};
pub use crate::model::LanguageModel;
pub use crate::request::{Prompt, Settings};
pub use crate::text::Message;
