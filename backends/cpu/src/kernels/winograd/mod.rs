//! 3x3 convolutions by Winograd's F(4x4, 3x3), with a quarter of the multiplications.
//!
//! Each 6x6 tile of the input is transformed into 36 points. Each point is a matrix product over
//! the channels, and the 36 products transform back into a 4x4 tile of the output. The transforms
//! would smear a NaN or an infinity over a whole tile, so such a tile is computed again directly.
#![allow(clippy::needless_range_loop, reason = "the transforms walk down columns")]

pub mod filters;
mod transform;

use std::ops::Range;
use std::ptr::null;
use std::sync::{Arc, OnceLock};

use abreast_graph::{Constant, DataType, Op, Result, Size, Tensor, ops::Cast};

use super::activation::apply_in_place;
use super::gemm::Epilogue;
use super::gemm::arithmetic::Floats;
use super::gemm::block::{Block, Finish};
use super::row::{dot, for_each_vector};
use super::window::Window;
use super::{Frame, Kernel, Machine, Outcome, Place, STREAMED, share};
use crate::simd::{Vector, vectorized};

pub const POINTS: usize = 36;
/// The side of an output tile.
pub const SIDE: usize = 4;
/// Tiles that one task takes through all three stages.
const FUSED_TILES: usize = 24;
/// Fewer tiles don't make up for reading four times the weights.
pub const FEWEST_TILES: usize = 12;

/// Whether this is clearly faster than the direct method, for so many output pixels in so many tiles.
pub fn pays_off(pixels: usize, tiles: usize, channels: usize, filters: usize) -> bool {
    /// What moving one element through a transform costs, in multiplications.
    const TRANSFORM: f64 = 14.0;
    let (channels, filters) = (channels as f64, filters as f64);
    let direct = 9.0 * pixels as f64 * channels * filters;
    let transformed = POINTS as f64 * tiles as f64 * (channels * filters + TRANSFORM * (channels + filters));
    tiles >= FEWEST_TILES && transformed < 0.75 * direct
}

/// From this many tiles on, there are enough for each thread to take its own through all three stages.
pub fn fewest_tiles_to_fuse(machine: Machine) -> usize {
    4 * FUSED_TILES * machine.threads
}

/// Elements from one point's matrix to the next. The extra cache line keeps the 36 from
/// competing for the same cache sets.
pub fn point_stride<S: Size>(tiles: S, columns: usize) -> S {
    S::from_extent((tiles.extent() * columns).next_multiple_of(32) + 16)
}

/// The extents of a convolution.
#[derive(Clone, Copy)]
pub struct Shape {
    /// Two-dimensional, 3x3, with no stride or dilation.
    pub window: Window,
    pub channels: usize,
    pub filters: usize,
}

impl Shape {
    fn grid(&self) -> (usize, usize) {
        let [_, height, width] = &self.window.axes;
        (height.positions.div_ceil(SIDE), width.positions.div_ceil(SIDE))
    }

    fn tiles(&self) -> usize {
        self.window.batch * self.grid().0 * self.grid().1
    }

    /// A tile's image, and the row and column of its first output.
    fn locate(&self, tile: usize) -> (usize, usize, usize) {
        let (down, across) = self.grid();
        (tile / across / down, tile / across % down * SIDE, tile % across * SIDE)
    }
}

/// What the stages of one convolution share, in every instance.
pub struct Convolution {
    pub machine: Machine,
    pub input: Place,
    pub output: Place,
    pub epilogue: Epilogue,
    /// What padding reads: a zero for each channel.
    pub zeros: Vec<f32>,
    /// The model's own weights, which are read only if a tile is not finite.
    pub weights: Constant,
    pub loaded_weights: OnceLock<Result<Tensor>>,
}

#[derive(Clone, Copy)]
pub enum Stage {
    /// Writes `[points, tiles, channels]`.
    Input(Place),
    /// Reads `[points, tiles, filters]`.
    Output(Place),
    /// Does everything, with these packed filters.
    Fused(Place),
}

pub struct Winograd {
    pub convolution: Arc<Convolution>,
    pub shape: Shape,
    pub stage: Stage,
}

impl Kernel for Winograd {
    fn name(&self) -> &'static str {
        match self.stage {
            Stage::Input(_) => "Winograd input",
            Stage::Output(_) => "Winograd output",
            Stage::Fused(_) => "Winograd convolution",
        }
    }

    fn tasks(&self) -> usize {
        let (machine, shape) = (self.convolution.machine, &self.shape);
        match self.stage {
            Stage::Fused(_) => shape.tiles().div_ceil(FUSED_TILES),
            _ => machine.tasks_for(POINTS * shape.tiles() * shape.channels, STREAMED).min(shape.tiles()),
        }
    }

    fn scratch_bytes(&self) -> usize {
        let Shape { channels, filters, .. } = self.shape;
        let per_point = point_stride(FUSED_TILES, channels) + point_stride(FUSED_TILES, filters);
        if matches!(self.stage, Stage::Fused(_)) { POINTS * per_point * size_of::<f32>() } else { 0 }
    }

    unsafe fn run(&self, frame: &Frame, task: usize, scratch: *mut u8) -> Outcome {
        // SAFETY: the caller's; tasks have distinct tiles.
        unsafe { vectorized!(self.convolution.machine.isa, run_stage(self, frame, task, scratch.cast())) }
    }
}

#[inline(always)]
unsafe fn run_stage<V: Vector>(kernel: &Winograd, frame: &Frame, task: usize, scratch: *mut f32) -> Outcome {
    let shape @ Shape { channels, filters, .. } = kernel.shape;
    let tiles = share(shape.tiles(), kernel.tasks(), task);
    let held = if matches!(kernel.stage, Stage::Fused(_)) { FUSED_TILES } else { shape.tiles() };
    let (input_stride, product_stride) = (point_stride(held, channels), point_stride(held, filters));
    // SAFETY: the buffers and the scratch area have the layouts that `Stage` gives.
    unsafe {
        match kernel.stage {
            Stage::Input(points) => {
                let points = frame.write::<f32>(points).add(tiles.start * channels);
                kernel.transform_input::<V>(frame, tiles, points, input_stride);
                Ok(())
            }
            Stage::Output(products) => {
                let products = frame.read::<f32>(products).add(tiles.start * filters);
                kernel.transform_output::<V>(frame, tiles, products, product_stride)
            }
            Stage::Fused(packed) => {
                let products = scratch.add(POINTS * input_stride);
                kernel.transform_input::<V>(frame, tiles.clone(), scratch, input_stride);
                let row_offsets: [usize; FUSED_TILES] = std::array::from_fn(|row| row * filters);
                let packed_stride = channels * filters.next_multiple_of(V::LANES);
                for point in 0..POINTS {
                    let rows = scratch.add(point * input_stride).cast_const();
                    let left: [_; FUSED_TILES] = std::array::from_fn(|row| rows.wrapping_add(row * channels));
                    let right = frame.read::<f32>(packed).add(point * packed_stride);
                    let block = Block {
                        left: &left[..tiles.len()],
                        depth: channels,
                        right,
                        columns: 0..filters,
                        output: products.add(point * product_stride),
                        row_offsets: &row_offsets[..tiles.len()],
                        finish: Finish::NOTHING,
                        upcoming: right.add(packed_stride),
                    };
                    block.compute::<V, Floats>();
                }
                kernel.transform_output::<V>(frame, tiles, products, product_stride)
            }
        }
    }
}

impl Winograd {
    /// The 6x6 pixels under a tile.
    fn pixels(&self, frame: &Frame, tile: usize) -> [[*const f32; 6]; 6] {
        let [_, height, width] = &self.shape.window.axes;
        let (image, top, left) = self.shape.locate(tile);
        let input = frame.read::<f32>(self.convolution.input);
        let mut pixels = [[null(); 6]; 6];
        for (row, line) in pixels.iter_mut().enumerate() {
            for (column, pixel) in line.iter_mut().enumerate() {
                *pixel = match (height.input_at(top, row), width.input_at(left, column)) {
                    (Some(y), Some(x)) => {
                        input.wrapping_add(((image * height.input + y) * width.input + x) * self.shape.channels)
                    }
                    _ => self.convolution.zeros.as_ptr(),
                };
            }
        }
        pixels
    }

    #[inline(always)]
    unsafe fn transform_input<V: Vector>(&self, frame: &Frame, tiles: Range<usize>, points: *mut f32, stride: usize) {
        let channels = self.shape.channels;
        V::outline(
            #[inline(always)]
            // SAFETY: the caller's.
            || unsafe {
                for (index, tile) in tiles.enumerate() {
                    let (pixels, points) = (self.pixels(frame, tile), points.add(index * channels));
                    for_each_vector!(V, 0..channels, |at, count| {
                        let mut rows = [[V::zero(); 6]; 6];
                        for (row, line) in rows.iter_mut().zip(&pixels) {
                            for (value, pixel) in row.iter_mut().zip(line) {
                                *value = V::load_up_to(pixel.add(at), count);
                            }
                            *row = transform::input(*row);
                        }
                        for x in 0..6 {
                            let column = [rows[0][x], rows[1][x], rows[2][x], rows[3][x], rows[4][x], rows[5][x]];
                            for (y, point) in transform::input(column).into_iter().enumerate() {
                                point.store_up_to(points.add((y * 6 + x) * stride + at), count);
                            }
                        }
                    });
                }
            },
        )
    }

    #[inline(always)]
    unsafe fn transform_output<V: Vector>(
        &self,
        frame: &Frame,
        tiles: Range<usize>,
        products: *const f32,
        stride: usize,
    ) -> Outcome {
        let [_, height, width] = &self.shape.window.axes;
        let (filters, output) = (self.shape.filters, frame.write::<f32>(self.convolution.output));
        let finish = self.convolution.epilogue.resolve(frame, 0, 0);
        V::outline(
            #[inline(always)]
            // SAFETY: the caller's; the parts of a tile that overhang the output are left out.
            move || unsafe {
                for (index, tile) in tiles.enumerate() {
                    let (image, top, left) = self.shape.locate(tile);
                    let (rows, columns) = (SIDE.min(height.output - top), SIDE.min(width.output - left));
                    let line = |row: usize| ((image * height.output + top + row) * width.output + left) * filters;
                    let lines = &[line(0), line(1), line(2), line(3)][..rows];
                    let products = products.add(index * filters);
                    // Stays zero unless a result is NaN or infinite.
                    let mut probe = V::zero();
                    for_each_vector!(V, 0..filters, |at, count| {
                        let mut half = [[V::zero(); SIDE]; 6];
                        for (x, column) in half.iter_mut().enumerate() {
                            let mut points = [V::zero(); 6];
                            for (y, point) in points.iter_mut().enumerate() {
                                *point = V::load_up_to(products.add((y * 6 + x) * stride + at), count);
                            }
                            *column = transform::output(points);
                        }
                        let bias =
                            if finish.bias.is_null() { V::zero() } else { V::load_up_to(finish.bias.add(at), count) };
                        for (y, line) in lines.iter().enumerate() {
                            let row = transform::output([
                                half[0][y], half[1][y], half[2][y], half[3][y], half[4][y], half[5][y],
                            ]);
                            probe = ((row[0] + row[1]) + (row[2] + row[3])).mul_add(V::zero(), probe);
                            for (x, value) in row.into_iter().enumerate() {
                                if x < columns {
                                    finish.store(value + bias, output, line + x * filters + at, count);
                                }
                            }
                        }
                    });
                    if probe.sum() != 0.0 {
                        self.recompute(frame, tile, lines, columns)?;
                    }
                    apply_in_place::<V>(finish.activations, output, lines, columns * filters);
                }
                Ok(())
            },
        )
    }

    /// Computes a tile directly, up to its activations. `lines` are its rows' offsets in the output.
    #[cold]
    unsafe fn recompute(&self, frame: &Frame, tile: usize, lines: &[usize], columns: usize) -> Outcome {
        let widen = Op::from(Cast { to: DataType::F32, saturate: false });
        let weights =
            self.convolution.loaded_weights.get_or_init(|| widen.evaluate(&[self.convolution.weights.tensor()?]));
        let weights = weights.as_ref().map_err(Clone::clone)?.as_slice::<f32>()?;
        let (pixels, finish) = (self.pixels(frame, tile), self.convolution.epilogue.resolve(frame, 0, 0));
        let mut patch = vec![0.0; 9 * self.shape.channels];
        for (y, x) in (0..lines.len()).flat_map(|y| (0..columns).map(move |x| (y, x))) {
            for (index, value) in patch.iter_mut().enumerate() {
                // SAFETY: each pixel has every channel.
                *value = unsafe { *pixels[y + index % 9 / 3][x + index % 3].add(index / 9) };
            }
            let pixel = lines[y] + x * self.shape.filters;
            for (filter, weights) in weights.chunks_exact(patch.len()).enumerate() {
                let output = frame.write::<f32>(self.convolution.output);
                // SAFETY: the pixel is one of this tile's.
                unsafe {
                    vectorized!(
                        self.convolution.machine.isa,
                        store_dot(&patch, weights, &finish, output, pixel, filter)
                    )
                };
            }
        }
        Ok(())
    }
}

#[inline(always)]
unsafe fn store_dot<V: Vector>(a: &[f32], b: &[f32], finish: &Finish, output: *mut f32, pixel: usize, filter: usize) {
    // SAFETY: the caller's; the slices are equally long.
    unsafe {
        let bias = if finish.bias.is_null() { 0.0 } else { *finish.bias.add(filter) };
        finish.store(V::splat(dot::<V>(a.as_ptr(), b.as_ptr(), a.len()) + bias), output, pixel + filter, 1);
    }
}
