//! Operators that move elements by their position.

use abreast_graph::ops::{Concat, Expand, Pad, PadMode, Reshape, Slice, Transpose};

use super::Variant;
use super::operand::Operand;

pub(super) fn variants() -> Vec<Variant> {
    let x = Operand::of;
    let transpose = |name, perm: &[usize], shape| Variant::new(name, Transpose { perm: perm.into() }, [x(shape)]);
    let expand = |name, shape: &[usize], from| Variant::new(name, Expand { shape: shape.into() }, [x(from)]);
    let slice = |name, starts: [usize; 3], steps: [isize; 3], shape: [usize; 3]| {
        Variant::new(name, Slice { starts: starts.into(), steps: steps.into(), shape: shape.into() }, [x(&[3, 9, 23])])
    };
    let concat =
        |name, axis, shapes: &[&'static [usize]]| Variant::new(name, Concat { axis }, shapes.iter().copied().map(x));
    let general = [
        Variant::new("odd", Reshape { shape: vec![7, 15] }, [x(&[3, 5, 7])]),
        transpose("odd", &[2, 0, 1], &[3, 5, 7]),
        expand("odd", &[3, 3, 5, 7], &[3, 1, 7]),
        slice("odd", [0, 4, 4], [1; 3], [3, 5, 19]),
        concat("odd", 1, &[&[3, 3, 5], &[3, 1, 5], &[3, 5, 5]]),
        pad("constant", PadMode::Constant, [1, 2], [0, 4]),
    ];
    let mut variants: Vec<Variant> = general.into_iter().flat_map(|variant| variant.with_special_values(0)).collect();
    variants.extend([
        Variant::new("flatten", Reshape { shape: vec![2, 96] }, [x(&[2, 8, 3, 4])]),
        transpose("tiles", &[2, 0, 3, 1], &[2, 35, 3, 33]).in_all_types(),
        transpose("matrix", &[1, 0], &[37, 19]),
        transpose("heads", &[0, 2, 1, 3], &[2, 5, 3, 16]),
        expand("last_axis", &[5, 19], &[5, 1]),
        expand("scalar", &[3, 7], &[]),
        slice("strided", [1, 1, 2], [1, 3, 2], [2, 3, 11]),
        slice("reversed", [2, 8, 22], [-1, -3, -1], [3, 3, 23]),
        concat("equal_parts", 1, &[&[2, 8, 4, 4], &[2, 8, 4, 4]]),
        concat("first_axis", 0, &[&[2, 19], &[3, 19]]),
        concat("last_axis", 2, &[&[3, 3, 16], &[3, 3, 1], &[3, 3, 6]]),
    ]);
    for (name, mode) in [("reflect", PadMode::Reflect), ("edge", PadMode::Edge), ("wrap", PadMode::Wrap)] {
        variants.push(pad(name, mode, [1, 2], [3, 4]).in_all_types());
        variants.push(pad(&format!("{name}_wider_than_the_tensor"), mode, [0, 9], [6, 15]));
    }
    variants.into_iter().map(Variant::exact).collect()
}

/// Pads the last two axes of an image.
fn pad(name: &str, mode: PadMode, before: [usize; 2], after: [usize; 2]) -> Variant {
    let op = Pad { mode, before: [[0, 0], before].concat(), after: [[0, 0], after].concat() };
    Variant::new(name, op, [Operand::of(&[1, 3, 4, 7]), Operand::of(&[])])
}
