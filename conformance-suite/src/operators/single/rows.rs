//! Operators that work along axes: reductions, ranking, running totals and normalisation.

use abreast_graph::ops::{ArgReduce, Cumulative, GroupNorm, LayerNorm, Reduce, Reduction, Softmax, TopK};

use super::operand::{Fill, Operand};
use super::{Types, Variant};

/// Rows of an odd length, enough of them that some have no special value.
const ROWS: &[usize] = &[7, 67];

/// For work along an axis that is not the last.
const BLOCK: &[usize] = &[3, 13, 5];

pub(super) fn variants() -> Vec<Variant> {
    [reductions(), ranking(), totals(), normalization()].concat()
}

fn reductions() -> Vec<Variant> {
    let mut variants = Vec::new();
    for kind in [Reduction::Sum, Reduction::Mean, Reduction::Max, Reduction::Min, Reduction::Product] {
        let fill = if kind == Reduction::Product { Fill::Factors } else { Fill::Modest };
        let variant = |name, axes: &[usize], shape| {
            Variant::new(name, Reduce { kind, axes: axes.into() }, [Operand::of(shape).filled(fill)])
        };
        let [plain, nan, infinities, extremes] = variant("rows", &[1], ROWS).with_special_values(0);
        variants.extend([plain, nan, infinities]);
        // No device has a type wide enough for the sum behind a mean of any 64-bit integers.
        variants.extend((kind != Reduction::Mean).then_some(extremes));
        variants.extend([
            variant("short_rows", &[1], &[67, 3]).in_all_types(),
            variant("inner_axis", &[1], BLOCK),
            variant("scattered_axes", &[0, 2], &[3, 4, 2, 19]),
            variant("planes", &[2, 3], &[2, 8, 7, 7]),
            variant("everything", &[0, 1], &[5, 27]),
        ]);
    }
    variants
}

fn ranking() -> Vec<Variant> {
    let mut variants = Vec::new();
    let (rows, ties) = (Operand::of(ROWS), Operand::of(BLOCK).filled(Fill::Ties));
    for (name, greatest) in [("greatest", true), ("least", false)] {
        let search = |last| ArgReduce { axis: 1, greatest, last };
        let top = |axis, count| TopK { axis, count, greatest };
        variants.extend(Variant::new(name, search(false), [rows.clone()]).with_special_values(0));
        variants.extend(Variant::new(name, top(1, 7), [rows.clone()]).with_special_values(0));
        variants.extend([
            Variant::new(format!("{name}_first_of_ties"), search(false), [ties.clone()]),
            Variant::new(format!("{name}_last_of_ties"), search(true), [ties.clone()]),
            Variant::new(format!("{name}_first_axis"), ArgReduce { axis: 0, ..search(false) }, [rows.clone()]),
            Variant::new(format!("{name}_short_rows"), search(false), [Operand::of(&[67, 7])]).in_all_types(),
            Variant::new(format!("{name}_short_rows"), top(1, 3), [Operand::of(&[67, 7])]).in_all_types(),
            Variant::new(format!("{name}_ties"), top(1, 4), [ties.clone()]),
            Variant::new(format!("{name}_whole_axis"), top(0, 7), [rows.clone()]),
        ]);
    }
    variants
}

fn totals() -> Vec<Variant> {
    let mut variants = Vec::new();
    for (name, product, fill) in [("sum", false, Fill::Modest), ("product", true, Fill::Factors)] {
        let variant = |suffix: &str, exclusive, reverse, shape| {
            let op = Cumulative { axis: 1, product, exclusive, reverse };
            Variant::new(format!("{name}{suffix}"), op, [Operand::of(shape).filled(fill)])
        };
        variants.extend(variant("", false, false, ROWS).with_special_values(0));
        variants.extend([
            variant("_exclusive", true, false, ROWS),
            variant("_reverse", false, true, ROWS),
            variant("_exclusive_reverse_inner_axis", true, true, BLOCK),
        ]);
    }
    variants
}

fn normalization() -> Vec<Variant> {
    let mut variants = Vec::new();
    for log in [false, true] {
        let variant = |name, axis, shape| Variant::new(name, Softmax { axis, log }, [Operand::of(shape)]);
        variants.extend(variant("rows", 1, ROWS).with_special_values(0));
        variants.extend([variant("aligned", 2, &[2, 3, 128]), variant("inner_axis", 1, BLOCK)]);
        let masked = Operand::of(ROWS).planting(&[f64::NEG_INFINITY]);
        variants.push(Variant::new("masked", Softmax { axis: 1, log }, [masked]).in_types(Types::Floats));
    }
    for rms in [false, true] {
        let variant = |name, axis: usize, epsilon, shape: &[usize], parameters| {
            let parameters = std::iter::repeat_n(Operand::of(&shape[axis..]), parameters);
            Variant::new(name, LayerNorm { axis, epsilon, rms }, [Operand::of(shape)].into_iter().chain(parameters))
        };
        variants.extend(variant("rows", 1, 1e-5, ROWS, 2).with_special_values(0));
        variants.extend([
            variant("aligned", 2, 1e-5, &[2, 5, 136], 2),
            variant("two_axes_no_bias", 1, 1e-6, BLOCK, 1),
            variant("large_epsilon_no_scale", 2, 0.5, BLOCK, 0),
        ]);
    }
    let variant = |name, groups, epsilon, shape: &[usize]| {
        let parameter = Operand::of(&shape[1..2]).filled(Fill::Within(-1.0, 1.0));
        Variant::new(name, GroupNorm { groups, epsilon }, [Operand::of(shape), parameter.clone(), parameter])
    };
    let [plain, nan, ..] = variant("groups", 3, 1e-5, &[1, 9, 5, 7]).with_special_values(0);
    variants.extend([
        plain,
        nan,
        variant("instances", 4, 1e-5, &[2, 4, 19]),
        variant("large_epsilon", 2, 0.5, &[3, 10]),
    ]);
    variants
}
