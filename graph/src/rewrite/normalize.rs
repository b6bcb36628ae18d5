//! Layer, RMS and group normalisation, as exporters spell them out.

use super::Site;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Binary, LayerNorm, Op, Reduction, Unary};
use crate::symbolic::Extent;
use crate::tensor::broadcasts_to;

/// `c / √(mean(c²) + ε)`, where `c` is `x - mean(x)`, or anything else for RMS normalisation.
pub(super) fn recognize(site: &mut Site) -> Result<Option<ValueId>> {
    let result = site.root().output;
    let quotients = site.binary(result, Binary::Div).into_iter();
    let products =
        site.either_order(result, Binary::Mul).filter_map(|[x, inverse]| Some([x, reciprocal_of(site, inverse)?]));
    let found = quotients.chain(products).find_map(|[centered, deviation]| normalization(site, centered, deviation));
    found.map(|(op, x)| site.add(op, &[x])).transpose()
}

fn reciprocal_of(site: &Site, value: ValueId) -> Option<ValueId> {
    site.unary(value, Unary::Reciprocal).or_else(|| {
        let [one, divisor] = site.binary(value, Binary::Div)?;
        (site.number(one)? == 1.0 && site.symbolic_ty(divisor) == site.symbolic_ty(value)).then_some(divisor)
    })
}

fn normalization(site: &Site, centered: ValueId, deviation: ValueId) -> Option<(LayerNorm, ValueId)> {
    let (variance, epsilon) = site.offset(site.unary(deviation, Unary::Sqrt)?)?;
    let (square, axis) = trailing_mean(site, variance)?;
    if site.binary(square, Binary::Mul)? != [centered; 2] || f64::from(epsilon as f32) != epsilon {
        return None;
    }
    let source = site.binary(centered, Binary::Sub).filter(|&[x, mean]| trailing_mean(site, mean) == Some((x, axis)));
    Some((LayerNorm { axis, epsilon: epsilon as f32, rms: source.is_none() }, source.map_or(centered, |[x, _]| x)))
}

/// `(x, axis)`, if the value is the mean of `x` over all the axes from `axis` on.
fn trailing_mean(site: &Site, value: ValueId) -> Option<(ValueId, usize)> {
    let node = site.producer(value)?;
    let Op::Reduce(reduce) = &node.op else { return None };
    let trailing = reduce.axes[0] + reduce.axes.len() == site.rank(value);
    (reduce.kind == Reduction::Mean && trailing).then_some((node.inputs[0], reduce.axes[0]))
}

/// A normalisation times a scale, or a scaled one plus a bias.
pub(super) fn fold_scale_and_bias(site: &mut Site) -> Result<Option<ValueId>> {
    let (op, operands_so_far) = match site.root().op {
        Op::Binary(Binary::Mul) => (Binary::Mul, 1),
        Op::Binary(Binary::Add) => (Binary::Add, 2),
        _ => return Ok(None),
    };
    let result = site.root().output;
    let found = site.either_order(result, op).find_map(|[normal, parameter]| {
        let node = site.sole_producer(normal).filter(|node| node.inputs.len() == operands_so_far)?;
        let Op::LayerNorm(norm) = node.op else { return None };
        let shape: Vec<_> =
            site.symbolic_ty(parameter).shape.iter().copied().skip_while(|extent| extent.is_always(1)).collect();
        let fits = site.symbolic_ty(normal) == site.symbolic_ty(result)
            && broadcasts_to(&shape, &site.symbolic_ty(result).shape[norm.axis..]);
        fits.then(|| (norm, node.inputs.clone(), parameter, shape))
    });
    let Some((norm, mut operands, parameter, shape)) = found else { return Ok(None) };
    let (parameter, row) = (site.reshape_to(parameter, &shape)?, site.dims(result).split_off(norm.axis));
    operands.push(site.expand_to(parameter, &row)?);
    site.add(norm, &operands).map(Some)
}

/// Instance normalisation of `[N, groups, ...]` that is reshaped to an image, as group normalisation of that image.
/// Flattening the groups would force the image out of channels-last.
pub(super) fn keep_image_shape(site: &mut Site) -> Result<Option<ValueId>> {
    let Op::Reshape(_) = site.root().op else { return Ok(None) };
    let Some(node) = site.sole_producer(site.root().inputs[0]).cloned() else { return Ok(None) };
    let (Op::GroupNorm(norm), image) = (&node.op, site.dims(site.root().output)) else { return Ok(None) };
    let &[batch, channels, _, ..] = &image[..] else { return Ok(None) };
    let (flat, groups) = (site.dims(node.output), Extent::from(norm.groups));
    if !flat[0].is_always(batch) || !flat[1].is_always(groups) || !channels.is_always_multiple_of(norm.groups) {
        return Ok(None);
    }
    let mut operands = vec![site.reshape_to(node.inputs[0], &image)?];
    for &parameter in &node.inputs[1..] {
        operands.push(site.repeat_each(parameter, channels / groups)?);
    }
    site.add(*norm, &operands).map(Some)
}
