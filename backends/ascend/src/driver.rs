//! Starting AscendCL, and listing its devices.
#![allow(unsafe_code)]

use std::sync::Arc;

use abreast_hal::backend::{Accelerator, Backend, BackendOption, Settings};
use abreast_hal::{Aspect, DeviceInfo, DeviceKind, Error, Result};

use crate::atc::Atc;
use crate::compiler::Compiler;
use crate::context::Context;
use crate::device::Npu;
use crate::options::Options;
use crate::support::Surveyor;
use crate::sys::{self, ACL_DEV_ATTR_AICORE_CORE_NUM, ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE, ACL_SUCCESS, Api, call};

/// Huawei's Ascend NPUs, as `ascend`.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct AscendBackend;

impl Backend for AscendBackend {
    fn name(&self) -> &str {
        "ascend"
    }

    fn options(&self) -> Vec<BackendOption> {
        Options::described()
    }

    fn devices(&self, settings: &Settings) -> Result<Vec<Arc<dyn Accelerator>>> {
        let (options, api) = (Options::read(settings)?, Api::get()?);
        let (mut count, [mut major, mut minor, mut patch]) = (0, [0; 3]);
        // SAFETY: the library is initialised.
        unsafe {
            call!(api.aclrtGetDeviceCount(&mut count))
                .and(call!(api.aclrtGetVersion(&mut major, &mut minor, &mut patch)))
        }
        .map_err(|failure| Error::Unavailable(format!("is the Ascend driver installed? {}", Error::from(failure))))?;
        if count == 0 {
            return Ok(Vec::new());
        }
        let (soc, version) = (soc_name(api)?, format!("{major}.{minor}.{patch}"));
        if options.batches.is_some() && soc.starts_with("Ascend310B") {
            return Err(Error::Unsupported("the option batch: an Ascend 310B takes no shape ranges".into()));
        }
        let atc = Arc::new(Atc::new(&options, &soc, &version));
        let surveyor = Arc::new(Surveyor::new(atc.clone(), options.opp, settings.cache.clone()));
        let device = |index| -> Arc<dyn Accelerator> {
            let compiler = Compiler::new(atc.clone(), options.batches, settings.cache.clone());
            Arc::new(Npu::new(api, index, describe(api, index, &soc, &version), compiler, surveyor.clone()))
        };
        Ok((0..count).map(device).collect())
    }
}

/// The chip's name, as in `Ascend310P3`. A machine has one kind.
fn soc_name(api: &'static Api) -> Result<String> {
    // SAFETY: the text is null or static.
    let ask = || Some(unsafe { sys::text((api.aclrtGetSocName)()) }).filter(|name| !name.is_empty());
    // The library may not know until a device is open.
    let name = ask().or_else(|| Context::new(api, 0).ok().and_then(|_open| ask()));
    name.ok_or_else(|| Error::Unavailable("AscendCL doesn't name the chip".into()))
}

/// It says nothing of `atc`, so that a compiled file also suits a machine that has only the runtime.
fn describe(api: &Api, index: u32, soc: &str, version: &str) -> DeviceInfo {
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the library is initialised.
        let status = unsafe { api.aclrtGetDeviceInfo?(index, attribute, &mut value) };
        (status == ACL_SUCCESS && value > 0).then_some(value as u64)
    };
    let mut info = DeviceInfo::new(soc, DeviceKind::Npu);
    info.software = !soc.starts_with("Ascend");
    info.vendor = (!info.software).then(|| "Huawei".into());
    info.platform = Some("CANN".into());
    info.driver_version = Some(version.into());
    info.architecture = Some(soc.into());
    info.compute_units = attribute(ACL_DEV_ATTR_AICORE_CORE_NUM).map(|cores| cores as u32);
    info.memory_bytes = attribute(ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE);
    info.aspects.extend([Aspect::F16, Aspect::Int64, Aspect::MatrixUnits, Aspect::Timers]);
    info
}
