//! Abreast's tensors, graphs and operators, and ONNX in and out.

mod builder;
mod constant;
mod error;
mod graph;
pub mod ops;
mod tensor;
mod weight_file;

pub use half::{bf16, f16};

pub use crate::builder::Builder;
pub use crate::constant::{Constant, ConstantId};
pub use crate::error::{Error, Result};
pub use crate::graph::{Graph, Node, NodeId, Origin, Source, Subgraph, ValueId};
pub use crate::ops::Op;
pub use crate::tensor::{
    DataType, Element, MAX_RANK, Strided, Tensor, TensorType, Wide, broadcast_shapes, broadcasts_to,
};
