//! Turns source into loaded kernels, and remembers this crate's own in memory and on disk.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use abreast_hal::{ArtifactCache, Error, Result};
use parking_lot::Mutex;

use crate::api::{Context, Kernel, Nvrtc};
use crate::program::Program;
use crate::threads;

pub(crate) struct Compiler {
    context: Arc<Context>,
    nvrtc: Nvrtc,
    target: String,
    cache: ArtifactCache,
    loaded: Mutex<HashMap<Program, Arc<Kernel>>>,
    compiled: AtomicU64,
}

impl Compiler {
    pub fn new(context: &Arc<Context>, nvrtc: Nvrtc, cache: ArtifactCache) -> Result<Self> {
        let (compiles_for, runs) = (nvrtc.version.0, context.driver_version / 1000);
        if compiles_for > runs {
            return Err(Error::Unavailable(format!(
                "NVRTC is from CUDA {compiles_for} and the NVIDIA driver runs only CUDA {runs}; update the driver, \
                 or install the NVRTC of CUDA {runs} instead"
            )));
        }
        let target = nvrtc.target_for(context.limits.architecture)?;
        Ok(Self { context: context.clone(), nvrtc, target, cache, loaded: Mutex::default(), compiled: 0.into() })
    }

    /// All that a binary depends on besides its source.
    pub fn fingerprint(&self) -> String {
        format!("cuda {} nvrtc {}.{}", self.target, self.nvrtc.version.0, self.nvrtc.version.1)
    }

    /// Programs that NVRTC has compiled, rather than a cache supplied.
    pub fn programs_compiled(&self) -> u64 {
        self.compiled.load(Ordering::Relaxed)
    }

    pub fn compile(&self, name: &str, text: &str) -> Result<Vec<u8>> {
        self.nvrtc.compile(name, text, &self.target)
    }

    pub fn load(&self, name: &str, binary: &[u8]) -> Result<Kernel> {
        let kernel = Kernel::load(&self.context, name, binary)?;
        if self.context.overlaps_launches() {
            kernel.prefer_shared_memory()?;
        }
        Ok(kernel)
    }

    pub fn kernel(&self, program: &Program) -> Result<Arc<Kernel>> {
        if let Some(kernel) = self.loaded.lock().get(program) {
            return Ok(kernel.clone());
        }
        let kernel = Arc::new(self.build(program)?);
        Ok(self.loaded.lock().entry(program.clone()).or_insert(kernel).clone())
    }

    /// Builds on every core those that [`Compiler::kernel`] will be asked for, which reports any failure.
    pub fn prepare(&self, programs: impl IntoIterator<Item = Program>) {
        let mut missing: HashSet<_> = programs.into_iter().collect();
        missing.retain(|program| !self.loaded.lock().contains_key(program));
        let _ = threads::for_each(missing.iter(), |program| self.kernel(program).map(drop));
    }

    fn build(&self, program: &Program) -> Result<Kernel> {
        let (fingerprint, text) = (self.fingerprint(), program.text());
        let key = [fingerprint.as_bytes(), text.as_bytes()];
        let binary = match self.cache.get(&key) {
            Some(binary) => binary,
            None => {
                let binary = self.compile(program.name(), &text)?;
                self.compiled.fetch_add(1, Ordering::Relaxed);
                self.cache.put(&key, &binary);
                binary
            }
        };
        let kernel = self.load(program.name(), &binary)?;
        kernel.allow_all_shared_memory()?;
        Ok(kernel)
    }
}
