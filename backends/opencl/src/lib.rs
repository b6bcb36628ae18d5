//! Abreast's OpenCL back end: a [`Driver`](abreast_kernels::Driver) for the portable kernels.
//!
//! # Design
//!
//! - The OpenCL loader is opened when devices are first listed, so nothing links against it. A device's
//!   context waits until its first use.
//! - Only OpenCL 1.2 calls are made, and kernels are OpenCL C 1.2. Half precision is a storage type.
//! - A kernel gets each buffer with an offset, since sub-buffers are slow to make and overlap badly.
//! - OpenCL has no portable way to record commands, so a submission enqueues each again.
//! - Program binaries go to the disk cache, under the platform's, the device's and the driver's versions.

mod command;
mod device;
mod driver;
mod error;
mod memory;
mod program;

use std::sync::Arc;

use abreast_hal::Result;
use abreast_hal::backend::{Accelerator, Backend, Settings};
use abreast_kernels::{KernelDevice, Target};

use crate::driver::OpenClDriver;

/// The devices of every OpenCL platform, GPUs first.
#[derive(Clone, Copy, Debug, Default)]
pub struct OpenClBackend {
    adjust: Option<fn(&mut Target)>,
}

impl OpenClBackend {
    /// A back end that changes what kernels are told of each device: to lower a limit that a driver
    /// overstates, or to run on one device the kernels that another would get.
    pub fn with_target(adjust: fn(&mut Target)) -> Self {
        Self { adjust: Some(adjust) }
    }
}

impl Backend for OpenClBackend {
    fn name(&self) -> &str {
        "opencl"
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let accelerator = |mut description: device::Description| {
            self.adjust.inspect(|adjust| adjust(&mut description.target));
            Arc::new(KernelDevice::new(OpenClDriver::new(description), settings)) as Arc<dyn Accelerator>
        };
        Ok(device::list()?.into_iter().map(accelerator).collect())
    }
}
