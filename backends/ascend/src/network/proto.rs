//! As much of `onnx.proto` as an exported graph uses.

use bytes::Bytes;
use prost::Message;

#[derive(Message)]
pub struct Model {
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    #[prost(message, required, tag = "7")]
    pub graph: Graph,
    #[prost(message, required, tag = "8")]
    pub opset: Opset,
}

#[derive(Message)]
pub struct Opset {
    #[prost(int64, tag = "2")]
    pub version: i64,
}

#[derive(Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<Initializer>,
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<Declaration>,
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<Declaration>,
}

#[derive(Message)]
pub struct Node {
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, tag = "4")]
    pub op_type: String,
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
}

#[derive(Message)]
pub struct Attribute {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(float, optional, tag = "2")]
    pub float: Option<f32>,
    #[prost(int64, optional, tag = "3")]
    pub integer: Option<i64>,
    #[prost(string, optional, tag = "4")]
    pub text: Option<String>,
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub integers: Vec<i64>,
    #[prost(int32, tag = "20")]
    pub kind: i32,
}

impl Attribute {
    pub fn of_integers(name: &str, integers: Vec<i64>) -> Self {
        Self { name: name.into(), integers, kind: 7, ..Self::default() }
    }
}

#[derive(Message)]
pub struct Initializer {
    #[prost(int64, repeated, packed = "false", tag = "1")]
    pub dims: Vec<i64>,
    #[prost(int32, tag = "2")]
    pub data_type: i32,
    #[prost(string, tag = "8")]
    pub name: String,
    #[prost(bytes = "bytes", tag = "9")]
    pub data: Bytes,
}

impl Initializer {
    /// The elements of one that holds `int64`.
    pub fn integers(&self) -> Vec<i64> {
        self.data.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect()
    }
}

impl Graph {
    /// Changes one operand of each node of a type. It is a vector of `int64` that no other node reads.
    pub fn change_operands(&mut self, op_type: &str, operand: usize, change: impl Fn(&mut [i64])) {
        let nodes = self.nodes.iter().filter(|node| node.op_type == op_type);
        let names: std::collections::HashSet<_> = nodes.map(|node| &node.inputs[operand]).collect();
        for initializer in self.initializers.iter_mut().filter(|initializer| names.contains(&initializer.name)) {
            let mut integers = initializer.integers();
            change(&mut integers);
            initializer.data = integers.into_iter().flat_map(i64::to_le_bytes).collect();
        }
    }
}

#[derive(Message)]
pub struct Declaration {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, required, tag = "2")]
    pub ty: Type,
}

#[derive(Message)]
pub struct Type {
    #[prost(message, required, tag = "1")]
    pub tensor: TensorType,
}

#[derive(Message)]
pub struct TensorType {
    #[prost(int32, tag = "1")]
    pub element: i32,
    #[prost(message, required, tag = "2")]
    pub shape: Shape,
}

#[derive(Message)]
pub struct Shape {
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<Dimension>,
}

#[derive(Message)]
pub struct Dimension {
    #[prost(int64, optional, tag = "1")]
    pub extent: Option<i64>,
    #[prost(string, optional, tag = "2")]
    pub symbol: Option<String>,
}
