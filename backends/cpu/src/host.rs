//! What a device's executables and queues share.

use abreast_graph::Magnitudes;

use crate::binding::Binding;
use crate::kernels::Machine;
use crate::memory::Meter;
use crate::pool::Pool;
use crate::simd::Isa;
use crate::weights::Weights;

pub struct Host {
    pub machine: Machine,
    pub pool: Pool,
    /// Where its work runs. A whole device's is anywhere.
    pub binding: Binding,
    pub meter: Meter,
    pub weights: Weights,
    pub magnitudes: Magnitudes,
}

impl Host {
    pub fn new(isa: Isa, threads: usize, binding: Binding) -> Self {
        let (machine, meter) = (Machine { isa, threads }, Meter::default());
        Self {
            machine,
            pool: Pool::new(threads, binding.clone()),
            binding,
            weights: Weights::new(machine, meter.clone()),
            meter,
            magnitudes: Magnitudes::default(),
        }
    }
}
