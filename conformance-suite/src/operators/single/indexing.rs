//! Gathers, scatters and resampling.

use abreast_graph::DataType::I32;
use abreast_graph::ops::{Combine, Gather, GatherElements, GatherNd, Resample, ScatterElements, ScatterNd};

use super::Variant;
use super::operand::{Fill, Operand};

pub(super) fn variants() -> Vec<Variant> {
    [gathers(), scatters(), resampling()].concat()
}

/// Indices that hold these values, in turn.
fn listed(shape: &[usize], values: &'static [f64]) -> Operand {
    Operand::indices(shape, 1).filled(Fill::Cycle(values))
}

fn gathers() -> Vec<Variant> {
    let (data, indices) = (|| Operand::of(&[3, 3, 7]), Operand::indices);
    // They read the first element and the last, where special values are.
    let general = [
        Variant::new("odd", Gather { axis: 1 }, [data(), listed(&[3, 5], &[0.0, -1.0, 1.0, -3.0])]),
        Variant::new("odd", GatherElements { axis: 1 }, [data(), listed(&[3, 5, 7], &[0.0, -1.0, 1.0, -3.0])]),
        Variant::new("odd", GatherNd { batch_axes: 0 }, [data(), listed(&[5, 2], &[0.0, 0.0, -1.0, 2.0, 1.0, -3.0])]),
    ];
    let others = [
        Variant::new("embedding", Gather { axis: 0 }, [Operand::of(&[11, 32]), indices(&[2, 5], 11).typed(I32)]),
        Variant::new("last_axis", Gather { axis: 2 }, [data(), indices(&[9], 7)]),
        Variant::new("scalar_index", Gather { axis: 1 }, [data(), listed(&[], &[-1.0])]),
        Variant::new("first_axis", GatherElements { axis: 0 }, [data(), indices(&[5, 2, 5], 3).typed(I32)]),
        Variant::new("last_axis", GatherElements { axis: 2 }, [data(), indices(&[3, 3, 19], 7)]),
        Variant::new("square", GatherElements { axis: 1 }, [Operand::of(&[7, 7]), indices(&[7, 7], 7)]),
        Variant::new("batched", GatherNd { batch_axes: 1 }, [Operand::of(&[3, 3, 3, 3]), indices(&[3, 5, 2], 3)]),
        Variant::new("elements", GatherNd { batch_axes: 0 }, [data(), indices(&[19, 3], 3).typed(I32)]),
    ];
    let general = general.into_iter().flat_map(|variant| variant.with_special_values(0));
    general.chain(others).map(Variant::exact).collect()
}

fn scatters() -> Vec<Variant> {
    let combines = [
        ("replace", Combine::Replace),
        ("add", Combine::Add),
        ("mul", Combine::Mul),
        ("max", Combine::Max),
        ("min", Combine::Min),
    ];
    let mut variants = Vec::new();
    for (name, combine) in combines {
        let elements = |name: String, axis, indices, fill| {
            let operands = [Operand::of(&[5, 7]).filled(fill), indices, Operand::of(&[5, 5]).filled(fill)];
            Variant::new(name, ScatterElements { axis, combine }, operands)
        };
        let slices = |name: String, indices, fill| {
            let operands = [Operand::of(&[3, 3, 7]).filled(fill), indices, Operand::of(&[5, 7]).filled(fill)];
            Variant::new(name, ScatterNd { combine }, operands)
        };
        // No element is updated twice.
        let once = [
            elements(name.into(), 1, listed(&[5, 5], &[0.0, -1.0, 3.0, -5.0, 1.0, 4.0]), Fill::Modest),
            slices(name.into(), listed(&[5, 2], &[0.0, 0.0, -1.0, 2.0, 1.0, -3.0, 0.0, 1.0, 2.0, -2.0]), Fill::Modest),
        ];
        variants.extend(once.into_iter().flat_map(|variant| variant.with_special_values(2)));
        // Small whole numbers, whose sums and products don't depend on the order.
        let colliding = format!("{name}_colliding");
        variants.push(elements(colliding.clone(), 0, Operand::indices(&[5, 5], 2).typed(I32), Fill::Ties));
        variants.push(slices(colliding, Operand::indices(&[5, 2], 1), Fill::Ties));
    }
    variants
}

fn resampling() -> Vec<Variant> {
    let variant = |name, axis, taps, indices: &[u32], weights: &[f32]| {
        let op = Resample { axis, taps, indices: indices.into(), weights: weights.into() };
        Variant::new(name, op, [Operand::of(&[1, 3, 5, 5])])
    };
    let linear = variant("linear", 2, 2, &[0, 1, 1, 2, 3, 4], &[0.25, 0.75, 0.5, 0.5, 1.5, -0.5]);
    let others = [
        variant("nearest", 3, 1, &[0, 0, 1, 2, 2, 4, 4], &[1.0; 7]).exact(),
        variant("doubled", 2, 1, &[0, 0, 1, 1, 2, 2, 3, 3, 4, 4], &[1.0; 10]).exact(),
        variant("cubic", 3, 4, &[0, 0, 1, 2, 2, 3, 4, 4], &[-0.1, 0.6, 0.6, -0.1, -0.05, 0.3, 0.85, -0.1]),
    ];
    linear.with_special_values(0).into_iter().chain(others).collect()
}
