//! ONNX models with loops, branches and open shapes, which a `Builder` can't make, from a line of text for each node.

use prost::encoding::{bytes, int64, string};

/// A serialised `GraphProto`.
pub struct Graph(Vec<u8>);

/// A node such as `"y = Add x w"`, with its subgraphs by attribute.
pub fn node(text: &str, subgraphs: Vec<(&str, Graph)>) -> Vec<u8> {
    let (outputs, call) = text.split_once(" = ").unwrap();
    let (mut words, mut node) = (call.split(' '), Vec::new());
    string::encode(4, &words.next().unwrap().to_owned(), &mut node);
    words.for_each(|input| string::encode(1, &input.replace('_', ""), &mut node));
    outputs.split(' ').for_each(|output| string::encode(2, &output.to_owned(), &mut node));
    for (name, Graph(graph)) in subgraphs {
        let mut attribute = Vec::new();
        string::encode(1, &name.to_owned(), &mut attribute);
        bytes::encode(6, &graph, &mut attribute);
        int64::encode(20, &5, &mut attribute);
        bytes::encode(5, &attribute, &mut node);
    }
    node
}

/// Nodes with no subgraph, with semicolons between them. A `_` is an input that is left out.
pub fn nodes(text: &str) -> Vec<Vec<u8>> {
    text.split("; ").map(|text| node(text, Vec::new())).collect()
}

/// A graph whose inputs and outputs have no declared types.
pub fn graph(inputs: &str, nodes: Vec<Vec<u8>>, outputs: &str) -> Graph {
    let mut graph = Vec::new();
    bytes::encode_repeated(1, &nodes, &mut graph);
    for (tag, names) in [(11, inputs), (12, outputs)] {
        for name in names.split_whitespace() {
            let mut port = Vec::new();
            string::encode(1, &name.to_owned(), &mut port);
            bytes::encode(tag, &port, &mut graph);
        }
    }
    Graph(graph)
}

impl Graph {
    pub fn into_model(self) -> abreast::Model {
        let (mut opset, mut model) = (Vec::new(), Vec::new());
        int64::encode(2, &24, &mut opset);
        bytes::encode(7, &self.0, &mut model);
        bytes::encode(8, &opset, &mut model);
        abreast::Model::from_bytes(model).unwrap()
    }
}
