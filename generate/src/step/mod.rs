//! One step of decoding, from new tokens to the next token of each sequence.

mod cache;
mod decoder;
mod in_place;
mod inputs;
mod nodes;
mod program;
mod sampler;
mod sampling_nodes;

pub(crate) use self::decoder::{Batch, Decoder};
pub(crate) use self::inputs::Source;
pub(crate) use self::sampler::Sampler;
