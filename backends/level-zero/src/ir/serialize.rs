//! The bytes that the driver takes: a header, the network as XML, and its weights.

use std::collections::HashMap;
use std::fmt::{self, Write};
use std::ops::Range;

use abreast_graph::ops::Cast;
use abreast_graph::{Constant, DataType, Op, TensorType};
use abreast_hal::{Error, Result};

use super::{Layer, Network, Port, RESULT, list, name};
use crate::sys::CompilerVersion;

/// The compiler reads weights in place.
const WEIGHT_ALIGNMENT: usize = 64;

/// Where each constant lies among the weights. Constants that differ only in shape share their bytes.
#[derive(Default)]
struct Weights<'a> {
    stored: Vec<(&'a Constant, DataType, Range<usize>)>,
    by_layer: HashMap<usize, Range<usize>>,
    size: usize,
}

impl Network {
    /// The input for a compiler of exactly this version.
    pub fn serialize(&self, compiler: CompilerVersion) -> Result<Vec<u8>> {
        let needed = self.needed();
        let layers: Vec<_> = self.layers.iter().enumerate().filter(|&(id, _)| needed[id]).collect();
        let weights = Weights::of(&layers);
        let mut xml = String::new();
        // Writing to a string can't fail.
        let _ = self.write_xml(&mut xml, &layers, &weights);

        let mut bytes = Vec::new();
        let requested = 24 + xml.len() + weights.size;
        bytes.try_reserve_exact(requested).map_err(|_| Error::OutOfMemory { requested })?;
        bytes.extend(compiler.major.to_le_bytes());
        bytes.extend(compiler.minor.to_le_bytes());
        // Two parts follow, each after its length.
        bytes.extend(2u32.to_le_bytes());
        bytes.extend((xml.len() as u64).to_le_bytes());
        bytes.extend(xml.as_bytes());
        bytes.extend((weights.size as u64).to_le_bytes());
        let start = bytes.len();
        bytes.resize(requested, 0);
        weights.write(&mut bytes[start..])?;
        Ok(bytes)
    }

    fn write_xml(&self, xml: &mut String, layers: &[(usize, &Layer)], weights: &Weights) -> fmt::Result {
        writeln!(xml, r#"<?xml version="1.0"?>"#)?;
        writeln!(xml, r#"<net name="abreast" version="11"><layers>"#)?;
        let outputs: Vec<Port> =
            layers.iter().filter(|(_, layer)| layer.kind == RESULT).map(|(_, layer)| layer.inputs[0]).collect();
        for &(id, layer) in layers {
            let kind = layer.kind;
            write!(xml, r#"<layer id="{id}" name="{}" type="{}" version="opset{}">"#, name(id), kind.0, kind.1)?;
            write!(xml, "<data {}", layer.attributes)?;
            if let Some(range) = weights.by_layer.get(&id) {
                write!(xml, r#" offset="{}" size="{}""#, range.start, range.len())?;
            }
            xml.push_str("/>");
            let is_argument = |output| layer.kind == super::PARAMETER || outputs.contains(&Port { layer: id, output });
            let inputs = layer.inputs.iter().map(|&input| (self.ty(input), None));
            write_ports(xml, "input", 0, inputs)?;
            let results =
                layer.outputs.iter().enumerate().map(|(output, ty)| (ty, is_argument(output).then(|| name(id))));
            write_ports(xml, "output", layer.inputs.len(), results)?;
            xml.push_str("</layer>\n");
        }
        xml.push_str("</layers><edges>\n");
        for &(to, layer) in layers {
            for (to_port, input) in layer.inputs.iter().enumerate() {
                let (from, port) = (input.layer, self.layers[input.layer].inputs.len() + input.output);
                writeln!(xml, r#"<edge from-layer="{from}" from-port="{port}" to-layer="{to}" to-port="{to_port}"/>"#)?;
            }
        }
        writeln!(
            xml,
            r#"</edges><rt_info><is_new_api value="1"/><use_indices_for_io_metadata value="1"/></rt_info></net>"#
        )
    }
}

fn write_ports<'a>(
    xml: &mut String,
    side: &str,
    first_id: usize,
    ports: impl ExactSizeIterator<Item = (&'a TensorType, Option<String>)>,
) -> fmt::Result {
    if ports.len() == 0 {
        return Ok(());
    }
    write!(xml, "<{side}>")?;
    for (id, (ty, tensor_name)) in (first_id..).zip(ports) {
        write!(xml, r#"<port id="{id}" precision="{}""#, precision_name(ty.dtype))?;
        if let Some(tensor_name) = tensor_name {
            write!(xml, r#" names="{tensor_name}""#)?;
        }
        xml.push('>');
        ty.shape.iter().try_for_each(|extent| write!(xml, "<dim>{extent}</dim>"))?;
        xml.push_str("</port>");
    }
    write!(xml, "</{side}>")
}

impl<'a> Weights<'a> {
    fn of(layers: &[(usize, &'a Layer)]) -> Self {
        let (mut weights, mut known) = (Self::default(), HashMap::new());
        for &(id, layer) in layers {
            let Some(data) = &layer.data else { continue };
            let ty = &layer.outputs[0];
            let range = known.entry((data.id(), ty.dtype)).or_insert_with(|| {
                let start = weights.size.next_multiple_of(WEIGHT_ALIGNMENT);
                weights.size = start + ty.bytes();
                weights.stored.push((data, ty.dtype, start..weights.size));
                start..weights.size
            });
            weights.by_layer.insert(id, range.clone());
        }
        weights
    }

    fn write(self, bytes: &mut [u8]) -> Result<()> {
        for (data, to, range) in self.stored {
            if data.ty().dtype == to {
                data.read_into(&mut bytes[range])?;
            } else {
                // Finite numbers saturate: a mask of −3.4e38, as −∞, would give NaN when multiplied by zero.
                let converted = Op::from(Cast { to, saturate: true }).evaluate(&[data.tensor()?])?;
                bytes[range].copy_from_slice(converted.bytes());
            }
        }
        Ok(())
    }
}

/// The attributes of a `Parameter` or a `Const`.
pub(super) fn describe(ty: &TensorType) -> String {
    format!(r#"element_type="{}" shape="{}""#, element_name(ty.dtype), list(&ty.shape))
}

/// A type's name in attributes, and in ports and build flags. No other types are lowered.
fn names(dtype: DataType) -> (&'static str, &'static str) {
    match dtype {
        DataType::F32 => ("f32", "FP32"),
        DataType::F16 => ("f16", "FP16"),
        DataType::I64 => ("i64", "I64"),
        DataType::I32 => ("i32", "I32"),
        DataType::I8 => ("i8", "I8"),
        DataType::U8 => ("u8", "U8"),
        DataType::Bool => ("boolean", "BOOL"),
        _ => ("undefined", "UNSPECIFIED"),
    }
}

pub(super) fn element_name(dtype: DataType) -> &'static str {
    names(dtype).0
}

pub fn precision_name(dtype: DataType) -> &'static str {
    names(dtype).1
}

/// The layout that means row-major, for an argument of one to five axes.
pub fn layout_name(rank: usize) -> &'static str {
    match rank {
        2 => "NC",
        3 => "CHW",
        4 => "NCHW",
        5 => "NCDHW",
        _ => "C",
    }
}
