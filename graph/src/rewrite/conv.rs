//! Folding padding into a convolution's window.

use super::Site;
use crate::error::Result;
use crate::graph::ValueId;
use crate::ops::{Op, PadMode, QuantizedOperands};

/// Zeros around the spatial axes, ahead of a convolution. Among codes, zero is the zero point.
pub(super) fn fold_padding(site: &mut Site) -> Result<Option<ValueId>> {
    let Some(node) = site.producer(site.root().inputs[0]) else { return Ok(None) };
    let Op::Pad(pad) = &node.op else { return Ok(None) };
    let (mut op, mut operands) = (site.root().op.clone(), site.root().inputs.clone());
    let (window, zero) = match &mut op {
        Op::Conv(conv) => (&mut conv.window, Some(0.0)),
        Op::QuantizedConv(op) => (&mut op.conv.window, site.number(QuantizedOperands::of(&operands)?.x_zero)),
        _ => return Ok(None),
    };
    let zeros = pad.mode == PadMode::Constant && zero.is_some() && site.number(node.inputs[1]) == zero;
    let small = node.symbolic.is_none() && pad.before.iter().chain(&pad.after).all(|&amount| amount < 1 << 16);
    if !zeros || !small || pad.before[..2] != [0, 0] || pad.after[..2] != [0, 0] {
        return Ok(None);
    }
    for axis in 0..window.kernel.len() {
        window.pads_before[axis] += pad.before[axis + 2];
        window.pads_after[axis] += pad.after[axis + 2];
    }
    operands[0] = node.inputs[0];
    site.add(op, &operands).map(Some)
}
