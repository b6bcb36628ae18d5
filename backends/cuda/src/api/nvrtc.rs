//! NVRTC, the run-time compiler. It needs no GPU and no driver.

use std::ffi::{CString, c_char};

use cudarc::nvrtc::sys;

use super::Handle;
use abreast_hal::{Error, Result};

macro_rules! nvrtc {
    ($function:ident($($argument:expr),*)) => {
        match sys::$function($($argument),*) {
            sys::nvrtcResult::NVRTC_SUCCESS => Ok(()),
            status => Err(Error::Driver { call: stringify!($function), message: format!("NVRTC error {}", status as u32) }),
        }
    };
}

/// The loaded compiler.
#[derive(Clone, Debug)]
pub(crate) struct Nvrtc {
    /// Major and minor.
    pub version: (i32, i32),
    architectures: Vec<i32>,
}

impl Nvrtc {
    pub fn load() -> Result<Self> {
        let missing = |what: &str| {
            Error::Unavailable(format!(
                "{what}; install the CUDA toolkit 12 or 13, or just the compiler with \
                 `pip install nvidia-cuda-nvrtc`, and put the folder that holds libnvrtc on \
                 LD_LIBRARY_PATH (PATH on Windows)"
            ))
        };
        // SAFETY: loading NVIDIA's compiler library runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(missing("NVRTC, CUDA's run-time compiler, was not found"));
        }
        let (mut major, mut minor, mut count) = (0, 0, 0);
        // SAFETY: the library is loaded, and every version has this function.
        unsafe { nvrtc!(nvrtcVersion(&mut major, &mut minor))? };
        if major < 12 {
            return Err(missing(&format!("NVRTC {major}.{minor} is too old")));
        }
        // SAFETY: `count` outlives the call.
        unsafe { nvrtc!(nvrtcGetNumSupportedArchs(&mut count))? };
        let mut architectures = vec![0; count as usize];
        // SAFETY: the list has the length just reported.
        unsafe { nvrtc!(nvrtcGetSupportedArchs(architectures.as_mut_ptr()))? };
        Ok(Self { version: (major, minor), architectures })
    }

    /// Refuses a compiler whose output a driver of this version can't run.
    pub fn check_driver(&self, driver_version: i32) -> Result<()> {
        let (compiles_for, runs) = (self.version.0, driver_version / 1000);
        if compiles_for <= runs {
            return Ok(());
        }
        Err(Error::Unavailable(format!(
            "NVRTC is from CUDA {compiles_for} and the NVIDIA driver runs only CUDA {runs}; update the driver, \
             or install the NVRTC of CUDA {runs} instead"
        )))
    }

    /// What to compile for on a GPU of this compute capability: its own machine code, or, if it is
    /// newer than the compiler, PTX for the driver to finish.
    pub fn target_for(&self, architecture: u32) -> Result<String> {
        let known = self.architectures.iter().map(|&known| known as u32);
        match known.filter(|&known| known <= architecture).max() {
            // Hopper's warpgroup instructions exist only under the suffix.
            Some(90) if architecture == 90 => Ok("sm_90a".into()),
            Some(known) if known == architecture => Ok(format!("sm_{known}")),
            Some(older) => Ok(format!("compute_{older}")),
            None => Err(Error::Unavailable(format!(
                "NVRTC {}.{} cannot compile for compute capability {}.{}; install NVRTC 12 \
                 (`pip install nvidia-cuda-nvrtc-cu12`)",
                self.version.0,
                self.version.1,
                architecture / 10,
                architecture % 10
            ))),
        }
    }

    /// A cubin for an `sm_` target, PTX for a `compute_` one.
    pub fn compile(&self, name: &str, text: &str, target: &str) -> Result<Vec<u8>> {
        let failed = |log: String| Error::Compile { log };
        let c_string = |text: &str| CString::new(text).map_err(|error| failed(error.to_string()));
        let (text, file) = (c_string(text)?, c_string(name)?);
        let architecture = c_string(&format!("--gpu-architecture={target}"))?;
        let options = [architecture.as_ptr(), c"--std=c++17".as_ptr()];

        let none = std::ptr::null();
        let program = Program(Handle::create(|program| {
            // SAFETY: both are C strings, and there are no headers.
            unsafe { nvrtc!(nvrtcCreateProgram(program, text.as_ptr(), file.as_ptr(), 0, none, none)) }
        })?);
        // SAFETY: the program is alive, and the options are C strings.
        let compiled = unsafe { nvrtc!(nvrtcCompileProgram(program.0.0, options.len() as i32, options.as_ptr())) };
        if let Err(error) = compiled {
            let log = program.output(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
            return Err(failed(format!("{}{error}", String::from_utf8_lossy(&log).trim_end_matches('\0'))));
        }
        if target.starts_with("sm_") {
            program.output(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN)
        } else {
            program.output(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX)
        }
    }
}

struct Program(Handle<sys::_nvrtcProgram>);

impl Program {
    /// Reads one of the outputs, through the pair of functions that measure and copy it.
    fn output(
        &self,
        measure: unsafe fn(sys::nvrtcProgram, *mut usize) -> sys::nvrtcResult,
        copy: unsafe fn(sys::nvrtcProgram, *mut c_char) -> sys::nvrtcResult,
    ) -> Result<Vec<u8>> {
        let (mut len, mut bytes) = (0, Vec::<u8>::new());
        // SAFETY: the program is alive, and `bytes` has the length that `copy` writes.
        let read = unsafe {
            measure(self.0.0, &mut len) == sys::nvrtcResult::NVRTC_SUCCESS && {
                bytes.resize(len, 0);
                copy(self.0.0, bytes.as_mut_ptr().cast()) == sys::nvrtcResult::NVRTC_SUCCESS
            }
        };
        read.then_some(bytes).ok_or(Error::Driver { call: "reading NVRTC's output", message: "it has none".into() })
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours and is not used again.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0.0) };
    }
}
