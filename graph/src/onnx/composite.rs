//! Operators that take several of ONNX's, written as calls of the model's own functions.
//!
//! Any reader can inline such a call. One that knows its name can take it whole, from its attributes.

use super::export::{Spelling, Writer, standard_opset};
use super::proto::{AttributeProto, FunctionProto, NodeProto, TensorProto, attribute_kind};
use super::standardize::standardize;
use super::tensor::type_code;
use crate::builder::Builder;
use crate::error::{Result, invalid};
use crate::graph::{Graph, Node};
use crate::lower::Semantics;
use crate::ops::{Attention, Cast, LayerNorm, MatMul, MatMulInteger, Op, Resample, Unary};
use crate::program::{Attributes, required};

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

fn describe(op: &Op) -> Spelling {
    let call = Spelling::of(op.name());
    match op {
        Op::Attention(op) => call.float("scale", op.scale).int("zero_nan_rows", op.zero_nan_rows),
        Op::Cast(op) => call.int("to", type_code(op.to)).int("saturate", op.saturate),
        Op::LayerNorm(op) => call.int("axis", op.axis).float("epsilon", op.epsilon),
        Op::MatMul(op) => call.int("transpose_a", op.transpose_a).int("transpose_b", op.transpose_b),
        Op::Resample(op) => call
            .int("axis", op.axis)
            .int("taps", op.taps)
            .ints("indices", &Vec::from_iter(op.indices.iter().map(|&index| index as usize)))
            .floats("weights", &op.weights),
        _ => call,
    }
}

/// The meaning of the calls that are taken whole.
pub(crate) fn semantics(op_type: &str) -> Option<Semantics> {
    macro_rules! whole {
        (|$call:pat_param| $op:expr) => {
            Semantics::One(|builder, call| {
                let $call: &Attributes = call;
                builder.add($op, &call.all_inputs()?)
            })
        };
    }
    Some(match op_type {
        "Attention" => whole!(|call| Attention {
            scale: call.float_or("scale", 1.0)?,
            zero_nan_rows: call.flag("zero_nan_rows", false)?,
        }),
        "Cast" => {
            whole!(|call| Cast { to: required("to", call.dtype("to")?)?, saturate: call.flag("saturate", false)? })
        }
        "Gelu" => whole!(|_| Unary::Gelu),
        "GeluTanh" => whole!(|_| Unary::GeluTanh),
        "LayerNormalization" => whole!(|call| layer_norm(call, false)?),
        "MatMul" => whole!(|call| MatMul {
            transpose_a: call.flag("transpose_a", false)?,
            transpose_b: call.flag("transpose_b", false)?,
        }),
        "MatMulInteger" => whole!(|_| MatMulInteger),
        "RMSNormalization" => whole!(|call| layer_norm(call, true)?),
        "Resample" => whole!(|call| resample(call)?),
        "Silu" => whole!(|_| Unary::Silu),
        _ => return None,
    })
}

fn layer_norm(call: &Attributes, rms: bool) -> Result<LayerNorm> {
    Ok(LayerNorm { axis: call.size("axis", None)?, epsilon: required("epsilon", call.float("epsilon")?)?, rms })
}

fn resample(call: &Attributes) -> Result<Resample> {
    let narrow = |index: usize| u32::try_from(index).map_err(|_| invalid!("index {index} is out of range"));
    Ok(Resample {
        axis: call.size("axis", None)?,
        taps: call.size("taps", None)?,
        indices: required("indices", call.sizes("indices")?)?.into_iter().map(narrow).collect::<Result<_>>()?,
        weights: required("weights", call.floats("weights")?)?.into(),
    })
}
