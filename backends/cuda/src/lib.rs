//! Abreast's CUDA back end.
//!
//! # Design
//!
//! - Nothing of CUDA is needed to build. The driver and NVRTC are loaded when devices are first listed,
//!   and kernels are compiled on the user's machine and cached.
//! - `abreast-kernels` lowers, fuses and plans the graph, and runs most operators. This crate takes over
//!   MatMul, convolution, attention and layer normalisation on Ampere and later, with the sources in `kernels/`.
//! - f16 multiplies on the tensor cores and sums in f32. f32 is plain IEEE arithmetic, never TF32.
//! - A new shape runs at once, by plain launches. A command list that repeats becomes one CUDA graph.
//! - The shared tuner chooses among each operator's methods: tiles, splits of the sum, and cuBLASLt and cuDNN if they load.
//! - On Hopper and later each kernel starts before the last has ended, and fetches its weights meanwhile.
//!   At small batches that, not arithmetic, decides the time.

mod api;
mod command;
mod device;
mod driver;
mod graph;
mod memory;
mod operation;
mod ops;
mod program;
mod queue;
mod replay;
mod step;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use abreast_hal::backend::{Accelerator, Backend, BackendOption, Settings};
use abreast_hal::{Error, Result};
pub use abreast_kernels::Tuning;
use abreast_kernels::{KernelDevice, TuningOptions};

use crate::api::Nvrtc;
use crate::driver::Gpu;

/// NVIDIA GPUs, through CUDA 12 or 13.
///
/// ```
/// use abreast_cuda::{CudaBackend, Tuning};
///
/// // The same kernels, and so the same bits, in every run.
/// let backend = CudaBackend::default().tuning(Tuning::Off);
/// ```
#[derive(Clone, Debug)]
pub struct CudaBackend {
    libraries: bool,
    tuning: Tuning,
}

impl Default for CudaBackend {
    fn default() -> Self {
        Self { libraries: true, tuning: Tuning::default() }
    }
}

impl CudaBackend {
    /// Whether cuBLASLt and cuDNN are among the candidates, where they are installed. By default they are.
    #[must_use]
    pub fn libraries(self, libraries: bool) -> Self {
        Self { libraries, ..self }
    }

    /// Sets how methods are chosen.
    #[must_use]
    pub fn tuning(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }
}

impl Backend for CudaBackend {
    fn name(&self) -> &str {
        "cuda"
    }

    fn options(&self) -> Vec<BackendOption> {
        let libraries = "whether cuBLASLt and cuDNN are among the candidates: `true` (the default) or `false`";
        let architecture = "the newest architecture whose instructions kernels may use, such as `80` for Ampere";
        let own = [BackendOption::new("libraries", libraries), BackendOption::new("architecture", architecture)];
        TuningOptions::declared().into_iter().chain(own).collect()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let mut tuning = TuningOptions::default();
        tuning.tuning = self.tuning;
        let (tuning, libraries) =
            (tuning.with_settings(settings)?, settings.option("libraries")?.unwrap_or(self.libraries));
        let newest = settings.option("architecture")?;
        let count = api::device_count().map_err(unavailable)?;
        Nvrtc::installed()?;
        let (mut devices, mut reason) = (Vec::<Arc<dyn Accelerator>>::new(), None);
        for ordinal in 0..count {
            match Gpu::new(ordinal, libraries, newest) {
                Ok(gpu) => devices.push(Arc::new(KernelDevice::with_tuning(gpu, settings, tuning))),
                Err(error) => {
                    tracing::warn!(%error, "passing over NVIDIA GPU {ordinal}");
                    reason = Some(unavailable(error));
                }
            }
        }
        if devices.is_empty() {
            return Err(reason.unwrap_or_else(|| Error::Unavailable("the NVIDIA driver sees no GPU".into())));
        }
        Ok(devices)
    }
}

fn unavailable(error: Error) -> Error {
    match error {
        Error::Unavailable(_) => error,
        _ => Error::Unavailable(format!("the NVIDIA driver is installed, but {error}; see whether `nvidia-smi` works")),
    }
}
