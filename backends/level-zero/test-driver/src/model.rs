//! Running IR one layer at a time. An `f16` tensor is held as `f32`, rounded after the layer that computes it.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use half::f16;
use roxmltree::{Document, Node};

use crate::Pointer;
use crate::openvino::{self, Kernel, View};

type Data = Arc<Vec<u8>>;

/// One output of a layer.
pub struct Port {
    pub layer: String,
    pub precision: String,
    pub shape: Vec<usize>,
    /// A constant's bytes, as the weights hold them.
    stored: Option<Data>,
}

impl Port {
    fn is_half(&self) -> bool {
        self.precision == "FP16"
    }

    pub fn bytes(&self) -> usize {
        let sizes = [("I64", 8), ("FP32", 4), ("I32", 4), ("FP16", 2)];
        let size = sizes.into_iter().find(|(name, _)| *name == self.precision).map_or(1, |(_, size)| size);
        self.shape.iter().product::<usize>() * size
    }

    fn view(&self, data: *const u8) -> View<'_> {
        View { precision: if self.is_half() { "FP32" } else { &self.precision }, shape: &self.shape, data }
    }

    fn widen(&self, bytes: &[u8]) -> Data {
        let widened = |half: &[u8; 2]| f16::from_ne_bytes(*half).to_f32().to_ne_bytes();
        Arc::new(if self.is_half() {
            bytes.as_chunks().0.iter().map(widened).collect::<Vec<_>>().into_flattened()
        } else {
            bytes.to_vec()
        })
    }

    fn narrow(&self, bytes: &[u8]) -> Vec<u8> {
        let narrowed = |single: &[u8; 4]| f16::from_f32(f32::from_ne_bytes(*single)).to_ne_bytes();
        if self.is_half() {
            bytes.as_chunks().0.iter().map(narrowed).collect::<Vec<_>>().into_flattened()
        } else {
            bytes.to_vec()
        }
    }

    fn xml(&self, id: usize) -> String {
        let dims: String = self.shape.iter().map(|extent| format!("<dim>{extent}</dim>")).collect();
        format!(r#"<port id="{id}" precision="{}">{dims}</port>"#, self.view(std::ptr::null()).precision)
    }
}

struct Layer {
    name: String,
    kind: String,
    version: String,
    attributes: String,
    /// Positions among the model's ports.
    inputs: Vec<usize>,
    outputs: Vec<usize>,
    kernel: OnceLock<Arc<Kernel>>,
}

pub struct LayerTime<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub start: Duration,
    pub duration: Duration,
}

#[derive(Default)]
pub struct Model {
    ports: Vec<Port>,
    layers: Vec<Layer>,
}

fn attribute<'a>(node: Node<'a, '_>, name: &str) -> &'a str {
    node.attribute(name).unwrap_or_default()
}

fn children<'a, 'b>(node: Node<'a, 'b>, group: &'static str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children()
        .filter(move |child| child.has_tag_name(group))
        .flat_map(|all| all.children())
        .filter(Node::is_element)
}

impl Model {
    /// The layers must be in an order in which they can run.
    pub fn parse(xml: &str, weights: &[u8]) -> Result<Self, String> {
        openvino::validate(xml, weights)?;
        let document = Document::parse(xml).map_err(|error| error.to_string())?;
        let end = |edge, side| (attribute(edge, &format!("{side}-layer")), attribute(edge, &format!("{side}-port")));
        let edges = children(document.root_element(), "edges");
        let sources: HashMap<_, _> = edges.map(|edge| (end(edge, "to"), end(edge, "from"))).collect();
        let (mut model, mut positions) = (Self::default(), HashMap::new());
        for layer in children(document.root_element(), "layers") {
            let [id, name, kind, version] = ["id", "name", "type", "version"].map(|key| attribute(layer, key));
            let data = layer.children().find(|child| child.has_tag_name("data")).ok_or("a layer has no data")?;
            let number = |key| attribute(data, key).parse::<usize>().unwrap();
            let stored = (kind == "Const").then(|| Arc::new(weights[number("offset")..][..number("size")].to_vec()));
            let inputs =
                children(layer, "input").map(|port| positions[&sources[&(id, attribute(port, "id"))]]).collect();
            let first = model.ports.len();
            for port in children(layer, "output") {
                let shape: Vec<usize> = port.children().filter_map(|dim| dim.text()?.parse().ok()).collect();
                assert!(!shape.contains(&0), "an empty tensor would crash the real compiler");
                positions.insert((id, attribute(port, "id")), model.ports.len());
                let (layer, precision) = (name.into(), attribute(port, "precision").into());
                model.ports.push(Port { layer, precision, shape, stored: stored.clone() });
            }
            let attributes = data.attributes().map(|each| format!(r#"{}="{}" "#, each.name(), each.value())).collect();
            let [name, kind, version] = [name, kind, version].map(String::from);
            let outputs = (first..model.ports.len()).collect();
            model.layers.push(Layer { name, kind, version, attributes, inputs, outputs, kernel: OnceLock::new() });
        }
        Ok(model)
    }

    pub fn layer_names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.layers.iter().map(|layer| (&layer.name[..], &layer.kind[..]))
    }

    pub fn inputs(&self) -> Vec<&Port> {
        let parameters = self.layers.iter().filter(|layer| layer.kind == "Parameter");
        parameters.map(|layer| &self.ports[layer.outputs[0]]).collect()
    }

    pub fn outputs(&self) -> Vec<&Port> {
        let results = self.layers.iter().filter(|layer| layer.kind == "Result");
        results.map(|layer| &self.ports[layer.inputs[0]]).collect()
    }

    /// `arguments` are the inputs and then the outputs.
    pub fn run(&self, arguments: &[Pointer]) -> Vec<LayerTime<'_>> {
        let (inputs, outputs) = arguments.split_at(self.inputs().len());
        let (mut inputs, mut outputs) = (inputs.iter(), outputs.iter());
        let (mut values, mut times, began) = (HashMap::<usize, Data>::new(), Vec::new(), Instant::now());
        for layer in self.layers.iter().filter(|layer| layer.kind != "Const") {
            let value = |&port: &usize| match &self.ports[port].stored {
                Some(stored) => self.ports[port].widen(stored),
                None => values[&port].clone(),
            };
            let (start, operands) = (began.elapsed(), layer.inputs.iter().map(value).collect::<Vec<_>>());
            match &layer.kind[..] {
                "Parameter" => {
                    let port = &self.ports[layer.outputs[0]];
                    values.insert(layer.outputs[0], port.widen(inputs.next().unwrap().bytes(port.bytes())));
                }
                "Result" => {
                    let port = &self.ports[layer.inputs[0]];
                    outputs.next().unwrap().bytes(port.bytes()).copy_from_slice(&port.narrow(&operands[0]));
                }
                kind => {
                    let results = self.compute(layer, &operands).unwrap_or_else(|log| panic!("{kind}: {log}"));
                    for (&position, result) in layer.outputs.iter().zip(results) {
                        let port = &self.ports[position];
                        values
                            .insert(position, if port.is_half() { port.widen(&port.narrow(&result)) } else { result });
                    }
                    times.push(LayerTime { name: &layer.name, kind, start, duration: began.elapsed() - start });
                }
            }
        }
        times
    }

    fn compute(&self, layer: &Layer, operands: &[Data]) -> Result<Vec<Data>, String> {
        let is_float = |ports: &[usize]| self.ports[ports[0]].precision.starts_with("FP");
        if layer.kind == "Reshape" || (layer.kind == "Convert" && is_float(&layer.inputs) && is_float(&layer.outputs)) {
            return Ok(vec![operands[0].clone()]);
        }
        if layer.kernel.get().is_none() {
            let _ = layer.kernel.set(Kernel::of(self.alone(layer, operands))?);
        }
        let given = (0..operands.len()).filter(|&index| !self.is_inline(layer, index));
        let inputs: Vec<_> =
            given.map(|index| self.ports[layer.inputs[index]].view(operands[index].as_ptr())).collect();
        let ports = || layer.outputs.iter().map(|&port| &self.ports[port]);
        let mut results: Vec<_> =
            ports().map(|port| vec![0; port.bytes() * if port.is_half() { 2 } else { 1 }]).collect();
        let outputs: Vec<_> = ports().zip(&mut results).map(|(port, result)| port.view(result.as_mut_ptr())).collect();
        layer.kernel.wait().run(&inputs, &outputs)?;
        Ok(results.into_iter().map(Arc::new).collect())
    }

    /// Whether an operand must be a constant. Weights are passed in, so that layers of one shape share a kernel.
    fn is_inline(&self, layer: &Layer, index: usize) -> bool {
        let port = &self.ports[layer.inputs[index]];
        let has_settings = ["FakeQuantize", "Pad", "HardSigmoid"].contains(&&layer.kind[..]);
        port.stored.is_some() && index > 0 && (has_settings || port.precision == "I64")
    }

    /// The XML and the weights of a model that has only this layer, in `f32`.
    fn alone(&self, layer: &Layer, operands: &[Data]) -> (String, Vec<u8>) {
        let (mut layers, mut edges, mut weights) = (String::new(), String::new(), Vec::new());
        let mut add = |id: usize, kind: &str, version: &str, data: &str, inputs: String, outputs: String| {
            let start = format!(r#"<layer id="{id}" name="{id}" type="{kind}" version="{version}"><data {data}/>"#);
            writeln!(layers, "{start}<input>{inputs}</input><output>{outputs}</output></layer>").unwrap();
        };
        let mut join = |(from, from_port): (usize, usize), (to, to_port): (usize, usize)| {
            writeln!(
                edges,
                r#"<edge from-layer="{from}" from-port="{from_port}" to-layer="{to}" to-port="{to_port}"/>"#
            )
            .unwrap();
        };
        let own = layer.inputs.len();
        for (index, port) in layer.inputs.iter().map(|&port| &self.ports[port]).enumerate() {
            let element =
                port.precision.replace("FP16", "FP32").replace("FP", "f").replace("BOOL", "boolean").to_lowercase();
            let shape = port.shape.iter().map(usize::to_string).collect::<Vec<_>>().join(",");
            let mut data = format!(r#"element_type="{element}" shape="{shape}""#);
            if self.is_inline(layer, index) {
                write!(data, r#" offset="{}" size="{}""#, weights.len(), operands[index].len()).unwrap();
                weights.extend(&*operands[index]);
            }
            let kind = if self.is_inline(layer, index) { "Const" } else { "Parameter" };
            add(index, kind, "opset1", &data, String::new(), port.xml(0));
            join((index, 0), (own, index));
        }
        let side = |ports: &[usize], first| (first..).zip(ports).map(|(id, &port)| self.ports[port].xml(id)).collect();
        let mut data = layer.attributes.replace(r#""f16""#, r#""f32""#);
        // OpenVINO's AVX2 kernel gives garbage for some strided, padded convolutions with a result one element wide.
        if layer.kind.ends_with("Convolution") && self.ports[layer.outputs[0]].shape.last() == Some(&1) {
            data += r#"PrimitivesPriority="cpu:gemm,cpu:gemm_blas,cpu:jit_gemm,cpu:ref_any""#;
        }
        add(own, &layer.kind, &layer.version, &data, side(&layer.inputs, 0), side(&layer.outputs, own));
        for (id, &port) in (own..).zip(&layer.outputs) {
            add(id + 1, "Result", "opset1", "", self.ports[port].xml(0), String::new());
            join((own, id), (id + 1, 0));
        }
        (format!(r#"<net name="layer" version="11"><layers>{layers}</layers><edges>{edges}</edges></net>"#), weights)
    }
}
