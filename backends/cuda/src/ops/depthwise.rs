//! Launches `kernels/depthwise.cu`.

use std::sync::Arc;

use abreast_hal::Result;

use super::product::{Image, Product};
use super::{Method, Problem, bucket};
use crate::api::{Address, Arguments, Kernel, Launch, Limits};
use crate::libraries::Libraries;
use crate::program::{Entry, Program};
use crate::step::Step;

/// A filter must fit in registers.
pub(crate) const MOST_TAPS: usize = 49;

/// Beyond this, neighbouring windows share little.
pub(crate) const LONGEST_STRIDE: usize = 2;

const THREADS: usize = 128;

/// Heights and widths of a thread's patch.
const PATCHES: [[usize; 2]; 5] = [[1, 2], [1, 7], [2, 4], [2, 7], [4, 4]];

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

impl Problem for Depthwise {
    fn usual_method(&self, _: &Limits) -> Arc<dyn Method> {
        let patch = if self.image.taps[0] == 1 { [1, 4] } else { [2, 4] };
        Arc::new(Patches { depthwise: *self, patch, knows_channels: false })
    }

    fn methods(&self, _: &Limits) -> Vec<Arc<dyn Method>> {
        PATCHES
            .into_iter()
            .map(|patch| Arc::new(Patches { depthwise: *self, patch, knows_channels: true }) as _)
            .collect()
    }

    fn family(&self) -> String {
        let Self { product: Product { float, batch, m, activation, .. }, image: Image { taps, strides, .. } } = self;
        format!("depthwise {float:?} {}x{batch} {taps:?} {strides:?} {}", bucket(*m, 64), activation.function)
    }

    /// Each product costs about as much as 16 in a matrix, which reuses its operands.
    fn work(&self) -> usize {
        self.product.work().saturating_mul(16)
    }
}

struct Patches {
    depthwise: Depthwise,
    patch: [usize; 2],
    /// Whether the kernel is compiled for this number of channels alone.
    knows_channels: bool,
}

impl Method for Patches {
    fn name(&self) -> String {
        format!("patches of {}x{}", self.patch[0], self.patch[1])
    }

    fn program(&self) -> Program {
        let Depthwise { product, image } = &self.depthwise;
        Program::new(Entry::Depthwise, product.float)
            .define("ACTIVATION", product.activation.function)
            .flag("RESIDUAL", product.residual)
            .define("TAPS_Y", image.taps[0])
            .define("TAPS_X", image.taps[1])
            .define("STRIDE_Y", image.strides[0])
            .define("STRIDE_X", image.strides[1])
            .define("HEIGHT", self.patch[0])
            .define("WIDTH", self.patch[1])
            .define("PAIRS", if self.knows_channels { product.batch / 2 } else { 0 })
            .define("THREADS", THREADS)
    }

    fn bind(&self, kernel: &Arc<Kernel>, operands: &[Address], _: &Libraries) -> Result<Vec<Step>> {
        let Depthwise { product, image } = &self.depthwise;
        let (items, [down, across]) = (self.depthwise.items(self.patch), self.depthwise.patches(self.patch));
        let arguments = Arguments::default()
            .parameter()
            .addresses(product.operands(operands))
            .floats(product.activation.constants)
            .ints([image.input, image.output, image.pads_begin].into_iter().flatten())
            .ints([items])
            .divisors([product.batch / 2, down, across])
            .flags([product.b_is_constant])
            .finish();
        Ok(vec![Step::Launch(Launch::new(kernel, items.div_ceil(THREADS), THREADS, arguments))])
    }
}
