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

use crate::api::Limits;
use crate::ops::activation::Activation;
use crate::ops::attention::Attention;
use crate::ops::product::{Product, Strides};
use crate::program::Float;

/// An H100's.
pub(crate) const HOPPER: Limits = Limits {
    architecture: 90,
    multiprocessors: 132,
    shared_bytes_per_multiprocessor: 228 << 10,
    libraries: false,
    every_8_bit_product: true,
};

/// A GeForce RTX 5070's. Those of the two generations before it have the same shared memory: 99 KiB for a block.
pub(crate) const GEFORCE: Limits =
    Limits { architecture: 120, multiprocessors: 48, shared_bytes_per_multiprocessor: 100 << 10, ..HOPPER };

/// A large product, with no option.
pub(crate) fn plain_product(float: Float) -> Product {
    let rows = Strides { row: 1024, batch: 0 };
    Product {
        float,
        quantized: None,
        batch: 1,
        m: 8192,
        n: 1024,
        k: 1024,
        a: rows,
        b: rows,
        output: rows,
        image: None,
        planes: None,
        is_gated: false,
        bias: None,
        residual: false,
        activation: Activation::IDENTITY,
        b_is_constant: true,
        output_run: 16,
    }
}

/// One small head, with no option.
pub(crate) fn plain_attention(float: Float) -> Attention {
    Attention {
        float,
        batch: 1,
        heads: 1,
        key_heads: 1,
        queries: 256,
        keys: 256,
        depth: 32,
        value_depth: 32,
        strides: [[0, 0, 32]; 4],
        mask: None,
        range_strides: None,
        sink_stride: None,
        soft_cap: None,
        scale: 1.0,
        zero_nan_rows: false,
        output_codes: None,
    }
}

/// Kernels are kept between test runs.
fn cache() -> ArtifactCache {
    ArtifactCache::at(concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tmp/cuda"))
}
