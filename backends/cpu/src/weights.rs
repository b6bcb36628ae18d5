//! Constants in the forms that kernels read, shared between the executables for all input shapes.
#![allow(unsafe_code)]

use std::ptr::null_mut;
use std::slice;
use std::sync::{Arc, OnceLock};

use abreast_graph::ops::Binary;
use abreast_graph::{Constant, ConstantId, DataType, Op, TensorType, bf16, f16};
use abreast_hal::{Result, WeightCache};
use bytemuck::cast_slice_mut;
use half::slice::HalfFloatSliceExt;
use parking_lot::Mutex;

use crate::device::Host;
use crate::kernels::gemm::pack::{Pack, Stack};
use crate::kernels::quantized::{IntegerMatrices, PackIntegers, Zeros};
use crate::kernels::winograd::POINTS;
use crate::kernels::winograd::filters::PackFilters;
use crate::kernels::{Address, Frame, Kernel, Machine, Place, Storage};
use crate::lower::computed_as;
use crate::memory::{CACHE_LINE, Pages};

/// Bytes to prepare in all, below which waking other threads takes longer than they save.
const SHARED_BYTES: usize = 256 << 10;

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
    /// The size of the packed form, if this is one.
    fn packed_bytes(&self, machine: Machine) -> Option<usize> {
        let elements = match self {
            Self::Dense => return None,
            Self::Panels(stack) => stack.packed_len(machine.isa),
            Self::Winograd { channels, filters } => POINTS * channels * filters.next_multiple_of(machine.isa.lanes()),
            Self::Integers(matrices, _) => matrices.packed_len(machine.isa),
        };
        Some(elements * size_of::<f32>())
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

pub struct Weight {
    constant: Constant,
    form: Form,
    /// A slab holds all that one compilation prepared, which lets small weights share huge pages.
    prepared: Mutex<Option<(Arc<Pages>, usize)>>,
}

impl Weight {
    /// Where the data is, once it has been prepared.
    pub fn address(&self) -> Option<Address> {
        self.prepared.lock().as_ref().map(|(slab, offset)| slab.at(*offset))
    }

    fn dense_bytes(&self) -> usize {
        self.constant.ty().elements() * computed_as(self.constant.ty().dtype).size()
    }

    fn bytes(&self, machine: Machine) -> usize {
        self.form.packed_bytes(machine).unwrap_or_else(|| self.dense_bytes())
    }

    /// Puts the data at `offset` in `slab`, by way of `staging` if it has to be packed.
    ///
    /// # Safety
    /// Nothing else uses the [`Self::bytes`] there.
    unsafe fn prepare(&self, host: &Host, slab: &Arc<Pages>, offset: usize, staging: &mut Option<Pages>) -> Result<()> {
        let mut prepared = self.prepared.lock();
        if prepared.is_some() {
            return Ok(());
        }
        let (target, bytes) = (slab.at(offset), self.dense_bytes());
        let packer = self.form.packer(Machine { threads: 1, ..host.machine });
        let source = match staging {
            _ if packer.is_none() => target,
            Some(pages) if pages.len() >= bytes => pages.at(0),
            _ => staging.insert(Pages::new(bytes, &host.meter)?).at(0),
        };
        // SAFETY: either place has this much room, which is initialised and this call's own.
        load(&self.constant, unsafe { slice::from_raw_parts_mut(source.0, bytes) })?;
        if let Some(packer) = packer {
            let frame = Frame { buffers: &[source, target].map(Storage::Fixed), arguments: &[], arena: target };
            // SAFETY: the form describes this constant and the target's size. Packers need no scratch.
            (0..packer.tasks()).try_for_each(|task| unsafe { packer.run(&frame, task, null_mut()) })?;
        }
        *prepared = Some((slab.clone(), offset));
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

/// Prepares those of `weights` that need it, on all threads. None is listed twice.
pub fn prepare(host: &Host, weights: &[Arc<Weight>]) -> Result<()> {
    let (mut packed, mut dense, mut bytes) = (Vec::new(), Vec::new(), 0usize);
    for weight in weights.iter().filter(|weight| weight.address().is_none()) {
        let list = if weight.form == Form::Dense { &mut dense } else { &mut packed };
        list.push((&**weight, bytes));
        bytes = bytes.saturating_add(weight.bytes(host.machine).next_multiple_of(CACHE_LINE));
    }
    let slab = Arc::new(Pages::new(bytes, &host.meter)?);
    // In this order, the staging memory is gone before the last of the slab is touched.
    fill(host, &slab, &packed)?;
    fill(host, &slab, &dense)
}

/// Prepares weights at the given offsets, which leave each its own room.
fn fill(host: &Host, slab: &Arc<Pages>, weights: &[(&Weight, usize)]) -> Result<()> {
    let staging: Vec<_> = (0..host.machine.threads).map(|_| Mutex::new(None)).collect();
    let failure = OnceLock::new();
    let prepare_one = |index: usize, thread: usize| {
        let (weight, offset) = weights[index];
        if failure.get().is_none()
            // SAFETY: the slab is new, and each offset has one task.
            && let Err(error) = unsafe { weight.prepare(host, slab, offset, &mut staging[thread].lock()) }
        {
            failure.get_or_init(|| error);
        }
    };
    if slab.len() < SHARED_BYTES {
        (0..weights.len()).for_each(|index| prepare_one(index, 0));
    } else {
        host.pool.run(weights.len(), &prepare_one);
    }
    failure.into_inner().map_or(Ok(()), Err)
}

/// Writes a constant's value to aligned memory, as `f32` if it is half precision.
fn load(constant: &Constant, bytes: &mut [u8]) -> abreast_graph::Result<()> {
    match (constant.ty().dtype, constant.recipe()) {
        (DataType::F16, _) => constant.tensor()?.as_slice::<f16>()?.convert_to_f32_slice(cast_slice_mut(bytes)),
        (DataType::BF16, _) => constant.tensor()?.as_slice::<bf16>()?.convert_to_f32_slice(cast_slice_mut(bytes)),
        // The same values as the reference gives, without its detour through `f64`.
        (DataType::F32, Some((Op::Binary(Binary::Mul), [rows, factors]))) if scales_rows(rows.ty(), factors.ty()) => {
            load(rows, bytes)?;
            let length = rows.ty().elements() / factors.ty().elements();
            let rows = cast_slice_mut::<_, f32>(bytes).chunks_exact_mut(length);
            for (row, factor) in rows.zip(factors.tensor()?.as_slice::<f32>()?) {
                row.iter_mut().for_each(|value| *value *= factor);
            }
        }
        _ => constant.read_into(bytes)?,
    }
    Ok(())
}

/// Whether `factors` has one value for each index of the first axis, as when a BatchNorm is folded.
fn scales_rows(rows: &TensorType, factors: &TensorType) -> bool {
    let same_rows = rows.rank() == factors.rank() && rows.shape.first() == factors.shape.first();
    same_rows && rows.elements() > 0 && factors.shape.first() == Some(&factors.elements())
}
