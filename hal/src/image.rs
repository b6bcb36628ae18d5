//! Two-dimensional images, for the application's kernels.

use crate::backend::RawBuffer;
use crate::error::require;
use crate::{Buffer, Device, Error, Result};

/// How an image stores each of a pixel's channels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Channel {
    /// A byte, which kernels see as a number from 0 to 1.
    Unorm8,
    /// A half-precision number.
    F16,
    /// A single-precision number.
    F32,
}

/// An image's size and format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ImageType {
    /// Pixels in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Channels in a pixel: 1, 2 or 4.
    pub channels: u8,
    /// How each is stored.
    pub channel: Channel,
}

impl ImageType {
    /// The size of its pixels as dense rows.
    pub fn bytes(&self) -> usize {
        let channel_bytes = match self.channel {
            Channel::Unorm8 => 1,
            Channel::F16 => 2,
            Channel::F32 => 4,
        };
        let factors = [self.width as usize, self.height as usize, self.channels.into()];
        factors.into_iter().fold(channel_bytes, usize::saturating_mul)
    }
}

/// Pixels in the device's own layout, which kernels can sample. Clones share them.
#[derive(Clone, Debug)]
pub struct Image {
    pub(crate) pixels: Buffer,
    ty: ImageType,
}

impl Device {
    /// Allocates an image, of arbitrary contents.
    pub fn allocate_image(&self, ty: ImageType) -> Result<Image> {
        let limits = self.info().images.ok_or_else(|| Error::Unsupported("images".into()))?;
        require!(ty.width > 0 && ty.height > 0, "an image can't be empty");
        require!(matches!(ty.channels, 1 | 2 | 4), "an image has 1, 2 or 4 channels, not {}", ty.channels);
        let sides = [("an image width", ty.width), ("an image height", ty.height)];
        for ((what, side), limit) in sides.into_iter().zip(limits.max_2d) {
            if u64::from(side) > limit {
                return Err(Error::OverLimit { what, requested: side.into(), limit });
            }
        }
        Ok(Image { pixels: Buffer::new(self.clone(), self.programmable()?.allocate_image(ty)?, ty.bytes()), ty })
    }
}

impl Image {
    /// Its size and format.
    pub fn ty(&self) -> ImageType {
        self.ty
    }

    /// For back ends: the type that [`allocate_image`](crate::backend::Programmable::allocate_image) made.
    pub fn raw<T: RawBuffer>(&self) -> Result<&T> {
        self.pixels.raw()
    }

    /// Replaces its pixels with these dense rows.
    pub fn write(&self, rows: &[u8]) -> Result<()> {
        self.pixels.write(rows)
    }

    /// Copies its pixels into dense rows.
    pub fn read(&self, rows: &mut [u8]) -> Result<()> {
        self.pixels.read(rows)
    }
}
