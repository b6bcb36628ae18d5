//! Giving a tensor another shape where it is, as a KV cache needs when it is full.

use abreast_graph::{DeviceValue, Tensor, TensorType, Value};
use abreast_hal::Command;

use super::{Located, Pools, Runtime};
use crate::Result;
use crate::error::on;

impl Runtime {
    /// A tensor of type `ty`, with the elements of `old` at the indices that both have, and zeros at the others.
    /// The two have the same rank and element type.
    pub fn resized(&self, old: &Value, ty: TensorType) -> Result<Value> {
        let holder = Located::of(old).and_then(|old| {
            let buffer = old.first_buffer().filter(|buffer| !self.devices.is_lost(buffer.device()))?;
            Some((old, self.devices.index_of(buffer.device())?, buffer))
        });
        let Some((located, device, source)) = holder else {
            let old =
                Located::of(old).map_or_else(|| Ok(old.tensor()?), |old| old.download_unreported(&self.devices))?;
            let mut new = Tensor::zeros(ty.clone())?;
            let (bytes, (length, starts)) = (new.make_mut()?, common_runs(old.ty(), &ty));
            starts
                .into_iter()
                .for_each(|(from, to)| bytes[to..][..length].copy_from_slice(&old.bytes()[from..][..length]));
            return Ok(new.into());
        };
        // No pool outlives this call, so the buffer is freed when it is outgrown in its turn.
        let target = Pools::default().take(&self.devices, device, false, ty.bytes())?;
        self.lanes.with(0, |lane| {
            let (queue, (length, starts)) = (lane.queue(&self.devices, device, false)?, common_runs(located.ty(), &ty));
            let run = || {
                let mut commands = vec![Command::Fill { to: target.clone(), byte: 0 }];
                for (from, to) in starts {
                    commands.push(Command::Copy { from: source.view(from, length)?, to: target.view(to, length)? });
                }
                queue.record(commands)?.run()
            };
            run().map_err(on(source.device()))
        })?;
        Ok(Located::from_buffer(ty, target, located.producer.clone()).into())
    }
}

/// The runs of bytes that two tensors have in common: their length, and where each starts in the old one and in the new.
fn common_runs(old: &TensorType, new: &TensorType) -> (usize, Vec<(usize, usize)>) {
    let Some(last) = (0..old.rank()).rfind(|&axis| old.shape[axis] != new.shape[axis]) else {
        return (old.bytes(), vec![(0, 0)]);
    };
    let stride = |ty: &TensorType, axis: usize| ty.shape[axis + 1..].iter().product::<usize>() * ty.dtype.size();
    let common = |axis: usize| old.shape[axis].min(new.shape[axis]);
    let length = common(last) * stride(old, last);
    let mut starts = Vec::from_iter((length > 0).then_some((0, 0)));
    for axis in 0..last {
        let along =
            |(from, to)| (0..common(axis)).map(move |at| (from + at * stride(old, axis), to + at * stride(new, axis)));
        starts = starts.into_iter().flat_map(along).collect();
    }
    (length, starts)
}
