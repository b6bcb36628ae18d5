//! Building kernels.

#![allow(unsafe_code)]

use abreast_hal::{Error, Result};
use abreast_kernels::Source;
use opencl3::context::Context;
use opencl3::error_codes::CL_BUILD_PROGRAM_FAILURE;
use opencl3::program::Program;
use parking_lot::Mutex;

use crate::error::failed;

pub(crate) struct Kernel {
    /// It holds its arguments, so it is locked from setting them until it is enqueued.
    pub object: Mutex<opencl3::kernel::Kernel>,
    program: Program,
}

impl Kernel {
    pub fn compile(context: &Context, source: &Source, options: &str) -> Result<Self> {
        let program = Program::create_from_source(context, &source.text);
        Self::build(context, program.map_err(failed("clCreateProgramWithSource"))?, source, options)
    }

    pub fn load(context: &Context, source: &Source, binary: &[u8], options: &str) -> Result<Self> {
        // SAFETY: the context has one device, for which this driver made the binary.
        let program = unsafe { Program::create_from_binary(context, context.devices(), &[binary]) };
        Self::build(context, program.map_err(failed("clCreateProgramWithBinary"))?, source, options)
    }

    /// PoCL compiles the kernel a second time for this.
    pub fn binary(&self) -> Option<Vec<u8>> {
        self.program.get_binaries().ok()?.pop()
    }

    fn build(context: &Context, mut program: Program, source: &Source, options: &str) -> Result<Self> {
        program.build(context.devices(), options).map_err(|status| match status.0 {
            CL_BUILD_PROGRAM_FAILURE => {
                Error::Compile { log: program.get_build_log(context.default_device()).unwrap_or_default() }
            }
            _ => failed("clBuildProgram")(status),
        })?;
        let object = opencl3::kernel::Kernel::create(&program, &source.name).map_err(failed("clCreateKernel"))?;
        Ok(Self { object: Mutex::new(object), program })
    }
}
