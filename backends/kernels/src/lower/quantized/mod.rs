//! Products and convolutions of 8-bit codes.
//!
//! With constant weights, both are a [`Direct`] convolution, which a driver may take over. A matrix product is one whose
//! images are single pixels. Any other subtracts the zero points as it reads its operands.

mod direct;
mod epilogue;
mod filters;
mod reader;

use abreast_graph::ops::{self, Binary, QuantizedOperands, Window};
use abreast_graph::{DataType, Extent, Graph, Node, Op, ValueId};
use abreast_hal::Result;

use self::direct::{Direct, WORD, is_padded};
use self::filters::Filters;
use super::conv::{Convolution, FEW_FILTERS};
use super::product::product;
use super::{Lowering, Value};
use crate::expr::Expr;
use crate::view::channels_last;

/// `f32` adds up this many products of 8-bit differences exactly, and faster than integers are.
const EXACT_IN_F32: usize = (1 << 24) / (255 * 255);

/// The activations' scale and zero point and the result's zero point, each as a number if it is one; and the weights'
/// type, if they are floats.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct SiblingKey([Option<(DataType, std::result::Result<u64, ValueId>)>; 3], Option<DataType>);

/// The operands of any of the four operators.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    graph: &'a Graph,
    /// `None` for a matrix product.
    conv: Option<&'a ops::Conv>,
    x: ValueId,
    x_zero: ValueId,
    pub w: ValueId,
    w_zero: ValueId,
    /// Those of `x` and `w`, unless the result is the sums.
    scales: Option<[ValueId; 2]>,
    bias: Option<ValueId>,
    /// The result's scale and zero point, if it is codes.
    requantized: Option<[ValueId; 2]>,
    shape: &'a [Extent],
}

impl<'a> Operands<'a> {
    pub fn of(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let conv = match &node.op {
            Op::ConvInteger(ops::ConvInteger { conv }) | Op::QuantizedConv(ops::QuantizedConv { conv }) => Some(conv),
            Op::MatMulInteger(_) | Op::QuantizedMatMul(_) => None,
            _ => return None,
        };
        let shape = graph.dims(node.output);
        if let [x, w, x_zero, w_zero] = node.inputs[..] {
            return Some(Self {
                graph,
                conv,
                x,
                x_zero,
                w,
                w_zero,
                scales: None,
                bias: None,
                requantized: None,
                shape,
            });
        }
        let QuantizedOperands { x, x_scale, x_zero, w, w_scale, w_zero, bias, result } =
            QuantizedOperands::of(&node.inputs).ok()?;
        let (scales, bias) = (Some([x_scale, w_scale]), graph.dtype(x).is_integer().then_some(bias));
        Some(Self { graph, conv, x, x_zero, w, w_zero, scales, bias, requantized: result, shape })
    }

    fn columns(&self) -> Extent {
        self.shape[if self.conv.is_some() { 1 } else { self.shape.len() - 1 }]
    }

    /// The terms of each sum.
    fn depth(&self) -> Extent {
        let weights = self.graph.dims(self.w);
        if self.conv.is_some() { weights[1..].iter().product() } else { weights[weights.len() - 2] }
    }

    fn is_single(&self, value: ValueId) -> bool {
        self.graph.symbolic_ty(value).elements().is_always(1)
    }

    fn number(&self, value: ValueId) -> Option<f64> {
        self.graph.constant(value)?.scalar()
    }

    /// A constant's entry for each column, if it varies along no other axis.
    fn by_column(&self, value: ValueId) -> Option<Vec<f64>> {
        let (constant, columns) = (self.graph.constant(value)?, self.columns().constant()?);
        let is_row = constant.ty().shape.iter().rev().skip(1).all(|&extent| extent == 1);
        let values = is_row.then(|| constant.tensor().ok()?.to_wide::<f64>().ok())??;
        Some(values.into_iter().cycle().take(columns).collect())
    }

    /// What multiplies each column's sums, but for an activations' scale that only the device knows.
    fn constant_scales(&self) -> Option<Vec<f64>> {
        let [x_scale, w_scale] = self.scales.filter(|&[x_scale, _]| self.is_single(x_scale))?;
        let divisor = self.requantized.map_or(Some(1.0), |[scale, _]| self.number(scale))?;
        let factor = self.number(x_scale).unwrap_or(1.0) / divisor;
        Some(self.by_column(w_scale)?.into_iter().map(|scale| scale * factor).collect())
    }

    /// The weights, if the product can be [`Direct`].
    fn filters(&self) -> Option<Filters> {
        let codes = self.graph.constant(self.w)?;
        let (groups, shape) = (self.conv.map_or(1, |conv| conv.groups), &codes.ty().shape);
        let fills_words = match self.conv {
            Some(_) => groups == 1 || shape[1].is_multiple_of(WORD),
            None => shape[..shape.len() - 2].iter().all(|&extent| extent == 1),
        };
        let zeros = self.by_column(self.w_zero)?;
        let biases = self.bias.map_or(Some(vec![0.0; zeros.len()]), |bias| self.by_column(bias))?;
        let is_wide = zeros.len() / groups > FEW_FILTERS;
        let has_scales = self.scales.is_none() || self.constant_scales().is_some();
        let suits = fills_words && is_wide && has_scales && self.is_single(self.x_zero);
        suits.then(|| Filters { codes: codes.clone(), is_matrix: self.conv.is_none(), zeros, biases })
    }

    /// All that matrix products must have in common to be computed as one, if this can be with any.
    pub fn sibling_key(&self) -> Option<SiblingKey> {
        let [x_scale, _] = self.scales.filter(|_| self.conv.is_none() && self.filters().is_some())?;
        let identity = |value| (self.graph.dtype(value), self.number(value).map(f64::to_bits).ok_or(value));
        let zero = self.requantized.map(|[_, zero]| self.is_single(zero).then(|| identity(zero)));
        let codes = Some(self.graph.dtype(self.w)).filter(|dtype| dtype.is_float());
        (zero != Some(None))
            .then(|| SiblingKey([Some(identity(x_scale)), Some(identity(self.x_zero)), zero.flatten()], codes))
    }
}

impl Lowering<'_> {
    /// The results of operators that share their activations, side by side. Several must have one [`Operands::sibling_key`].
    pub(super) fn quantized_product(&mut self, all: &[Operands]) -> Result<Value> {
        let first = all[0];
        let value = match self.direct(all)? {
            Some(value) => value,
            None => self.centered(first)?,
        };
        let Some([_, zero]) = first.requantized else { return Ok(value) };
        let zero = self.cheap(zero)?;
        Ok(value.then(|steps| steps.quantized(&Expr::number(DataType::F32, 1.0), &zero)))
    }

    /// A value of one element, with no axes.
    fn single(&mut self, id: ValueId) -> Result<Expr> {
        let expr = self.cheap(id)?;
        Ok((0..expr.shape.len()).fold(expr, |expr, _| expr.selected(0, Extent::ZERO)))
    }

    /// What multiplies each column's sums, if the weights' scales are constant.
    fn column_scales(&mut self, all: &[Operands]) -> Result<Option<Expr>> {
        let constant: Option<Vec<_>> = all.iter().map(Operands::constant_scales).collect();
        let (Some(constant), Some([x_scale, _])) = (constant, all[0].scales) else { return Ok(None) };
        let scales = Expr::load(&filters::vector(&mut self.plan, DataType::F32, &constant.concat())?);
        Ok(Some(match all[0].number(x_scale) {
            Some(_) => scales,
            None => scales.binary(Binary::Mul, &self.single(x_scale)?),
        }))
    }

    fn direct(&mut self, all: &[Operands]) -> Result<Option<Value>> {
        let Some(filters) = all.iter().map(Operands::filters).collect::<Option<Vec<_>>>() else { return Ok(None) };
        let Some(weight) = filters::joined(&mut self.plan, &filters) else { return Ok(None) };
        let (first, columns) = (all[0], weight.shape[0]);
        let (x_zero, known_zero) = (self.single(first.x_zero)?, first.number(first.x_zero).map(|zero| zero as i32));
        let (convolution, shape) = match first.conv {
            Some(conv) => {
                let x = self.conv_input(first.x)?;
                let convolution = Convolution::new(&mut self.plan, &x, &weight, &conv.window, conv.groups, first.shape);
                (convolution, first.shape.to_vec())
            }
            None => {
                let (x, rows) = (self.view(first.x)?, first.shape[..first.shape.len() - 1].iter().product());
                let pixels = self.plan.reshape(&x, &[rows, first.depth(), Extent::ONE]);
                let input = self.plan.arrange(&pixels, &channels_last(3));
                (Convolution { input, weight, window: Window::new(&[1]), groups: 1 }, vec![rows, columns, Extent::ONE])
            }
        };
        let offsets = convolution.weight.dtype.is_integer().then(|| {
            let constant = Expr::load(&filters::offsets(&mut self.plan, &filters, true, -known_zero.unwrap_or(0)));
            if known_zero.is_some() {
                return constant;
            }
            let sums = Expr::load(&filters::offsets(&mut self.plan, &filters, false, 1));
            constant.binary(Binary::Sub, &sums.binary(Binary::Mul, &x_zero.cast(DataType::I32)))
        });
        let zeros: Vec<f64> = filters.iter().flat_map(Filters::signed_zeros).map(f64::from).collect();
        let weight_zeros = match offsets.is_some() && zeros.iter().any(|&zero| zero != 0.0) {
            true => Some(filters::vector(&mut self.plan, DataType::I32, &zeros)?),
            false => None,
        };
        let padding = known_zero.or((!is_padded(&convolution.window)).then_some(0));
        let scales = self.column_scales(all)?;
        let value = Direct { convolution, x_zero, padding, offsets, weight_zeros, scales }.into_value(&shape);
        if first.conv.is_some() {
            return Ok(Some(value));
        }
        Ok(value.reshaped(&[&first.shape[..first.shape.len() - 1], &[columns]].concat()))
    }

    fn centered(&mut self, operands: Operands) -> Result<Value> {
        let Operands { conv, shape, .. } = operands;
        let is_float = self.graph.dtype(operands.x).is_float();
        let is_exact = operands.depth().constant().is_some_and(|depth| depth <= EXACT_IN_F32);
        let wide = if is_float || is_exact { DataType::F32 } else { DataType::I32 };
        let by_column = |vector: Expr| vector.followed_by(conv.map_or(0, |conv| conv.window.kernel.len()));
        let [x_zero, w_zero] = match is_float {
            true => [(); 2].map(|()| Expr::number(wide, 0.0)),
            false => [self.cheap(operands.x_zero)?.cast(wide), self.cheap(operands.w_zero)?.cast(wide)],
        };
        let weight = self.view(operands.w)?;
        let mut value = match conv {
            Some(conv) => {
                let (x, zeros) = (self.conv_input(operands.x)?, [x_zero, w_zero.followed_by(shape.len() - 1)]);
                let convolution = Convolution::whole(&mut self.plan, &x, &weight, &conv.window, conv.groups);
                Value::produced(wide, shape, &channels_last(shape.len()), move |plan, epilogue, output| {
                    convolution.run(plan, Some(&zeros), epilogue, output);
                    Ok(())
                })
            }
            None => {
                let centered = |codes, zero| Expr::load(codes).cast(wide).binary(Binary::Sub, zero);
                product(&centered(&self.view(operands.x)?, &x_zero), &centered(&weight, &w_zero), shape)
            }
        };
        if !is_float {
            value = value.then(|sums| sums.cast(DataType::I32));
        }
        if let Some(bias) = operands.bias.filter(|&bias| operands.number(bias) != Some(0.0)) {
            let bias = by_column(self.cheap(bias)?);
            value = value.then(|sums| sums.binary(Binary::Add, &bias));
        }
        let Some([x_scale, w_scale]) = operands.scales else { return Ok(value) };
        let scales = match self.column_scales(&[operands])? {
            Some(scales) => by_column(scales),
            None => {
                let both = self.cheap(x_scale)?.binary(Binary::Mul, &by_column(self.cheap(w_scale)?));
                let divisor = operands.requantized.map(|[scale, _]| self.cheap(scale)).transpose()?;
                divisor.iter().fold(both, |both, divisor| both.binary(Binary::Div, divisor))
            }
        };
        Ok(value.then(|sums| sums.cast(DataType::F32).binary(Binary::Mul, &scales)))
    }
}
