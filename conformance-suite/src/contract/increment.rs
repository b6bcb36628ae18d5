//! The work that the contract gives a device. Its values stay exact in half precision.

use abreast_graph::ops::Binary;
use abreast_graph::{Builder, DataType, Graph, Tensor, TensorType};
use abreast_hal::{Buffer, Command, CommandList, Device, Executable, Queue, Support};

use super::require;
use crate::check::{Outcome, Verdict};

/// An executable that adds one to each element, in whichever float type the device takes.
pub(super) struct Increment {
    pub graph: Graph,
    pub executable: Executable,
}

/// The graph that `build` makes for `f32` if the device takes that, or else for `f16`.
pub(super) fn in_either_precision(device: &Device, build: impl Fn(DataType) -> Verdict<Graph>) -> Verdict<Graph> {
    let taken = |dtype| taken_by(device, build(dtype)?);
    taken(DataType::F32).or_else(|_| taken(DataType::F16))
}

/// The graph, if the device takes all of it.
fn taken_by(device: &Device, graph: Graph) -> Verdict<Graph> {
    for node in 0..graph.nodes().len() {
        if let Support::No(reason) = device.supports(&graph, node) {
            return Err(Outcome::Unsupported(reason));
        }
    }
    Ok(graph)
}

impl Increment {
    pub fn new(device: &Device, elements: usize) -> Verdict<Self> {
        Self::compile(device, in_either_precision(device, |dtype| Self::graph(dtype, elements))?)
    }

    /// One for each of two devices, in a type that both take.
    pub fn pair(first: &Device, second: &Device, elements: usize) -> Verdict<[Self; 2]> {
        let graph = in_either_precision(first, |dtype| taken_by(second, Self::graph(dtype, elements)?))?;
        Ok([Self::compile(first, graph.clone())?, Self::compile(second, graph)?])
    }

    fn graph(dtype: DataType, elements: usize) -> Verdict<Graph> {
        let mut builder = Builder::new();
        let x = builder.input(TensorType::new(dtype, [elements]))?;
        let ones = builder.constant(Tensor::from_wide(TensorType::new(dtype, [elements]), &vec![1.0; elements])?);
        let y = builder.add(Binary::Add, &[x, ones])?;
        Ok(builder.finish(&[y])?)
    }

    fn compile(device: &Device, graph: Graph) -> Verdict<Self> {
        Ok(Self { executable: device.compile(&graph)?, graph })
    }

    pub fn ty(&self) -> &TensorType {
        &self.executable.inputs()[0]
    }

    pub fn tensor(&self, value: usize) -> Verdict<Tensor> {
        Ok(Tensor::from_wide(self.ty().clone(), &vec![value as f64; self.ty().elements()])?)
    }

    pub fn buffer(&self, value: usize) -> Verdict<Buffer> {
        Ok(self.executable.device().upload(&self.tensor(value)?)?)
    }

    pub fn command(&self, from: &Buffer, to: &Buffer) -> Command {
        Command::Execute { executable: self.executable.clone(), inputs: vec![from.clone()], outputs: vec![to.clone()] }
    }

    /// A list that adds `2 * trips` to `buffer`, going back and forth through another.
    pub fn there_and_back(&self, queue: &Queue, buffer: &Buffer, trips: usize) -> Verdict<CommandList> {
        let other = self.buffer(0)?;
        Ok(queue
            .record((0..trips).flat_map(|_| [self.command(buffer, &other), self.command(&other, buffer)]).collect())?)
    }

    pub fn expect(&self, buffer: &Buffer, value: usize) -> Verdict<()> {
        let actual = buffer.to_tensor(self.ty())?;
        require!(actual == self.tensor(value)?, "every element should be {value}, but the buffer holds {actual:?}");
        Ok(())
    }
}
