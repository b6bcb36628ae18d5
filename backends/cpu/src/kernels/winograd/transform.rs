//! The one-dimensional transforms of F(4, 3), at the points 0, ±1/√2, ±√2 and ∞.
//!
//! The usual ±1 and ±2 would lose about one more bit.

use std::f32::consts::{FRAC_1_SQRT_2, SQRT_2};

use crate::simd::Vector;

/// `a * factor + b`.
#[inline(always)]
fn scaled<V: Vector>(a: V, factor: f32, b: V) -> V {
    a.mul_add(V::splat(factor), b)
}

#[inline(always)]
pub fn input<V: Vector>(d: [V; 6]) -> [V; 6] {
    let (near_even, near_odd) = (scaled(d[2], -2.0, d[4]), scaled(d[1], -2.0, d[3]));
    let (far_even, far_odd) = (scaled(d[2], -0.5, d[4]), scaled(d[1], -0.5, d[3]));
    [
        scaled(d[2], -2.5, d[4]) + d[0],
        scaled(near_odd, FRAC_1_SQRT_2, near_even),
        scaled(near_odd, -FRAC_1_SQRT_2, near_even),
        scaled(far_odd, SQRT_2, far_even),
        scaled(far_odd, -SQRT_2, far_even),
        scaled(d[3], -2.5, d[5]) + d[1],
    ]
}

#[inline(always)]
pub fn filter<V: Vector>(g: [V; 3]) -> [V; 6] {
    let (near, far) = (scaled(g[2], 0.5, g[0]), scaled(g[2], 2.0, g[0]));
    [
        g[0],
        scaled(g[1], FRAC_1_SQRT_2, near) / V::splat(-1.5),
        scaled(g[1], -FRAC_1_SQRT_2, near) / V::splat(-1.5),
        scaled(g[1], SQRT_2, far) / V::splat(6.0),
        scaled(g[1], -SQRT_2, far) / V::splat(6.0),
        g[2],
    ]
}

#[inline(always)]
pub fn output<V: Vector>(m: [V; 6]) -> [V; 4] {
    let (near_sum, near_difference) = (m[1] + m[2], (m[1] - m[2]) * V::splat(FRAC_1_SQRT_2));
    let (far_sum, far_difference) = (m[3] + m[4], (m[3] - m[4]) * V::splat(SQRT_2));
    [
        m[0] + near_sum + far_sum,
        near_difference + far_difference,
        scaled(near_sum, 0.5, far_sum + far_sum),
        scaled(near_difference, 0.5, scaled(far_difference, 2.0, m[5])),
    ]
}
