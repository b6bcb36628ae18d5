//! Tests that need this crate's private parts: its compiler, and each method of an operation in turn.

#[path = "../../../kernels/tests/shared/cases.rs"]
mod cases;
mod every_method;
mod families;
mod nvrtc;
mod own_samples;
#[path = "../../../kernels/tests/shared/recorder.rs"]
mod recorder;
#[path = "../../../kernels/tests/shared/rotation.rs"]
pub(crate) mod rotation;
#[path = "../../../kernels/tests/shared/runner.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod runner;
#[path = "../../../kernels/tests/shared/samples.rs"]
mod samples;

use abreast_hal::ArtifactCache;

/// Kernels are kept between test runs.
fn cache() -> ArtifactCache {
    ArtifactCache::at(concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tmp/cuda"))
}
