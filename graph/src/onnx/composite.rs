//! Operators that take several of ONNX's, written as calls of the model's own functions.
//!
//! Any reader can inline such a call. One that knows its name can take it whole, from its attributes.

use super::calls::describe;
use super::export::{Spelling, Writer, standard_opset};
use super::proto::{AttributeProto, FunctionProto, NodeProto, TensorProto, attribute_kind};
use super::standardize::standardize;
use crate::builder::Builder;
use crate::error::Result;
use crate::graph::{Graph, Node};

/// The functions' domain.
pub(crate) const DOMAIN: &str = "abreast";

/// A call of a new function that computes `node`, or `None` if one ONNX operator does.
pub(super) fn as_function(graph: &Graph, node: &Node, overload: usize) -> Result<Option<(Spelling, FunctionProto)>> {
    let mut builder = Builder::like(graph);
    let operands = node.inputs.iter().map(|&input| builder.input(graph.ty(input).clone()));
    let operands = operands.collect::<Result<Vec<_>>>()?;
    let result = builder.push(node.op.clone(), None, operands, graph.ty(node.output).into());
    let body = standardize(&builder.finish(&[result])?)?;
    if matches!(body.nodes(), [only] if only.op == node.op && only.inputs == body.inputs()) {
        return Ok(None);
    }
    let mut call = describe(&node.op);
    call.overload = Some(overload.to_string());
    let writer = Writer::of_standard(&body)?;
    let function = FunctionProto {
        name: call.op_type.into(),
        domain: DOMAIN.into(),
        overload: overload.to_string(),
        input: body.inputs().iter().map(|&input| writer.name(input)).collect(),
        output: vec![writer.name(body.outputs()[0])],
        attribute_proto: call.attributes.clone(),
        opset_import: vec![standard_opset()],
        node: writer.proto.initializer.into_iter().map(constant_node).chain(writer.proto.node).collect(),
    };
    Ok(Some((call, function)))
}

/// A function has no initializers.
fn constant_node(tensor: TensorProto) -> NodeProto {
    let output = vec![tensor.name.clone()];
    let value = AttributeProto {
        name: "value".into(),
        kind: attribute_kind::TENSOR,
        t: Some(Box::new(tensor)),
        ..AttributeProto::default()
    };
    NodeProto { op_type: "Constant".into(), output, attribute: vec![value], ..NodeProto::default() }
}
