//! What the standard rewrites make of spelled-out graphs, and that the results stay the same.

mod decoders;
mod quantized;

use std::sync::Arc;

use abreast_graph::ops::{
    Attention, Binary, Conv, Dequantize, GroupNorm, LayerNorm, Reduction, Softmax, Unary, Window,
};
use abreast_graph::rewrite::{self, Rewrite, Site};
use abreast_graph::{
    Builder, DataType, Extent, Family, Graph, Op, Origin, Result, Source, Tensor, TensorType, ValueId,
};

fn noise(ty: &TensorType) -> Tensor {
    let mut random = fastrand::Rng::with_seed(ty.elements() as u64);
    Tensor::from_wide(ty.clone(), &(0..ty.elements()).map(|_| 4.0 * random.f64() - 1.0).collect::<Vec<_>>()).unwrap()
}

fn input(b: &mut Builder, shape: &[usize]) -> Result<ValueId> {
    b.input(TensorType::new(DataType::F32, shape))
}

fn weights(b: &mut Builder, shape: &[usize]) -> ValueId {
    b.constant(noise(&TensorType::new(DataType::F32, shape)))
}

fn named(b: &mut Builder, name: &str) {
    let source = Source { name: name.into(), op_type: String::new() };
    b.set_origin(Origin { sources: [Arc::new(source)].into(), pin: None });
}

fn built(build: impl FnOnce(&mut Builder) -> Result<Vec<ValueId>>) -> Graph {
    let mut builder = Builder::new();
    let outputs = build(&mut builder).unwrap();
    builder.finish(&outputs).unwrap()
}

fn assert_agree(graph: &Graph, other: &Graph, tolerance: f64) {
    let inputs: Vec<_> = graph.inputs().iter().map(|&input| noise(graph.ty(input))).collect();
    for (expected, actual) in graph.evaluate(&inputs).unwrap().iter().zip(other.evaluate(&inputs).unwrap()) {
        assert_eq!(expected.ty(), actual.ty());
        let pairs = expected.to_wide::<f64>().unwrap().into_iter().zip(actual.to_wide::<f64>().unwrap());
        pairs.for_each(|(e, a)| assert!((a - e).abs() <= tolerance * (1.0 + e.abs()), "{a} is not {e} in\n{other}"));
    }
}

/// The simplified graph, once it is seen to give the same results.
fn simplified(graph: &Graph) -> Graph {
    let simple = rewrite::simplify(graph.clone(), &rewrite::standard()).unwrap();
    assert_agree(graph, &simple, 1e-5);
    simple
}

fn operators(graph: &Graph) -> Vec<&str> {
    graph.nodes().iter().map(|node| node.op.name()).filter(|&name| name != "Reshape").collect()
}

fn conv_and_batch_norm(b: &mut Builder) -> Result<[ValueId; 2]> {
    let operands = [input(b, &[1, 3, 5, 4])?, weights(b, &[4, 3, 2, 2])];
    named(b, "conv");
    let conv = b.add(Conv { window: Window::new(&[2, 2]), groups: 1 }, &operands)?;
    named(b, "bn");
    let factor = weights(b, &[1, 4, 1, 1]);
    let scaled = b.add(Binary::Mul, &[conv, factor])?;
    Ok([conv, b.add(Binary::Add, &[factor, scaled])?])
}

#[test]
fn batch_norm_folds_into_conv_and_both_keep_their_names() {
    let simple = simplified(&built(|b| Ok(vec![conv_and_batch_norm(b)?[1]])));
    assert_eq!(operators(&simple), ["Conv"]);
    assert_eq!(simple[0].origin.sources.iter().map(|source| &source.name[..]).collect::<Vec<_>>(), ["conv", "bn"]);
}

#[test]
fn nothing_folds_into_a_result_that_escapes_or_across_a_pin() {
    assert_eq!(operators(&simplified(&built(|b| conv_and_batch_norm(b).map(Vec::from)))), ["Conv", "Mul", "Add"]);
    let mut pinned = built(|b| Ok(vec![conv_and_batch_norm(b)?[1]]));
    pinned.pin(|node| (node.name() == "bn").then_some(0));
    assert_eq!(operators(&simplified(&pinned)), ["Conv", "Mul", "Add"]);
}

#[test]
fn normalised_groups_keep_the_shape_of_their_image() {
    let normalized_rank = |result: [usize; 4]| {
        let graph = built(|b| {
            let image = input(b, &[2, 6, 4, 3])?;
            let operands = [b.reshape(image, &[2, 3, 24])?, weights(b, &[3]), weights(b, &[3])];
            let normal = b.add(GroupNorm { groups: 3, epsilon: 1e-5 }, &operands)?;
            Ok(vec![b.reshape(normal, &result)?])
        });
        let simple = simplified(&graph);
        let norm = simple.nodes().iter().find(|node| matches!(node.op, Op::GroupNorm(_))).unwrap();
        simple.rank(norm.output)
    };
    assert_eq!(normalized_rank([2, 6, 4, 3]), 4);
    for misfit in [[2, 4, 6, 3], [1, 12, 4, 3]] {
        assert_eq!(normalized_rank(misfit), 3);
    }
}

#[test]
fn a_scale_for_each_column_folds_into_a_product_through_views() {
    let operators_with = |scale_shape: &[usize], factor: f64| {
        let graph = built(|b| {
            let (x, matrix, bias) = (input(b, &[6, 32])?, weights(b, &[32, 24]), weights(b, &[24]));
            let product = b.matmul(x, matrix, false, false)?;
            let sum = b.add(Binary::Add, &[bias, product])?;
            let tokens = b.reshape(sum, &[2, 3, 24])?;
            let (columns, scale) = (b.transpose(tokens, &[0, 2, 1])?, weights(b, scale_shape));
            let scale = b.scaled(scale, factor)?;
            let scaled = b.add(Binary::Mul, &[scale, columns])?;
            Ok(vec![b.add(Binary::Add, &[scaled, scale])?])
        });
        let simple = rewrite::simplify(graph.clone(), &rewrite::standard()).unwrap();
        assert_agree(&graph, &simple, 1e-4);
        operators(&simple).join(" ")
    };
    assert_eq!(operators_with(&[24, 1], 1.0), "MatMul Add Transpose");
    // The first varies along the rows, and the second would leave weights that `f16` can't hold.
    assert_eq!(operators_with(&[3], 1.0), "MatMul Add Transpose Mul Add");
    assert_eq!(operators_with(&[24, 1], 1e-6), "MatMul Add Transpose Mul Add");
}

#[test]
fn a_constant_along_the_width_is_not_a_bias() {
    let graph = built(|b| {
        let operands = [input(b, &[1, 3, 4, 4])?, weights(b, &[4, 3, 1, 1])];
        let operands = [b.add(Conv { window: Window::new(&[1, 1]), groups: 1 }, &operands)?, weights(b, &[4])];
        Ok(vec![b.add(Binary::Add, &operands)?])
    });
    assert_eq!(operators(&simplified(&graph)), ["Conv", "Add"]);
}

#[test]
fn folded_weights_keep_their_id_from_shape_to_shape() {
    let constant = abreast_graph::Constant::from(noise(&TensorType::new(DataType::F32, [16, 16])));
    let id = |factor| {
        let mut b = Builder::new();
        let weights = b.constant(constant.clone());
        let folded = b.scaled(weights, factor).unwrap();
        b.as_constant(folded).unwrap().id()
    };
    assert!(id(2.0) == id(2.0) && id(2.0) != id(3.0));
}

#[test]
fn composites_are_recognised_in_their_parts() {
    let norm = |rms| Op::from(LayerNorm { axis: 2, epsilon: 1e-3, rms });
    let row: &[usize] = &[8];
    let heads: &[usize] = &[2, 5, 3, 8];
    let cases: [(Op, &[&[usize]]); 8] = [
        (Unary::Gelu.into(), &[row]),
        (Unary::GeluTanh.into(), &[row]),
        (Unary::Silu.into(), &[row]),
        (Unary::HardSwish.into(), &[row]),
        (norm(false), &[&[2, 3, 8], row, row]),
        (norm(true), &[&[2, 3, 8], row]),
        (Attention { scale: 0.3, zero_nan_rows: false }.into(), &[heads, heads, heads]),
        (Attention { scale: 0.3, zero_nan_rows: true }.into(), &[heads, heads, heads, &[2, 1, 1, 5]]),
    ];
    for (op, shapes) in cases {
        let whole = built(|b| {
            let operands = shapes.iter().map(|shape| input(b, shape)).collect::<Result<Vec<_>>>()?;
            Ok(vec![b.add(op.clone(), &operands)?])
        });
        let parts = whole.decompose(|_| true).unwrap();
        assert!(parts.nodes().len() > 1);
        assert_agree(&whole, &parts, 1e-5);
        let simple = simplified(&parts);
        assert_eq!(simple.nodes().iter().map(|node| &node.op).collect::<Vec<_>>(), [&op]);
    }
}

#[test]
fn a_near_miss_of_gelu_stays_as_it_is() {
    for (divisor, addend, factor) in [(1.414, 1.0, 0.5), (2f64.sqrt(), 1.001, 0.5), (2f64.sqrt(), 1.0, 0.499)] {
        let graph = built(|b| {
            let x = input(b, &[8])?;
            let inner = b.with_scalar(Binary::Div, x, divisor)?;
            let curve = b.add(Unary::Erf, &[inner])?;
            let gate = b.with_scalar(Binary::Add, curve, addend)?;
            let product = b.add(Binary::Mul, &[x, gate])?;
            Ok(vec![b.scaled(product, factor)?])
        });
        assert!(operators(&simplified(&graph)).contains(&"Erf"));
    }
}

#[test]
fn attention_needs_a_private_softmax_over_the_keys() {
    for (axis, escapes, fused) in [(2, false, true), (1, false, false), (2, true, false)] {
        let graph = built(|b| {
            let (q, k, v) = (input(b, &[2, 4, 3])?, input(b, &[2, 3, 4])?, input(b, &[2, 4, 6])?);
            let scores = b.matmul(q, k, false, false)?;
            let weights = b.add(Softmax { axis, log: false }, &[scores])?;
            Ok([b.matmul(weights, v, false, false)?].into_iter().chain(escapes.then_some(weights)).collect())
        });
        assert_eq!(operators(&simplified(&graph)).contains(&"Attention"), fused);
    }
}

/// Attention on scores of this shape. Each mask is added in the shape that comes with it.
fn masked_attention(scores: &[usize], masks: &[(&[usize], &[usize])]) -> Graph {
    built(|b| {
        let [leading @ .., queries, keys] = scores else { unreachable!() };
        let mut matrices = |rows: usize, columns: usize| input(b, &[leading, &[rows, columns]].concat());
        let (q, k, v) = (matrices(*queries, 3)?, matrices(3, *keys)?, matrices(*keys, 6)?);
        let product = b.matmul(q, k, false, false)?;
        let mut logits = b.scaled(product, 0.25)?;
        for (sum, mask) in masks {
            let addends = [b.reshape(logits, sum)?, input(b, mask)?];
            logits = b.add(Binary::Add, &addends)?;
        }
        let logits = b.reshape(logits, scores)?;
        let weights = b.add(Softmax { axis: scores.len() - 1, log: false }, &[logits])?;
        Ok(vec![b.matmul(weights, v, false, false)?])
    })
}

fn is_one_attention(graph: &Graph) -> bool {
    let simple = simplified(graph);
    operators(&simple).contains(&"Attention") && !operators(&simple).contains(&"Softmax")
}

#[test]
fn attention_takes_several_masks_and_those_added_in_a_finer_shape() {
    let scores: &[usize] = &[6, 2, 4, 5];
    let bias_and_padding = masked_attention(scores, &[(scores, &[2, 4, 5]), (scores, &[6, 1, 1, 5])]);
    let merged_heads = masked_attention(&[6, 4, 5], &[(&[2, 3, 4, 5], &[2, 1, 4, 5])]);
    let shifted_windows = masked_attention(scores, &[(scores, &[2, 4, 5]), (&[2, 3, 2, 4, 5], &[3, 1, 4, 5])]);
    let windows_of_one_image = masked_attention(scores, &[(&[1, 6, 2, 4, 5], &[6, 1, 4, 5]), (scores, &[2, 4, 5])]);
    for graph in [bias_and_padding, merged_heads, shifted_windows, windows_of_one_image] {
        assert!(is_one_attention(&graph), "{graph}");
    }
}

#[test]
fn attention_is_right_however_its_masks_are_shaped() {
    let sums: [&[usize]; 7] =
        [&[6, 2, 4, 5], &[2, 3, 2, 4, 5], &[2, 3, 2, 4, 5], &[3, 2, 2, 4, 5], &[12, 4, 5], &[6, 2, 5, 4], &[240]];
    let (mut random, mut fused) = (fastrand::Rng::with_seed(3), 0);
    for _ in 0..300 {
        let sums: Vec<_> = (0..random.usize(1..=4)).map(|_| sums[random.usize(..sums.len())]).collect();
        let mut repeating = |sum: &&[usize]| -> Vec<usize> {
            sum[random.usize(..2)..].iter().map(|&extent| if random.bool() { extent } else { 1 }).collect()
        };
        let shapes: Vec<_> = sums.iter().map(&mut repeating).collect();
        let masks: Vec<_> = sums.iter().copied().zip(shapes.iter().map(Vec::as_slice)).collect();
        fused += usize::from(is_one_attention(&masked_attention(&[6, 2, 4, 5], &masks)));
    }
    assert!((30..270).contains(&fused), "{fused}");
}

#[test]
fn twins_are_computed_once_but_stay_distinct_outputs() {
    let graph = built(|b| {
        let x = input(b, &[4])?;
        Ok(vec![b.add(Unary::Exp, &[x])?, b.add(Unary::Exp, &[x])?, b.add(Unary::Elu { alpha: 2.0 }, &[x])?, x])
    });
    assert_eq!(operators(&simplified(&graph)), ["Exp", "Elu"]);
}

#[test]
fn a_slice_of_a_concatenation_is_its_part_only_if_it_takes_all_of_that() {
    for (start, length, expected) in
        [(2, 3, &["Exp"][..]), (2, 2, &["Concat", "Slice", "Exp"]), (1, 3, &["Concat", "Slice", "Exp"])]
    {
        let graph = built(|b| {
            let parts = [input(b, &[4, 2])?, input(b, &[4, 3])?];
            let whole = b.concat(&parts, 1)?;
            let slice = b.narrow(whole, 1, start, length)?;
            Ok(vec![b.add(Unary::Exp, &[slice])?])
        });
        assert_eq!(operators(&simplified(&graph)), expected);
    }
}

#[test]
fn an_application_can_add_a_rewrite() {
    let cancel_negations =
        |site: &mut Site| Ok(site.unary(site.root().output, Unary::Neg).and_then(|x| site.unary(x, Unary::Neg)));
    let graph = built(|b| {
        let x = input(b, &[4])?;
        [Unary::Exp, Unary::Neg, Unary::Neg].into_iter().try_fold(x, |x, op| b.add(op, &[x])).map(|y| vec![y])
    });
    let rewrites: [Arc<dyn Rewrite>; 1] = [Arc::new(cancel_negations)];
    assert_eq!(operators(&rewrite::simplify(graph, &rewrites).unwrap()), ["Exp"]);
}

#[test]
fn half_precision_keeps_masks_finite_and_sums_of_squares_wide() {
    let graph = built(|b| {
        let (x, w) = (input(b, &[3, 16])?, weights(b, &[16, 16]));
        let product = b.matmul(x, w, false, false)?;
        let large = b.scaled(product, 100.0)?;
        let square = b.add(Binary::Mul, &[large, large])?;
        let zeros = b.scaled(product, 0.0)?;
        let masked = b.with_scalar(Binary::Add, zeros, f32::MIN.into())?;
        Ok(vec![b.reduce(Reduction::Sum, square, &[1])?, b.add(Softmax { axis: 1, log: false }, &[masked])?])
    });
    let half = rewrite::to_half_precision(&graph).unwrap();
    let product = half.nodes().iter().find(|node| matches!(node.op, Op::MatMul(_))).unwrap();
    assert_eq!(half.ty(product.output).dtype, DataType::F16);
    assert_agree(&graph, &half, 2e-3);
}

#[test]
fn half_precision_leaves_sums_of_quantised_codes_wide() {
    for outputs in [2, 64] {
        let mut b = Builder::new();
        let codes = b.input(TensorType::new(DataType::U8, [1, 16])).unwrap();
        let weights = b.constant(Tensor::new([16, outputs], vec![127i8; 16 * outputs]).unwrap());
        let [x, w] = [codes, weights].map(|codes| b.cast(codes, DataType::F32).unwrap());
        let total = b.matmul(x, w, false, false).unwrap();
        let half = rewrite::to_half_precision(&b.finish(&[total]).unwrap()).unwrap();
        let totals = half.evaluate(&[Tensor::new([1, 16], vec![255u8; 16]).unwrap()]).unwrap();
        assert_eq!(totals[0].as_slice::<f32>().unwrap(), vec![16.0 * 255.0 * 127.0; outputs]);
    }
}

#[test]
fn a_comparison_that_every_position_passes_is_decided() {
    for (least, expected) in [(0.0, &["Expand"][..]), (1.0, &["Slice", "GreaterOrEqual"])] {
        let build = || {
            Ok::<_, ()>(built(|b| {
                let positions = b.iota(Extent::symbol(5), 0, 2)?;
                Ok(vec![b.with_scalar(Binary::GreaterOrEqual, positions, least)?])
            }))
        };
        assert_eq!(operators(&simplified(&Graph::traced(&Family::default(), build).unwrap())), expected);
    }
}

#[test]
fn a_real_bin_has_the_phase_that_pytorch_gives_it() {
    use std::f64::consts::PI;

    use abreast_graph::ops::{Dft, Where};
    let phases = |transforms: bool, values: Vec<f32>| {
        let graph = built(|b| {
            let mut bins = input(b, &[4, 2])?;
            if transforms {
                bins = b.add(Dft { length: 4, inverse: false, one_sided: false }, &[bins])?;
            }
            let (x, y) = (b.select(bins, 1, 0)?, b.select(bins, 1, 1)?);
            let slope = b.add(Binary::Div, &[y, x])?;
            let angle = b.add(Unary::Atan, &[slope])?;
            let is_above = b.with_scalar(Binary::Greater, y, 0.0)?;
            let operands = [is_above, b.with_scalar(Binary::Add, angle, PI)?, b.with_scalar(Binary::Sub, angle, PI)?];
            let operands = [b.with_scalar(Binary::Less, x, 0.0)?, b.add(Where, &operands)?, angle];
            Ok(vec![b.add(Where, &operands)?])
        });
        let simple = rewrite::simplify(graph, &rewrite::standard()).unwrap();
        simple.evaluate(&[Tensor::new([4, 2], values).unwrap()]).unwrap()[0].as_slice::<f32>().unwrap().to_vec()
    };
    let impulse = vec![-1.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0];
    assert_eq!(phases(true, impulse.clone()), [PI as f32; 4]);
    assert_eq!(phases(true, vec![0.0; 8]), [0.0; 4]);
    // Anywhere else, the operators mean what they say.
    assert_eq!(phases(false, impulse)[0], -PI as f32);
}
