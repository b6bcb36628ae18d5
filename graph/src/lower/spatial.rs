//! Sampling an image at computed positions, and folding columns back into one.

use super::prelude::*;
use crate::ops::{ConvTranspose, GatherElements};

pub(super) fn affine_grid(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let (theta, size) = (node.input(0)?, node.known_sizes(1)?);
    let [batch, _, space @ ..] = &size[..] else {
        return Err(invalid!("{size:?} is not the shape of a batch of images"));
    };
    let aligned = node.flag("align_corners", false)?;
    let shape = [space, &[1]].concat();
    // A point's coordinates run from the last axis to the first, and end in 1.
    let mut coordinates = Vec::new();
    for (axis, &extent) in space.iter().enumerate().rev() {
        let step = 2.0 / (extent as f64 - if aligned { 1.0 } else { 0.0 }).max(1.0);
        let index = b.iota(extent, axis, shape.len())?;
        let index = b.cast(index, DataType::F64)?;
        let offset = b.scaled(index, step)?;
        let coordinate = b.with_scalar(Binary::Add, offset, if aligned { -1.0 } else { step / 2.0 - 1.0 })?;
        let coordinate = b.cast_like(coordinate, theta)?;
        coordinates.push(b.expand(coordinate, &shape)?);
    }
    coordinates.push(b.full(b.dtype(theta), &shape, 1.0)?);
    let points = b.concat(&coordinates, space.len())?;
    let points = b.reshape(points, &[space.iter().product(), space.len() + 1])?;
    let moved = b.matmul(points, theta, false, true)?;
    b.reshape(moved, &[&[*batch], space, &[space.len()]].concat())
}

/// How [`grid_sample`] reads one spatial axis.
struct Sampler<'a> {
    mode: &'a str,
    padding: &'a str,
    aligned: bool,
    extent: f64,
}

/// One element read along an axis, for every point of the grid.
#[derive(Clone, Copy)]
struct Tap {
    index: ValueId,
    weight: ValueId,
    inside: ValueId,
}

pub(super) fn grid_sample(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let [input, grid] = node.inputs()?;
    let (shape, grid_shape) = (b.shape(input), b.shape(grid));
    let axes = shape.len().saturating_sub(2);
    let fits = (1..=4).contains(&axes) && grid_shape.len() == shape.len() && grid_shape[axes + 1] == axes;
    ensure!(fits, "grid {grid_shape:?} doesn't suit an image of {shape:?}");
    let (batch, channels, plane) = b.ty(input).around(1);
    let points = grid_shape[1..=axes].iter().product();
    let real = if b.dtype(grid) == DataType::F64 { DataType::F64 } else { DataType::F32 };
    let (x, grid) = (b.cast(input, real)?, b.cast(grid, real)?);
    let (x, grid) = (b.reshape(x, &[batch, channels, plane])?, b.reshape(grid, &[batch, 1, points, axes])?);

    let mut taps = vec![Tap {
        index: b.scalar(DataType::I64, 0.0)?,
        weight: b.scalar(real, 1.0)?,
        inside: b.scalar(DataType::Bool, 1.0)?,
    }];
    for (axis, &extent) in shape[2..].iter().enumerate() {
        let (mode, padding) = (node.text_or("mode", "linear")?, node.text_or("padding_mode", "zeros")?);
        let sampler = Sampler { mode, padding, aligned: node.flag("align_corners", false)?, extent: extent as f64 };
        let coordinate = b.select(grid, 3, axes - 1 - axis)?;
        let along = sampler.taps(b, coordinate)?;
        let pairs = taps.iter().flat_map(|outer| along.iter().map(move |inner| (outer, inner)));
        let combined = pairs.map(|(outer, inner)| {
            let start = b.scaled(outer.index, extent as f64)?;
            Ok(Tap {
                index: b.add(Binary::Add, &[start, inner.index])?,
                weight: b.add(Binary::Mul, &[outer.weight, inner.weight])?,
                inside: b.add(Binary::And, &[outer.inside, inner.inside])?,
            })
        });
        taps = combined.collect::<Result<_>>()?;
    }
    let mut total = None;
    for tap in taps {
        let indices = b.expand(tap.index, &[batch, channels, points])?;
        let values = b.add(GatherElements { axis: 2 }, &[x, indices])?;
        let term = b.add(Binary::Mul, &[values, tap.weight])?;
        let term = b.keep_where(tap.inside, term, 0.0)?;
        total = Some(b.with_optional(Binary::Add, term, total)?);
    }
    let result = b.reshape(required("a tap", total)?, &[&shape[..2], &grid_shape[1..=axes]].concat())?;
    b.cast_like(result, input)
}

impl Sampler<'_> {
    /// The taps for coordinates that run from −1 to 1.
    fn taps(&self, b: &mut Builder, coordinate: ValueId) -> Result<Vec<Tap>> {
        let scaled = b.scaled(coordinate, (self.extent - if self.aligned { 1.0 } else { 0.0 }) / 2.0)?;
        let position = b.with_scalar(Binary::Add, scaled, (self.extent - 1.0) / 2.0)?;
        let offsets: &[f64] = match self.mode {
            "nearest" => {
                let (position, one) = (self.padded(b, position)?, b.scalar(b.dtype(position), 1.0)?);
                let nearest = b.add(Unary::Round, &[position])?;
                return Ok(vec![self.tap(b, nearest, one)?]);
            }
            "linear" | "bilinear" => &[0.0, 1.0],
            "cubic" | "bicubic" => &[-1.0, 0.0, 1.0, 2.0],
            other => return Err(unsupported!("mode {other:?}")),
        };
        let floor = b.add(Unary::Floor, &[position])?;
        let fraction = b.add(Binary::Sub, &[position, floor])?;
        let tap = |&offset: &f64| {
            let distance = b.with_scalar(Binary::Sub, fraction, offset)?;
            let distance = b.add(Unary::Abs, &[distance])?;
            // The filter as a polynomial in the distance, highest power first; the cubic is Keys's, with a = −0.75.
            let polynomial: &[f64] = match offsets.len() {
                2 => &[-1.0, 1.0],
                _ if offset == 0.0 || offset == 1.0 => &[1.25, -2.25, 0.0, 1.0],
                _ => &[-0.75, 3.75, -6.0, 3.0],
            };
            let mut weight = b.scalar(b.dtype(distance), polynomial[0])?;
            for &coefficient in &polynomial[1..] {
                weight = b.add(Binary::Mul, &[weight, distance])?;
                weight = b.with_scalar(Binary::Add, weight, coefficient)?;
            }
            let source = b.with_scalar(Binary::Add, floor, offset)?;
            let source = self.padded(b, source)?;
            self.tap(b, source, weight)
        };
        offsets.iter().map(tap).collect()
    }

    /// Brings a position inside the image, unless what lies outside is zeros.
    fn padded(&self, b: &mut Builder, mut position: ValueId) -> Result<ValueId> {
        match self.padding {
            "zeros" => return Ok(position),
            "border" => {}
            "reflection" => {
                let (low, span) = if self.aligned { (0.0, (self.extent - 1.0).max(1.0)) } else { (-0.5, self.extent) };
                position = b.with_scalar(Binary::Sub, position, low)?;
                position = b.with_scalar(Binary::Mod, position, 2.0 * span)?;
                position = b.with_scalar(Binary::Sub, position, span)?;
                position = b.add(Unary::Abs, &[position])?;
                position = b.add(Unary::Neg, &[position])?;
                position = b.with_scalar(Binary::Add, position, span + low)?;
            }
            other => return Err(unsupported!("padding mode {other:?}")),
        }
        self.clamped(b, position)
    }

    fn clamped(&self, b: &mut Builder, position: ValueId) -> Result<ValueId> {
        b.add(Unary::Clip { min: 0.0, max: self.extent as f32 - 1.0 }, &[position])
    }

    fn tap(&self, b: &mut Builder, source: ValueId, weight: ValueId) -> Result<Tap> {
        let clamped = self.clamped(b, source)?;
        Ok(Tap { index: b.cast(clamped, DataType::I64)?, weight, inside: b.add(Binary::Equal, &[clamped, source])? })
    }
}

/// A transposed convolution in which each tap of the block has a channel to itself.
pub(super) fn col_to_im(b: &mut Builder, node: &Call) -> Result<ValueId> {
    let (x, image, block) = (node.input(0)?, node.known_sizes(1)?, node.known_sizes(2)?);
    let [batch, rows, _] = b.extents(x)?;
    let window =
        super::window::declared_window(node, &SymbolicType::new(b.dtype(x), &[&[1, 1], &image[..]].concat()), block)?;
    let taps: usize = window.kernel.iter().product();
    let (mut positions, mut output_padding) = (vec![batch * (rows / taps), taps], Vec::new());
    for (axis, &extent) in image.iter().enumerate() {
        let room = (extent + window.pads_before[axis] + window.pads_after[axis]).checked_sub(window.span(axis));
        let room = room.ok_or_else(|| invalid!("the block is larger than the image"))?;
        positions.push(room / window.strides[axis] + 1);
        output_padding.push(room % window.strides[axis]);
    }
    let columns = b.reshape(x, &positions)?;
    let (channel, tap) = (b.iota(taps, 0, 2)?, b.iota(taps, 1, 2)?);
    let identity = b.add(Binary::Equal, &[channel, tap])?;
    let identity = b.cast_like(identity, x)?;
    let weights = b.reshape(identity, &[&[taps, 1], &window.kernel[..]].concat())?;
    let folded = b.add(ConvTranspose { window, groups: 1, output_padding }, &[columns, weights])?;
    b.reshape(folded, &[&[batch, rows / taps], &image[..]].concat())
}
