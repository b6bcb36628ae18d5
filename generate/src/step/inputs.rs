//! The inputs of the step program, which the host and the program's nodes must agree on.

use abreast_graph::{DataType, Tensor};

/// The inputs that every step program has, in order. Its state follows them.
///
/// A step has `B` sequences and `S` new tokens in each. Only what its chosen branches read is uploaded: for a greedy
/// step, the table alone.
#[derive(Clone, Copy)]
pub(super) enum Input {
    /// `[B, S, Column::COUNT]`. It is one tensor, since each upload costs a GPU some microseconds.
    Table,
    /// `[length, 0]`: how much of the cache is the past, for a decoder that joins new tokens to that. As an extent, the
    /// length is a symbol of a family of shapes, and nothing is uploaded.
    Past,
    /// Whether this is a first step, for a model in which that has nodes of its own.
    IsFirst,
    /// In a first step, the encoder's tokens `[B, length]` or its spectrograms.
    Source,
    /// With the encoder's tokens, `[B, length]`: 1 for each that is not padding.
    SourceMask,
    /// Whether tokens that a sequence already has are made less likely.
    Penalizes,
    /// If so, `[B, capacity]`: each sequence's tokens, with its first repeated to fill the row.
    History,
    /// Whether the token is drawn at random, and is not simply the most likely.
    Samples,
    /// Whether [`TopK`](Self::TopK) applies.
    HasTopK,
    /// `[1]`.
    TopK,
    /// Whether top-p is below 1.
    HasTopP,
    /// `[B, Number::COUNT]`.
    Numbers,
}

impl Input {
    /// The name and element type of each.
    pub const ALL: [(&str, DataType); 12] = [
        ("table", DataType::I64),
        ("past", DataType::U8),
        ("is_first", DataType::Bool),
        ("source", DataType::F32),
        ("source_mask", DataType::I64),
        ("penalizes", DataType::Bool),
        ("history", DataType::I64),
        ("samples", DataType::Bool),
        ("has_top_k", DataType::Bool),
        ("top_k", DataType::I64),
        ("has_top_p", DataType::Bool),
        ("numbers", DataType::F32),
    ];
}

/// The columns of [`Input::Table`]. Those after `Position` describe a sequence, and are read from its first token.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Token,
    /// In its sequence.
    Position,
    /// Where in the cache the first new token goes.
    Start,
    /// How many positions at the start of the cache are padding.
    Padding,
    /// A [`Suppression`](crate::model::Suppression).
    Suppression,
    /// A token that has been found to be outside the nucleus of top-p, or -1.
    Rejected,
}

impl Column {
    pub const COUNT: usize = 6;
}

/// How many tokens a step draws at once, to find one in the nucleus of top-p.
pub(super) const CANDIDATES: usize = 8;

/// The columns of [`Input::Numbers`].
#[derive(Clone, Copy)]
pub(super) enum Number {
    RepetitionPenalty,
    Temperature,
    TopP,
    /// The first of two uniform numbers in `[0, 1)` for each candidate.
    Uniform,
}

impl Number {
    pub const COUNT: usize = Self::Uniform as usize + 2 * CANDIDATES;
}

/// What an encoder reads.
pub(crate) struct Source {
    /// See [`Input::Source`].
    pub values: Tensor,
    /// See [`Input::SourceMask`].
    pub mask: Option<Tensor>,
}
