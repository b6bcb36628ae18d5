//! How much a model may ask for. Each is far above what real models need; docs/reliability.md lists them.

/// The nodes of a model, once its functions are inlined.
pub(crate) const MAX_NODES: usize = 1_000_000;

/// The memory that a model's nodes, names and attributes may take, both as parsed and as inlined.
pub(crate) const MAX_STRUCTURE_BYTES: usize = 512 << 20;

/// How deeply subgraphs may nest. Protocol Buffers' own limit is just past it.
pub(crate) const MAX_SUBGRAPH_NESTING: usize = 30;

/// How deeply subgraphs and function calls may nest together, which also stops a function that calls itself.
pub(crate) const MAX_NESTING: usize = 48;

/// The tensors of one graph, once its recurrent layers are unrolled.
pub(crate) const MAX_VALUES: usize = 3_000_000 / SLOWDOWN;

/// The pieces into which one operator may cut a tensor.
pub(crate) const MAX_PIECES: usize = 1 << 20;

/// What a model may make at load, beyond the size of its files, by reading the same bytes many times.
pub(crate) const MAX_REPEATED_BYTES: u64 = 256 << 20;

/// The entries in the table of weights that resizes one axis.
pub(crate) const MAX_RESIZE_TAPS: usize = (1 << 25) / SLOWDOWN;

/// By how many positions a pool's window may be larger than its input.
pub(crate) const MAX_PADDED_TAPS: usize = (1 << 18) / SLOWDOWN;

/// A fuzzer's build is this much slower, and would take work that is within a limit for a hang.
const SLOWDOWN: usize = if cfg!(fuzzing) { 64 } else { 1 };
