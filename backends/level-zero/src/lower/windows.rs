//! Convolutions and pools.

use abreast_graph::ops::{Binary, Conv, ConvTranspose, Pool, PoolKind, Window};
use abreast_hal::Result;

use super::{Lowering, unsupported};
use crate::ir::{Kind, Port, list};

fn placement(window: &Window) -> String {
    let [strides, before, after] = [&window.strides, &window.pads_before, &window.pads_after].map(|each| list(each));
    format!(r#"strides="{strides}" pads_begin="{before}" pads_end="{after}" auto_pad="explicit""#)
}

/// The window with the padding that its last position reaches into, which `ceil` may make more than was asked.
pub(super) fn covering(window: &Window, input: &[usize], output: &[usize]) -> Window {
    let reach = |axis: usize| (output[axis + 2] - 1) * window.strides[axis] + window.span(axis);
    let overhang = |axis: usize| reach(axis).saturating_sub(window.pads_before[axis] + input[axis + 2]);
    Window { pads_after: (0..window.kernel.len()).map(overhang).collect(), ..window.clone() }
}

impl Lowering<'_> {
    pub(super) fn conv(&mut self, operands: &[Port], conv: &Conv, shape: &[usize]) -> Result<Port> {
        let layer = if conv.groups == 1 { "Convolution" } else { "GroupConvolution" };
        self.convolve(layer, "", operands, &conv.window, conv.groups, shape)
    }

    pub(super) fn conv_transpose(&mut self, operands: &[Port], conv: &ConvTranspose, shape: &[usize]) -> Result<Port> {
        let layer = if conv.groups == 1 { "ConvolutionBackpropData" } else { "GroupConvolutionBackpropData" };
        let padding = format!(r#" output_padding="{}""#, list(&conv.output_padding));
        self.convolve(layer, &padding, operands, &conv.window, conv.groups, shape)
    }

    fn convolve(
        &mut self,
        layer: &'static str,
        more_attributes: &str,
        operands: &[Port],
        window: &Window,
        groups: usize,
        shape: &[usize],
    ) -> Result<Port> {
        let mut weights = operands[1];
        if groups > 1 {
            let stored = self.net.shape(weights);
            weights = self.net.reshape(weights, &[&[groups, stored[0] / groups], &stored[1..]].concat());
        }
        let attributes = format!(r#"{} dilations="{}"{more_attributes}"#, placement(window), list(&window.dilations));
        let result = self.net.add(Kind(layer, 1), &attributes, &[operands[0], weights], shape);
        let Some(&bias) = operands.get(2) else { return Ok(result) };
        let mut by_channel = vec![1; shape.len()];
        by_channel[1] = shape[1];
        let bias = self.net.reshape(bias, &by_channel);
        self.binary(Binary::Add, result, bias)
    }

    pub(super) fn pool(&mut self, mut x: Port, pool: &Pool, shape: &[usize]) -> Result<Port> {
        let mut window = covering(&pool.window, &self.net.shape(x), shape);
        let overhangs = window.pads_after.iter().zip(&pool.window.pads_after).any(|(reached, given)| reached > given);
        let (layer, exclusion) = match pool.kind {
            PoolKind::Max => ("MaxPool", ""),
            PoolKind::Average { count_padding: false } => ("AvgPool", r#"exclude-pad="true""#),
            // The padding counts and what lies beyond it doesn't, so the padding becomes part of the input.
            PoolKind::Average { count_padding: true } if overhangs => {
                let [before, after] =
                    [&window.pads_before, &pool.window.pads_after].map(|pads| [&[0, 0], &pads[..]].concat());
                x = self.pad_with_zeros(x, &before, &after);
                window.pads_before.fill(0);
                window = covering(&window, &self.net.shape(x), shape);
                ("AvgPool", r#"exclude-pad="true""#)
            }
            PoolKind::Average { count_padding: true } | PoolKind::Sum => ("AvgPool", r#"exclude-pad="false""#),
            _ => return Err(unsupported("this kind of pool")),
        };
        let attributes =
            format!(r#"{} kernel="{}" rounding_type="floor" {exclusion}"#, placement(&window), list(&window.kernel));
        let pooled = self.net.add(Kind(layer, 1), &attributes, &[x], shape);
        match pool.kind {
            PoolKind::Sum => self.with_number(Binary::Mul, pooled, window.kernel.iter().product::<usize>() as f64),
            _ => Ok(pooled),
        }
    }
}
