//! A family's instance has the steps that a graph of its shapes has. No GPU is needed to see that.

use abreast_graph::ops::{self, Binary, Unary, Window};
use abreast_graph::{Builder, DataType, Extent, Family, Graph, SymbolicType, ValueId};
use abreast_hal::{self as hal, Executable, MemoryKind, Result};
use abreast_kernels::{Command, Dialect};

use super::HOPPER;
use super::recorder::{self, Recorder};
use crate::graph;
use crate::operation::Operation;

/// An operation written out, with the size of each of its bindings.
type Step = (String, Vec<usize>);

fn own_step(command: &Command<Recorder<Operation>>) -> Option<Step> {
    let Command::Native { op, bindings, .. } = command else { return None };
    Some((format!("{op:?}"), bindings.iter().map(|binding| binding.region.len).collect()))
}

type Build = fn(&mut Builder, [Extent; 2]) -> abreast_graph::Result<ValueId>;

fn graph_of(build: Build, extents: [Extent; 2]) -> abreast_graph::Result<Graph> {
    let mut builder = Builder::new();
    let output = build(&mut builder, extents)?;
    builder.finish(&[output])
}

/// Checks that one plan, which has `count` steps of this crate's own, serves all the shapes.
fn check(build: Build, count: usize, shapes: &[[i64; 2]]) -> Result<()> {
    let (device, notes) =
        recorder::device(recorder::large_gpu(Dialect::Cuda), |task, planner| graph::take(task, HOPPER, planner));
    let steps = |executable: Executable| -> Result<Vec<Step>> {
        let [inputs, outputs] = [executable.inputs(), executable.outputs()].map(|types| {
            types.iter().map(|ty| device.allocate(ty.bytes(), MemoryKind::Device)).collect::<Result<Vec<_>>>()
        });
        device.queue()?.record(vec![hal::Command::Execute { executable, inputs: inputs?, outputs: outputs? }])?;
        Ok(notes.lock().commands.iter().filter_map(own_step).collect())
    };
    let family =
        device.compile(&Graph::traced(&Family::default(), || graph_of(build, shapes[0].map(Extent::symbol)))?)?;
    for shape in shapes {
        let instance = steps(family.instantiate(shape)?.expect("one family"))?;
        let fixed = steps(device.compile(&graph_of(build, shape.map(Extent::signed))?)?)?;
        assert_eq!([instance.len(), fixed.len()], [count; 2]);
        assert_eq!(instance.iter().zip(&fixed).position(|(a, b)| a != b), None, "a step differs at {shape:?}");
    }
    Ok(())
}

fn weight(builder: &mut Builder, shape: &[usize]) -> abreast_graph::Result<ValueId> {
    let ty = abreast_graph::TensorType::new(DataType::F16, shape);
    Ok(builder.constant(abreast_graph::Tensor::from_wide(ty.clone(), &vec![0.5; ty.elements()])?))
}

#[test]
fn products_attention_and_norms() -> Result<()> {
    let layer: Build = |builder, [batch, length]| {
        let x = builder.input(SymbolicType::new(DataType::F16, &[batch, length, 64.into()]))?;
        let mask = builder.input(SymbolicType::new(DataType::F16, &[batch, Extent::ONE, Extent::ONE, length]))?;
        let (weights, bias) = (weight(builder, &[1, 64, 64])?, weight(builder, &[64])?);
        let product = builder.matmul(x, weights, false, false)?;
        let biased = builder.add(Binary::Add, &[product, bias])?;
        let sum = builder.add(Binary::Add, &[biased, x])?;
        let normalized = builder.add(ops::LayerNorm { axis: 2, epsilon: 1e-5, rms: false }, &[sum, bias])?;
        let heads = builder.reshape_to(normalized, &[batch, length, 2.into(), 32.into()])?;
        builder.add(ops::Attention { scale: 0.2, zero_nan_rows: false }, &[heads, heads, heads, mask])
    };
    check(layer, 3, &[[2, 20], [1, 1], [1, 8], [4, 127], [3, 248]])?;
    // A plan for long sequences also skips masked keys.
    check(layer, 3, &[[2, 300], [3, 512]])
}

#[test]
fn unfolded_depthwise_and_plain_convolutions() -> Result<()> {
    let network: Build = |builder, [height, width]| {
        let mut x = builder.input(SymbolicType::new(DataType::F16, &[2.into(), 3.into(), height, width]))?;
        for (filters, depth, groups, stride) in [(16, 3, 1, 2), (16, 1, 16, 1), (32, 16, 1, 2), (32, 16, 2, 1)] {
            let pads = vec![1; 2];
            let window = Window {
                strides: vec![stride; 2],
                pads_before: pads.clone(),
                pads_after: pads,
                ..Window::new(&[3, 3])
            };
            let operands = [x, weight(builder, &[filters, depth, 3, 3])?];
            x = builder.add(ops::Conv { window, groups }, &operands)?;
            x = builder.add(Unary::Relu, &[x])?;
        }
        Ok(x)
    };
    check(network, 5, &[[32, 48], [5, 9], [640, 480], [33, 1001]])
}

#[test]
fn products_whose_depth_is_padded() -> Result<()> {
    let attention: Build = |builder, [batch, length]| {
        let x = builder.input(SymbolicType::new(DataType::F32, &[batch, 2.into(), length, 24.into()]))?;
        let scores = builder.matmul(x, x, false, true)?;
        let weights = builder.add(ops::Softmax { axis: 3, log: false }, &[scores])?;
        builder.matmul(weights, x, false, false)
    };
    check(attention, 2, &[[2, 19], [2, 21], [1, 33]])
}
