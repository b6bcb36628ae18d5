//! Abreast's OpenCL back end: a [`Driver`](abreast_kernels::Driver) for the portable kernels.
//!
//! # Design
//!
//! - The OpenCL library is opened when devices are first listed, so nothing links against it. It is found
//!   under Android's and vendors' names too. A device's context waits until its first use.
//! - Only shared virtual memory needs more than OpenCL 1.2. Kernels are OpenCL C 1.2, with half precision
//!   as a storage type.
//! - A portable kernel gets each buffer with an offset, since sub-buffers are slow to make and overlap badly.
//!   The application's kernels get sub-buffers.
//! - OpenCL has no portable way to record commands, so a submission enqueues each again.
//! - Program binaries go to the disk cache, under the platform's, the device's and the driver's versions.

mod api;
mod command;
mod device;
mod driver;
mod info;

use std::sync::Arc;

use abreast_hal::Result;
use abreast_hal::backend::{Accelerator, Backend, BackendOption, Settings};
use abreast_kernels::{KernelDevice, Target, TuningOptions};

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

    fn options(&self) -> Vec<BackendOption> {
        let description = "the OpenCL library to open, by name or path; by default the system's loader, or a vendor's";
        TuningOptions::declared().into_iter().chain([BackendOption::path_to_code("library", description)]).collect()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let tuning = TuningOptions::default().with_settings(settings)?;
        let found = match settings.option::<String>("library")? {
            Some(library) => device::list(&[&library])?,
            None => device::list(api::LIBRARY_NAMES)?,
        };
        let accelerator = |mut description: device::Description| {
            self.adjust.inspect(|adjust| adjust(&mut description.target));
            Arc::new(KernelDevice::with_tuning(OpenClDriver::new(description), settings, tuning))
                as Arc<dyn Accelerator>
        };
        Ok(found.into_iter().map(accelerator).collect())
    }
}
