//! A driver that computes every task on the host, by the reference, and runs no portable kernel.

use std::sync::Arc;
use std::time::Duration;

use abreast_graph::ops::{self, Binary, Unary, Window};
use abreast_graph::{DataType, Instance, Op, Strided, Tensor, TensorType};
use abreast_hal::backend::Settings;
use abreast_hal::{Device, DeviceId, DeviceInfo, DeviceKind, Result};
use abreast_kernels::{
    Binding, Command, Dialect, Driver, Epilogue, KernelDevice, Method, Operation, Placement, Planner, Problem, Program,
    Source, Target, Task, Template, View,
};
use parking_lot::Mutex;

use crate::target::large_gpu;

pub struct StandIn {
    info: DeviceInfo,
    target: Target,
    takes_tasks: bool,
}

/// An operator on some views, and then an epilogue.
pub struct Call {
    op: Op,
    operands: usize,
    activation: Option<Unary>,
    /// The operands, and then what is added to the result.
    reads: Vec<Strided>,
    output: Strided,
}

pub fn device(takes_tasks: bool) -> Device {
    let target = Target { max_binding_bytes: 128 << 20, f64: false, ..large_gpu(Dialect::Cuda) };
    let driver = StandIn { info: DeviceInfo::new("stand-in", DeviceKind::Gpu), target, takes_tasks };
    let id = DeviceId::new("stand-in", 0);
    Device::new(id, Arc::new(KernelDevice::new(driver, &Settings::default())))
}

/// Where each element of a view is in its binding's memory.
fn byte_ranges(view: &Strided, binding: &Binding<StandIn>) -> Vec<std::ops::Range<usize>> {
    let positions = Strided { offset: 0, ..view.clone() }.positions();
    let range = |position: usize| {
        assert!(position * 4 < binding.region.len);
        binding.region.offset + position * 4..binding.region.offset + position * 4 + 4
    };
    positions.map(range).collect()
}

impl Call {
    fn run(&self, bindings: &[Binding<StandIn>]) -> Result<()> {
        let read = |(view, binding): (&Strided, &Binding<StandIn>)| {
            let memory = binding.region.memory.lock();
            let bytes: Vec<u8> =
                byte_ranges(view, binding).into_iter().flat_map(|range| memory[range].to_vec()).collect();
            Tensor::from_bytes(TensorType::new(DataType::F32, view.shape.clone()), &bytes)
        };
        let tensors = self.reads.iter().zip(bindings).map(read).collect::<Result<Vec<_>, _>>()?;
        let (operands, addends) = tensors.split_at(self.operands);
        let mut result = self.op.evaluate(operands)?;
        for addend in addends {
            let is_channel_bias = matches!(self.op, Op::Conv(_)) && addend.shape().len() == 1;
            let addend = if is_channel_bias { addend.reshape([addend.elements(), 1, 1])? } else { addend.clone() };
            result = Op::from(Binary::Add).evaluate(&[result, addend])?;
        }
        if let Some(activation) = self.activation {
            result = Op::from(activation).evaluate(&[result])?;
        }
        assert_eq!(result.shape(), self.output.shape);
        let binding = &bindings[tensors.len()];
        for (range, element) in byte_ranges(&self.output, binding).into_iter().zip(result.bytes().chunks(4)) {
            binding.region.memory.lock()[range].copy_from_slice(element);
        }
        Ok(())
    }
}

impl Operation for Call {
    fn problem(&self) -> Problem {
        Problem::new("call")
    }

    fn program(&self, _: Method) -> Option<Program> {
        static NOTHING: Template = Template { name: "nothing", text: |_| String::new() };
        Some(Program::new(&NOTHING))
    }
}

impl Driver for StandIn {
    type Memory = Mutex<Vec<u8>>;
    type Kernel = ();
    type Native = Call;
    type Stream = ();
    type Recording = Vec<Command<Self>>;
    type Event = ();

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &self.target
    }

    fn allocate(&self, bytes: usize, _: Placement) -> Result<Self::Memory> {
        Ok(Mutex::new(vec![0; bytes]))
    }

    fn write(&self, memory: &Self::Memory, offset: usize, data: &[u8]) -> Result<()> {
        memory.lock()[offset..][..data.len()].copy_from_slice(data);
        Ok(())
    }

    fn read(&self, memory: &Self::Memory, offset: usize, data: &mut [u8]) -> Result<()> {
        data.copy_from_slice(&memory.lock()[offset..][..data.len()]);
        Ok(())
    }

    fn compile(&self, _: &Source) -> Result<((), Vec<u8>)> {
        Ok(((), Vec::new()))
    }

    fn load(&self, _: &Source, _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn stream(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, (): &(), commands: Vec<Command<Self>>) -> Result<Self::Recording> {
        Ok(commands)
    }

    fn submit(&self, (): &(), recording: &mut Self::Recording) -> Result<()> {
        recording.iter().try_for_each(|command| match command {
            Command::Native { op, bindings, .. } => op.run(bindings),
            _ => panic!("the graph needs more than tasks"),
        })
    }

    fn wait(&self, (): &(), _: Option<Duration>) -> Result<bool> {
        Ok(true)
    }

    fn time(&self, (): &(), commands: &[Command<Self>]) -> Result<Vec<Duration>> {
        Ok(vec![Duration::ZERO; commands.len()])
    }

    fn take(&self, task: &Task, planner: &mut Planner<'_, Self>) -> Result<bool> {
        if !self.takes_tasks {
            return Ok(false);
        }
        let (op, operands, epilogue, output): (Op, _, _, _) = match task.clone() {
            Task::MatMul(task) => {
                let b = planner.arrange(&task.b, &[0, 2, 1])?;
                (ops::MatMul::default().into(), vec![task.a, b], task.epilogue, task.output)
            }
            Task::Conv(task) if task.strides.len() > 2 => return Ok(false),
            Task::Conv(task) => {
                assert!(task.input.pixel_pitch().is_some() && task.output.pixel_pitch().is_some());
                let window = Window {
                    kernel: task.weight.shape[2..].iter().map(|side| side.fix()).collect(),
                    strides: task.strides,
                    dilations: task.dilations,
                    pads_before: task.pads_begin,
                    pads_after: task.pads_end,
                };
                let weight = planner.arrange(&task.weight, &[0, 2, 3, 1])?;
                (ops::Conv { window, groups: task.groups }.into(), vec![task.input, weight], task.epilogue, task.output)
            }
            // Like a real driver's, its attention reads whole vectors.
            Task::Attention(task) if (task.q.shape[3].fix() | task.v.shape[3].fix()) % 4 != 0 => return Ok(false),
            Task::Attention(task) => {
                let op = ops::Attention { scale: task.scale, zero_nan_rows: task.zero_nan_rows };
                (
                    op.into(),
                    [task.q, task.k, task.v].into_iter().chain(task.mask).collect(),
                    Epilogue::default(),
                    task.output,
                )
            }
            Task::LayerNorm(task) if task.residual.is_none() && task.quantized.is_none() => {
                let op = ops::LayerNorm { axis: 1, epsilon: task.epsilon, rms: task.rms };
                let operands = [task.input].into_iter().chain(task.scale).chain(task.bias).collect();
                (op.into(), operands, Epilogue::default(), task.output.unwrap())
            }
            Task::LayerNorm(_)
            | Task::GatedMatMul(_)
            | Task::PackedMatMul(_)
            | Task::Decode(_)
            | Task::Recurrent(_) => return Ok(false),
        };
        assert_eq!(output.dtype, DataType::F32);
        let reads: Vec<View> = operands.iter().chain(&epilogue.bias).chain(&epilogue.residual).cloned().collect();
        let (views, result) = (reads.clone(), output.clone());
        let call = move |instance: &Instance| Call {
            op: op.clone(),
            operands: operands.len(),
            activation: epilogue.activation,
            reads: views.iter().map(|view| view.at(instance)).collect(),
            output: result.at(instance),
        };
        let label: String = format!("{task:?}").chars().take_while(char::is_ascii_alphabetic).collect();
        planner.native(&*label, call, &reads.iter().collect::<Vec<_>>(), &[&output])?;
        Ok(true)
    }
}
