//! Images as tensors.

use std::io;
use std::path::Path;

use abreast::{DataType, Dim, Port, Tensor, TensorType};
use image::imageops::{self, FilterType};
use image::{DynamicImage, ImageDecoder, ImageReader, ImageResult, Rgb, Rgb32FImage};
use serde::Deserialize;

use crate::failure::{Result, in_file, refuse};
use crate::run_file::Input;
use crate::spelling::Yaml;

/// The most pixels that an image may have, before and after it is resized.
const MAX_PIXELS: u64 = 1 << 27;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Color {
    #[serde(alias = "grey")]
    Gray,
    #[serde(alias = "RGB")]
    Rgb,
    #[serde(alias = "BGR")]
    Bgr,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Layout {
    #[serde(alias = "NCHW")]
    Nchw,
    #[serde(alias = "NHWC")]
    Nhwc,
}

/// Reads an image as a batch of one. What the settings leave out follows from the input's declared shape and type.
pub fn read(path: &Path, input: &Input, port: &Port) -> Result<Tensor> {
    let dims: Vec<Option<usize>> =
        port.shape.as_ref().map_or(vec![None; 4], |dims| dims.iter().map(Dim::fixed).collect());
    let ([first, second, third] | [_, first, second, third]) = dims[..] else {
        refuse!("{}: an image needs an input of three or four axes, not {port}", path.display())
    };
    let is_channels = |extent: Option<usize>| matches!(extent, Some(1 | 3));
    let layout =
        input.layout.unwrap_or(if is_channels(third) && !is_channels(first) { Layout::Nhwc } else { Layout::Nchw });
    let (channels, height, width) =
        if layout == Layout::Nchw { (first, second, third) } else { (third, first, second) };
    let color = input.color.unwrap_or(if channels == Some(1) { Color::Gray } else { Color::Rgb });
    let channels = if color == Color::Gray { 1 } else { 3 };

    let mut image = decode(path).map_err(in_file(path))?;
    let side =
        |declared: Option<usize>, own: u32| declared.map_or(own, |extent| u32::try_from(extent).unwrap_or(u32::MAX));
    let [height, width] = input.resize.unwrap_or([side(height, image.height()), side(width, image.width())]);
    if !(1..=MAX_PIXELS).contains(&(u64::from(height) * u64::from(width))) {
        refuse!("{}: an image can't be resized to {height} by {width}", path.display());
    }
    if image.dimensions() != (width, height) {
        image = imageops::resize(&image, width, height, FilterType::Triangle);
    }

    let dtype = port.dtype.unwrap_or(DataType::F32);
    let scale = input.scale.unwrap_or(if dtype.is_float() { 255f32.recip() } else { 1.0 });
    let (mean, std) =
        (each_channel("mean", &input.mean, 0.0, channels)?, each_channel("std", &input.std, 1.0, channels)?);
    let (height, width) = (height as usize, width as usize);
    let mut values = vec![0.0; channels * height * width];
    for (position, &Rgb([red, green, blue])) in image.pixels().enumerate() {
        let levels = match color {
            // The weights of ITU-R BT.601, as in Pillow and OpenCV, with which models are trained.
            Color::Gray => [0.299 * red + 0.587 * green + 0.114 * blue; 3],
            Color::Rgb => [red, green, blue],
            Color::Bgr => [blue, green, red],
        };
        for channel in 0..channels {
            let value = f64::from((levels[channel] * 255.0 * scale - mean[channel]) / std[channel]);
            let index = if layout == Layout::Nchw {
                channel * height * width + position
            } else {
                position * channels + channel
            };
            values[index] = if dtype.is_float() { value } else { value.round() };
        }
    }
    let shape = if layout == Layout::Nchw { [1, channels, height, width] } else { [1, height, width, channels] };
    Ok(Tensor::from_wide(TensorType::new(dtype, &shape[4 - dims.len()..]), &values)?)
}

/// The image as a viewer shows it: upright, and over white where it is transparent. Levels run from 0 to 1.
fn decode(path: &Path) -> ImageResult<Rgb32FImage> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        let message = format!("it is {width} by {height} pixels, and the limit is {MAX_PIXELS} in all");
        return Err(io::Error::other(message).into());
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    if !image.color().has_alpha() {
        return Ok(image.into_rgb32f());
    }
    let image = image.into_rgba16();
    Ok(Rgb32FImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(|level| f32::from(level) / f32::from(u16::MAX));
        Rgb([red, green, blue].map(|level| level * alpha + (1.0 - alpha)))
    }))
}

fn each_channel(key: &str, given: &Option<Yaml<Vec<f32>>>, default: f32, channels: usize) -> Result<Vec<f32>> {
    match given.as_ref().map_or(&[default][..], |given| &given.0) {
        [one] => Ok(vec![*one; channels]),
        each if each.len() == channels => Ok(each.to_vec()),
        each => refuse!("{key} has {} numbers, but the image has {channels} channels", each.len()),
    }
}
