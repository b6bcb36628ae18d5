//! Abreast's Vulkan back end.
//!
//! # Design
//!
//! - The loader is opened when devices are first listed, so nothing links against it. A device needs Vulkan 1.2.
//! - `abreast-kernels` lowers, fuses and plans the graph. Its kernels are compiled from GLSL on the user's
//!   machine, and cached as SPIR-V with the driver's pipeline cache.
//! - This crate takes over MatMul, Conv and attention in f16 where the device has cooperative matrices, with the
//!   sources in `shaders/`. When a shape repeats, their rival tilings are timed on the device.
//! - A command list is one command buffer, with a barrier only before a step that conflicts with an earlier one.
//!   A stream is a timeline semaphore.
//! - Buffers are cut from large blocks. The host reaches those that it can't map through two staging chunks.

mod api;
mod blob;
mod command;
mod compiler;
mod device;
mod driver;
mod encoded;
mod graph;
mod memory;
mod operation;
mod ops;
mod program;
mod spirv;
mod step;
mod stream;
#[cfg(test)]
mod tests;
mod tuner;

use std::str::FromStr;
use std::sync::Arc;

use abreast_hal::Result;
use abreast_hal::backend::{Accelerator, Backend, BackendOption, Settings};
use abreast_kernels::{KernelDevice, Target};

use crate::driver::Gpu;

/// The devices of every Vulkan driver, discrete GPUs first.
#[derive(Clone, Copy, Debug, Default)]
pub struct VulkanBackend {
    adjust: Option<fn(&mut Target)>,
}

impl VulkanBackend {
    /// A back end that changes what kernels are told of each device, to run on one the kernels that another would get.
    pub fn with_target(adjust: fn(&mut Target)) -> Self {
        Self { adjust: Some(adjust) }
    }
}

/// How an operation's method is chosen. Methods add in different orders, so their last bits differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tuning {
    Measure,
    Off,
    /// Each run takes the next rival, so that a test can check them all.
    #[cfg(test)]
    Rotate,
}

impl FromStr for Tuning {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "measure" => Ok(Self::Measure),
            "off" => Ok(Self::Off),
            _ => Err("it takes measure or off"),
        }
    }
}

impl Backend for VulkanBackend {
    fn name(&self) -> &str {
        "vulkan"
    }

    fn options(&self) -> Vec<BackendOption> {
        vec![
            BackendOption::new(
                "tuning",
                "measure (the default) times rival tilings on a shape's third run; off goes by the shape alone, so \
                 results repeat bit for bit",
            ),
            BackendOption::new(
                "matrices",
                "whether f16 runs on the matrix units, if there are any: true (the default) or false",
            ),
        ]
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let (tuning, matrices) = (settings.option("tuning")?.unwrap_or(Tuning::Measure), settings.option("matrices")?);
        let accelerator = |adapter: api::Adapter| {
            let mut target = device::target(&adapter);
            self.adjust.inspect(|adjust| adjust(&mut target));
            let uses_matrices = matrices.unwrap_or(true) && !adapter.is_software();
            let gpu = Gpu::new(adapter, target, uses_matrices, tuning, &settings.cache);
            Arc::new(KernelDevice::new(gpu, settings)) as Arc<dyn Accelerator>
        };
        Ok(device::list()?.into_iter().map(accelerator).collect())
    }
}
