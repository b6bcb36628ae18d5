//! Building kernels.

#![allow(unsafe_code)]

use abreast_hal::{Error, Result};
use abreast_kernels::Source;
use opencl3::context::Context;
use opencl3::error_codes::CL_BUILD_PROGRAM_FAILURE;
use opencl3::program::Program;
use parking_lot::Mutex;

use crate::error::failed;

/// A kernel object holds its arguments, so it is locked from setting them until it is enqueued.
pub(crate) struct Kernel(pub Mutex<opencl3::kernel::Kernel>);

impl Kernel {
    pub fn compile(context: &Context, source: &Source, options: &str) -> Result<(Self, Vec<u8>)> {
        let program = Program::create_from_source(context, &source.text);
        let mut program = program.map_err(failed("clCreateProgramWithSource"))?;
        let kernel = Self::build(context, &mut program, source, options)?;
        let binary = program.get_binaries().ok().and_then(|mut binaries| binaries.pop());
        Ok((kernel, binary.unwrap_or_default()))
    }

    pub fn load(context: &Context, source: &Source, binary: &[u8], options: &str) -> Result<Self> {
        if binary.is_empty() {
            return Err(Error::Unsupported("program binaries".into()));
        }
        // SAFETY: the context has one device, for which this driver made the binary.
        let program = unsafe { Program::create_from_binary(context, context.devices(), &[binary]) };
        Self::build(context, &mut program.map_err(failed("clCreateProgramWithBinary"))?, source, options)
    }

    fn build(context: &Context, program: &mut Program, source: &Source, options: &str) -> Result<Self> {
        program.build(context.devices(), options).map_err(|status| match status.0 {
            CL_BUILD_PROGRAM_FAILURE => {
                Error::Compile { log: program.get_build_log(context.default_device()).unwrap_or_default() }
            }
            _ => failed("clBuildProgram")(status),
        })?;
        let kernel = opencl3::kernel::Kernel::create(program, &source.name).map_err(failed("clCreateKernel"))?;
        Ok(Self(Mutex::new(kernel)))
    }
}
