//! Operators that only move elements.

use abreast_graph::ValueId;
use abreast_graph::ops::{Pad, PadMode, Slice};
use abreast_hal::Result;

use super::Lowering;
use crate::ir::{Kind, Port, list};

impl Lowering<'_> {
    pub(super) fn transpose(&mut self, x: Port, perm: &[usize]) -> Port {
        let old = self.net.shape(x);
        let shape: Vec<usize> = perm.iter().map(|&axis| old[axis]).collect();
        // Meteor Lake's compiler fails on some transposes that move a first axis of one element.
        if old[0] == 1 && perm[0] != 0 {
            let others: Vec<usize> = perm.iter().filter_map(|axis| axis.checked_sub(1)).collect();
            let x = self.net.reshape(x, &old[1..]);
            let moved = if others.is_sorted() { x } else { self.transpose(x, &others) };
            return self.net.reshape(moved, &shape);
        }
        let order = self.net.integers(perm);
        self.net.add(Kind("Transpose", 1), "", &[x, order], &shape)
    }

    pub(super) fn expand(&mut self, x: Port, shape: &[usize]) -> Port {
        let mut old = self.net.shape(x);
        old.splice(..0, vec![1; shape.len() - old.len()]);
        let x = self.net.reshape(x, &old);
        if old == shape {
            return x;
        }
        let target = self.net.integers(shape);
        self.net.add(Kind("Broadcast", 3), r#"mode="numpy""#, &[x, target], shape)
    }

    pub(super) fn slice(&mut self, mut x: Port, slice: &Slice) -> Port {
        let mut forward = Slice::whole(&slice.shape);
        for (axis, (&start, &step)) in slice.starts.iter().zip(&slice.steps).enumerate() {
            // The NPU's slices run only forward, and stride only through whole steps of up to four axes.
            let can_stride = slice.shape.len() <= 4 && self.net.shape(x)[axis].is_multiple_of(step.unsigned_abs());
            match slice.shape[axis] {
                1 => forward.starts[axis] = start,
                _ if step == 1 || (step > 0 && can_stride) => {
                    (forward.starts[axis], forward.steps[axis]) = (start, step)
                }
                count => {
                    x = self.pick(x, axis, (0..count).map(|index| start.wrapping_add_signed(index as isize * step)))
                }
            }
        }
        if self.net.shape(x) == slice.shape {
            return x;
        }
        let steps: Vec<usize> = forward.steps.iter().map(|step| step.unsigned_abs()).collect();
        let end = |axis: usize| forward.starts[axis] + (slice.shape[axis] - 1) * steps[axis] + 1;
        let ends: Vec<usize> = (0..steps.len()).map(end).collect();
        let inputs = [x, self.net.integers(&forward.starts), self.net.integers(&ends), self.net.integers(&steps)];
        let masks = ["begin", "end", "new_axis", "shrink_axis", "ellipsis"];
        let unset = masks.map(|mask| format!(r#"{mask}_mask="{}""#, list(&vec![0; steps.len()])));
        self.net.add(Kind("StridedSlice", 1), &unset.join(" "), &inputs, &slice.shape)
    }

    pub(super) fn concat(&mut self, parts: &[Port], axis: usize) -> Port {
        let mut shape = self.net.shape(parts[0]);
        shape[axis] = parts.iter().map(|&part| self.net.ty(part).shape[axis]).sum();
        self.net.add(Kind("Concat", 1), &format!(r#"axis="{axis}""#), parts, &shape)
    }

    pub(super) fn pad(&mut self, mut x: Port, pad: &Pad, value: ValueId) -> Result<Port> {
        for (axis, (&before, &after)) in pad.before.iter().zip(&pad.after).enumerate() {
            let mut shape = self.net.shape(x);
            let extent = shape[axis];
            if before + after == 0 {
                continue;
            }
            if pad.mode != PadMode::Constant {
                let positions = -(before as isize)..(extent + after) as isize;
                x = self.pick(x, axis, positions.filter_map(|position| pad.mode.source(position, extent)));
                continue;
            }
            // The `Pad` layer takes no computed value, and Lunar Lake's compiler fails on some that pad two axes.
            let value = self.operand(value)?;
            let [start, end] = [before, after].map(|count| {
                shape[axis] = count;
                (count > 0).then(|| self.expand(value, &shape))
            });
            x = self.concat(&[start, Some(x), end].into_iter().flatten().collect::<Vec<_>>(), axis);
        }
        Ok(x)
    }

    pub(super) fn pad_with_zeros(&mut self, x: Port, before: &[usize], after: &[usize]) -> Port {
        let old = self.net.shape(x);
        let shape: Vec<usize> = (0..old.len()).map(|axis| before[axis] + old[axis] + after[axis]).collect();
        let value = self.net.scalar(self.net.dtype(x), 0.0);
        let inputs = [x, self.net.integers(before), self.net.integers(after), value];
        self.net.add(Kind("Pad", 1), r#"pad_mode="constant""#, &inputs, &shape)
    }
}
