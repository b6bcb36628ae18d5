//! Adapting an exported graph to a vendor's compiler before it is written.

use std::collections::HashSet;

use prost::Message;

use super::export::Writer;
use super::proto::{AttributeProto, Dimension, GraphProto, ModelProto, TensorProto, attribute_kind};
use super::standardize::standardize;
use crate::error::{Result, ensure};
use crate::graph::Graph;

/// What [`export`](super::export) writes, held so that it can be edited for a compiler that reads an older opset
/// or takes open shapes. The caller answers for the edited model still meaning what the graph does.
pub struct ExportedModel {
    /// All of the model but its graph.
    header: ModelProto,
    graph: GraphProto,
}

impl ExportedModel {
    /// Exports a graph at [`EXPORT_OPSET`](super::EXPORT_OPSET).
    pub fn new(graph: &Graph) -> Result<Self> {
        Ok(Writer::of_standard(&standardize(graph)?)?.finish())
    }

    pub(super) fn from_parts(header: ModelProto, graph: GraphProto) -> Self {
        Self { header, graph }
    }

    /// Declares another opset and IR version. It converts no node.
    pub fn set_versions(&mut self, opset: i64, ir_version: i64) {
        self.header.ir_version = ir_version;
        for standard in self.header.opset_import.iter_mut().filter(|import| import.domain.is_empty()) {
            standard.version = opset;
        }
    }

    /// Names each node after its position, and returns each one's new name and its operator.
    pub fn number_nodes(&mut self) -> Vec<(String, String)> {
        for (position, node) in self.graph.node.iter_mut().enumerate() {
            node.name = format!("node_{position}");
        }
        self.graph.node.iter().map(|node| (node.name.clone(), node.op_type.clone())).collect()
    }

    /// Removes an attribute from each node of an operator.
    pub fn remove_attribute(&mut self, op_type: &str, name: &str) {
        for node in self.graph.node.iter_mut().filter(|node| node.op_type == op_type) {
            node.attribute.retain(|attribute| attribute.name != name);
        }
    }

    /// Turns the last operand of each node of an operator, if it is a list of the node's own, into an attribute.
    pub fn move_last_operand_to_attribute(&mut self, op_type: &str, name: &str) {
        let GraphProto { node: nodes, initializer: lists, .. } = &mut self.graph;
        for node in nodes.iter_mut().filter(|node| node.op_type == op_type) {
            if let Some(position) = lists.iter().position(|list| node.input.last() == Some(&list.name)) {
                node.input.pop();
                let ints = integers(&lists.remove(position));
                let kind = attribute_kind::INTS;
                node.attribute.push(AttributeProto { name: name.into(), kind, ints, ..AttributeProto::default() });
            }
        }
    }

    /// Changes one operand of each node of an operator. It must be a list of the node's own, as a Reshape's shape is.
    pub fn change_operands(&mut self, op_type: &str, operand: usize, change: impl Fn(&mut [i64])) {
        let nodes = self.graph.node.iter().filter(|node| node.op_type == op_type);
        let names: HashSet<_> = nodes.filter_map(|node| node.input.get(operand)).collect();
        for list in self.graph.initializer.iter_mut().filter(|list| names.contains(&list.name)) {
            let mut values = integers(list);
            change(&mut values);
            list.raw_data = Some(values.into_iter().flat_map(i64::to_le_bytes).collect());
        }
    }

    /// Declares the first extent of the input or output of this name as a symbol of its own.
    pub fn open_first_axis(&mut self, name: &str) {
        let port = self.graph.input.iter_mut().chain(&mut self.graph.output).find(|port| port.name == name);
        let shape = port.and_then(|port| port.ty.as_mut()?.tensor_type.as_mut()?.shape.as_mut());
        if let Some(first) = shape.and_then(|shape| shape.dim.first_mut()) {
            *first = Dimension { dim_value: None, dim_param: format!("{name}_rows") };
        }
    }

    /// The contents of the `.onnx` file.
    pub fn into_bytes(self) -> Result<Vec<u8>> {
        let model = ModelProto { graph: Some(self.graph), ..self.header };
        ensure!(
            model.encoded_len() <= i32::MAX as usize,
            "the graph's weights are over the 2 GiB that an ONNX file holds"
        );
        Ok(model.encode_to_vec())
    }
}

/// The elements of a list of `int64` that the exporter wrote.
fn integers(list: &TensorProto) -> Vec<i64> {
    let bytes = list.raw_data.as_deref().unwrap_or_default();
    bytes.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect()
}
