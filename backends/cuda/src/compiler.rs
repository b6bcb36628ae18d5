//! Turns source into loaded kernels, and remembers this crate's own in memory and on disk.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use abreast_hal::{ArtifactCache, Error, Result};
use parking_lot::Mutex;

use crate::api::{Context, Kernel, Nvrtc};
use crate::program::Program;

pub(crate) struct Compiler {
    context: Arc<Context>,
    nvrtc: Nvrtc,
    target: String,
    cache: ArtifactCache,
    loaded: Mutex<HashMap<Program, Loaded>>,
    compiled: AtomicU64,
    from_cache: AtomicU64,
}

#[derive(Clone)]
struct Loaded {
    kernel: Arc<Kernel>,
    /// Kept for native blobs.
    binary: Arc<[u8]>,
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
        Ok(Self {
            context: context.clone(),
            nvrtc,
            target,
            cache,
            loaded: Mutex::default(),
            compiled: 0.into(),
            from_cache: 0.into(),
        })
    }

    /// All that a binary depends on besides its source.
    pub fn fingerprint(&self) -> String {
        format!("cuda {} nvrtc {}.{}", self.target, self.nvrtc.version.0, self.nvrtc.version.1)
    }

    /// Programs that NVRTC has compiled, rather than a cache supplied.
    pub fn programs_compiled(&self) -> u64 {
        self.compiled.load(Ordering::Relaxed)
    }

    /// Programs that the cache or a blob supplied.
    pub fn programs_from_cache(&self) -> u64 {
        self.from_cache.load(Ordering::Relaxed)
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
        Ok(self.get(program, || self.build(program))?.kernel)
    }

    pub fn binary(&self, program: &Program) -> Result<Arc<[u8]>> {
        Ok(self.get(program, || self.build(program))?.binary)
    }

    /// Loads what [`Compiler::binary`] gave under the same fingerprint, unless the program is loaded.
    pub fn adopt(&self, program: &Program, binary: &[u8]) -> Result<()> {
        let supply = || {
            self.from_cache.fetch_add(1, Ordering::Relaxed);
            Ok(binary.to_vec())
        };
        self.get(program, supply).map(drop)
    }

    /// Builds on every core those that [`Compiler::kernel`] will be asked for, which reports any failure.
    pub fn prepare(&self, programs: impl IntoIterator<Item = Program>) {
        let mut missing: HashSet<_> = programs.into_iter().collect();
        missing.retain(|program| !self.loaded.lock().contains_key(program));
        abreast_hal::in_parallel(usize::MAX, missing.iter(), |program| drop(self.kernel(program)));
    }

    fn get(&self, program: &Program, binary: impl FnOnce() -> Result<Vec<u8>>) -> Result<Loaded> {
        if let Some(loaded) = self.loaded.lock().get(program) {
            return Ok(loaded.clone());
        }
        let binary = binary()?;
        let kernel = self.load(program.name(), &binary)?;
        kernel.allow_all_shared_memory()?;
        let loaded = Loaded { kernel: Arc::new(kernel), binary: binary.into() };
        Ok(self.loaded.lock().entry(program.clone()).or_insert(loaded).clone())
    }

    fn build(&self, program: &Program) -> Result<Vec<u8>> {
        let (fingerprint, text) = (self.fingerprint(), program.text());
        let key = [fingerprint.as_bytes(), text.as_bytes()];
        if let Some(binary) = self.cache.get(&key) {
            self.from_cache.fetch_add(1, Ordering::Relaxed);
            return Ok(binary);
        }
        let binary = self.compile(program.name(), &text)?;
        self.compiled.fetch_add(1, Ordering::Relaxed);
        self.cache.put(&key, &binary);
        Ok(binary)
    }
}
