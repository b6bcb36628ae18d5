//! The back end, and what it can learn about the processor.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::thread::available_parallelism;

use abreast_hal::backend::{Accelerator, Backend, Settings};
use abreast_hal::{Aspect, DeviceInfo, DeviceKind, Result};

use crate::device::CpuDevice;
use crate::kernels::Machine;
use crate::simd::{InstructionSet, Isa};

/// More threads than this are a mistake, and would each be given scratch memory.
const MAX_THREADS: usize = 1024;

/// The host's processor, as the one device `cpu:0`.
#[derive(Clone, Copy, Debug)]
pub struct CpuBackend {
    cap: InstructionSet,
}

impl Default for CpuBackend {
    fn default() -> Self {
        Self::capped_at(InstructionSet::Avx512Vnni)
    }
}

impl CpuBackend {
    /// A back end that uses no wider instructions than `cap`, even where the processor has them.
    pub fn capped_at(cap: InstructionSet) -> Self {
        Self { cap }
    }
}

impl Backend for CpuBackend {
    fn name(&self) -> &str {
        "cpu"
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let threads = settings.threads.or_else(|| available_parallelism().ok()).map_or(1, NonZeroUsize::get);
        let machine = Machine { isa: Isa::best(self.cap), threads: threads.min(MAX_THREADS) };
        Ok(vec![Arc::new(CpuDevice::new(machine, describe(machine)))])
    }
}

fn describe(machine: Machine) -> DeviceInfo {
    let (vendor, name) = identify();
    let mut info = DeviceInfo::new(name.unwrap_or_else(|| std::env::consts::ARCH.into()), DeviceKind::Cpu);
    let architecture = match machine.isa.set() {
        InstructionSet::Portable => "portable",
        InstructionSet::Avx2 => "AVX2",
        InstructionSet::Avx512 => "AVX-512",
        InstructionSet::Avx512Vnni => "AVX-512 VNNI",
    };
    info.vendor = vendor;
    info.architecture = Some(architecture.into());
    info.compute_units = u32::try_from(machine.threads).ok();
    info.native_vector_widths =
        Some(abreast_hal::VectorWidths { f32: machine.isa.lanes() as u32, ..Default::default() });
    info.aspects = [Aspect::F16, Aspect::F64, Aspect::Int64, Aspect::UnifiedMemory, Aspect::Timers].into();
    info
}

/// The processor's maker and its name.
#[cfg(target_arch = "x86_64")]
fn identify() -> (Option<String>, Option<String>) {
    let cpuid = raw_cpuid::CpuId::new();
    let vendor = cpuid.get_vendor_info().map(|vendor| vendor.as_str().to_owned());
    (vendor, cpuid.get_processor_brand_string().map(|brand| brand.as_str().to_owned()))
}

#[cfg(not(target_arch = "x86_64"))]
fn identify() -> (Option<String>, Option<String>) {
    (None, None)
}
