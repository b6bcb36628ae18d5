//! Subnormal weights count wherever they could be seen.

use abreast_cpu::CpuBackend;
use abreast_graph::ops::{Binary, Conv, Unary, Window};
use abreast_graph::{Builder, Element, Tensor, ValueId};
use abreast_hal::backend::Settings;
use abreast_hal::{Device, Result};

const SUBNORMAL: f32 = 1e-40;

/// The result of `build` on a row of two equal elements.
fn run<T: Element>(one: T, build: impl FnOnce(&mut Builder, ValueId) -> Result<ValueId>) -> Result<Vec<T>> {
    let (mut b, ones) = (Builder::new(), Tensor::new([1, 2], vec![one; 2])?);
    let x = b.input(ones.ty().clone())?;
    let y = build(&mut b, x)?;
    let device = Device::list(&CpuBackend::default(), &Settings::default())?.remove(0);
    Ok(device.evaluate(&b.finish(&[y])?, &[ones])?[0].as_slice()?.to_vec())
}

fn dense_layer(weights: [f32; 4], bias: [f32; 2]) -> Result<Vec<f32>> {
    run(1.0, |b, x| {
        let (weights, bias) =
            (b.constant(Tensor::new([2, 2], weights.into())?), b.constant(Tensor::vector(bias.into())));
        let product = b.matmul(x, weights, false, false)?;
        Ok(b.add(Binary::Add, &[product, bias])?)
    })
}

/// A product whose second column is subnormal, between two other steps.
fn second_column(
    input: f32,
    before: impl FnOnce(&mut Builder, ValueId) -> abreast_graph::Result<ValueId>,
    after: impl FnOnce(&mut Builder, ValueId) -> abreast_graph::Result<ValueId>,
) -> Result<f32> {
    let results = run(input, |b, x| {
        let (x, weights) = (before(b, x)?, b.constant(Tensor::new([2, 2], vec![1e-3, SUBNORMAL, 1e-3, 0.0])?));
        let product = b.matmul(x, weights, false, false)?;
        Ok(after(b, product)?)
    })?;
    Ok(results[1])
}

#[test]
fn a_subnormal_weight_counts_when_anything_magnifies_it() -> Result<()> {
    let same = |_: &mut Builder, x| Ok(x);
    let cases = [
        (second_column(1e38, same, same)?, 1e38 * SUBNORMAL),
        (second_column(1.0, |b, x| b.scaled(x, 1e38), same)?, 1e38 * SUBNORMAL),
        (second_column(87.0, |b, x| b.add(Unary::Exp, &[x]), same)?, 87f32.exp() * SUBNORMAL),
        (second_column(1.0, same, |b, y| b.scaled(y, 1e38))?, 1e38 * SUBNORMAL),
        (second_column(1.0, same, |b, y| b.add(Unary::Log, &[y]))?, SUBNORMAL.ln()),
    ];
    for (actual, expected) in cases {
        assert!((actual / expected - 1.0).abs() < 1e-4, "{actual} is not {expected}");
    }
    Ok(())
}

#[test]
fn a_dead_channel_that_nothing_magnifies_is_flushed() -> Result<()> {
    assert_eq!(dense_layer([1.0, SUBNORMAL, 2.0, SUBNORMAL], [4.0, SUBNORMAL])?, [7.0, 0.0]);
    Ok(())
}

#[test]
fn a_layer_that_is_tiny_throughout_keeps_its_values() -> Result<()> {
    let normal = f32::MIN_POSITIVE;
    let sums = dense_layer([normal, SUBNORMAL, 0.0, SUBNORMAL], [0.0, SUBNORMAL])?;
    assert_eq!(sums, [normal, 3.0 * SUBNORMAL]);
    Ok(())
}

#[test]
fn constants_outside_a_product_keep_their_values() -> Result<()> {
    let scaled = run(1.0f32, |b, x| {
        let factors = b.constant(Tensor::vector(vec![2.0, SUBNORMAL]));
        Ok(b.add(Binary::Mul, &[x, factors])?)
    })?;
    assert_eq!(scaled, [2.0, SUBNORMAL]);
    Ok(())
}

/// A small integer has the bits of a subnormal float, and a large one those of an ordinary float.
#[test]
fn integer_weights_keep_their_values() -> Result<()> {
    let sums = run(1i32, |b, x| {
        let image = b.reshape(x, &[1, 2, 1])?;
        let filters = b.constant(Tensor::new([2, 2, 1], vec![1 << 30, 0, 3, 4])?);
        Ok(b.add(Conv { window: Window::new(&[1]), groups: 1 }, &[image, filters])?)
    })?;
    assert_eq!(sums, [1 << 30, 7]);
    Ok(())
}
