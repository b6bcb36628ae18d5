//! Reading by index. The NPU checks no index and may not count from the end, so none reaches it unchecked.

use abreast_graph::DataType::{self, F16, I32, I64};
use abreast_graph::ops::{Binary, Resample, Slice};
use abreast_graph::{Constant, Error, Graph, Node, Op, Tensor, TensorType};
use abreast_hal::Result;

use super::{Lowering, Role, shape_of, unsupported};
use crate::ir::{Kind, Port};

/// What a gather's indices must lie within.
pub struct Bounds {
    /// The type in which the graph holds them.
    dtype: DataType,
    /// The extents that they index, in turn.
    pub(super) extents: Vec<usize>,
    /// The node, as errors name it.
    node: String,
}

impl Bounds {
    /// `None` if the node is no gather.
    pub(super) fn of(graph: &Graph, node: &Node) -> Option<Self> {
        let (data, indices) = (&graph.ty(node.inputs[0]).shape, graph.ty(*node.inputs.get(1)?));
        let extents = match &node.op {
            Op::Gather(gather) => vec![data[gather.axis]],
            Op::GatherElements(gather) => vec![data[gather.axis]],
            Op::GatherNd(gather) => data[gather.batch_axes..][..*indices.shape.last()?].to_vec(),
            _ => return None,
        };
        Some(Self { dtype: indices.dtype, extents, node: node.to_string() })
    }

    /// Writes the `given` indices as `i32`, counted from the start.
    pub fn resolve(&self, given: &[u8], resolved: &mut [u8]) -> Result<(), Error> {
        let pairs = given.chunks_exact(self.dtype.size()).zip(resolved.as_chunks_mut().0);
        for ((bytes, target), &extent) in pairs.zip(self.extents.iter().cycle()) {
            let index = match (bytes.try_into(), bytes.try_into()) {
                (Ok(long), _) => i64::from_ne_bytes(long),
                (_, short) => short.map_or(i64::MAX, |short| i32::from_ne_bytes(short).into()),
            };
            let from_start = if index < 0 { index + extent as i64 } else { index };
            if !(0..extent as i64).contains(&from_start) {
                return Err(Error::IndexOutOfRange.at(&self.node));
            }
            *target = (from_start as i32).to_ne_bytes();
        }
        Ok(())
    }

    pub(super) fn resolve_constant(&self, indices: &Constant) -> Result<Tensor, Error> {
        let given = indices.tensor()?;
        Tensor::build(TensorType::new(I32, shape_of(given.ty())), |resolved| self.resolve(given.bytes(), resolved))
    }
}

impl Lowering<'_> {
    pub(super) fn gather(&mut self, data: Port, node: &Node) -> Result<Port> {
        let indices = self.indices(node)?;
        let shape = self.net.shape(indices);
        Ok(match &node.op {
            Op::Gather(gather) => self.gather_slices(data, indices, gather.axis),
            Op::GatherElements(gather) => {
                // The layer wants the other axes to match.
                let mut read = shape.clone();
                read[gather.axis] = self.net.shape(data)[gather.axis];
                let data = self.slice(data, &Slice::whole(&read));
                self.net.add(Kind("GatherElements", 6), &format!(r#"axis="{}""#, gather.axis), &[data, indices], &shape)
            }
            Op::GatherNd(gather) => {
                // One more axis, so that even a single index gives a result that has one.
                let (rows, depth) = (&shape[..shape.len() - 1], shape[shape.len() - 1]);
                let rows = [&rows[..gather.batch_axes], &[rows[gather.batch_axes..].iter().product()]].concat();
                let indices = self.net.reshape(indices, &[&rows[..], &[depth]].concat());
                let result = [&rows, &self.net.shape(data)[gather.batch_axes + depth..]].concat();
                let attributes = format!(r#"batch_dims="{}""#, gather.batch_axes);
                self.net.add(Kind("GatherND", 8), &attributes, &[data, indices], &result)
            }
            other => return Err(unsupported(other.name())),
        })
    }

    fn indices(&mut self, node: &Node) -> Result<Port> {
        let (value, bounds) = (node.inputs[1], Bounds::of(self.graph, node));
        let bounds = bounds.ok_or_else(|| unsupported(node.op.name()))?;
        let port = match self.graph.constant(value) {
            Some(constant) => self.constant(&bounds.resolve_constant(constant)?.into()),
            None if self.graph.producer(value).is_some() => self.operand(value)?,
            None => self.parameter(value, I32, Role::Indices(bounds))?,
        };
        Ok(self.net.reshape(port, &shape_of(self.graph.ty(value))))
    }

    fn gather_slices(&mut self, data: Port, indices: Port, axis: usize) -> Port {
        let (mut shape, count) = (self.net.shape(data), self.net.ty(indices).elements());
        shape[axis] = count;
        let inputs = [data, self.net.reshape(indices, &[count]), self.net.scalar(I64, axis as f64)];
        self.net.add(Kind("Gather", 8), r#"batch_dims="0""#, &inputs, &shape)
    }

    /// The slices of `x` at these positions along an axis.
    pub(super) fn pick(&mut self, x: Port, axis: usize, positions: impl Iterator<Item = usize>) -> Port {
        let indices = self.constant(&Tensor::vector(positions.map(|position| position as i32).collect()).into());
        self.gather_slices(x, indices, axis)
    }

    pub(super) fn resample(&mut self, x: Port, resample: &Resample) -> Result<Port> {
        let Resample { axis, taps, indices, weights } = resample;
        let mut along = vec![1; self.net.ty(x).rank()];
        along[*axis] = indices.len() / taps;
        let mut total = x;
        for tap in 0..*taps {
            let mut term = self.pick(x, *axis, indices[tap..].iter().step_by(*taps).map(|&index| index as usize));
            let factors: Vec<f32> = weights[tap..].iter().step_by(*taps).copied().collect();
            if factors.iter().any(|&factor| factor != 1.0) {
                let factors = self.net.constant(Tensor::vector(factors), TensorType::new(F16, along.clone()));
                term = self.binary(Binary::Mul, term, factors)?;
            }
            total = if tap == 0 { term } else { self.binary(Binary::Add, total, term)? };
        }
        Ok(total)
    }
}
