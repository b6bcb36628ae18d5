//! Launches `kernels/grouped.cu`.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{Method, Program};

use super::{GROUPED, Image, Product, Tiling};
use crate::api::{Address, Arguments, Kernel, Launch, Limits};
use crate::program;

/// The kernel reads and writes this many channels at a time.
const UNIT: usize = 4;

/// The most registers that a thread fills with filters.
const MOST_FILTER_REGISTERS: usize = 144;

/// With these, a patch of the usual size fits in any GPU's shared memory if its groups have one unit.
const LONGEST_STRIDE: usize = 2;
const LONGEST_SPAN: usize = 15;

const WIDEST_PATCH: usize = 16;

/// The pixels in a patch, and the groups in a block. The first of each is the usual one.
const PIXELS: [usize; 4] = [64, 32, 128, 224];
const WARPS: [usize; 2] = [4, 8];

pub(super) struct Grouped<'a> {
    product: &'a Product,
    image: Image,
    warps: usize,
    /// Its height and width.
    patch: [usize; 2],
}

pub(crate) fn suits(product: &Product) -> bool {
    let Some(image) = &product.image else { return false };
    let registers = 2 * (product.k / UNIT).div_ceil(4) * product.n.div_ceil(8);
    let is_compact = |axis: usize| {
        image.strides[axis] <= LONGEST_STRIDE && (image.taps[axis] - 1) * image.dilations[axis] < LONGEST_SPAN
    };
    product.operand_bytes() == 2
        && product.batch > 1
        && !product.residual
        && image.channels.is_multiple_of(UNIT)
        && (product.batch * image.channels).is_multiple_of(product.float.vector())
        && product.output_run >= UNIT
        && registers <= MOST_FILTER_REGISTERS
        && (0..2).all(is_compact)
}

/// Whether the groups are too narrow for any other kernel, and this one suits them at every size of image.
pub(crate) fn always_fits(product: &Product) -> bool {
    suits(product) && product.image.is_some_and(|image| image.channels == UNIT) && product.n <= 8 * UNIT
}

pub(super) fn usual(product: &Product, limits: &Limits) -> Option<Method> {
    Some(Method::of_kernel(GROUPED, [0, 0])).filter(|&method| Grouped::of(product, method, limits).is_some())
}

pub(super) fn candidates(product: &Product, limits: &Limits) -> Vec<Method> {
    let all = (0..PIXELS.len()).flat_map(|pixels| (0..WARPS.len()).map(move |warps| [pixels, warps]));
    let methods = all.map(|parameters| Method::of_kernel(GROUPED, parameters));
    methods.filter(|&method| Grouped::of(product, method, limits).is_some()).collect()
}

impl<'a> Grouped<'a> {
    /// `None` unless the kernel suits the product, and the patch fits in shared memory.
    pub fn of(product: &'a Product, method: Method, limits: &Limits) -> Option<Self> {
        let [pixels, warps, ..] = method.parameters.map(usize::from);
        let image = product.image.filter(|_| suits(product))?;
        let even_share = |extent: usize, most: usize| extent.div_ceil(extent.div_ceil(most));
        let width = even_share(image.output[1], WIDEST_PATCH);
        let height = even_share(image.output[0], PIXELS.get(pixels)? / width);
        let grouped = Self { product, image, warps: *WARPS.get(warps)?, patch: [height, width] };
        (grouped.shared_bytes() <= limits.shared_bytes_for(1)).then_some(grouped)
    }

    /// The height and width of the input under a patch.
    fn spans(&self) -> [usize; 2] {
        let Image { taps, strides, dilations, .. } = self.image;
        [0, 1].map(|axis| (self.patch[axis] - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1)
    }

    /// Of the input and of the results. They put the pixels that a warp reaches at once in different banks.
    fn pitches(&self) -> [usize; 2] {
        let [input, output] = [self.image.channels, self.product.n].map(|channels| 2 * self.warps * channels);
        [input.next_multiple_of(32) | 32, output.next_multiple_of(16) | 16]
    }

    fn shared_bytes(&self) -> usize {
        let (spans, pitches) = (self.spans(), self.pitches());
        spans[0] * spans[1] * pitches[0] + self.patch[0] * self.patch[1] * pitches[1]
    }

    pub fn name(&self) -> String {
        format!("patches of {}x{} and {} groups", self.patch[0], self.patch[1], self.warps)
    }

    pub fn program(&self) -> Program {
        self.product
            .float
            .program(&program::GROUPED)
            .define("ACTIVATION", self.product.activation.function)
            .define("BIAS", self.product.bias.is_some())
            // The header that declares a product needs these too.
            .define_all(["RUN", "SLABS", "COLUMNS", "SPLIT"], [8, 1, 32, 0])
            .define_all(["CHANNELS", "FILTERS", "WARPS"], [self.image.channels, self.product.n, self.warps])
            .define_all(["TAPS_Y", "TAPS_X"], self.image.taps)
            .define_all(["INPUT_PITCH", "OUTPUT_PITCH"], self.pitches())
    }

    pub fn launch(&self, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        let Self { product, image, warps, patch } = *self;
        let (spans, images) = (self.spans(), product.m / (image.output[0] * image.output[1]));
        let [down, across] = [0, 1].map(|axis| image.output[axis].div_ceil(patch[axis]));
        let mut arguments = Arguments::new();
        product.append_to(&Tiling::WHOLE, operands, &mut arguments);
        arguments.parameter().ints([product.batch, patch[0], spans[0]]).divisors([patch[1], spans[1], across, down]);
        Ok(Launch {
            grid: [(images * down * across) as u32, product.batch.div_ceil(warps) as u32, 1],
            shared_bytes: self.shared_bytes() as u32,
            ..Launch::new(kernel, 1, 32 * warps, arguments.finish())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::{GEFORCE, plain_product};

    #[test]
    fn groups_of_one_unit_fit_a_geforce_at_every_size() {
        for width in 1..=2 * WIDEST_PATCH {
            let (strides, dilations) = ([LONGEST_STRIDE; 2], [LONGEST_SPAN - 1; 2]);
            let image =
                Image { channels: UNIT, output: [500, width], taps: [2; 2], strides, dilations, ..Image::POINTWISE };
            let product = Product {
                batch: 2,
                n: 8 * UNIT,
                k: 4 * UNIT,
                image: Some(image),
                ..plain_product(program::Float::F16)
            };
            assert!(always_fits(&product) && usual(&product, &GEFORCE).is_some(), "{width}");
        }
    }
}
