//! Constants in the forms that kernels read, shared between the executables for all input shapes.
#![allow(unsafe_code)]

use std::sync::{Arc, OnceLock};

use abreast_graph::ops::Binary;
use abreast_graph::{Constant, ConstantId, DataType, Op, Tensor, TensorType, bf16, f16};
use abreast_hal::{Result, WeightCache};
use half::slice::HalfFloatSliceExt;
use parking_lot::Mutex;

use crate::device::Host;
use crate::kernels::gemm::pack::{Pack, Stack};
use crate::kernels::quantized::{IntegerMatrices, PackIntegers, Zeros};
use crate::kernels::winograd::POINTS;
use crate::kernels::winograd::filters::PackFilters;
use crate::kernels::{Address, Frame, Kernel, Machine, Place, Storage};
use crate::memory::{CACHE_LINE, Charge, Pages};

/// Elements to prepare in all, below which waking other threads takes longer than they save.
const SHARED_ELEMENTS: usize = 1 << 16;

/// What is made of a constant. Half-precision values become `f32` first.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Form {
    Dense,
    Panels(Stack),
    Winograd {
        channels: usize,
        filters: usize,
    },
    /// With a zero point for each column of each matrix.
    Integers(IntegerMatrices, Vec<u8>),
}

impl Form {
    /// The size of the packed form.
    fn bytes(&self, machine: Machine) -> usize {
        let elements = match self {
            Self::Dense => 0,
            Self::Panels(stack) => stack.packed_len(machine.isa),
            Self::Winograd { channels, filters } => POINTS * channels * filters.next_multiple_of(machine.isa.lanes()),
            Self::Integers(matrices, _) => matrices.packed_len(machine.isa),
        };
        (elements * size_of::<f32>()).next_multiple_of(CACHE_LINE)
    }

    /// The kernel that packs buffer 0 into buffer 1.
    fn packer(&self, machine: Machine) -> Option<Box<dyn Kernel>> {
        let [source, target] = [0, 1].map(|buffer| Place { buffer, byte: 0 });
        Some(match self.clone() {
            Self::Dense => return None,
            Self::Panels(stack) => Box::new(Pack { machine, source, stack, target }),
            Self::Winograd { channels, filters } => {
                Box::new(PackFilters { machine, source, target, channels, filters })
            }
            Self::Integers(matrices, zeros) => {
                Box::new(PackIntegers { machine, source, matrices, zeros: Zeros::Known(zeros), target })
            }
        })
    }
}

#[expect(dead_code, reason = "the memory is only held here, and is reached through its address")]
enum Owner {
    Tensor(Tensor, Charge),
    /// Holds all that one compilation packed, which lets small weights share huge pages.
    Slab(Arc<Pages>),
}

pub struct Weight {
    constant: Constant,
    form: Form,
    prepared: Mutex<Option<(Address, Owner)>>,
}

impl Weight {
    /// Where the data is, once it has been prepared.
    pub fn address(&self) -> Option<Address> {
        self.prepared.lock().as_ref().map(|(address, _)| *address)
    }

    /// Reads the constant, and packs it at `offset` in `slab`, where there is room that nothing else uses.
    fn prepare(&self, host: &Host, slab: &Arc<Pages>, offset: usize) -> Result<()> {
        let mut prepared = self.prepared.lock();
        if prepared.is_some() {
            return Ok(());
        }
        let tensor = load(&self.constant)?;
        let source = Address(tensor.bytes().as_ptr().cast_mut());
        let Some(kernel) = self.form.packer(Machine { threads: 1, ..host.machine }) else {
            let charge = host.meter.charge(tensor.bytes().len());
            *prepared = Some((source, Owner::Tensor(tensor, charge)));
            return Ok(());
        };
        let target = slab.at(offset);
        let frame = Frame { buffers: &[source, target].map(Storage::Fixed), arguments: &[], arena: target };
        for task in 0..kernel.tasks() {
            // SAFETY: the form describes this constant and this much room. Packers need no scratch.
            unsafe { kernel.run(&frame, task, std::ptr::null_mut())? };
        }
        *prepared = Some((target, Owner::Slab(slab.clone())));
        Ok(())
    }
}

#[derive(Default)]
pub struct Weights(WeightCache<(ConstantId, Form), Weight>);

impl Weights {
    /// The weight for this constant in this form, which may not have been prepared yet.
    pub fn get(&self, constant: &Constant, form: Form) -> Arc<Weight> {
        let make = || {
            Ok::<_, std::convert::Infallible>(Weight {
                constant: constant.clone(),
                form: form.clone(),
                prepared: Mutex::default(),
            })
        };
        let Ok(weight) = self.0.get_or_make((constant.id(), form.clone()), make);
        weight
    }
}

/// Prepares those of `weights` that need it, on all threads.
pub fn prepare(host: &Host, weights: &[Arc<Weight>]) -> Result<()> {
    let (mut missing, mut bytes, mut elements) = (Vec::new(), 0usize, 0usize);
    for weight in weights.iter().filter(|weight| weight.address().is_none()) {
        missing.push((weight, bytes));
        bytes = bytes.saturating_add(weight.form.bytes(host.machine));
        elements = elements.saturating_add(weight.constant.ty().elements());
    }
    let slab = Arc::new(Pages::new(bytes, &host.meter)?);
    let failure = OnceLock::new();
    let prepare_one = |index: usize, _| {
        let (weight, offset) = missing[index];
        if failure.get().is_none()
            && let Err(error) = weight.prepare(host, &slab, offset)
        {
            failure.get_or_init(|| error);
        }
    };
    if elements < SHARED_ELEMENTS {
        (0..missing.len()).for_each(|index| prepare_one(index, 0));
    } else {
        host.pool.run(missing.len(), &prepare_one);
    }
    failure.into_inner().map_or(Ok(()), Err)
}

/// A constant's value, as `f32` if it is half precision.
fn load(constant: &Constant) -> abreast_graph::Result<Tensor> {
    let as_f32 = TensorType::new(DataType::F32, constant.ty().shape.clone());
    match constant.ty().dtype {
        DataType::F16 => Tensor::build(as_f32, |bytes| {
            constant.tensor()?.as_slice::<f16>()?.convert_to_f32_slice(bytemuck::cast_slice_mut(bytes));
            Ok(())
        }),
        DataType::BF16 => Tensor::build(as_f32, |bytes| {
            constant.tensor()?.as_slice::<bf16>()?.convert_to_f32_slice(bytemuck::cast_slice_mut(bytes));
            Ok(())
        }),
        DataType::F32 => match constant.recipe() {
            Some((Op::Binary(Binary::Mul), [rows, factors])) if scales_rows(rows.ty(), factors.ty()) => {
                scale_rows(&load(rows)?, &factors.tensor()?)
            }
            _ => constant.tensor(),
        },
        _ => constant.tensor(),
    }
}

/// Whether `factors` has one value for each index of the first axis, as when a BatchNorm is folded.
fn scales_rows(rows: &TensorType, factors: &TensorType) -> bool {
    let same_rows = rows.rank() == factors.rank() && rows.shape.first() == factors.shape.first();
    same_rows && rows.elements() > 0 && factors.shape.first() == Some(&factors.elements())
}

/// The same values as the reference gives, without its detour through `f64`.
fn scale_rows(rows: &Tensor, factors: &Tensor) -> abreast_graph::Result<Tensor> {
    let (values, factors) = (rows.as_slice::<f32>()?, factors.as_slice::<f32>()?);
    let length = values.len() / factors.len();
    Tensor::build(rows.ty().clone(), |bytes| {
        let results = bytemuck::cast_slice_mut::<_, f32>(bytes).chunks_exact_mut(length);
        for ((results, values), factor) in results.zip(values.chunks_exact(length)).zip(factors) {
            results.iter_mut().zip(values).for_each(|(result, value)| *result = value * factor);
        }
        Ok(())
    })
}
