//! The work that this back end's own shaders do, and the rival ways to do each.

pub(crate) mod attention;
pub(crate) mod product;

use std::fmt;

use crate::api::Matrices;
use crate::program::Program;

/// Elements of f16 in the 16 bytes that shaders move at a time.
pub(crate) const VECTOR: usize = 8;

/// What shaders may assume of a device.
pub(crate) struct Limits {
    /// `None` if there are none, or the user has turned them off.
    pub matrices: Option<Matrices>,
    pub compute_units: usize,
    pub max_group_size: usize,
    pub max_groups: [usize; 3],
    pub shared_bytes: usize,
    pub buffer_range: usize,
}

impl Limits {
    fn allows(&self, threads: usize, shared_vectors: usize, groups: [usize; 3]) -> bool {
        threads <= self.max_group_size
            && shared_vectors * 16 <= self.shared_bytes
            && groups.iter().zip(self.max_groups).all(|(&count, limit)| count <= limit)
    }
}

/// How a group shares out its tile: rows, columns and depth of a product, or queries and keys of attention.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Method {
    /// Each subgroup multiplies small matrices. `warps` are the subgroups along each side of the tile. Shared
    /// memory holds `stages` steps of the sum, and registers those that are `ahead`.
    Subgroup { tile: [usize; 3], warps: [usize; 3], stages: usize, ahead: usize },
    /// The whole group multiplies the tile.
    Workgroup { tile: [usize; 3], threads: usize },
}

impl Method {
    pub fn tile(self) -> [usize; 3] {
        let (Self::Subgroup { tile, .. } | Self::Workgroup { tile, .. }) = self;
        tile
    }

    fn threads(self, matrices: &Matrices) -> usize {
        match self {
            Self::Subgroup { warps, .. } => warps.iter().product::<usize>() * matrices.subgroup_size,
            Self::Workgroup { threads, .. } => threads,
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [rows, columns, depth] = self.tile();
        write!(f, "{rows}x{columns}x{depth} ")?;
        match self {
            Self::Subgroup { warps: [m, n, k], stages, ahead, .. } => {
                write!(f, "by {m}x{n}x{k} subgroups, {stages}+{ahead} steps")
            }
            Self::Workgroup { threads, .. } => write!(f, "by {threads} threads"),
        }
    }
}

/// One operation, with its extents and layout.
pub(crate) trait Problem: Send + Sync {
    /// The same for all problems that are alike enough to share a choice of method.
    fn kind(&self) -> String;

    /// Every way that the device can do it. The first is a good guess, and one of a few for all shapes.
    fn methods(&self, limits: &Limits) -> Vec<Method>;

    /// The shader for one of those.
    fn program(&self, method: Method, limits: &Limits) -> Program;

    fn groups(&self, method: Method) -> [usize; 3];

    /// The shader's push constants, given the device addresses of its first two bindings.
    fn parameters(&self, addresses: [u64; 2]) -> Vec<u32>;
}

/// A count with only its leading bits, rounded up, so that similar sizes tune once.
fn roughly(count: usize) -> usize {
    count.next_multiple_of((count.next_power_of_two() / 8).max(16))
}

/// The macros of `common.glsl` for a shader whose subgroups multiply.
fn with_subgroup_matrices(program: Program, limits: &Limits, shared_vectors: usize) -> Program {
    let (size, shape) = limits.matrices.as_ref().map_or((0, [0; 3]), |each| (each.subgroup_size, each.subgroup_shape));
    program.define(["MMA_M", "MMA_N", "MMA_K"], shape).define(["SUBGROUP", "SHARED_VECTORS"], [size, shared_vectors])
}

#[cfg(test)]
mod tests;
