//! Sources that between them use every part of this crate's own kernels.

use std::collections::HashSet;

use abreast_kernels::{Method, Program, Source};

use crate::api::Limits;
use crate::ops::Operator;
use crate::ops::activation::Activation;
use crate::ops::attention::{Attention, Mask};
use crate::ops::depthwise::Depthwise;
use crate::ops::layer_norm::LayerNorm;
use crate::ops::product::{Image, Product, Strides};
use crate::ops::unfold::Unfold;
use crate::program::Float;

/// Specialisations of this crate's kernels in which every macro takes every value that it has
/// on small and large problems. All the combinations would take minutes to compile.
pub fn sample_sources(architecture: u32) -> Vec<Source> {
    let limits =
        Limits { architecture, multiprocessors: 132, shared_bytes_per_multiprocessor: 228 << 10, libraries: true };
    let mut seen = HashSet::new();
    [Float::F16, Float::F32]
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
    let rows = Strides { row: 1024, batch: 0 };
    let large = Product {
        float,
        batch: 1,
        m: 8192,
        n: 1024,
        k: 1024,
        a: rows,
        b: rows,
        output: rows,
        image: None,
        bias: Some(0),
        residual: true,
        activation: Activation { function: "gelu", constants: [0.0; 2] },
        b_is_constant: true,
        vector_output: true,
    };
    let image = Image { channels: 1024, ..Image::POINTWISE };
    let small = Product { m: 64, image: Some(image), bias: None, residual: false, vector_output: false, ..large };
    let plain = Attention {
        float,
        batch: 1,
        heads: 1,
        key_heads: 1,
        queries: 256,
        keys: 256,
        depth: 32,
        value_depth: 32,
        strides: [[0; 3]; 4],
        mask: None,
        scale: 1.0,
        zero_nan_rows: false,
    };
    let masked = Attention { depth: 80, mask: Some(Mask { strides: [0; 4], is_vectors: true }), ..plain };
    let norm = |width| LayerNorm {
        float,
        rows: 1,
        width,
        residual: true,
        scale: true,
        bias: true,
        epsilon: 0.0,
        subtracts_mean: true,
        weights_are_constant: true,
    };
    let image = Image { channels: 3, taps: [7, 7], ..Image::POINTWISE };
    let depthwise = Depthwise { product: large, image: Image { taps: [3, 3], ..image } };
    let unfold = Unfold { source: Float::F32, float, images: 1, image, strides: [0; 4] };

    let operators: [&dyn Operator; 8] = [&small, &large, &plain, &masked, &depthwise, &norm(256), &norm(4096), &unfold];
    let programs = |operator: &dyn Operator| {
        let methods: Vec<Method> = [operator.candidates(limits), operator.usual_methods(limits)].concat();
        methods.into_iter().map(|method| operator.program(method, limits).unwrap()).collect::<Vec<_>>()
    };
    operators.into_iter().flat_map(programs).collect()
}
