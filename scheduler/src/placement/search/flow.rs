//! A graph with nothing but which tensors go where, and their sizes.

use abreast_graph::{Graph, NodeId};

/// A node's result has the node's number. The graph's inputs are numbered after the nodes.
pub(crate) type TensorId = usize;

pub(crate) struct Flow {
    /// For each node, the tensors that it reads, each once.
    operands: Vec<Vec<TensorId>>,
    /// For each tensor, the nodes that read it, each once, in order.
    readers: Vec<Vec<NodeId>>,
    pub bytes: Vec<usize>,
    pub is_output: Vec<bool>,
}

impl Flow {
    pub fn new(graph: &Graph) -> Self {
        let values: Vec<_> =
            graph.nodes().iter().map(|node| node.output).chain(graph.inputs().iter().copied()).collect();
        let mut operands = vec![Vec::new(); graph.nodes().len()];
        let mut readers = Vec::with_capacity(values.len());
        for (tensor, &value) in values.iter().enumerate() {
            let mut nodes = graph.consumers(value).to_vec();
            nodes.dedup();
            nodes.iter().for_each(|&node| operands[node].push(tensor));
            readers.push(nodes);
        }
        Self {
            operands,
            readers,
            bytes: values.iter().map(|&value| graph.ty(value).bytes()).collect(),
            is_output: values.iter().map(|&value| graph.is_output(value)).collect(),
        }
    }

    /// How many nodes there are.
    pub fn len(&self) -> usize {
        self.operands.len()
    }

    pub fn tensors(&self) -> usize {
        self.readers.len()
    }

    pub fn operands(&self, node: NodeId) -> &[TensorId] {
        &self.operands[node]
    }

    /// The nodes whose results a node reads.
    pub fn producers(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.operands[node].iter().copied().filter(|&tensor| tensor < self.len())
    }

    pub fn readers(&self, tensor: TensorId) -> &[NodeId] {
        &self.readers[tensor]
    }
}
