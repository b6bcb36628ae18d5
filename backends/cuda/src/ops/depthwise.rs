//! Launches `kernels/depthwise.cu`.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{Method, Problem, Program};

use super::product::{Image, Product};
use super::{Operator, no_such_method};
use crate::api::{Address, Arguments, Kernel, Launch, Limits};
use crate::program;

/// A filter must fit in registers.
pub(crate) const MOST_TAPS: usize = 49;

/// Beyond this, neighbouring windows share little.
pub(crate) const LONGEST_STRIDE: usize = 2;

const THREADS: usize = 128;

/// Heights and widths of a thread's patch.
const PATCHES: [[usize; 2]; 6] = [[1, 4], [2, 4], [1, 2], [1, 7], [2, 7], [4, 4]];

/// A grouped product of one channel in and one out, on dense, undilated images of an even number of
/// channels. Its weights are `[taps, channels]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Depthwise {
    pub product: Product,
    pub image: Image,
}

impl Depthwise {
    /// Patches down and across.
    fn patches(&self, patch: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| self.image.output[axis].div_ceil(patch[axis]))
    }

    fn items(&self, patch: [usize; 2]) -> usize {
        let [down, across] = self.patches(patch);
        self.product.m / (self.image.output[0] * self.image.output[1]) * down * across * self.product.batch / 2
    }
}

/// A method's patch, and whether its kernel is compiled for this number of channels alone.
fn decode(method: Method) -> Option<([usize; 2], bool)> {
    let [patch, knows_channels, ..] = method.parameters;
    Some((*PATCHES.get(usize::from(patch))?, knows_channels != 0))
}

impl Operator for Depthwise {
    /// Each product costs about as much as 16 in a matrix, which reuses its operands.
    fn problem(&self, _: &Limits) -> Problem {
        let Self { product: Product { float, batch, m, k, activation, .. }, image: Image { taps, strides, .. } } =
            *self;
        Problem::new(("depthwise", float, batch, taps, strides, activation.function))
            .sizes([(m, 64)])
            .work([16, batch, m, k])
    }

    fn usual_methods(&self, _: &Limits) -> Vec<Method> {
        vec![Method::of_kernel(0, [usize::from(self.image.taps[0] > 1), 0])]
    }

    fn candidates(&self, _: &Limits) -> Vec<Method> {
        (1..PATCHES.len()).map(|patch| Method::of_kernel(0, [patch, 1])).collect()
    }

    fn describe(&self, method: Method, _: &Limits) -> String {
        decode(method).map_or_else(String::new, |([height, width], _)| format!("patches of {height}x{width}"))
    }

    fn program(&self, method: Method, _: &Limits) -> Option<Program> {
        let (Self { product, image }, (patch, knows_channels)) = (self, decode(method)?);
        let program = product
            .float
            .program(&program::DEPTHWISE)
            .define("ACTIVATION", product.activation.function)
            .define("RESIDUAL", product.residual)
            .define("TAPS_Y", image.taps[0])
            .define("TAPS_X", image.taps[1])
            .define("STRIDE_Y", image.strides[0])
            .define("STRIDE_X", image.strides[1])
            .define("HEIGHT", patch[0])
            .define("WIDTH", patch[1])
            .define("PAIRS", if knows_channels { product.batch / 2 } else { 0 })
            .define("THREADS", THREADS);
        Some(program)
    }

    fn launch(&self, method: Method, _: &Limits, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        let (Self { product, image }, (patch, _)) = (self, decode(method).ok_or_else(no_such_method)?);
        let (items, [down, across]) = (self.items(patch), self.patches(patch));
        let arguments = Arguments::new()
            .parameter()
            .addresses(product.operands(operands))
            .floats(product.activation.constants)
            .ints([image.input, image.output, image.pads_begin].into_iter().flatten())
            .ints([items])
            .divisors([product.batch / 2, down, across])
            .flags([product.b_is_constant])
            .finish();
        Ok(Launch::new(kernel, items.div_ceil(THREADS), THREADS, arguments))
    }
}
