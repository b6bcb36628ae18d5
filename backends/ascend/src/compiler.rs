//! From a graph to a loaded model: one that is loaded already, one from the cache, or a new one from `atc`.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use abreast_graph::Graph;
use abreast_hal::{ArtifactCache, CompileStatistics, Error, Result};
use parking_lot::Mutex;

use crate::atc::Atc;
use crate::context::Context;
use crate::graph::{Build, Executable, Program};
use crate::network::{Network, ranges};
use crate::options::Batches;

/// Held while its model is built, so that threads which want the same one run one `atc`.
type Shelf = Arc<Mutex<Weak<Build>>>;

pub struct Compiler {
    atc: Arc<Atc>,
    batches: Option<Batches>,
    cache: ArtifactCache,
    loaded: Mutex<HashMap<blake3::Hash, Shelf>>,
    pub statistics: Mutex<CompileStatistics>,
}

impl Compiler {
    pub fn new(atc: Arc<Atc>, batches: Option<Batches>, cache: ArtifactCache) -> Self {
        Self { atc, batches, cache, loaded: Mutex::default(), statistics: Mutex::default() }
    }

    pub fn compile(&self, context: &Arc<Context>, graph: &Graph) -> Result<Executable> {
        let build = |network| self.program(network, |network, fingerprint| self.build(context, network, fingerprint));
        let for_one_size = || Ok(Executable::new(graph, Network::of(graph, None)?.map(build).transpose()?));
        let Some(network) = self.ranged(graph)? else { return for_one_size() };
        let (flags, fingerprint) = (self.atc.build_identity(), self.fingerprint(&network));
        let refusal = [b"ascend refused range", flags.as_bytes(), fingerprint.as_bytes()];
        if self.cache.get(&refusal).is_some() {
            return for_one_size();
        }
        match build(network) {
            // Not every kernel takes open shapes. It was the range's fault if one size does build.
            Err(Error::Compile { log }) => for_one_size().inspect(|_| {
                tracing::warn!("atc refused the range of batch sizes, so each is built by itself: {log}");
                self.cache.put(&refusal, log.as_bytes());
            }),
            outcome => Ok(Executable::new(graph, Some(outcome?))),
        }
    }

    /// The graph's network for the user's range of batch sizes, if it has one.
    fn ranged(&self, graph: &Graph) -> Result<Option<Network>> {
        let Some(batches) = self.batches else { return Ok(None) };
        if let Err(reason) = ranges::check(graph, batches) {
            tracing::info!("a build for one batch size, since {reason}");
            return Ok(None);
        }
        Network::of(graph, Some(batches))
    }

    /// `exported` is a line with the range of batch sizes, the `.om` file, and a checksum that only this graph gives.
    pub fn import(&self, context: &Arc<Context>, graph: &Graph, exported: &[u8]) -> Result<Executable> {
        let foreign = || Error::InvalidArgument("the blob is damaged, or is for another graph or chip".into());
        let line = exported.iter().position(|&byte| byte == b'\n').ok_or_else(foreign)?;
        let batches = String::from_utf8_lossy(&exported[..line]).parse().ok();
        batches.map_or(Ok(()), |batches| ranges::check(graph, batches)).map_err(Error::InvalidArgument)?;
        let Some(network) = Network::of(graph, batches)? else { return Ok(Executable::new(graph, None)) };
        let (blob, checksum) = exported[line + 1..].split_last_chunk().ok_or_else(foreign)?;
        if blake3::keyed_hash(self.fingerprint(&network).as_bytes(), blob) != *checksum {
            return Err(foreign());
        }
        let load = |network: &Network, _| {
            Build::load(context, network, blob, String::new()).inspect(|_| self.statistics.lock().from_cache += 1)
        };
        Ok(Executable::new(graph, Some(self.program(network, load)?)))
    }

    fn fingerprint(&self, network: &Network) -> blake3::Hash {
        let target = format!("{} {:?}\n", self.atc.soc, network.signature.input_shapes());
        blake3::Hasher::new().update(target.as_bytes()).update(&network.onnx).finalize()
    }

    /// Calls `make` unless the network's model is loaded already.
    fn program(&self, network: Network, make: impl FnOnce(&Network, blake3::Hash) -> Result<Build>) -> Result<Program> {
        let fingerprint = self.fingerprint(&network);
        let shelf = {
            let mut loaded = self.loaded.lock();
            loaded.retain(|_, shelf| Arc::strong_count(shelf) > 1 || shelf.lock().strong_count() > 0);
            loaded.entry(fingerprint).or_default().clone()
        };
        let mut shelf = shelf.lock();
        let shared = shelf.upgrade().inspect(|_| self.statistics.lock().from_cache += 1);
        let build = shared.map_or_else(|| make(&network, fingerprint).map(Arc::new), Ok)?;
        *shelf = Arc::downgrade(&build);
        Ok(Program { slots: build.model.slots(&network.signature)?, build, signature: network.signature, fingerprint })
    }

    fn build(&self, context: &Arc<Context>, network: &Network, fingerprint: blake3::Hash) -> Result<Build> {
        let flags = self.atc.build_identity();
        let key = [b"ascend model", flags.as_bytes(), fingerprint.as_bytes()];
        match self.cache.get(&key).map(|blob| Build::load(context, network, &blob, String::new())) {
            Some(Ok(build)) => {
                self.statistics.lock().from_cache += 1;
                return Ok(build);
            }
            Some(Err(error @ (Error::OutOfMemory { .. } | Error::DeviceLost(_)))) => return Err(error),
            Some(Err(error)) => tracing::debug!("a cached model no longer loads: {error}"),
            None => {}
        }
        let built = self.atc.build(network).map_err(|log| Error::Compile { log })?;
        let build = Build::load(context, network, &built.blob, built.log).map_err(|error| match error {
            Error::Driver { .. } => Error::Compile { log: format!("what atc wrote doesn't load: {error}") },
            other => other,
        })?;
        self.cache.put(&key, &built.blob);
        let mut statistics = self.statistics.lock();
        statistics.compiled += 1;
        for (pass, count) in built.fusions {
            let total = statistics.fusions.entry(pass).or_default();
            *total = total.saturating_add(count);
        }
        Ok(build)
    }
}
