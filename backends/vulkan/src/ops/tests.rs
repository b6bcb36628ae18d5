//! The shaders compile, though no device with cooperative matrices may be here.

#[path = "../../tests/vulkan/radv.rs"]
mod radv;

use std::collections::HashSet;
use std::env;

use abreast_graph::DataType::{F16, F32, I8, U8};
use abreast_graph::ops::Unary;
use abreast_kernels::{Driver, Source};

use super::attention::Attention;
use super::product::{Activation, NARROW_PIXEL, Product, Rows, Windows};
use super::quantized::Quantized;
use super::{Limits, Operator};
use crate::api::{Matrices, WorkgroupShape};
use crate::device;
use crate::driver::Gpu;
use crate::spirv::{self, Interface};

pub(super) fn limits(subgroup_size: usize, subgroup_shape: [usize; 3], shared_bytes: usize) -> Limits {
    let workgroup_shapes = [64, 128, 256].map(|threads| WorkgroupShape { threads, granularity: [32, 32, 16] }).into();
    Limits {
        matrices: Some(Matrices {
            subgroup_size,
            subgroup_shape,
            integer_shape: Some([subgroup_shape[0], 16, 32]),
            workgroup_shapes,
            workgroup_max_side: 256,
            has_subgroup_barriers: true,
            spare_registers: 128,
        }),
        compute_units: 128,
        max_group_size: 1024,
        max_groups: [65535; 3],
        shared_bytes,
        buffer_range: 1 << 31,
    }
}

/// Each with the number of its tensors.
fn problems() -> Vec<(Box<dyn Operator>, usize)> {
    let rows = Rows { start: 0, row: 768, batch: 0 };
    let large = Product {
        batch: 1,
        extents: [4096, 768, 768],
        a: rows,
        b: rows,
        result: rows,
        bias: Some(0),
        residual: Some(0),
        activation: Activation::of(Some(Unary::Gelu)).unwrap(),
        is_gated: false,
        windows: None,
        quantized: None,
    };
    let ones = [1; 2];
    let windows =
        Windows { channels: 768, taps: ones, input: ones, output: ones, strides: ones, dilations: ones, pads: ones };
    let ragged = Product { extents: [49, 77, 768], windows: Some(windows), bias: None, residual: None, ..large };
    let narrow = Product { windows: Some(Windows { channels: NARROW_PIXEL, ..windows }), ..ragged };
    let codes = Quantized { is_unsigned: true, is_rounded: true, float: F16, residual: I8, result: U8 };
    let floats = |float| Quantized { is_unsigned: false, is_rounded: false, float, residual: float, result: float };
    let quantized =
        |quantized, windows| Product { quantized: Some((quantized, 0)), windows, extents: [64, 64, 64], ..large };
    let plain = Attention {
        batch: 1,
        heads: 1,
        heads_a_group: 1,
        queries: 128,
        keys: 128,
        features: [64; 2],
        tensors: [[0; 4]; 4],
        mask: None,
        range_strides: None,
        scale: 1.0,
        soft_cap: None,
        zero_nan_rows: false,
    };
    let masked = Attention { features: [128, 40], mask: Some(([8; 4], 1)), ..plain };
    let ranged = Attention { range_strides: Some([0, 1]), soft_cap: Some(30.0), ..plain };
    vec![
        (Box::new(ranged), 5),
        (Box::new(large), 5),
        (Box::new(Product { is_gated: true, residual: None, ..large }), 4),
        (Box::new(ragged), 3),
        (Box::new(narrow), 3),
        (Box::new(quantized(codes, narrow.windows)), 8),
        (Box::new(quantized(floats(F16), None)), 8),
        (Box::new(quantized(floats(F32), None)), 8),
        (Box::new(plain), 4),
        (Box::new(masked), 5),
        (Box::new(Attention { features: [128; 2], ..plain }), 4),
    ]
}

#[test]
fn each_shader_compiles_for_each_problem_and_takes_its_parameters() {
    let limits = limits(32, [16; 3], 48 << 10);
    for (number, (problem, tensors)) in problems().into_iter().enumerate() {
        assert!(problem.parameters([0; 2]).len() * 4 <= 128, "problem {number}");
        let mut seen = HashSet::new();
        let sources =
            problem.candidates(&limits).into_iter().map(|method| problem.program(method, &limits).unwrap().source());
        for Source { name, text } in sources.filter(|source| seen.insert(source.name.clone())) {
            let module = spirv::compile(&text, &["KEEPS_NAN", "ROUNDS_HALF"], spirv::WITH_MATRICES)
                .unwrap_or_else(|error| panic!("problem {number}, {name}: {error}"));
            let interface = Interface::of(&module).unwrap();
            assert_eq!(interface.bindings.len(), tensors, "problem {number}, {name}");
            assert!(interface.uses_subgroups && interface.group_size[0] > 1);
        }
    }
}

#[test]
fn a_small_device_has_a_method_for_each_problem() {
    for limits in [limits(64, [16; 3], 32 << 10), limits(16, [8, 16, 16], 32 << 10)] {
        for (number, (problem, _)) in problems().into_iter().enumerate() {
            let usual = problem.usual_methods(&limits);
            assert!(
                !usual.is_empty() && usual.iter().all(|&method| problem.program(method, &limits).is_some()),
                "problem {number}"
            );
        }
    }
}

#[test]
#[ignore = "needs Mesa's driver for AMD's GPUs"]
fn amd_compiler_spills_no_registers() {
    if env::var_os("RADV_FORCE_FAMILY").is_none() {
        let this_test = ["--ignored", "--nocapture", "amd_compiler_spills_no_registers"];
        // RDNA 3, the first generation that has cooperative matrices.
        return radv::assert_nothing_spills("navi31", &this_test);
    }
    let adapter = device::list(None).unwrap().remove(0);
    let target = device::target(&adapter);
    let gpu = Gpu::new(adapter, target);
    assert!(gpu.limits.matrices.is_some(), "the driver has no cooperative matrices");
    for (number, (problem, _)) in problems().into_iter().enumerate() {
        let mut methods = problem.usual_methods(&gpu.limits);
        if env::var_os("ABREAST_TEST_FULL").is_some() {
            methods.extend(problem.candidates(&gpu.limits));
        }
        for method in methods {
            radv::announce(&format!("problem {number}, {}", problem.tiling(method, &gpu.limits).unwrap()));
            gpu.compile_program(&problem.program(method, &gpu.limits).unwrap().source()).unwrap();
        }
    }
    radv::keep(gpu);
}
