//! Quantised models, in the form that the compiler runs in 8 bits: a `FakeQuantize` on each activation,
//! and weights as 8-bit constants followed by `Convert`, `Subtract` and `Multiply`.

use abreast_graph::DataType::{self, F16, I8, U8};
use abreast_graph::ops::{Binary, Dequantize, MatMul};
use abreast_graph::{Constant, Graph, Node, Op, Tensor, TensorType, ValueId};
use abreast_hal::Result;

use super::elementwise::BROADCAST;
use super::{Lowering, shape_of};
use crate::ir::{Kind, Port};

/// Brings codes of unknown scale near one, so that their products with weights stay in `f16`'s range.
const NOMINAL_SCALE: f64 = 1.0 / 128.0;

/// The numbers `(code - zero) * scale`, for every code of an 8-bit type.
#[derive(Clone, Copy)]
struct Grid {
    codes: DataType,
    scale: f64,
    zero: f64,
}

impl Grid {
    fn range(self) -> [f64; 2] {
        let (least, greatest) = self.codes.finite_range();
        [least, greatest].map(|code| (code - self.zero) * self.scale)
    }

    fn fits_half(self) -> bool {
        let [low, high] = self.range();
        let has_zero = self.zero.fract() == 0.0 && low <= 0.0 && high >= 0.0;
        has_zero && (1e-3..=F16.finite_range().1).contains(&(high - low))
    }

    /// Whether they are the same, but for one's scale having been rounded to `f16`.
    fn matches(self, other: Self) -> bool {
        self.zero == other.zero && (self.scale / other.scale - 1.0).abs() < 1.0 / 1024.0
    }
}

fn is_byte(dtype: DataType) -> bool {
    matches!(dtype, I8 | U8)
}

fn producer(graph: &Graph, value: ValueId) -> Option<&Node> {
    graph.producer(value).map(|node| &graph[node])
}

/// The value before any conversions between `f32` and `f16`, which on the NPU change nothing.
fn unconverted(graph: &Graph, mut value: ValueId) -> ValueId {
    while let Some(Node { op: Op::Cast(cast), inputs, .. }) = producer(graph, value)
        && cast.to.is_float()
        && graph.ty(inputs[0]).dtype.is_float()
    {
        value = inputs[0];
    }
    value
}

/// The grid of a Quantize or a Dequantize of 8-bit `codes`, if it has one constant scale and zero point that `f16` holds.
fn grid_of(graph: &Graph, node: &Node, codes: ValueId) -> Option<Grid> {
    let number = |&value: &ValueId| graph.constant(value)?.scalar();
    let (scale, zero) = (number(&node.inputs[1])?, node.inputs.get(2).map_or(Some(0.0), number)?);
    Some(Grid { codes: graph.dtype(codes), scale, zero }).filter(|grid| is_byte(grid.codes) && grid.fits_half())
}

/// The floats from which `codes` are quantised.
fn quantization(graph: &Graph, codes: ValueId) -> Option<(ValueId, Grid)> {
    let node = producer(graph, codes).filter(|node| matches!(node.op, Op::Quantize(_)))?;
    Some((unconverted(graph, node.inputs[0]), grid_of(graph, node, codes)?))
}

/// The floats that a node dequantises again, if they were quantised alike.
fn round_trip(graph: &Graph, node: &Node) -> Option<(ValueId, Grid)> {
    let codes = Some(node.inputs[0]).filter(|_| node.op == Dequantize::default().into())?;
    let ((floats, there), back) = (quantization(graph, codes)?, grid_of(graph, node, codes)?);
    back.matches(there).then_some((floats, back))
}

/// Whether a Quantize or a Dequantize is one `FakeQuantize`. Any other is taken as its parts.
pub(super) fn is_fake_quantize(graph: &Graph, node: &Node) -> bool {
    quantization(graph, node.output).or_else(|| round_trip(graph, node)).is_some()
}

/// An integer product with constant weights, converted and scaled. `f16` can't hold the 32-bit totals
/// in between, so the NPU takes the three nodes together or not at all.
pub(super) struct ScaledProduct<'a> {
    codes: ValueId,
    zero: f64,
    weights: &'a Constant,
    weights_zero: &'a Constant,
    scale: &'a Constant,
}

impl<'a> ScaledProduct<'a> {
    /// The product of which `node` is any of the three nodes.
    pub(super) fn around(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let product = integer_product_behind(graph, node)?;
        let cast = &graph[graph.sole_consumer(product.output)?];
        let scaling = &graph[graph.sole_consumer(cast.output)?];
        let [codes, weights, zero, weights_zero] = product.inputs[..] else { return None };
        let is_whole = matches!(cast.op, Op::Cast(cast) if cast.to == DataType::F32)
            && scaling.op == Op::Binary(Binary::Mul)
            && graph.ty(scaling.output) == graph.ty(cast.output)
            && [cast, scaling].iter().all(|other| other.origin.pin == product.origin.pin);
        let found = Self {
            codes,
            zero: graph.constant(zero)?.scalar()?,
            weights: graph.constant(weights)?,
            weights_zero: graph.constant(weights_zero)?,
            scale: graph.constant(*scaling.inputs.get(1)?)?,
        };
        let varies_only_in =
            |constant: &Constant, axes| constant.ty().shape.iter().rev().skip(axes).all(|&extent| extent == 1);
        let is_dense = varies_only_in(found.weights, 2) && varies_only_in(found.scale, 1);
        (is_whole && is_dense).then_some(found)
    }
}

/// The `MatMulInteger` that `node` is, or converts, or scales after it is converted.
pub(super) fn integer_product_behind<'a>(graph: &'a Graph, mut node: &'a Node) -> Option<&'a Node> {
    if node.op == Op::Binary(Binary::Mul) {
        node = producer(graph, node.inputs[0])?;
    }
    if let Op::Cast(_) = node.op {
        node = producer(graph, node.inputs[0])?;
    }
    matches!(node.op, Op::MatMulInteger(_)).then_some(node)
}

/// Whether the node is one of the first two of a [`ScaledProduct`], which the third lowers.
pub(super) fn is_inside_product(graph: &Graph, node: &Node) -> bool {
    node.op != Op::Binary(Binary::Mul) && ScaledProduct::around(graph, node).is_some()
}

/// The codes, the zero point and the scale of weights that are dequantised by tensor or by channel.
fn dequantization(weights: &Constant) -> Option<(&Constant, Option<&Constant>, &Constant)> {
    let (op, [codes, scale, zero @ ..]) = weights.recipe()? else { return None };
    let zero = zero.first();
    let by_channel = |parameter: &Constant| parameter.ty().shape.iter().filter(|&&extent| extent > 1).count() <= 1;
    let suits = *op == Dequantize::default().into() && is_byte(codes.ty().dtype);
    (suits && by_channel(scale) && zero.is_none_or(by_channel)).then_some((codes, zero, scale))
}

impl Lowering<'_> {
    /// The node's result, if it is the last of a pattern above.
    pub(super) fn quantized(&mut self, node: &Node) -> Result<Option<Port>> {
        if let Some(product) = ScaledProduct::around(self.graph, node) {
            return self.scaled_product(&product, &self.graph.ty(node.output).shape).map(Some);
        }
        if let Some((floats, grid)) = quantization(self.graph, node.output) {
            let (least, greatest) = grid.codes.finite_range();
            let codes = self.fake_quantize(floats, grid, [least, greatest])?;
            return Ok(Some(self.net.convert(codes, grid.codes)));
        }
        round_trip(self.graph, node).map(|(floats, grid)| self.fake_quantize(floats, grid, grid.range())).transpose()
    }

    fn fake_quantize(&mut self, floats: ValueId, grid: Grid, output_range: [f64; 2]) -> Result<Port> {
        let mut inputs = vec![self.operand(floats)?];
        inputs.extend(grid.range().into_iter().chain(output_range).map(|bound| self.number(bound)));
        Ok(self.net.map(Kind("FakeQuantize", 1), &format!(r#"levels="256" {BROADCAST}"#), &inputs))
    }

    fn scaled_product(&mut self, product: &ScaledProduct, shape: &[usize]) -> Result<Port> {
        let (activations, scale) = match quantization(self.graph, product.codes) {
            Some((floats, grid)) if grid.zero == product.zero => {
                (self.fake_quantize(floats, grid, grid.range())?, grid.scale)
            }
            _ => {
                let codes = self.operand(product.codes)?;
                (self.dequantize(codes, &[product.zero], &[NOMINAL_SCALE], &[1])?, NOMINAL_SCALE)
            }
        };
        let scales: Vec<f64> = numbers(product.scale)?.iter().map(|both| both / scale).collect();
        let (codes, stored) = (self.constant(product.weights), &product.weights.ty().shape);
        let matrix = &stored[stored.len() - 2..];
        let codes = self.net.reshape(codes, matrix);
        let weights = self.dequantize(codes, &numbers(product.weights_zero)?, &scales, &[1, matrix[1]])?;
        Ok(self.matmul(activations, weights, MatMul::default(), shape))
    }

    /// A constant, which keeps its 8-bit codes if it is computed from some.
    pub(super) fn weights(&mut self, constant: &Constant) -> Result<Port> {
        Ok(self.dequantized_weights(constant)?.unwrap_or_else(|| self.constant(constant)))
    }

    fn dequantized_weights(&mut self, constant: &Constant) -> Result<Option<Port>> {
        if let Some((codes, zero, scale)) = dequantization(constant) {
            let zeros = zero.map_or(Ok(vec![0.0]), numbers)?;
            let channels = zero.filter(|_| zeros.len() > 1).unwrap_or(scale).ty();
            let (least, greatest) = codes.ty().dtype.finite_range();
            let are_codes = zeros.iter().all(|zero| zero.fract() == 0.0 && (least..=greatest).contains(zero));
            if !are_codes || (scale.ty().elements() > 1 && scale.ty().shape != channels.shape) {
                return Ok(None);
            }
            let codes = self.constant(codes);
            return self.dequantize(codes, &zeros, &numbers(scale)?, &shape_of(channels)).map(Some);
        }
        let Some((op, [inner])) = constant.recipe() else { return Ok(None) };
        Ok(match op {
            Op::Cast(cast) if cast.to.is_float() => self.dequantized_weights(inner)?,
            Op::Reshape(_) => {
                self.dequantized_weights(inner)?.map(|port| self.net.reshape(port, &shape_of(constant.ty())))
            }
            Op::Transpose(moved) => self.dequantized_weights(inner)?.map(|port| self.transpose(port, &moved.perm)),
            _ => None,
        })
    }

    /// `zeros` and `scales` each have one number, or one for each element of a tensor of shape `channels`.
    fn dequantize(&mut self, codes: Port, zeros: &[f64], scales: &[f64], channels: &[usize]) -> Result<Port> {
        let mut parameter = |values: &[f64], dtype| {
            let shape = if values.len() == 1 { &[1] } else { channels };
            self.net.constant(Tensor::vector(values.to_vec()), TensorType::new(dtype, shape))
        };
        let scale = parameter(scales, F16);
        let zero = parameter(zeros, F16);
        let mut centered = self.net.convert(codes, F16);
        if zeros.iter().any(|&zero| zero != 0.0) {
            centered = self.binary(Binary::Sub, centered, zero)?;
        }
        self.binary(Binary::Mul, centered, scale)
    }
}

fn numbers(constant: &Constant) -> Result<Vec<f64>> {
    Ok(constant.tensor()?.to_wide()?)
}
