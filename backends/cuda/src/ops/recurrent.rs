//! Launches `kernels/recurrent.cu`.

use std::sync::Arc;

use abreast_hal::Result;
use abreast_kernels::{Method, Problem, Program};

use super::{Operator, spread};
use crate::api::{Address, Arguments, Kernel, Launch, Limits};
use crate::program::{self, Float};

/// The units whose weights one block holds.
pub(crate) const BLOCK_UNITS: usize = 32;

/// The items of the batch that one cluster takes.
const ITEMS: usize = 8;

const THREADS: usize = 256;

/// The most units of a layer that this GPU's largest cluster can hold.
pub(crate) fn most_units(limits: &Limits) -> usize {
    if limits.architecture < 90 { 0 } else { BLOCK_UNITS * limits.largest_cluster() }
}

/// A layer on the operands `x, weights, bias, hidden, cell?, lengths?, output`. Its weights are padded to whole blocks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Recurrent {
    pub float: Float,
    /// 4 for an LSTM, and 3 for a GRU.
    pub gates: usize,
    pub steps: usize,
    pub batch: usize,
    pub units: usize,
    /// Those of `x`, the bias, the hidden state and the cell state, one after another.
    pub strides: [usize; 8],
    pub has_lengths: bool,
    pub reverse: bool,
    pub weights_are_constant: bool,
}

impl Recurrent {
    fn blocks(&self) -> usize {
        self.units.div_ceil(BLOCK_UNITS)
    }
}

impl Operator for Recurrent {
    fn problem(&self, _: &Limits) -> Problem {
        Problem::new(("recurrent", self.float, self.gates, self.units))
    }

    fn program(&self, _: Method, _: &Limits) -> Option<Program> {
        let program = self.float.program(&program::RECURRENT).define("ACTIVATION", "identity");
        Some(program.define_all(["GATES", "BLOCKS"], [self.gates, self.blocks()]))
    }

    fn launch(&self, _: Method, _: &Limits, kernel: &Arc<Kernel>, operands: &[Address]) -> Result<Launch> {
        let arguments = Arguments::new()
            .parameter()
            .addresses(spread(operands, [true, true, true, true, self.gates == 4, self.has_lengths, true]))
            .ints(self.strides)
            .ints([self.steps, self.batch, self.units])
            .flags([self.reverse, self.weights_are_constant])
            .finish();
        let blocks = self.batch.div_ceil(ITEMS) * self.blocks();
        Ok(Launch { cluster: self.blocks() as u32, ..Launch::new(kernel, blocks, THREADS, arguments) })
    }
}
