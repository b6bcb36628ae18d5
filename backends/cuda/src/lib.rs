//! Abreast's CUDA back end.
//!
//! # Design
//!
//! - Nothing of CUDA is needed to build. The driver and NVRTC are loaded when devices are first listed,
//!   and kernels are compiled on the user's machine and cached.
//! - `abreast-kernels` lowers, fuses and plans the graph, and runs most operators. This crate takes over
//!   MatMul, convolution, attention and layer normalisation on Ampere and later, with the sources in `kernels/`.
//! - f16 multiplies on the tensor cores and sums in f32. f32 is plain IEEE arithmetic, never TF32.
//! - A new shape runs at once, on a few general kernels. When it repeats, the rival methods for each
//!   operator are timed on the device (tiles, splits of the sum, cuBLASLt and cuDNN if they load), and
//!   the command list becomes one CUDA graph.
//! - On Hopper and later each kernel starts before the last has ended, and fetches its weights meanwhile.
//!   At small batches that, not arithmetic, decides the time.

mod api;
mod blob;
mod command;
mod compiler;
mod device;
mod driver;
mod graph;
mod libraries;
mod memory;
mod operation;
mod ops;
mod program;
mod step;
#[cfg(test)]
mod tests;
mod tuner;

use std::str::FromStr;
use std::sync::Arc;

use abreast_hal::backend::{Accelerator, Backend, BackendOption, Settings};
use abreast_hal::{Error, Result};
use abreast_kernels::KernelDevice;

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
    #[cfg(test)]
    overrides: tests::Overrides,
}

/// How an operator's method is chosen. Methods add in different orders, so their last bits differ.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tuning {
    /// By timing the rivals on a shape's third run, unless the cache has the answer.
    #[default]
    Measure,
    /// By the shape alone. Neither cuBLASLt nor cuDNN is used.
    Off,
}

impl FromStr for Tuning {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "measure" => Ok(Self::Measure),
            "off" => Ok(Self::Off),
            _ => Err("write measure or off"),
        }
    }
}

impl Default for CudaBackend {
    fn default() -> Self {
        Self {
            libraries: true,
            tuning: Tuning::default(),
            #[cfg(test)]
            overrides: tests::Overrides::default(),
        }
    }
}

impl CudaBackend {
    /// Whether cuBLASLt and cuDNN are among the rivals, where they are installed. By default they are.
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
        vec![
            BackendOption::new(
                "tuning",
                "`measure` (the default) times rival kernels; `off` gives the same bits in every run",
            ),
            BackendOption::new(
                "libraries",
                "whether cuBLASLt and cuDNN are among the rivals: `true` (the default) or `false`",
            ),
        ]
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let options = Self {
            tuning: settings.option("tuning")?.unwrap_or(self.tuning),
            libraries: settings.option("libraries")?.unwrap_or(self.libraries),
            #[cfg(test)]
            overrides: self.overrides,
        };
        let count = api::device_count().map_err(unavailable)?;
        let nvrtc = Nvrtc::load().map_err(unavailable)?;
        let (mut devices, mut reason) = (Vec::<Arc<dyn Accelerator>>::new(), None);
        for ordinal in 0..count {
            match Gpu::new(ordinal, &nvrtc, &options, &settings.cache) {
                Ok(gpu) => devices.push(Arc::new(KernelDevice::new(gpu, settings))),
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
