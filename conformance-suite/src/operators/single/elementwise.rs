//! Functions of one, two and three operands, casts, and random numbers.

use abreast_graph::DataType::{
    self, Bool, F4E2M1, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F16, F32, F64, I2, I4, I8, I32, I64, U2, U4,
};
use abreast_graph::ops::{Binary, Cast, Distribution, Random, Unary, Where};

use super::operand::{EDGES, Fill, Operand};
use super::{TYPES, Types, Variant};

/// No vector's width divides its last extent, or its size.
const ODD: &[usize] = &[3, 67];

/// An image that whole vectors cover.
const ALIGNED: &[usize] = &[2, 8, 4, 16];

/// The types that only store quantised values.
const NARROW: [DataType; 9] = [I4, U4, I2, U2, F8E4M3, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F4E2M1];

pub(super) fn variants() -> Vec<Variant> {
    [unary(), binary(), choice(), casts(), random()].concat()
}

fn unary() -> Vec<Variant> {
    use Unary::*;
    let anywhere = [
        Abs, Neg, Sign, Ceil, Floor, Round, Reciprocal, Exp, Erf, Sin, Cos, Atan, Sinh, Cosh, Tanh, Asinh, Sigmoid,
        Relu, Softplus, Gelu, GeluTanh, Silu, HardSwish, Not, IsNan,
    ];
    let shaped = [
        HardSigmoid { alpha: 0.3, beta: 0.4 },
        LeakyRelu { alpha: 0.1 },
        Elu { alpha: 1.5 },
        Clip { min: -1.0, max: 2.5 },
    ];
    let domains: [(&[Unary], Fill); 5] = [
        (&anywhere, Fill::Within(-6.0, 6.0)),
        (&shaped, Fill::Within(-6.0, 6.0)),
        (&[Sqrt, Log], Fill::Within(0.01, 8.0)),
        (&[Acosh], Fill::Within(1.0, 8.0)),
        (&[Tan, Asin, Acos, Atanh], Fill::Within(-0.95, 0.95)),
    ];
    let mut variants = Vec::new();
    for (functions, domain) in domains {
        for &function in functions {
            variants.extend([
                Variant::new("odd", function, [Operand::of(ODD).filled(domain)]).in_all_types(),
                Variant::new("edges", function, [Operand::of(ODD).filled(Fill::Edges(1)).planting(&[f64::NAN])])
                    .in_all_types(),
                Variant::new("aligned", function, [Operand::of(ALIGNED).filled(domain)]),
            ]);
        }
    }
    let attributes = [
        ("usual", HardSigmoid { alpha: 0.2, beta: 0.5 }),
        ("steep", LeakyRelu { alpha: 1.5 }),
        ("usual", Elu { alpha: 1.0 }),
        ("relu6", Clip { min: 0.0, max: 6.0 }),
        ("only_min", Clip { min: 0.5, max: f32::INFINITY }),
        ("only_max", Clip { min: f32::NEG_INFINITY, max: -0.5 }),
        ("crossed", Clip { min: 2.0, max: 1.0 }),
    ];
    let x = Operand::of(ODD).filled(Fill::Within(-8.0, 8.0));
    variants.extend(attributes.map(|(name, function)| Variant::new(name, function, [x.clone()])));
    variants
}

fn binary() -> Vec<Variant> {
    use Binary::*;
    let domains: [(&[Binary], [Fill; 2]); 5] = [
        (&[Add, Sub, Mul, Max, Min, And, Or, Xor], [Fill::Modest; 2]),
        (&[Div, Mod, Rem], [Fill::Within(-20.0, 20.0), Fill::Within(1.0, 5.0)]),
        (&[Pow], [Fill::Within(0.25, 4.0), Fill::Within(-2.0, 3.0)]),
        (&[ShiftLeft, ShiftRight], [Fill::WholeRange, Fill::Within(0.0, 7.0)]),
        (&[Equal, Less, LessOrEqual, Greater, GreaterOrEqual], [Fill::Ties; 2]),
    ];
    let shapes: [(&str, [&[usize]; 2], Types); 6] = [
        ("odd", [ODD, ODD], Types::All),
        ("broadcast_both", [&[3, 1, 19], &[5, 1]], Types::All),
        ("broadcast_row", [ODD, &ODD[1..]], Types::Main),
        ("broadcast_channels", [ALIGNED, &[8, 1, 1]], Types::Main),
        ("scalar_first", [&[], ODD], Types::Main),
        ("scalar_second", [ODD, &[]], Types::Main),
    ];
    let mut variants = Vec::new();
    for (functions, fills) in domains {
        for &function in functions {
            for (name, shapes, types) in shapes {
                let operands = [0, 1].map(|side| Operand::of(shapes[side]).filled(fills[side]));
                variants.push(Variant::new(name, function, operands).in_types(types));
            }
            if matches!(function, Div | Mod | Rem) {
                let divisors = Operand::of(ODD).filled(Fill::Cycle(&[3.0, -3.0, 7.5, -1.25, -2.0]));
                variants.push(Variant::new("signs", function, [Operand::of(ODD), divisors]).in_all_types());
            }
            let pairs = [EDGES, 1].map(|repeats| Operand::of(&[EDGES, EDGES]).filled(Fill::Edges(repeats)));
            variants.push(Variant::new("edges", function, pairs).in_all_types());
        }
    }
    variants
}

fn choice() -> Vec<Variant> {
    let variant = |name, [condition, a, b]: [&[usize]; 3], fill| {
        let operands = [Operand::of(condition).typed(Bool), Operand::of(a).filled(fill), Operand::of(b)];
        Variant::new(name, Where, operands).exact()
    };
    vec![
        variant("odd", [ODD; 3], Fill::Modest).in_all_types(),
        variant("edges", [ODD; 3], Fill::Edges(1)).in_all_types(),
        variant("broadcast_all", [&[3, 1, 7], &[3, 5, 1], &[5, 1]], Fill::Modest).in_all_types(),
        variant("scalar_branch", [ODD, &[], ODD], Fill::Modest),
    ]
}

fn casts() -> Vec<Variant> {
    /// Values that round in each float type, and that overflow each type in turn.
    const LIMITS: Fill = {
        let (nan, inf) = (f64::NAN, f64::INFINITY);
        Fill::Cycle(&[nan, inf, -inf, -0.0, 0.1, -0.7, 2.5, -129.0, 257.0, 500.0, 2049.0, -7e4, 3e9, -3e9, 1e19, 2e19])
    };
    let mut variants = Vec::new();
    for to in TYPES.into_iter().chain(NARROW) {
        // Every type becomes each of the common ones, and `f32` becomes every type.
        let sources = match to {
            F32 => [&TYPES[..], &NARROW].concat(),
            F16 | I8 | I32 | I64 | Bool => TYPES.to_vec(),
            _ => vec![F32, I32],
        };
        for from in sources.into_iter().filter(|&from| from != to) {
            let cast = |suffix: &str, saturate, fill| {
                let variant =
                    Variant::new(format!("to_{to}{suffix}"), Cast { to, saturate }, [Operand::of(ODD).filled(fill)]);
                variant.in_types(Types::Only(from)).exact()
            };
            let (least, greatest) = to.finite_range();
            variants.push(cast("", false, Fill::Within(least.max(-6.0), greatest.min(6.0))));
            variants.push(cast("_edges", false, if from.is_float() { LIMITS } else { Fill::Edges(1) }));
            if from == F32 && to.is_float() && to != F64 {
                variants.push(cast("_saturating", true, LIMITS));
            }
        }
    }
    variants
}

fn random() -> Vec<Variant> {
    let variant = |(name, distribution)| {
        let seed = Operand::of(&[]).filled(Fill::WholeRange);
        Variant::new(name, Random { distribution, shape: ODD.into() }, [seed])
    };
    [("uniform", Distribution::Uniform), ("normal", Distribution::Normal)].map(variant).into()
}
