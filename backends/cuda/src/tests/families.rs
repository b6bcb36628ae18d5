//! A family's instance has the steps that a graph of its shapes has. No GPU is needed to see that.

use std::sync::Arc;
use std::time::Duration;

use abreast_graph::ops::{self, Binary, Unary, Window};
use abreast_graph::{Builder, DataType, Extent, Family, Graph, SymbolicType, ValueId};
use abreast_hal::backend::Settings;
use abreast_hal::{self as hal, Device, DeviceId, DeviceInfo, DeviceKind, Executable, MemoryKind, Result};
use abreast_kernels::{Command, Dialect, Driver, KernelDevice, Placement, Planner, Source, Target, Task};
use parking_lot::Mutex;

use crate::api::Limits;
use crate::graph;
use crate::operation::Operation;

const LIMITS: Limits =
    Limits { architecture: 90, multiprocessors: 132, shared_bytes_per_multiprocessor: 228 << 10, libraries: false };

/// An operation written out, with the size of each of its bindings.
type Step = (String, Vec<usize>);

/// Takes tasks as an H100 would, and notes the steps that it is asked to record.
struct Planning {
    info: DeviceInfo,
    target: Target,
    recorded: Arc<Mutex<Vec<Step>>>,
}

impl Driver for Planning {
    type Memory = ();
    type Kernel = ();
    type Native = Operation;
    type Stream = ();
    type Recording = ();
    type Event = ();

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn take(&self, task: &Task, planner: &mut Planner<'_, Self>) -> Result<bool> {
        graph::take(task, LIMITS, planner)
    }

    fn record(&self, (): &(), commands: Vec<Command<Self>>) -> Result<()> {
        let step = |command| match command {
            Command::<Self>::Native { op, bindings, .. } => {
                Some((format!("{op:?}"), bindings.iter().map(|binding| binding.region.len).collect()))
            }
            _ => None,
        };
        *self.recorded.lock() = commands.into_iter().filter_map(step).collect();
        Ok(())
    }

    fn compile(&self, _: &Source) -> Result<((), Vec<u8>)> {
        Ok(((), vec![0]))
    }

    fn load(&self, _: &Source, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn allocate(&self, _: usize, _: Placement) -> Result<()> {
        Ok(())
    }

    fn write(&self, (): &(), _: usize, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn stream(&self) -> Result<()> {
        Ok(())
    }

    fn read(&self, (): &(), _: usize, _: &mut [u8]) -> Result<()> {
        unreachable!("nothing runs")
    }

    fn submit(&self, (): &(), (): &mut ()) -> Result<()> {
        unreachable!("nothing runs")
    }

    fn wait(&self, (): &(), _: Option<Duration>) -> Result<bool> {
        unreachable!("nothing runs")
    }

    fn time(&self, (): &(), _: &[Command<Self>]) -> Result<Vec<Duration>> {
        unreachable!("nothing runs")
    }
}

fn device(recorded: Arc<Mutex<Vec<Step>>>) -> Device {
    let target = Target {
        dialect: Dialect::Cuda,
        fingerprint: String::new(),
        compute_units: LIMITS.multiprocessors,
        max_group_size: 1024,
        max_groups: [i32::MAX as usize, 65535, 65535],
        shared_bytes: 48 << 10,
        max_binding_bytes: usize::MAX,
        subgroup_size: Some(32),
        f64: true,
        cpu: false,
    };
    let driver = Planning { info: DeviceInfo::new("planning", DeviceKind::Gpu), target, recorded };
    Device::new(DeviceId::new("planning", 0), Arc::new(KernelDevice::new(driver, &Settings::default())))
}

type Build = fn(&mut Builder, [Extent; 2]) -> abreast_graph::Result<ValueId>;

fn graph_of(build: Build, extents: [Extent; 2]) -> abreast_graph::Result<Graph> {
    let mut builder = Builder::new();
    let output = build(&mut builder, extents)?;
    builder.finish(&[output])
}

/// Checks that one plan, which has `count` steps of this crate's own, serves all the shapes.
fn check(build: Build, count: usize, shapes: &[[i64; 2]]) -> Result<()> {
    let recorded = Arc::<Mutex<_>>::default();
    let device = device(Arc::clone(&recorded));
    let steps = |executable: Executable| -> Result<Vec<Step>> {
        let [inputs, outputs] = [executable.inputs(), executable.outputs()].map(|types| {
            types.iter().map(|ty| device.allocate(ty.bytes(), MemoryKind::Device)).collect::<Result<Vec<_>>>()
        });
        device.queue()?.record(vec![hal::Command::Execute { executable, inputs: inputs?, outputs: outputs? }])?;
        Ok(recorded.lock().clone())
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
    check(layer, 3, &[[2, 20], [1, 1], [1, 8], [4, 127], [3, 512]])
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
