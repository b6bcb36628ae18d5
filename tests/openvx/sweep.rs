//! Strides, pads, groups and dilations: each is right, or declined. And whole random graphs.

use abreast::graph::ops::{Conv, Pool, PoolKind, Window};
use abreast::graph::{Builder, Op, Tensor};
use abreast_conformance::{Outcome, Tolerance, check_graph};
use fastrand::Rng;
use libtest_mimic::Trial;

use crate::{Verdict, config, is_full, open, random_graphs, settings};

pub fn trials(dialect: &'static str) -> Vec<Trial> {
    let trial = |name: &str, is_conv| Trial::test(format!("openvx::sweep::{name}"), move || sweep(dialect, is_conv));
    // Most dialects have only the few standard layers.
    let least_share = if dialect == "vivante" { 0.65 } else { 0.3 };
    vec![
        trial("convolutions", true),
        trial("pools", false),
        Trial::test("openvx::sweep::graphs", move || random_graphs::sweep(&config(dialect)?, least_share)),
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
        // Vivante's driver treats a plane that is one element wide or high as a case apart.
        let [height, width] = [(); 2].map(|()| if random.u8(..5) == 0 { 1 } else { random.usize(2..14) });
        let input = noise(&[random.usize(1..3), groups * depth, height, width], &mut random)?;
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
