//! The limits that test drivers claim.

use abreast_kernels::{Dialect, Target};

pub fn large_gpu(dialect: Dialect) -> Target {
    Target {
        dialect,
        fingerprint: String::new(),
        compute_units: 128,
        max_group_size: 1024,
        max_groups: [65535; 3],
        shared_bytes: 48 << 10,
        max_binding_bytes: usize::MAX,
        subgroup_size: (dialect != Dialect::OpenCl).then_some(32),
        f64: !matches!(dialect, Dialect::Glsl(_)),
        cpu: false,
    }
}
