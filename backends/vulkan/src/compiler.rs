//! Building pipelines, and keeping those of this back end's own shaders.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use abreast_hal::{ArtifactCache, Error, Result, in_parallel};
use parking_lot::Mutex;

use crate::api::{Context, Pipeline};
use crate::program::Program;
use crate::{device, spirv};

/// A pipeline, and the binary from which [`load`] makes it again: a count of words, the SPIR-V, and the pipeline cache.
pub(crate) fn compile(context: &Arc<Context>, text: &str, target: glslang::Target) -> Result<(Pipeline, Vec<u8>)> {
    let module = spirv::compile(text, &device::float_controls(&context.adapter), target)?;
    let (pipeline, cached) = Pipeline::new(context, &module, &[])?;
    Ok((pipeline, [&(module.len() as u32).to_le_bytes(), bytemuck::cast_slice(&module), &cached].concat()))
}

pub(crate) fn load(context: &Arc<Context>, binary: &[u8]) -> Result<Pipeline> {
    let parts = binary.split_first_chunk().and_then(|(&words, rest)| {
        rest.split_at_checked((u32::from_le_bytes(words) as usize).checked_mul(size_of::<u32>())?)
    });
    let (module, cached) = parts.ok_or_else(|| Error::InvalidArgument("a kernel's binary is damaged".into()))?;
    Ok(Pipeline::new(context, &bytemuck::pod_collect_to_vec(module), cached)?.0)
}

pub(crate) struct Built {
    pub pipeline: Arc<Pipeline>,
    pub binary: Vec<u8>,
}

/// Locked while its program is built, so that others who want it wait.
type Slot = Arc<Mutex<Option<Result<Arc<Built>>>>>;

/// Builds each [`Program`] once.
pub(crate) struct Library {
    cache: ArtifactCache,
    fingerprint: String,
    slots: Mutex<HashMap<Program, Slot>>,
    pub compiled: AtomicU64,
    pub loaded: AtomicU64,
}

impl Library {
    pub fn new(cache: ArtifactCache, fingerprint: String) -> Self {
        Self { cache, fingerprint, slots: Mutex::default(), compiled: 0.into(), loaded: 0.into() }
    }

    /// From memory, or else from `imported`, the disk or the source.
    pub fn get(&self, context: &Arc<Context>, program: &Program, imported: Option<&[u8]>) -> Result<Arc<Built>> {
        let slot = self.slots.lock().entry(program.clone()).or_default().clone();
        let mut slot = slot.lock();
        slot.get_or_insert_with(|| self.build(context, program, imported).map(Arc::new)).clone()
    }

    fn build(&self, context: &Arc<Context>, program: &Program, imported: Option<&[u8]>) -> Result<Built> {
        let text = program.text();
        let key = [b"shader", self.fingerprint.as_bytes(), text.as_bytes()];
        if let Some(binary) = imported.map(Vec::from).or_else(|| self.cache.get(&key))
            && let Ok(pipeline) = load(context, &binary)
        {
            self.loaded.fetch_add(1, Ordering::Relaxed);
            return Ok(Built { pipeline: Arc::new(pipeline), binary });
        }
        let (pipeline, binary) = compile(context, &text, spirv::WITH_MATRICES)?;
        self.compiled.fetch_add(1, Ordering::Relaxed);
        self.cache.put(&key, &binary);
        Ok(Built { pipeline: Arc::new(pipeline), binary })
    }

    /// Builds those that are new, on every core. A failure waits for [`get`](Self::get).
    pub fn prepare(&self, context: &Arc<Context>, programs: impl Iterator<Item = Program>) {
        let missing: HashSet<Program> = programs.filter(|program| !self.slots.lock().contains_key(program)).collect();
        in_parallel(usize::MAX, missing.iter(), |program| drop(self.get(context, program, None)));
    }
}
