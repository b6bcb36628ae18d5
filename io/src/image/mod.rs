//! Images as tensors.

mod decode;
mod progressive;

use std::fs;
use std::path::Path;

use abreast_graph::{DataType, Dim, Port, Tensor, TensorType};
use image::imageops::{self, FilterType};
use image::{Rgb, Rgb32FImage};
use serde::Deserialize;

use self::decode::{MAX_PIXELS, decode};
use crate::{Error, Result};

/// The extensions of image files.
pub const IMAGE_EXTENSIONS: [&str; 3] = ["png", "jpg", "jpeg"];

/// An image's channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Color {
    /// One channel, with the weights of ITU-R BT.601, as in Pillow and OpenCV.
    #[serde(alias = "grey")]
    Gray,
    /// Red, green and blue.
    #[serde(alias = "RGB")]
    Rgb,
    /// Blue, green and red.
    #[serde(alias = "BGR")]
    Bgr,
}

/// The order of an image's axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    /// Batch, channels, height, width.
    #[serde(alias = "NCHW")]
    Nchw,
    /// Batch, height, width, channels.
    #[serde(alias = "NHWC")]
    Nhwc,
}

/// How an image becomes a tensor. Each element is `(level × scale − mean) / std`, with levels from 0 to 255.
///
/// [`read_input`](crate::read_input) takes the size, the colour and the layout from the input's declared shape,
/// unless they are set here.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageOptions {
    /// The height and the width. Resizing is bilinear and antialiased, with no crop. By default, the image's own.
    pub resize: Option<[u32; 2]>,
    /// The channels. RGB by default.
    pub color: Option<Color>,
    /// The order of the axes. NCHW by default.
    pub layout: Option<Layout>,
    /// What multiplies each level. By default 1/255 for a float type, and else 1.
    pub scale: Option<f32>,
    /// What is then subtracted: one number, or one for each channel. 0 by default.
    pub mean: Option<Vec<f32>>,
    /// What then divides: one number, or one for each channel. 1 by default.
    pub std: Option<Vec<f32>>,
}

/// Reads a PNG or JPEG file as a batch of one image: upright, and over white where it is transparent.
///
/// Values are rounded for an integer type. One that `dtype` can't hold is an error.
pub fn read_image(path: impl AsRef<Path>, options: &ImageOptions, dtype: DataType) -> Result<Tensor> {
    read(path.as_ref(), options, dtype, [None; 3])
}

/// Reads an image for an input of three or four axes.
pub(crate) fn read_for_input(path: &Path, options: &ImageOptions, port: &Port) -> Result<Tensor> {
    let extents: Vec<Option<usize>> =
        port.shape.as_ref().map_or(vec![None; 4], |dims| dims.iter().map(Dim::fixed).collect());
    let ([first, second, third] | [_, first, second, third]) = extents[..] else {
        return Err(Error::invalid(path, format!("an image needs an input of three or four axes, not {port}")));
    };
    let batch = read(path, options, port.dtype.unwrap_or(DataType::F32), [first, second, third])?;
    Ok(batch.reshape(&batch.shape()[4 - extents.len()..])?)
}

/// `declared` holds the fixed extents of the axes after the batch.
fn read(path: &Path, options: &ImageOptions, dtype: DataType, declared: [Option<usize>; 3]) -> Result<Tensor> {
    let [first, second, third] = declared;
    let is_channels = |extent: Option<usize>| matches!(extent, Some(1 | 3));
    let likely_layout = if is_channels(third) && !is_channels(first) { Layout::Nhwc } else { Layout::Nchw };
    let layout = options.layout.unwrap_or(likely_layout);
    let (channels, height, width) = match layout {
        Layout::Nchw => (first, second, third),
        Layout::Nhwc => (third, first, second),
    };
    let color = options.color.unwrap_or(if channels == Some(1) { Color::Gray } else { Color::Rgb });
    let normalizer = Normalizer::new(options, color, dtype).map_err(|reason| Error::invalid(path, reason))?;

    let bytes = fs::read(path).map_err(|cause| Error::read(path, cause))?;
    let mut image = decode(&bytes).map_err(|reason| Error::invalid(path, reason))?;
    let side =
        |declared: Option<usize>, own: u32| declared.map_or(own, |extent| u32::try_from(extent).unwrap_or(u32::MAX));
    let [height, width] = options.resize.unwrap_or([side(height, image.height()), side(width, image.width())]);
    if !(1..=MAX_PIXELS).contains(&(u64::from(height) * u64::from(width))) {
        return Err(Error::invalid(path, format!("an image can't be resized to {height} by {width}")));
    }
    if image.dimensions() != (width, height) {
        image = imageops::resize(&image, width, height, FilterType::Triangle);
    }
    to_tensor(path, &image, layout, &normalizer)
}

/// Fills the tensor a row at a time, so that a large photograph is never held in a wider type.
fn to_tensor(path: &Path, image: &Rgb32FImage, layout: Layout, normalizer: &Normalizer) -> Result<Tensor> {
    let (height, width, channels) = (image.height() as usize, image.width() as usize, normalizer.mean.len());
    // One pass over the image writes one channel in NCHW, and all of them in NHWC.
    let (shape, channels_per_pass) = match layout {
        Layout::Nchw => ([1, channels, height, width], 1),
        Layout::Nhwc => ([1, height, width, channels], channels),
    };
    let dtype = normalizer.dtype;
    let (least, greatest) = dtype.finite_range();
    let fits = |value: &f64| dtype == DataType::Bool || (least..=greatest).contains(value);
    let row_type = TensorType::new(dtype, [width * channels_per_pass]);
    Tensor::build(TensorType::new(dtype, shape), |bytes| {
        let mut values = Vec::new();
        for (pass, plane) in bytes.chunks_mut(height * row_type.bytes()).enumerate() {
            for (row, pixels) in plane.chunks_mut(row_type.bytes()).zip(image.rows()) {
                values.clear();
                for pixel in pixels {
                    values.extend((pass..pass + channels_per_pass).map(|channel| normalizer.value(pixel, channel)));
                }
                if let Some(value) = values.iter().find(|value| !fits(value)) {
                    let reason = format!("a pixel becomes {value}, which {dtype} can't hold: set scale, mean and std");
                    return Err(Error::invalid(path, reason));
                }
                row.copy_from_slice(Tensor::from_wide(row_type.clone(), &values)?.bytes());
            }
        }
        Ok(())
    })
}

/// Turns pixels into a tensor's values.
struct Normalizer {
    color: Color,
    dtype: DataType,
    scale: f32,
    /// One for each channel, as is `std`.
    mean: Vec<f32>,
    std: Vec<f32>,
}

impl Normalizer {
    fn new(options: &ImageOptions, color: Color, dtype: DataType) -> Result<Self, String> {
        let channels = if color == Color::Gray { 1 } else { 3 };
        let each_channel = |key: &str, given: Option<&[f32]>, default: f32| match given.unwrap_or(&[default]) {
            [one] => Ok(vec![*one; channels]),
            each if each.len() == channels => Ok(each.to_vec()),
            each => Err(format!("{key} has {} numbers, but the image has {channels} channels", each.len())),
        };
        Ok(Self {
            color,
            dtype,
            scale: options.scale.unwrap_or(if dtype.is_float() { 255f32.recip() } else { 1.0 }),
            mean: each_channel("mean", options.mean.as_deref(), 0.0)?,
            std: each_channel("std", options.std.as_deref(), 1.0)?,
        })
    }

    fn value(&self, &Rgb([red, green, blue]): &Rgb<f32>, channel: usize) -> f64 {
        let level = match self.color {
            Color::Gray => 0.299 * red + 0.587 * green + 0.114 * blue,
            Color::Rgb => [red, green, blue][channel],
            Color::Bgr => [blue, green, red][channel],
        };
        let value = f64::from((level * 255.0 * self.scale - self.mean[channel]) / self.std[channel]);
        if self.dtype.is_float() { value } else { value.round() }
    }
}
