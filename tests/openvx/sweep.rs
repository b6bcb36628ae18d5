//! Strides, pads, groups and dilations: each is right, or declined.

use abreast::graph::ops::{Binary, Concat, Conv, Pool, PoolKind, Reduction, Softmax, Transpose, Unary, Window};
use abreast::graph::{Builder, Op, Tensor, ValueId};
use abreast::hal::Support;
use abreast_conformance::{Outcome, Tolerance, check_graph};
use fastrand::Rng;
use libtest_mimic::Trial;

use crate::{Verdict, is_full, open, settings};

pub fn trials(dialect: &'static str) -> Vec<Trial> {
    let trial = |name: &str, is_conv| Trial::test(format!("openvx::sweep::{name}"), move || sweep(dialect, is_conv));
    vec![
        trial("convolutions", true),
        trial("pools", false),
        Trial::test("openvx::sweep::graphs", move || graphs(dialect)),
    ]
}

pub fn noise(shape: &[usize], random: &mut Rng) -> abreast::graph::Result<Tensor> {
    Tensor::new(shape, (0..shape.iter().product()).map(|_| 2.0 * random.f32() - 1.0).collect())
}

fn random_window(dilates: bool, random: &mut Rng) -> Window {
    let is_symmetric = random.u8(..4) > 0;
    let mut pair = |values: &[usize]| Vec::from([(); 2].map(|()| values[random.usize(..values.len())]));
    let pads_before = pair(&[0, 0, 1, 2]);
    Window {
        kernel: pair(&[1, 2, 3, 3, 5]),
        strides: pair(&[1, 1, 2, 2, 3, 4]),
        dilations: pair(if dilates { &[1, 1, 2, 3] } else { &[1] }),
        pads_after: if is_symmetric { pads_before.clone() } else { pair(&[0, 1, 2]) },
        pads_before,
    }
}

fn sweep(dialect: &str, is_conv: bool) -> Verdict {
    let (device, rounds) = (open(&settings(dialect))?, if is_full() { 3000 } else { 300 });
    let (mut right, mut declined, mut wrong) = (0, 0, String::new());
    for seed in 0..rounds {
        let (mut random, mut builder) = (Rng::with_seed(seed), Builder::new());
        let (groups, depth, filters) =
            [(1, 3, 2), (1, 1, 4), (1, 2, 1), (4, 1, 4), (2, 1, 4), (2, 2, 2)][random.usize(..6)];
        let input =
            noise(&[random.usize(1..3), groups * depth, random.usize(3..14), random.usize(3..14)], &mut random)?;
        let (window, mut operands) = (random_window(is_conv, &mut random), vec![builder.input(input.ty().clone())?]);
        let op: Op = if is_conv {
            operands.push(builder.constant(noise(&[&[filters, depth], &window.kernel[..]].concat(), &mut random)?));
            operands.extend(Some(builder.constant(noise(&[filters], &mut random)?)).filter(|_| random.bool()));
            Conv { window, groups }.into()
        } else {
            let kind = if random.bool() { PoolKind::Max } else { PoolKind::Average { count_padding: random.bool() } };
            Pool { kind, window, ceil: random.u8(..4) == 0 }.into()
        };
        // Some windows are larger than their inputs.
        let Ok(result) = builder.add(op.clone(), &operands) else { continue };
        match check_graph(
            &device,
            &builder.finish(&[result])?,
            std::slice::from_ref(&input),
            Tolerance::each(1e-4, 1e-5),
        ) {
            Outcome::Passed(_) => right += 1,
            Outcome::Unsupported(_) => declined += 1,
            Outcome::Failed(difference) => wrong += &format!("\n{op:?} of {}: {difference}", input.ty()),
        }
    }
    println!("{right} right and {declined} declined");
    // The standard layers take only about one in twenty.
    assert!(right >= rounds / 40 && declined > 0, "the sweep no longer tries both answers");
    if wrong.is_empty() { Ok(()) } else { Err(wrong.into()) }
}

/// One more node on a tensor of four axes, which keeps four.
fn random_node(b: &mut Builder, values: &[ValueId], random: &mut Rng) -> abreast::graph::Result<ValueId> {
    let x = values[random.usize(values.len().saturating_sub(3)..values.len())];
    let (shape, axis) = (b.shape(x), random.usize(..4));
    let twin = values.iter().copied().find(|&other| b.shape(other) == shape).unwrap_or(x);
    let mut order = [0, 1, 2, 3];
    random.shuffle(&mut order);
    let padded = Window { pads_before: vec![1, 1], pads_after: vec![1, 1], ..Window::new(&[3, 3]) };
    match random.u8(..11) {
        0 => b.add([Unary::Relu, Unary::Tanh, Unary::LeakyRelu { alpha: 0.1 }, Unary::Neg][axis], &[x]),
        1 => b.add([Binary::Add, Binary::Sub, Binary::Mul][axis % 3], &[x, twin]),
        2 => {
            let by_channel = b.constant(noise(&[shape[1], 1, 1], random)?);
            b.add([Binary::Add, Binary::Mul][axis % 2], &[x, by_channel])
        }
        3 => b.add(Transpose { perm: order.into() }, &[x]),
        4 => b.reshape(x, &order.map(|axis| shape[axis])),
        5 if twin == x && random.u8(..4) > 0 => {
            let negated = b.add(Unary::Neg, &[x])?;
            b.add(Concat { axis }, &[x, negated])
        }
        5 => b.add(Concat { axis }, &[x, twin]),
        6 => b.add(Softmax { axis, log: false }, &[x]),
        7 => b.add(
            Pool {
                kind: [PoolKind::Max, PoolKind::Average { count_padding: axis == 1 }][axis % 2],
                window: padded,
                ceil: false,
            },
            &[x],
        ),
        8 => b.reduce(Reduction::Mean, x, &[axis]),
        9 => {
            let weights = b.constant(noise(&[1, 1, shape[3], 3], random)?);
            b.matmul(x, weights, false, false)
        }
        _ => {
            let window = if random.bool() { padded } else { Window::new(&[1, 1]) };
            let weights = b.constant(noise(&[&[3, shape[1]], &window.kernel[..]].concat(), random)?);
            b.add(Conv { window, groups: 1 }, &[x, weights])
        }
    }
}

/// Drivers rewrite a graph as they verify it, so nodes that are right alone may not be together.
fn graphs(dialect: &str) -> Verdict {
    let (device, mut wrong) = (open(&settings(dialect))?, String::new());
    for seed in 0..if is_full() { 3000 } else { 150 } {
        let (mut random, mut builder) = (Rng::with_seed(seed), Builder::new());
        let input =
            noise(&[random.usize(1..3), random.usize(1..5), random.usize(1..6), random.usize(2..6)], &mut random)?;
        let mut values = vec![builder.input(input.ty().clone())?];
        for _ in 0..random.usize(3..12) {
            values.push(random_node(&mut builder, &values, &mut random)?);
        }
        let whole = builder.finish(&[values[values.len() - 1], values[random.usize(1..values.len())]])?;
        let taken: Vec<_> =
            (0..whole.nodes().len()).filter(|&node| device.supports(&whole, node) == Support::Yes).collect();
        let graph = whole.subgraph(&taken)?.graph;
        let inputs = graph
            .inputs()
            .iter()
            .map(|&input| noise(&graph.ty(input).shape, &mut random))
            .collect::<Result<Vec<_>, _>>()?;
        if let Outcome::Failed(difference) = check_graph(&device, &graph, &inputs, Tolerance::each(1e-3, 1e-4)) {
            wrong += &format!("\nseed {seed}: {difference}\n{graph}");
        }
    }
    if wrong.is_empty() { Ok(()) } else { Err(wrong.into()) }
}
