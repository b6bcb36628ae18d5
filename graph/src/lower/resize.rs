//! Resize and Upsample, as a table of taps for each axis.

use super::prelude::*;
use crate::limits::MAX_RESIZE_TAPS;
use crate::ops::{Gather, Resample};
use crate::tensor::try_filled;

/// A position this near zero is zero: its terms cancel but for their rounding. Either sign would otherwise pick
/// another element, or fall outside the input.
const ROUNDING_NOISE: f64 = 1e-6;

/// How the result is sampled.
struct Method<'a> {
    mode: &'a str,
    transform: &'a str,
    /// The nearest mode. Opsets before 11 have none: they round down when enlarging, and up when shrinking.
    rounding: Option<&'a str>,
    cubic: f64,
    antialias: bool,
    exclude_outside: bool,
    extrapolation: f64,
}

/// One axis that is resized.
struct Axis {
    axis: usize,
    from: usize,
    to: usize,
    scale: f64,
    /// The part of the input that is sampled, as fractions of it.
    region: (f64, f64),
}

pub(super) fn upsample(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let x = node.input(0)?;
    let scales = match node.floats("scales")? {
        Some(scales) => scales.iter().map(|&scale| scale.into()).collect(),
        None => required("the list of scales", node.known_floats(1)?)?,
    };
    let mode = node.text_or("mode", "nearest")?;
    let (transform, rounding) = ("asymmetric", None);
    let method =
        Method { mode, transform, rounding, cubic: 0.0, antialias: false, exclude_outside: false, extrapolation: 0.0 };
    let axes: Vec<_> = (0..b.rank(x)).collect();
    method.by_scales(b, x, &axes, &scales, node)
}

pub(super) fn resize(b: &mut Builder, node: &Call) -> Result<ValueId> {
    if node.opset() < 11 {
        return upsample(b, node);
    }
    let x = node.input(0)?;
    let method = Method {
        mode: node.text_or("mode", "nearest")?,
        transform: node.text_or("coordinate_transformation_mode", "half_pixel")?,
        rounding: Some(node.text_or("nearest_mode", "round_prefer_floor")?),
        cubic: node.float_or("cubic_coeff_a", -0.75)?.into(),
        antialias: node.flag("antialias", false)?,
        exclude_outside: node.flag("exclude_outside", false)?,
        extrapolation: node.float_or("extrapolation_value", 0.0)?.into(),
    };
    let named = match node.ints("axes")? {
        Some(axes) => axes_in(axes, b.rank(x))?,
        None => (0..b.rank(x)).collect(),
    };
    match node.known_floats(2)?.filter(|scales| !scales.is_empty()) {
        Some(scales) => method.by_scales(b, x, &named, &scales, node),
        None => method.by_sizes(b, x, &named, &node.known_dims(3)?, node),
    }
}

/// `x` with each element repeated along some axes, each so many times.
fn repeat_each(b: &mut Builder, x: ValueId, factors: &[(usize, usize)]) -> Result<ValueId> {
    let (mut single, mut repeated, mut merged) = (Vec::new(), Vec::new(), Vec::new());
    for (axis, extent) in b.dims(x).into_iter().enumerate() {
        let factor = factors.iter().find(|(named, _)| *named == axis).map_or(1, |&(_, factor)| factor);
        let axes = if factor == 1 { 1 } else { 2 };
        single.extend(&[extent, Extent::ONE][..axes]);
        repeated.extend(&[extent, factor.into()][..axes]);
        merged.push(extent * factor);
    }
    let x = b.reshape_to(x, &single)?;
    let x = b.expand_to(x, &repeated)?;
    b.reshape_to(x, &merged)
}

fn table_entries(taps: usize, axis: &Axis) -> Result<usize> {
    let (entries, Axis { from, to, .. }) = (taps.saturating_mul(axis.to), axis);
    ensure!(entries <= MAX_RESIZE_TAPS, "resizing {from} to {to} takes {entries} taps; the limit is {MAX_RESIZE_TAPS}");
    Ok(entries)
}

impl Method<'_> {
    fn by_scales(&self, b: &mut Builder, x: ValueId, named: &[usize], scales: &[f64], node: &Call) -> Result<ValueId> {
        let shape = b.dims(x);
        let suit = scales.len() == named.len() && scales.iter().all(|&scale| scale > 0.0);
        ensure!(suit, "scales {scales:?} don't suit {shape:?}");
        let factor = |(&axis, &scale): (&usize, &f64)| (scale.fract() == 0.0).then_some((axis, scale as usize));
        if let Some(factors) = named.iter().zip(scales).map(factor).collect::<Option<Vec<_>>>()
            && self.only_repeats(&shape, &factors)
        {
            return repeat_each(b, x, &factors);
        }
        let each = |(position, (&axis, &scale)): (usize, (&usize, &f64))| {
            if scale == 1.0 && !self.crops() {
                return None;
            }
            // In `f32`, as exporters and other runtimes reckon it: 10 × 0.7 is 7.
            let from = shape[axis].fix();
            let to = if scale == 1.0 { from } else { (from as f32 * scale as f32) as usize };
            Some(self.region(node, position, named.len()).map(|region| Axis { axis, from, to, scale, region }))
        };
        let axes = named.iter().zip(scales).enumerate().filter_map(each).collect::<Result<_>>()?;
        self.apply(b, x, axes)
    }

    fn by_sizes(&self, b: &mut Builder, x: ValueId, named: &[usize], sizes: &[Extent], node: &Call) -> Result<ValueId> {
        let (shape, policy) = (b.dims(x), node.text_or("keep_aspect_ratio_policy", "stretch")?);
        ensure!(sizes.len() == named.len(), "sizes {sizes:?} don't suit {shape:?}");
        let factor = |(&axis, &size): (&usize, &Extent)| {
            (shape[axis] > 0 && size.is_multiple_of(shape[axis])).then(|| (axis, (size / shape[axis]).fix()))
        };
        if let Some(factors) = named.iter().zip(sizes).map(factor).collect::<Option<Vec<_>>>()
            && policy == "stretch"
            && self.only_repeats(&shape, &factors)
        {
            return repeat_each(b, x, &factors);
        }
        let ratio = |position: usize| sizes[position].fix() as f64 / shape[named[position]].fix() as f64;
        let common = match policy {
            "stretch" => None,
            "not_larger" => (0..named.len()).map(ratio).reduce(f64::min),
            "not_smaller" => (0..named.len()).map(ratio).reduce(f64::max),
            other => return Err(unsupported!("aspect ratio policy {other:?}")),
        };
        let changes = |&position: &usize| common.is_some() || self.crops() || sizes[position] != shape[named[position]];
        let each = |position: usize| {
            let (axis, from) = (named[position], shape[named[position]].fix());
            let to = common.map_or(sizes[position].fix(), |scale| (scale * from as f64).round() as usize);
            let region = self.region(node, position, named.len())?;
            Ok(Axis { axis, from, to, scale: common.unwrap_or(ratio(position)), region })
        };
        self.apply(b, x, (0..named.len()).filter(changes).map(each).collect::<Result<_>>()?)
    }

    fn crops(&self) -> bool {
        self.transform == "tf_crop_and_resize"
    }

    /// The part that is sampled of one of the `count` axes that the node names.
    fn region(&self, node: &Call, position: usize, count: usize) -> Result<(f64, f64)> {
        if !self.crops() {
            return Ok((0.0, 1.0));
        }
        let region = node.known_floats(1)?.unwrap_or_default();
        ensure!(region.len() == 2 * count, "the region must have two entries for each axis");
        Ok((region[position], region[position + count]))
    }

    /// Whether symbolic axes are enlarged, by whole factors, with each element repeated. That needs no table, which
    /// would fix their extents.
    fn only_repeats(&self, shape: &[Extent], factors: &[(usize, usize)]) -> bool {
        // Within these, rounding a position to `f32` can't move it to another element.
        const MAX_FACTOR: usize = 32;
        const MAX_EXTENT: usize = 1 << 16;
        let repeats = |&(axis, factor): &(usize, usize)| {
            let sample = Axis { axis, from: 4, to: 4 * factor, scale: factor as f64, region: (0.0, 1.0) };
            let source = |index: usize| self.nearest(&sample, self.source_position(&sample, index as f64).ok()?).ok();
            (0..sample.to).all(|index| source(index) == Some((index / factor) as f64)) && shape[axis] <= MAX_EXTENT
        };
        let enlarged = || factors.iter().filter(|(_, factor)| *factor != 1);
        self.mode == "nearest"
            && matches!(self.transform, "asymmetric" | "half_pixel" | "pytorch_half_pixel" | "tf_half_pixel_for_nn")
            && enlarged().any(|&(axis, _)| shape[axis].is_symbolic())
            && enlarged().all(|enlarged| (2..=MAX_FACTOR).contains(&enlarged.1) && repeats(enlarged))
    }

    fn apply(&self, b: &mut Builder, input: ValueId, mut axes: Vec<Axis>) -> Result<ValueId> {
        axes.retain(|axis| axis.from != axis.to || (axis.from > 0 && (axis.scale != 1.0 || axis.region != (0.0, 1.0))));
        let rounds = self.mode != "nearest" && !b.dtype(input).is_float();
        let mut x = if rounds { b.cast(input, DataType::F32)? } else { input };
        // The last axis first: when enlarging, the second pass then moves whole rows.
        for axis in axes.iter().rev() {
            x = self.resize_axis(b, x, axis)?;
        }
        if rounds {
            x = b.add(Unary::Round, &[x])?;
        }
        b.cast_like(x, input)
    }

    fn resize_axis(&self, b: &mut Builder, x: ValueId, axis: &Axis) -> Result<ValueId> {
        ensure!((1..=u32::MAX as usize).contains(&axis.from), "an axis of {} elements can't be resized", axis.from);
        let mut positions = try_filled(0.0, table_entries(1, axis)?)?;
        for (index, position) in positions.iter_mut().enumerate() {
            let computed = self.source_position(axis, index as f64)?;
            *position = if computed.abs() < ROUNDING_NOISE { 0.0 } else { computed };
        }
        let table = self.table(axis, &positions)?;
        let result = if b.dtype(x).is_float() {
            b.add(table, &[x])?
        } else {
            let indices = b.constant(Tensor::vector(table.indices.iter().map(|&index| i64::from(index)).collect()));
            b.add(Gather { axis: axis.axis }, &[x, indices])?
        };
        if !self.crops() {
            return Ok(result);
        }
        let inside = positions.iter().map(|position| (0.0..=axis.from as f64 - 1.0).contains(position));
        let inside = b.constant(Tensor::vector(inside.collect()));
        let inside = b.along(inside, axis.axis, b.rank(x))?;
        b.keep_where(inside, result, self.extrapolation)
    }

    /// Where in the input an output index falls.
    fn source_position(&self, axis: &Axis, index: f64) -> Result<f64> {
        let (from, to) = (axis.from as f64, axis.to as f64);
        let half_pixel = (index + 0.5) / axis.scale - 0.5;
        let (start, end) = axis.region;
        Ok(match self.transform {
            "half_pixel" => half_pixel,
            "half_pixel_symmetric" => from / 2.0 * (1.0 - to / (axis.scale * from)) + half_pixel,
            "pytorch_half_pixel" | "align_corners" if axis.to == 1 => 0.0,
            "pytorch_half_pixel" => half_pixel,
            "align_corners" => index * (from - 1.0) / (to - 1.0),
            "asymmetric" => index / axis.scale,
            "tf_half_pixel_for_nn" => (index + 0.5) / axis.scale,
            "tf_crop_and_resize" if axis.to == 1 => (start + end) / 2.0 * (from - 1.0),
            "tf_crop_and_resize" => start * (from - 1.0) + index * (end - start) * (from - 1.0) / (to - 1.0),
            other => return Err(unsupported!("coordinate transformation {other:?}")),
        })
    }

    fn table(&self, axis: &Axis, positions: &[f64]) -> Result<Resample> {
        let clamped = |index: f64| index.clamp(0.0, axis.from as f64 - 1.0) as u32;
        let reach = match self.mode {
            "nearest" => {
                let indices = positions
                    .iter()
                    .map(|&position| self.nearest(axis, position).map(clamped))
                    .collect::<Result<_>>()?;
                return Ok(Resample { axis: axis.axis, taps: 1, indices, weights: vec![1.0; positions.len()].into() });
            }
            "linear" | "bilinear" => 1.0,
            "cubic" => 2.0,
            other => return Err(unsupported!("mode {other:?}")),
        };
        // Antialiasing stretches the filter by as much as the axis shrinks.
        let narrowing = if self.antialias && axis.to > 0 { axis.scale.min(1.0) } else { 1.0 };
        let taps = (2.0 * (reach / narrowing).ceil()) as usize;
        let mut indices = try_filled(0, table_entries(taps, axis)?)?;
        let mut weights = try_filled(0.0, indices.len())?;
        for ((indices, weights), &position) in indices.chunks_mut(taps).zip(weights.chunks_mut(taps)).zip(positions) {
            let sources = (0..taps).map(|tap| position.ceil() - (taps / 2) as f64 + tap as f64);
            let is_excluded = |source: f64| self.exclude_outside && f64::from(clamped(source)) != source;
            let weight = |source: f64| {
                if is_excluded(source) { 0.0 } else { self.filter((source - position).abs() * narrowing) }
            };
            let total: f64 = sources.clone().map(weight).sum();
            for ((index, share), source) in indices.iter_mut().zip(weights).zip(sources) {
                // A tap of no weight reads the nearest element, so that it can't bring in a far NaN or infinity.
                *index = clamped(if weight(source) == 0.0 { position.round() } else { source });
                *share = if total == 0.0 { 0.0 } else { (weight(source) / total) as f32 };
            }
        }
        Ok(Resample { axis: axis.axis, taps, indices: indices.into(), weights: weights.into() })
    }

    fn nearest(&self, axis: &Axis, position: f64) -> Result<f64> {
        // Rounding to `f32` first puts a position that is a tie or a whole number back on it.
        let position = f64::from(position as f32);
        Ok(match self.rounding.unwrap_or(if axis.scale < 1.0 { "ceil" } else { "floor" }) {
            "round_prefer_floor" => (position - 0.5).ceil(),
            "round_prefer_ceil" => (position + 0.5).floor(),
            "floor" => position.floor(),
            "ceil" => position.ceil(),
            other => return Err(unsupported!("nearest mode {other:?}")),
        })
    }

    fn filter(&self, distance: f64) -> f64 {
        let a = self.cubic;
        match self.mode {
            "cubic" if distance <= 1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            "cubic" if distance < 2.0 => a * (((distance - 5.0) * distance + 8.0) * distance - 4.0),
            _ => (1.0 - distance).max(0.0),
        }
    }
}
