//! An output in the very buffer of the input that it updates, as a KV cache is.

use abreast_graph::ops::{Binary, Combine, Expand, ScatterElements, ScatterNd};
use abreast_graph::{Builder, DataType, Graph, Tensor, TensorType};
use abreast_hal::{Buffer, Command, Device, Error, Executable, MemoryKind};

use super::increment::in_either_precision;
use super::{Clause, offered, require};
use crate::check::{Outcome, Verdict};

/// Heads, positions, and the width of a head.
const CACHE: [usize; 3] = [2, 50, 8];

pub(super) const CLAUSES: &[Clause] = &[
    ("aliased_outputs_update_in_place", updates_in_place),
    ("aliased_outputs_are_not_copied", skips_the_copy),
    ("a_bad_index_leaves_an_aliased_input_alone", survives_a_bad_index),
    ("only_an_aliased_input_may_overlap", refuses_other_overlaps),
];

#[derive(Clone, Copy, Debug)]
enum Write {
    /// ScatterElements of this many positions, in every head.
    Positions(usize),
    /// ScatterND of one whole head.
    Head,
}

/// `(cache, indices, update)` give the new cache, and twice that.
struct Append {
    write: Write,
    graph: Graph,
    executable: Executable,
}

impl Append {
    fn new(device: &Device, write: Write) -> Verdict<Self> {
        let graph = in_either_precision(device, |dtype| Self::graph(dtype, write))?;
        let executable = device.compile(&graph)?;
        require!(executable.aliased_input(1).is_none(), "an output that is no scatter's may be aliased");
        match executable.aliased_input(0) {
            Some(0) => Ok(Self { write, graph, executable }),
            Some(other) => Err(Outcome::Failed(format!("the cache may alias input {other}"))),
            None => Err(Outcome::Unsupported("its outputs can't alias its inputs".into())),
        }
    }

    fn graph(dtype: DataType, write: Write) -> Verdict<Graph> {
        let mut builder = Builder::new();
        let ([heads, positions, width], combine) = (CACHE, Combine::Replace);
        let cache = builder.input(TensorType::new(dtype, CACHE))?;
        let updated = match write {
            Write::Positions(count) => {
                let indices = builder.input(TensorType::new(DataType::I64, [1, count, 1]))?;
                let update = builder.input(TensorType::new(dtype, [heads, count, width]))?;
                let indices = builder.add(Expand { shape: vec![heads, count, width] }, &[indices])?;
                builder.add(ScatterElements { axis: 1, combine }, &[cache, indices, update])?
            }
            Write::Head => {
                let indices = builder.input(TensorType::new(DataType::I64, [1, 1]))?;
                let update = builder.input(TensorType::new(dtype, [1, positions, width]))?;
                builder.add(ScatterNd { combine }, &[cache, indices, update])?
            }
        };
        let doubled = builder.add(Binary::Add, &[updated, updated])?;
        Ok(builder.finish(&[updated, doubled])?)
    }

    /// Small whole numbers of an input's type, which differ from step to step.
    fn input(&self, position: usize, step: usize) -> Verdict<Tensor> {
        let ty = self.executable.inputs()[position].clone();
        let limit = match (position, self.write) {
            (1, Write::Head) => CACHE[0],
            (1, Write::Positions(_)) => CACHE[1],
            _ => 97,
        };
        let values: Vec<f64> = (0..ty.elements()).map(|index| ((3 * index + 7 * step) % limit) as f64).collect();
        Ok(Tensor::from_wide(ty, &values)?)
    }

    /// The buffers of a run that updates `cache` in place.
    fn buffers(&self, cache: &Buffer) -> Verdict<(Vec<Buffer>, Vec<Buffer>)> {
        let device = self.executable.device();
        let inputs = vec![cache.clone(), device.upload(&self.input(1, 0)?)?, device.upload(&self.input(2, 0)?)?];
        Ok((inputs, vec![cache.clone(), device.allocate(cache.len(), MemoryKind::Device)?]))
    }

    fn command(&self, inputs: &[Buffer], outputs: &[Buffer]) -> Command {
        Command::Execute { executable: self.executable.clone(), inputs: inputs.to_vec(), outputs: outputs.to_vec() }
    }
}

fn updates_in_place(device: &Device) -> Verdict<()> {
    // A cache at byte 8 is not aligned as kernels like.
    for (write, offset) in
        [(Write::Positions(1), 0), (Write::Positions(40), 0), (Write::Positions(1), 8), (Write::Head, 0)]
    {
        let append = Append::new(device, write)?;
        let mut expected = append.input(0, 0)?;
        let bytes = expected.bytes().len();
        let cache = device.allocate(offset + bytes, MemoryKind::Device)?.view(offset, bytes)?;
        cache.write(expected.bytes())?;
        let (inputs, outputs) = append.buffers(&cache)?;
        let list = device.queue()?.record(vec![append.command(&inputs, &outputs)])?;
        // Enough runs for a driver to tune the list, and to replay it.
        for step in 1..=6 {
            let (indices, update) = (append.input(1, step)?, append.input(2, step)?);
            inputs[1].write(indices.bytes())?;
            inputs[2].write(update.bytes())?;
            list.run()?;
            let mut results = append.graph.evaluate(&[expected, indices, update])?;
            for (buffer, result) in outputs.iter().zip(&results) {
                require!(
                    buffer.to_tensor(result.ty())? == *result,
                    "{write:?} at byte {offset} is wrong in run {step}"
                );
            }
            expected = results.swap_remove(0);
        }
    }
    Ok(())
}

fn skips_the_copy(device: &Device) -> Verdict<()> {
    let append = Append::new(device, Write::Positions(1))?;
    let (inputs, mut outputs) = append.buffers(&device.upload(&append.input(0, 0)?)?)?;
    let in_place = offered(append.executable.profile(&inputs, &outputs))?.len();
    outputs[0] = device.allocate(inputs[0].len(), MemoryKind::Device)?;
    let apart = append.executable.profile(&inputs, &outputs)?.len();
    require!(in_place < apart, "it takes {in_place} steps in place, and {apart} with a copy");
    Ok(())
}

/// A write past the end of a cache fails, and what the cache holds can still be used.
fn survives_a_bad_index(device: &Device) -> Verdict<()> {
    for count in [1, 40] {
        let append = Append::new(device, Write::Positions(count))?;
        let held = append.input(0, 5)?;
        let (inputs, outputs) = append.buffers(&device.upload(&held)?)?;
        inputs[1].write(&(CACHE[1] as i64).to_ne_bytes().repeat(count))?;
        let outcome = device.queue()?.record(vec![append.command(&inputs, &outputs)])?.run();
        require!(matches!(outcome, Err(Error::Graph(_))), "a write past the end gave {outcome:?}");
        require!(inputs[0].to_tensor(held.ty())? == held, "{count} writes past the end changed the cache");
    }
    Ok(())
}

fn refuses_other_overlaps(device: &Device) -> Verdict<()> {
    let append = Append::new(device, Write::Head)?;
    let bytes = append.executable.inputs()[0].bytes();
    let room = device.allocate(2 * bytes, MemoryKind::Device)?;
    let (inputs, outputs) = append.buffers(&room.view(0, bytes)?)?;
    let update_in_cache = [inputs[0].clone(), inputs[1].clone(), room.view(0, inputs[2].len())?];
    let overlaps = [
        ("a shifted cache", append.command(&inputs, &[room.view(256, bytes)?, outputs[1].clone()])),
        ("the other output in the cache", append.command(&inputs, &[outputs[1].clone(), outputs[0].clone()])),
        ("the update in the cache", append.command(&update_in_cache, &outputs)),
    ];
    for (name, command) in overlaps {
        let refusal = device.queue()?.record(vec![command]).err();
        require!(matches!(refusal, Some(Error::InvalidArgument(_))), "{name} gave {refusal:?}");
    }
    Ok(())
}
