//! Inputs and outputs as ONNX declares and stores them.

use prost::Message;

use super::proto::{Dimension, OptionalProto, SequenceProto, TensorProto, TypeProto, ValueInfoProto};
use super::tensor::{data_type, decode};
use crate::error::{Error, Result, invalid, unsupported};
use crate::program::{Dim, Port, Value};
use crate::tensor::Tensor;

pub(super) fn port(info: &ValueInfoProto) -> Result<Port> {
    let mut port = Port {
        name: info.name.clone(),
        dtype: None,
        shape: None,
        sequence: false,
        optional: false,
        has_initializer: false,
    };
    let mut ty: Option<&TypeProto> = info.ty.as_ref();
    if let Some(optional) = ty.and_then(|ty| ty.optional_type.as_ref()) {
        (port.optional, ty) = (true, optional.elem_type.as_ref());
    }
    if let Some(sequence) = ty.and_then(|ty| ty.sequence_type.as_ref()) {
        (port.sequence, ty) = (true, sequence.elem_type.as_ref());
    }
    let Some(tensor) = ty.and_then(|ty| ty.tensor_type.as_ref()) else {
        return if port.sequence && ty.is_some() {
            Err(unsupported!("a sequence of anything but tensors"))
        } else {
            Ok(port)
        };
    };
    port.dtype = (tensor.elem_type != 0).then(|| data_type(tensor.elem_type.into())).transpose()?;
    port.shape = tensor.shape.as_ref().map(|shape| shape.dim.iter().map(dim).collect());
    Ok(port)
}

fn dim(dimension: &Dimension) -> Dim {
    match (dimension.dim_value.map(usize::try_from), dimension.dim_param.as_str()) {
        (Some(Ok(extent)), _) => Dim::Fixed(extent),
        // Exporters write these for "any", with no promise that two of them are equal.
        (_, "" | "?" | "None" | "-1") => Dim::Any,
        (_, symbol) => Dim::Symbol(symbol.into()),
    }
}

fn unreadable(cause: prost::DecodeError) -> Error {
    invalid!("it is not an ONNX tensor, or it is truncated ({cause})")
}

/// The tensor in the contents of a `.pb` file.
pub fn read_tensor(bytes: &[u8]) -> Result<Tensor> {
    decode(&TensorProto::decode(bytes).map_err(unreadable)?)
}

/// The value in the contents of a `.pb` file, which doesn't itself say what kind it holds.
pub fn read_value(bytes: &[u8], port: &Port) -> Result<Value> {
    let sequence =
        |proto: SequenceProto| proto.tensor_values.iter().map(decode).collect::<Result<_>>().map(Value::Sequence);
    if port.optional && !port.has_initializer {
        return match OptionalProto::decode(bytes).map_err(unreadable)? {
            OptionalProto { tensor_value: Some(tensor), .. } => decode(&tensor).map(Value::Tensor),
            OptionalProto { sequence_value: Some(items), .. } => sequence(items),
            // A plain tensor's fields are unknown to that message, so it looks like an empty one.
            _ => Ok(read_tensor(bytes).map_or(Value::Absent, Value::Tensor)),
        };
    }
    match port.sequence {
        true => sequence(SequenceProto::decode(bytes).map_err(unreadable)?),
        false => read_tensor(bytes).map(Value::Tensor),
    }
}
