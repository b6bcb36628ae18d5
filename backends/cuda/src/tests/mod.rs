//! Tests that need this crate's private parts: its compiler, and each method of an operation in turn.

#[path = "../../../kernels/tests/shared/cases.rs"]
mod cases;
mod every_method;
mod nvrtc;
mod own_samples;
#[path = "../../../kernels/tests/shared/recorder.rs"]
mod recorder;
#[path = "../../../kernels/tests/shared/runner.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod runner;
#[path = "../../../kernels/tests/shared/samples.rs"]
mod samples;

use abreast_hal::ArtifactCache;

use crate::api::Limits;

/// What a test has the back end do in place of its usual choices.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Overrides {
    /// Each run takes every operation's next method.
    pub rotates: bool,
    /// Methods are chosen as for a GPU no newer than this compute capability: 80 for 8.0.
    newest_architecture: Option<u32>,
    /// Grids are sized as for a GPU with no more multiprocessors than this.
    most_multiprocessors: Option<usize>,
}

impl Overrides {
    pub fn narrow(self, limits: Limits) -> Limits {
        Limits {
            architecture: limits.architecture.min(self.newest_architecture.unwrap_or(u32::MAX)),
            multiprocessors: limits.multiprocessors.min(self.most_multiprocessors.unwrap_or(usize::MAX)),
            ..limits
        }
    }
}

/// Kernels are kept between test runs.
fn cache() -> ArtifactCache {
    ArtifactCache::at(concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tmp/cuda"))
}
