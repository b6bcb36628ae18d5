//! Folding a constant factor or term for each channel into the layer before it. A batch normalisation is both.

use super::Site;
use crate::constant::Constant;
use crate::error::Result;
use crate::graph::{Node, ValueId};
use crate::ops::{Binary, Op};
use crate::symbolic::Extent;
use crate::tensor::DataType;

/// How many nodes may lie between a layer and the arithmetic.
const MAX_STEPS: usize = 4;

/// A matrix is scaled only if the greatest factor is in this range, so that `f16` can still hold its elements.
const MODERATE: std::ops::RangeInclusive<f64> = 1.0 / 256.0..=256.0;

/// A smaller constant has no recipe, so nothing shows whether it holds quantised codes.
const LEAST_MATRIX_BYTES: usize = 2 << 10;

/// A layer with constant parameters, and the nodes that lead from it to the arithmetic. Nothing else reads any of them.
struct Chain {
    layer: Node,
    /// The last first.
    steps: Vec<Step>,
}

enum Step {
    /// A reshape or a transpose.
    View(Box<Node>),
    /// The addition of a constant along an axis.
    Bias { bias: ValueId, axis: usize },
}

pub(super) fn fold_arithmetic(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::Binary(op @ (Binary::Mul | Binary::Add)) = site.root().op else { return Ok(None) };
    let result = site.root().output;
    let found = site.either_order(result, op).find_map(|[x, constant]| {
        let chain = Chain::behind(site, x, constant)?;
        (site.symbolic_ty(x) == site.symbolic_ty(result)).then_some((chain, constant))
    });
    let Some((chain, constant)) = found else { return Ok(None) };
    if !chain.takes(site, op, constant)? {
        return Ok(None);
    }

    // A term goes into just one bias, and a factor into them all.
    let is_in_layer = op == Binary::Mul || !matches!(chain.layer.op, Op::MatMul(_));
    let mut value = if is_in_layer { fold_into(site, &chain.layer, op, constant)? } else { chain.layer.output };
    let mut is_pending = op == Binary::Mul || !is_in_layer;
    for step in chain.steps.iter().rev() {
        value = match *step {
            Step::View(ref node) => site.add_like(node, &[value])?,
            Step::Bias { mut bias, axis } => {
                if is_pending {
                    let rank = site.rank(value);
                    let operands = [site.along(bias, axis, rank)?, site.along(constant, axis, rank)?];
                    bias = site.add(op, &operands)?;
                    is_pending = op == Binary::Mul;
                }
                site.add(Binary::Add, &[value, bias])?
            }
        };
    }
    Ok(Some(value))
}

impl Chain {
    /// The chain that ends in `x`, if `constant` is one number, or has one for each of the layer's channels.
    fn behind(site: &Site, mut x: ValueId, constant: ValueId) -> Option<Self> {
        let mut axis = vector_axis(site, constant, x);
        if axis.is_none() && site.as_constant(constant)?.ty().elements() != 1 {
            return None;
        }
        let mut steps = Vec::new();
        while steps.len() <= MAX_STEPS {
            let node = site.sole_producer(x)?;
            if let Some(channel_axis) = channel_axis(site, node) {
                return axis.is_none_or(|axis| axis == channel_axis).then(|| Self { layer: node.clone(), steps });
            }
            if node.op == Op::Binary(Binary::Add) {
                let (sum, bias, own_axis) = site.either_order(x, Binary::Add).find_map(|[sum, bias]| {
                    let own_axis = vector_axis(site, bias, sum).filter(|&own| axis.is_none_or(|axis| axis == own))?;
                    Some((sum, bias, own_axis))
                })?;
                steps.push(Step::Bias { bias, axis: own_axis });
                x = sum;
                continue;
            }
            // One number stays outside the views: it is usually attention's scale, which costs nothing there.
            axis = Some(axis_before(site, node, axis?)?);
            steps.push(Step::View(Box::new(node.clone())));
            x = node.inputs[0];
        }
        None
    }

    fn takes(&self, site: &Site, op: Binary, constant: ValueId) -> Result<bool> {
        let is_product = matches!(self.layer.op, Op::MatMul(_));
        let Some(values) = site.as_constant(constant) else { return Ok(false) };
        if op == Binary::Add {
            let has_bias = self.steps.iter().any(|step| matches!(step, Step::Bias { .. }));
            return Ok(!is_product || (has_bias && values.ty().elements() > 1));
        }
        // An infinite factor would give NaN against weights of mixed sign.
        let factors = values.tensor()?.to_wide::<f64>()?;
        if !factors.iter().all(|factor| factor.is_finite()) {
            return Ok(false);
        }
        let greatest = factors.iter().fold(0.0, |greatest, factor| factor.abs().max(greatest));
        Ok(match &self.layer.op {
            Op::ConvTranspose(transposed) => transposed.groups == 1,
            Op::MatMul(_) if greatest > 0.0 => {
                MODERATE.contains(&greatest) && (values.ty().dtype != DataType::F16 || greatest <= 1.0)
            }
            _ => true,
        })
    }
}

/// The axis of `x` along which a constant has a number for each index, if it varies along no other.
fn vector_axis(site: &Site, constant: ValueId, x: ValueId) -> Option<usize> {
    let shape = &site.as_constant(constant)?.ty().shape;
    let axis = site.rank(x).checked_sub(shape.len())? + shape.iter().position(|&extent| extent > 1)?;
    site.dim(x, axis).is_always(site.elements(constant)).then_some(axis)
}

/// The axis of a node's result that has its channels, if it is a layer with constant parameters.
fn channel_axis(site: &Site, node: &Node) -> Option<usize> {
    let mut parameters = node.inputs.iter().skip(1).map(|&operand| site.as_constant(operand));
    match node.op {
        Op::Conv(_) | Op::ConvTranspose(_) | Op::GroupNorm(_) => parameters.all(|it| it.is_some()).then_some(1),
        Op::MatMul(_) => {
            let weights = parameters.next()??;
            (weights.ty().bytes() >= LEAST_MATRIX_BYTES && is_plain(weights)).then(|| site.rank(node.output) - 1)
        }
        _ => None,
    }
}

/// Whether weights are the model's own floats. Scaling would spoil quantised ones, and copy a tied embedding table.
fn is_plain(weights: &Constant) -> bool {
    match weights.recipe() {
        Some((Op::Reshape(_) | Op::Binary(Binary::Mul), operands)) => is_plain(&operands[0]),
        Some(_) => false,
        None => weights.ty().dtype.is_float(),
    }
}

/// The axis of a view's operand that becomes this axis of its result.
fn axis_before(site: &Site, view: &Node, axis: usize) -> Option<usize> {
    let [before, after] = [view.inputs.first()?, &view.output].map(|&value| site.dims(value));
    let inner = |shape: &[Extent], axis: usize| shape[axis + 1..].iter().product::<Extent>();
    match &view.op {
        Op::Transpose(transpose) => Some(transpose.perm[axis]),
        Op::Reshape(_) => (0..before.len())
            .find(|&old| before[old].is_always(after[axis]) && inner(&before, old).is_always(inner(&after, axis))),
        _ => None,
    }
}

/// The layer with its weights and its bias changed.
fn fold_into(site: &mut Site, layer: &Node, op: Binary, constant: ValueId) -> Result<ValueId> {
    let rank = site.rank(layer.inputs[1]);
    let (filter_axis, channel_axis) = match layer.op {
        Op::MatMul(product) => (rank - 1 - usize::from(product.transpose_b), rank - 1),
        Op::ConvTranspose(_) => (1, 1),
        _ => (0, 1),
    };
    let (values, channels) = (site.along(constant, 0, 1)?, site.dim(layer.output, channel_axis));
    let values = site.expand_to(values, &[channels])?;
    let mut operands = layer.inputs.clone();
    if op == Binary::Mul {
        let factors = site.along(values, filter_axis, rank)?;
        operands[1] = site.add(op, &[operands[1], factors])?;
    }
    match operands.get_mut(2) {
        Some(bias) => *bias = site.add(op, &[*bias, values])?,
        None if op == Binary::Add => operands.push(values),
        None => {}
    }
    site.add_like(layer, &operands)
}
