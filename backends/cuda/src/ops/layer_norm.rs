//! Launches `kernels/layer_norm.cu`.

use std::sync::Arc;

use super::{Method, spread};
use crate::api::{Address, Arguments, Kernel, Launch};
use crate::libraries::Libraries;
use crate::program::{Entry, Float, Program};
use crate::step::Step;
use abreast_hal::Result;

const VECTORS_PER_THREAD: usize = 4;

/// The longest row that a block holds in registers, in vectors.
pub(crate) const MOST_VECTORS: usize = 512 * VECTORS_PER_THREAD;

/// Normalises dense rows of whole vectors, on the operands `input, residual?, scale?, bias?, output`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LayerNorm {
    pub float: Float,
    pub rows: usize,
    pub width: usize,
    pub residual: bool,
    pub scale: bool,
    pub bias: bool,
    pub epsilon: f32,
    pub subtracts_mean: bool,
    pub weights_are_constant: bool,
}

impl LayerNorm {
    fn vectors(&self) -> usize {
        self.width / self.float.vector()
    }

    fn row_threads(&self) -> usize {
        self.vectors().div_ceil(VECTORS_PER_THREAD).next_power_of_two().max(32)
    }

    fn threads(&self) -> usize {
        self.row_threads().max(128)
    }
}

impl Method for LayerNorm {
    fn name(&self) -> String {
        "in registers".into()
    }

    fn program(&self) -> Program {
        Program::new(Entry::LayerNorm, self.float)
            .define("THREADS", self.threads())
            .define("ROW_THREADS", self.row_threads())
            .define("VECTORS", self.vectors().div_ceil(self.row_threads()))
    }

    fn bind(&self, kernel: &Arc<Kernel>, operands: &[Address], _: &Libraries) -> Result<Vec<Step>> {
        let arguments = Arguments::default()
            .parameter()
            .addresses(spread(operands, [true, self.residual, self.scale, self.bias, true]))
            .ints([self.rows, self.width])
            .floats([self.epsilon])
            .flags([self.subtracts_mean, self.weights_are_constant])
            .finish();
        let blocks = self.rows.div_ceil(self.threads() / self.row_threads());
        Ok(vec![Step::Launch(Launch::new(kernel, blocks, self.threads(), arguments))])
    }
}
