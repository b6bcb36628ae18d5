//! OpenVINO IR, which is what the driver's compiler reads.

mod serialize;

use abreast_graph::{Constant, DataType, NodeId, Tensor, TensorType};

pub use self::serialize::{layout_name, precision_name};

/// A kind of layer: its type, and the operator set that defines it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(pub &'static str, pub u8);

const PARAMETER: Kind = Kind("Parameter", 1);
const CONST: Kind = Kind("Const", 1);
const RESULT: Kind = Kind("Result", 1);
const RESHAPE: Kind = Kind("Reshape", 1);

/// One output of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    layer: usize,
    output: usize,
}

struct Layer {
    kind: Kind,
    /// As XML. They hold numbers and fixed words, and never a model's text.
    attributes: String,
    inputs: Vec<Port>,
    outputs: Vec<TensorType>,
    /// A `Const`'s elements, which are converted to its output's type only when the network is written.
    data: Option<Constant>,
    node: Option<NodeId>,
}

/// Layers, in an order in which they can run. Those that no result needs are never written.
#[derive(Default)]
pub struct Network {
    layers: Vec<Layer>,
    /// The node whose work the layers added from now on do.
    pub node: Option<NodeId>,
}

impl Network {
    pub fn ty(&self, port: Port) -> &TensorType {
        &self.layers[port.layer].outputs[port.output]
    }

    pub fn shape(&self, port: Port) -> Vec<usize> {
        self.ty(port).shape.clone()
    }

    pub fn dtype(&self, port: Port) -> DataType {
        self.ty(port).dtype
    }

    /// Adds a layer with any number of outputs, and gives the last.
    pub fn add_with_outputs(
        &mut self,
        kind: Kind,
        attributes: &str,
        inputs: &[Port],
        outputs: Vec<TensorType>,
    ) -> Port {
        let port = Port { layer: self.layers.len(), output: outputs.len().saturating_sub(1) };
        let (attributes, inputs) = (attributes.to_owned(), inputs.to_vec());
        self.layers.push(Layer { kind, attributes, inputs, outputs, data: None, node: self.node });
        port
    }

    /// Adds a layer whose result has this shape, and the element type of its first input.
    pub fn add(&mut self, kind: Kind, attributes: &str, inputs: &[Port], shape: &[usize]) -> Port {
        self.add_with_outputs(kind, attributes, inputs, vec![TensorType::new(self.dtype(inputs[0]), shape)])
    }

    /// Adds a layer whose result is of the same type as its first input.
    pub fn map(&mut self, kind: Kind, attributes: &str, inputs: &[Port]) -> Port {
        self.add(kind, attributes, inputs, &self.shape(inputs[0]))
    }

    pub fn parameter(&mut self, ty: TensorType) -> Port {
        self.add_with_outputs(PARAMETER, &serialize::describe(&ty), &[], vec![ty])
    }

    /// Makes `port` the next output.
    pub fn result(&mut self, port: Port) {
        self.add_with_outputs(RESULT, "", &[port], Vec::new());
    }

    /// The elements of `data`, as a tensor of this type.
    pub fn constant(&mut self, data: impl Into<Constant>, ty: TensorType) -> Port {
        let port = self.add_with_outputs(CONST, &serialize::describe(&ty), &[], vec![ty]);
        self.layers[port.layer].data = Some(data.into());
        port
    }

    /// A list of axes, extents or positions.
    pub fn integers(&mut self, values: &[usize]) -> Port {
        let data = Tensor::vector(values.iter().map(|&value| value as i64).collect());
        self.constant(data, TensorType::new(DataType::I64, [values.len()]))
    }

    /// One number, with no axes.
    pub fn scalar(&mut self, dtype: DataType, value: f64) -> Port {
        self.constant(Tensor::scalar(value), TensorType::new(dtype, []))
    }

    /// `port` in another shape. A constant is only declared anew, and an earlier reshape is undone.
    pub fn reshape(&mut self, port: Port, shape: &[usize]) -> Port {
        let layer = &self.layers[port.layer];
        match &layer.data {
            _ if self.ty(port).shape == shape => port,
            Some(data) => self.constant(data.clone(), TensorType::new(self.dtype(port), shape)),
            None if layer.kind == RESHAPE => self.reshape(layer.inputs[0], shape),
            None => self.copy(port, shape),
        }
    }

    /// Like [`reshape`](Self::reshape), but always a layer of its own.
    pub fn copy(&mut self, port: Port, shape: &[usize]) -> Port {
        let target = self.integers(shape);
        self.add(RESHAPE, r#"special_zero="false""#, &[port, target], shape)
    }

    pub fn convert(&mut self, port: Port, to: DataType) -> Port {
        if self.dtype(port) == to {
            return port;
        }
        let attributes = format!(r#"destination_type="{}""#, serialize::element_name(to));
        self.add_with_outputs(Kind("Convert", 1), &attributes, &[port], vec![TensorType::new(to, self.shape(port))])
    }

    /// Whether a layer computes it, so that an output may take its name from that layer.
    pub fn is_computed(&self, port: Port) -> bool {
        !self.layers[port.layer].inputs.is_empty()
    }

    /// For each layer, whether a result needs it.
    fn needed(&self) -> Vec<bool> {
        let mut needed: Vec<bool> = self.layers.iter().map(|layer| layer.kind == RESULT).collect();
        for (id, layer) in self.layers.iter().enumerate().rev() {
            if needed[id] {
                layer.inputs.iter().for_each(|input| needed[input.layer] = true);
            }
        }
        needed
    }

    /// Tells whether a result needs a port's layer.
    pub fn is_needed(&self) -> impl Fn(Port) -> bool + use<> {
        let needed = self.needed();
        move |port| needed[port.layer]
    }

    /// The names and the kinds of the layers that compute something.
    pub fn operations(&self) -> Vec<(String, Kind)> {
        let needed = self.needed();
        let layers = self.layers.iter().enumerate();
        let computing = layers.filter(|&(id, layer)| needed[id] && !layer.inputs.is_empty() && layer.kind != RESULT);
        computing.map(|(id, layer)| (name(id), layer.kind)).collect()
    }

    /// The node behind a layer in a profile. The compiler adds to the names of the layers that it splits.
    pub fn node_named(&self, reported: &str) -> Option<NodeId> {
        let digits = reported.strip_prefix(NAME_PREFIX)?.split(|letter: char| !letter.is_ascii_digit()).next()?;
        self.layers.get(digits.parse::<usize>().ok()?)?.node
    }
}

impl Port {
    /// The name of its layer.
    pub fn name(self) -> String {
        name(self.layer)
    }
}

const NAME_PREFIX: &str = "layer";

/// Nothing in the driver's answers is escaped, so names are plain.
fn name(layer: usize) -> String {
    format!("{NAME_PREFIX}{layer:05}")
}

/// A list, as attributes spell it.
pub fn list(values: &[usize]) -> String {
    values.iter().map(usize::to_string).collect::<Vec<_>>().join(",")
}
