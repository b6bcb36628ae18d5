//! Launches `shaders/attention_*.comp`.

use super::{Limits, Method, Problem, VECTOR, roughly, with_subgroup_matrices};
use crate::api::Matrices;
use crate::program::{Program, Shader};

/// The most features in a head, beyond which the totals don't fit in registers.
pub(crate) const MAX_FEATURES: usize = 128;

/// What features are rounded up to, with zeros.
const FEATURE_STEP: usize = 32;

/// For subgroups: how many are in a group, and the keys that it takes at a time.
const SUBGROUP_SHAPES: [(usize, usize); 5] = [(4, 32), (4, 64), (2, 64), (2, 32), (1, 32)];

/// For whole groups: the queries, the keys and the threads.
const WORKGROUP_SHAPES: [[usize; 3]; 4] = [[64, 64, 128], [64, 32, 128], [32, 64, 64], [32, 64, 128]];

/// Where a tensor starts, and its strides from one batch, head and token to the next. All count elements.
pub(crate) type Strides = [usize; 4];

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attention {
    pub batch: usize,
    pub heads: usize,
    /// The heads that share one of keys and values.
    pub heads_a_group: usize,
    pub queries: usize,
    pub keys: usize,
    /// The features of a key and of a value, both whole vectors.
    pub features: [usize; 2],
    /// Of the queries, keys, values and result, all whole vectors.
    pub tensors: [Strides; 4],
    /// With its stride from one key to the next.
    pub mask: Option<(Strides, usize)>,
    pub scale: f32,
    pub zero_nan_rows: bool,
}

impl Attention {
    fn padded_features(&self) -> [usize; 2] {
        self.features.map(|count| count.next_multiple_of(FEATURE_STEP))
    }

    /// The vectors of shared memory that each subgroup has to itself, and those of the whole group.
    fn shared_vectors(&self, method: Method, matrices: &Matrices) -> [usize; 2] {
        let Method::Subgroup { tile: [queries, keys, _], warps, .. } = method else { return [0; 2] };
        let ([depth, width], [rows, columns, _]) = (self.padded_features(), matrices.subgroup_shape);
        let (halves, floats) = (|count: usize| count / VECTOR + 1, |count: usize| count / 4 + 1);
        let own = rows * halves(depth).max(floats(keys)).max(halves(keys) + floats(columns));
        [own, (keys * (halves(depth) + halves(width)) + warps[0] * own).max(queries * floats(width))]
    }

    fn is_possible(&self, method: Method, limits: &Limits, matrices: &Matrices) -> bool {
        let ([queries, keys, _], [depth, width], threads) =
            (method.tile(), self.padded_features(), method.threads(matrices));
        let suits = match method {
            Method::Subgroup { .. } => {
                let lanes = matrices.subgroup_size / matrices.subgroup_shape[0];
                lanes > 0 && keys.is_multiple_of(lanes * VECTOR) && depth.is_multiple_of(lanes * VECTOR)
            }
            Method::Workgroup { .. } => {
                let products = [[queries, keys, depth], [queries, width, keys]];
                products.iter().all(|&shape| matrices.has_workgroup_shape(threads, shape))
                    && self.features == [depth, width]
                    && self.queries >= queries
                    && self.keys >= keys
            }
        };
        suits && limits.allows(threads, self.shared_vectors(method, matrices)[1], self.groups(method))
    }

    /// Whether there is a mask, whether it differs between queries, and whether its rows are whole vectors.
    fn masking(&self) -> [bool; 3] {
        let Some((strides, key_stride)) = self.mask else { return [false; 3] };
        let is_aligned = strides.iter().chain([&self.keys]).all(|elements| elements.is_multiple_of(VECTOR));
        [true, strides[3] != 0, key_stride == 1 && is_aligned]
    }
}

impl Problem for Attention {
    fn kind(&self) -> String {
        let (heads, queries, keys) = (roughly(self.batch * self.heads), roughly(self.queries), roughly(self.keys));
        format!("attention {heads}x{queries}x{keys} of {:?}, masking {:?}", self.features, self.masking())
    }

    fn methods(&self, limits: &Limits) -> Vec<Method> {
        let Some(matrices) = &limits.matrices else { return Vec::new() };
        let depth = self.padded_features()[0];
        let by_subgroups = SUBGROUP_SHAPES.map(|(warps, keys)| Method::Subgroup {
            tile: [warps * matrices.subgroup_shape[0], keys, depth],
            warps: [warps, 1, 1],
            stages: 1,
            ahead: 1,
        });
        let by_workgroups = WORKGROUP_SHAPES
            .map(|[queries, keys, threads]| Method::Workgroup { tile: [queries, keys, depth], threads });
        by_subgroups
            .into_iter()
            .chain(by_workgroups)
            .filter(|&method| self.is_possible(method, limits, matrices))
            .collect()
    }

    fn program(&self, method: Method, limits: &Limits) -> Program {
        let (threads, [own, shared]) = limits
            .matrices
            .as_ref()
            .map_or((0, [0; 2]), |each| (method.threads(each), self.shared_vectors(method, each)));
        let [queries, keys, _] = method.tile();
        let program = match method {
            Method::Subgroup { .. } => {
                with_subgroup_matrices(Program::new(Shader::AttentionSubgroup, threads), limits, shared)
                    .define(["OWN_VECTORS", "PADDED"], [own, (self.padded_features() != self.features).into()])
            }
            Method::Workgroup { .. } => {
                let is_ragged = !self.queries.is_multiple_of(queries) || !self.keys.is_multiple_of(keys);
                Program::new(Shader::AttentionWorkgroup, threads).define(["RAGGED"], [is_ragged])
            }
        };
        program
            .define(["QUERIES", "KEYS"], [queries, keys])
            .define(["DEPTH", "WIDTH"], self.padded_features())
            .define(["MASKED", "MASK_BY_QUERY", "MASK_VECTORS"], self.masking())
    }

    fn groups(&self, method: Method) -> [usize; 3] {
        [self.queries.div_ceil(method.tile()[0]), self.heads, self.batch]
    }

    fn parameters(&self, _: [u64; 2]) -> Vec<u32> {
        let (mask, key_stride) = self.mask.unwrap_or_default();
        let mut words =
            [self.tensors.as_flattened(), &mask, &[key_stride, self.queries, self.keys], &self.features].concat();
        words.extend([self.heads_a_group, self.scale.to_bits() as usize, self.zero_nan_rows.into()]);
        words.into_iter().map(|word| word as u32).collect()
    }
}
