//! Sources that between them use every part of this crate's own kernels.

use std::collections::HashSet;

use abreast_graph::DataType::{F8E4M3, F8E5M2, I8, U8};
use abreast_kernels::{Codes, Method, Program, Source};

use super::{plain_attention, plain_product};
use crate::api::Limits;
use crate::ops::Operator;
use crate::ops::activation::Activation;
use crate::ops::attention::{Attention, Mask, deepest_head};
use crate::ops::codes::are_possible;
use crate::ops::decode::{Decode, NewToken, Rotary};
use crate::ops::depthwise::Depthwise;
use crate::ops::layer_norm::LayerNorm;
use crate::ops::linear::{Format, Linear};
use crate::ops::product::first_layer::FirstLayer;
use crate::ops::product::quantized::Quantized;
use crate::ops::product::{Image, Planes, Product};
use crate::ops::recurrent::Recurrent;
use crate::ops::unfold::Unfold;
use crate::program::Float;

/// Specialisations of this crate's kernels in which every macro takes every value that it has
/// on small and large problems. All the combinations would take minutes to compile.
pub fn sample_sources(limits: Limits) -> Vec<Source> {
    let limits = Limits { libraries: true, ..limits };
    let mut seen = HashSet::new();
    [Float::F16, Float::Bf16, Float::F32]
        .into_iter()
        .flat_map(|float| programs(float, &limits).into_iter().map(move |program| (float.bytes(), program)))
        .map(|(float, program)| (float, program.source(), program))
        .filter(|(float, source, program)| {
            let settings = program.macros().iter().map(|&definition| (*float, source.name.clone(), definition));
            settings.filter(|setting| seen.insert(setting.clone())).count() > 0
        })
        .map(|(_, source, _)| source)
        .collect()
}

fn programs(float: Float, limits: &Limits) -> Vec<Program> {
    let gelu = Activation { function: "gelu", constants: [0.0; 2] };
    let large = Product { bias: Some(0), residual: true, activation: gelu, ..plain_product(float) };
    let image = Image { channels: 1024, ..Image::POINTWISE };
    let small = Product { m: 64, image: Some(image), output_run: 2, ..plain_product(float) };
    let narrow = Image { channels: 4, taps: [3, 3], ..Image::POINTWISE };
    let grouped = Product { batch: 32, n: 4, k: 36, image: Some(narrow), output_run: 4, ..small };
    let (volume, gated_unit) =
        (Product { planes: Some(Planes::ONE), ..small }, Product { is_gated: true, residual: false, ..large });
    let [lstm, gru] = [4, 3].map(|gates| Recurrent {
        float,
        gates,
        steps: 1,
        batch: 1,
        units: 80,
        strides: [0; 8],
        has_lengths: false,
        reverse: false,
        weights_are_constant: true,
    });
    let plain = plain_attention(float);
    let codes = |dtype, scale| Some(Codes { dtype, scale, zero: 0 });
    let masked = Attention {
        depth: 80,
        output_codes: codes(I8, 0.5),
        mask: Some(Mask { strides: [0; 4], is_vectors: true }),
        ..plain
    };
    let ranged = Attention { range_strides: Some([0; 2]), sink_stride: Some(1), soft_cap: Some(30.0), ..plain };
    let wide = Attention { depth: deepest_head(float), ..ranged };
    let token = NewToken { strides: [[0; 2]; 2], position_stride: 0, rotary: Some(Rotary::default()) };
    let decodes = [Decode { attention: wide, new_token: Some(token) }, Decode { attention: masked, new_token: None }];
    let gated = Linear {
        float: Float::F16,
        rows: 1,
        columns: 1024,
        depth: 1024,
        format: Format { bits: 4, block: 32, zero: Some(8.0) },
        x_stride: 0,
        code_stride: 0,
        scale_stride: 0,
        output_stride: 0,
        epsilon: Some(0.0),
        is_gated: true,
        activation: large.activation,
        bias: false,
        residual: false,
        vector_output: true,
        weights_are_constant: true,
    };
    let prompt = Linear { rows: 512, epsilon: None, ..gated };
    let batched = Linear { rows: 16, format: Format { bits: 8, block: 64, zero: None }, epsilon: None, ..gated };
    let one_row = Product { m: 1, ..large };
    let norm = |width| LayerNorm {
        float,
        rows: 1,
        width,
        residual: true,
        scale: true,
        bias: true,
        output: true,
        quantized: codes(U8, 0.5).filter(|_| width > 256),
        epsilon: 0.0,
        subtracts_mean: true,
        weights_are_constant: true,
    };
    let image = Image { channels: 3, taps: [7, 7], ..Image::POINTWISE };
    let depthwise = Depthwise { product: large, image: Image { taps: [3, 3], ..image } };
    let unfold = Unfold { source: Float::F32, float, images: 1, image, strides: [0; 4] };
    let integers = Quantized {
        types: [U8, I8],
        rounding: codes(U8, 0.5),
        residual: codes(I8, 0.5),
        output: codes(U8, 0.5),
        has_borders: true,
    };
    let plain_codes = Quantized { types: [I8; 2], rounding: None, residual: None, output: None, has_borders: false };
    let fp8 =
        Quantized { types: [F8E4M3, F8E5M2], output: codes(F8E4M3, 1.0), residual: codes(F8E4M3, 1.0), ..plain_codes };
    let mut quantized = vec![
        Product { quantized: Some(integers), image: small.image, ..large },
        Product {
            quantized: Some(plain_codes),
            image: Some(Image { channels: 64, ..Image::POINTWISE }),
            residual: true,
            ..small
        },
    ];
    quantized.extend(are_possible(F8E4M3, limits).then_some(Product { quantized: Some(fp8), ..large }));
    let first_layers = [Some(float), None].map(|source| FirstLayer {
        product: Product { quantized: Some(plain_codes), ..large },
        image,
        source,
        codes: Codes { dtype: I8, scale: 1.0, zero: 0 },
        strides: [0; 4],
    });

    let norms = [norm(256), norm(4096)];
    let mut operators: Vec<&dyn Operator> = vec![&small, &large, &plain, &masked, &ranged, &wide, &depthwise, &unfold];
    operators.extend(norms.iter().map(|norm| norm as &dyn Operator));
    if float == Float::F16 {
        operators.extend(first_layers.iter().map(|layer| layer as &dyn Operator));
        operators.extend(quantized.iter().map(|product| product as &dyn Operator));
        operators.extend([&gated as &dyn Operator, &prompt, &batched, &one_row, &grouped, &volume, &gated_unit]);
        operators.extend([&lstm as &dyn Operator, &gru].into_iter().filter(|_| limits.architecture >= 90));
        operators.extend(decodes.iter().filter(|_| limits.architecture >= 90).map(|decode| decode as &dyn Operator));
    }
    let programs = |operator: &dyn Operator| {
        let methods: Vec<Method> = [operator.candidates(limits), operator.usual_methods(limits)].concat();
        methods.into_iter().map(|method| operator.program(method, limits).unwrap()).collect::<Vec<_>>()
    };
    operators.into_iter().flat_map(programs).collect()
}
