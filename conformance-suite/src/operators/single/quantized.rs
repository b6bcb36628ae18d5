//! Quantising, dequantising, and products of quantised operands.
//!
//! Where the result is integers, which must match exactly, the scales are powers of two.

use abreast_graph::DataType::{self, F8E4M3, F32, I4, I8, I32, U8};
use abreast_graph::ops::{
    Blocks, Conv, ConvInteger, Dequantize, DequantizeMatMul, Packing, Quantize, QuantizedConv, QuantizedMatMul, Scheme,
    Window,
};

use super::layers::{dilated, uneven, window};
use super::operand::{Fill, Operand};
use super::{Types, Variant};

const BLOCKS: Option<Blocks> = Some(Blocks { axis: 1, size: 4 });

pub(super) fn variants() -> Vec<Variant> {
    [quantizers(), dequantizers(), products(), products_with_packed_weights(), convolutions()].concat()
}

fn codes(shape: &[usize]) -> Operand {
    Operand::of(shape).filled(Fill::WholeRange)
}

fn powers_of_two(shape: &[usize], powers: &'static [f64]) -> Operand {
    Operand::of(shape).filled(Fill::Cycle(powers))
}

fn quantizers() -> Vec<Variant> {
    let variant = |name, op: Quantize, parameters: &[usize], scales, has_zero: bool| {
        let zero = has_zero.then(|| Operand::of(parameters).typed(op.to));
        Variant::new(name, op, [Operand::of(&[5, 7]), powers_of_two(parameters, scales)].into_iter().chain(zero))
            .exact()
    };
    // The least of these scales takes some codes out of their range.
    let scales = &[1.0 / 128.0, 0.125, 0.5];
    let to_floats = |saturate| Quantize { saturate, ..Quantize::new(F8E4M3) };
    let [plain, nan, infinities, _] = variant("by_tensor", Quantize::new(U8), &[], scales, true).with_special_values(0);
    vec![
        plain,
        nan,
        infinities,
        variant("by_channel", Quantize::new(I8), &[5, 1], scales, true),
        variant("by_block", Quantize { blocks: BLOCKS, ..Quantize::new(I4) }, &[5, 2], &[0.125, 0.5, 0.25], false),
        variant("to_floats", to_floats(true), &[], &[1.0 / 512.0], false).in_types(Types::Only(F32)),
        variant("to_floats_unsaturated", to_floats(false), &[], &[1.0 / 512.0], false).in_types(Types::Only(F32)),
    ]
}

fn dequantizers() -> Vec<Variant> {
    let variant = |name, scheme, stored: &[usize], parameters: &[usize]| {
        let scale = Operand::of(parameters).typed(F32).filled(Fill::Within(0.01, 0.1));
        let codes = Operand::of(stored).filled(Fill::Within(-1000.0, 1000.0));
        Variant::new(name, Dequantize { scheme }, [codes, scale, Operand::of(parameters)])
    };
    let packed = |name, bits, bytes| {
        let scheme = Scheme { blocks: BLOCKS, packing: Some(Packing { bits, length: 7 }) };
        variant(name, scheme, &[5, bytes], &[5, 2]).in_types(Types::Only(U8))
    };
    vec![
        variant("by_tensor", Scheme::default(), &[5, 7], &[]).in_all_types(),
        variant("by_channel", Scheme::default(), &[5, 7], &[5, 1]).in_types(Types::Only(I8)),
        variant("by_block", Scheme { blocks: BLOCKS, packing: None }, &[5, 7], &[5, 2]),
        packed("packed_in_4_bits", 4, 4),
        packed("packed_in_2_bits", 2, 2),
    ]
}

fn products() -> Vec<Variant> {
    let operands = |weights: DataType, left: &[usize], right: &[usize]| {
        let scale = |shape| powers_of_two(shape, &[1.0 / 32.0, 1.0 / 64.0]).typed(F32);
        let (a, b) = (codes(&[7, 19]), codes(&[19, 5]).typed(weights));
        vec![a, scale(left), codes(left), b, scale(right), codes(right).typed(weights)]
    };
    let requantized = vec![powers_of_two(&[], &[1.0]).typed(F32), Operand::of(&[]).typed(I8)];
    vec![
        Variant::new("by_column", QuantizedMatMul, operands(I8, &[1, 1], &[1, 5])).in_all_types(),
        Variant::new("by_row", QuantizedMatMul, operands(U8, &[7, 1], &[1, 1])),
        Variant::new("requantized", QuantizedMatMul, [operands(I8, &[1, 1], &[1, 5]), requantized].concat())
            .in_all_types(),
    ]
}

fn products_with_packed_weights() -> Vec<Variant> {
    let variant = |name, bits: usize, rows: &[usize], zero: &[usize]| {
        let (blocks, length) = (Some(Blocks { axis: 1, size: 16 }), 27);
        let op = DequantizeMatMul {
            scheme: Scheme { blocks, packing: Some(Packing { bits, length }) },
            allows_8_bit_activations: false,
        };
        let levels = f64::from(1 << bits);
        let operands = [
            Operand::of(&[rows, &[length]].concat()),
            codes(&[7, 4 * bits]).typed(U8),
            Operand::of(&[7, 2]).filled(Fill::Within(0.2 / levels, 0.6 / levels)),
            Operand::of(zero).typed(U8).filled(Fill::Within(0.0, levels - 1.0)),
        ];
        Variant::new(name, op, operands)
    };
    let [plain, nan, ..] = variant("4_bits", 4, &[1, 5], &[7, 2]).with_special_values(0);
    vec![plain, nan, variant("2_bits_one_zero", 2, &[3], &[]), variant("8_bits_vector", 8, &[], &[7, 2])]
}

fn convolutions() -> Vec<Variant> {
    let both = |name, x: &[usize], filters: usize, window: Window, groups: usize, zeros: usize| {
        let weights = codes(&[&[filters, x[1] / groups], &window.kernel[..]].concat()).typed(I8);
        let (x, x_zero, weights_zero) = (codes(x), codes(&[]), Operand::of(&[zeros]).typed(I8));
        let conv = Conv { window, groups };
        let integer = [x.clone(), weights.clone(), x_zero.clone(), weights_zero.clone()];
        let scale = |shape: &[usize]| powers_of_two(shape, &[1.0 / 32.0, 1.0 / 64.0]).typed(F32);
        let mut quantized = vec![x, scale(&[]), x_zero, weights, scale(&[zeros]), weights_zero];
        quantized.extend([powers_of_two(&[], &[1.0]).typed(F32), Operand::of(&[]).typed(I8)]);
        quantized.extend((zeros > 1).then(|| Operand::of(&[filters]).typed(I32).filled(Fill::Within(-9e3, 9e3))));
        [
            Variant::new(name, ConvInteger { conv: conv.clone() }, integer),
            Variant::new(name, QuantizedConv { conv }, quantized),
        ]
    };
    let variants = [
        both("odd", &[1, 3, 7, 9], 5, window(&[3, 3], 1, 1), 1, 5).map(Variant::in_all_types),
        both("depthwise", &[2, 6, 7, 5], 6, window(&[3, 3], 2, 1), 6, 6),
        both("dilated", &[1, 3, 9, 8], 5, dilated(), 1, 1),
        both("uneven", &[1, 3, 7, 9], 5, uneven(), 1, 1),
    ];
    variants.concat()
}
