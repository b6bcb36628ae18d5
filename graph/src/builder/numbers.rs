//! Tensors of numbers that follow from extents.
//!
//! A device reads a symbolic number from a constant table of all the whole numbers, at a symbolic offset. So it needs
//! no input of its own, and a run uploads nothing for it.

use super::Builder;
use super::shape_value::{Number, ShapeValue};
use crate::constant::Constant;
use crate::error::{Result, ensure};
use crate::graph::{Role, ValueId};
use crate::ops::{Binary, Op};
use crate::symbolic::{Extent, Size};
use crate::tensor::{DataType, Tensor, TensorType};

/// The table of whole numbers has at least this many, so that most models need only one.
const SMALLEST_TABLE: usize = 1 << 13;
/// A larger number is fixed instead.
const LARGEST_TABLE: usize = 1 << 22;

/// What a builder knows of a [`ShapeValue`].
#[derive(Clone, Debug)]
pub(super) struct Known {
    pub value: ShapeValue,
    /// How it was computed, by which a device computes one that has fractions.
    pub recipe: Option<(Op, Vec<ValueId>)>,
    /// The same tensor as a device can read it, once one has had to.
    pub on_device: Option<ValueId>,
}

impl Builder {
    /// The `I64` numbers `0..count`, along `axis` of a tensor with `rank` axes.
    pub fn iota(&mut self, count: impl Size, axis: usize, rank: usize) -> Result<ValueId> {
        let numbers = self.counting(Extent::ZERO, count.extent())?;
        self.along(numbers, axis, rank)
    }

    /// A vector of `count` consecutive `I64` numbers, from `start`.
    pub fn counting(&mut self, start: Extent, count: Extent) -> Result<ValueId> {
        ensure!(count >= 0, "{count} numbers can't be counted");
        let end = start + count;
        if (start.is_symbolic() || count.is_symbolic()) && start >= 0 && end <= LARGEST_TABLE {
            let mut capacity = SMALLEST_TABLE;
            while end > capacity {
                capacity *= 8;
            }
            let table = self.constant(whole_numbers(capacity));
            return self.narrow(table, 0, start, count);
        }
        if count.is_symbolic() && count <= LARGEST_TABLE {
            let operands = [self.counting(Extent::ZERO, count)?, self.number(DataType::I64, start)?];
            return self.add(Binary::Add, &operands);
        }
        let first = start.fix_signed();
        let numbers = Tensor::build(TensorType::new(DataType::I64, [count.fix()]), |bytes| count_from(first, bytes))?;
        Ok(self.constant(numbers))
    }

    /// An extent as a tensor with no axes.
    pub fn number(&mut self, dtype: DataType, number: impl Size) -> Result<ValueId> {
        let number = number.extent();
        let whole = if !number.is_symbolic() || number.abs() >= LARGEST_TABLE {
            self.constant(Tensor::scalar(number.fix_signed()))
        } else if number >= 0 {
            let only = self.counting(number, Extent::ONE)?;
            self.reshape(only, &[])?
        } else {
            let magnitude = self.number(DataType::I64, -number)?;
            self.scaled(magnitude, -1.0)?
        };
        self.cast(whole, dtype)
    }

    /// `x op number`, for a number that may be symbolic.
    pub fn with_number(&mut self, op: Binary, x: ValueId, number: impl Size) -> Result<ValueId> {
        let number = self.number(self.dtype(x), number)?;
        self.add(op, &[x, number])
    }

    /// Adds a small tensor that later operators may compute with while binding. It is a constant if it can be.
    pub(crate) fn known(&mut self, value: ShapeValue) -> Result<ValueId> {
        self.define_known(value, None)
    }

    fn define_known(&mut self, value: ShapeValue, recipe: Option<(Op, Vec<ValueId>)>) -> Result<ValueId> {
        if !value.is_symbolic() {
            return Ok(self.constant(value.fix()?));
        }
        let id = self.define((&value.ty).into(), Role::Known);
        self.known.insert(id, Known { value, recipe, on_device: None });
        Ok(id)
    }

    /// The elements of a value that was added as [`known`](Self::known), or computed from such.
    pub(crate) fn as_known(&self, value: ValueId) -> Option<&ShapeValue> {
        self.known.get(&value).map(|known| &known.value)
    }

    /// Computes an operator now, if its operands are constants and known values, and it is one that can be.
    pub(super) fn fold_known(&mut self, op: &Op, operands: &[ValueId], ty: TensorType) -> Result<Option<ValueId>> {
        let is_small = |ty: &TensorType| ShapeValue::suits(ty) || ShapeValue::suits_flags(ty);
        let mut values = Vec::with_capacity(operands.len());
        for &operand in operands {
            values.push(match (self.as_known(operand), self.as_constant(operand)) {
                (Some(known), _) => known.clone(),
                (_, Some(constant)) if is_small(constant.ty()) => ShapeValue::of_tensor(&constant.tensor()?)?,
                _ => return Ok(None),
            });
        }
        let result = is_small(&ty).then(|| ShapeValue::apply(op, &values, ty)).flatten();
        result.map(|value| self.define_known(value, Some((op.clone(), operands.to_vec())))).transpose()
    }

    /// The value itself, or if it is only known, nodes that compute it.
    pub(crate) fn for_device(&mut self, value: ValueId) -> Result<ValueId> {
        let Some(known) = self.known.get(&value).cloned() else { return Ok(value) };
        if let Some(computed) = known.on_device {
            return Ok(computed);
        }
        let (ty, elements) = (&known.value.ty, &known.value.elements);
        let computed = match (elements.iter().copied().map(Number::whole).collect::<Option<Vec<_>>>(), known.recipe) {
            (Some(extents), _) => {
                let element = |extent| self.number(ty.dtype, extent).and_then(|number| self.reshape(number, &[1]));
                let parts = extents.into_iter().map(element).collect::<Result<Vec<_>>>()?;
                let joined = self.concat(&parts, 0)?;
                self.reshape(joined, &ty.shape)?
            }
            (None, Some((op, operands))) => {
                let operands = operands.into_iter().map(|operand| self.for_device(operand));
                let operands = operands.collect::<Result<Vec<_>>>()?;
                self.add(op, &operands)?
            }
            (None, None) => self.constant(known.value.fix()?),
        };
        self.known.entry(value).and_modify(|known| known.on_device = Some(computed));
        Ok(computed)
    }
}

/// The numbers `0..capacity`. Every model's table of one size has the same id, so a device holds it once.
fn whole_numbers(capacity: usize) -> Constant {
    let ty = TensorType::new(DataType::I64, [capacity]);
    Constant::from_reader(ty, *b"whole numbers\0\0\0", |bytes| count_from(0, bytes))
}

/// Whether a constant is a table from which symbolic numbers are read.
pub(crate) fn is_whole_numbers(constant: &Constant) -> bool {
    constant.id() == whole_numbers(constant.ty().elements()).id()
}

fn count_from(first: i64, bytes: &mut [u8]) -> Result<()> {
    for (slot, offset) in bytes.as_chunks_mut().0.iter_mut().zip(0..) {
        *slot = first.wrapping_add(offset).to_ne_bytes();
    }
    Ok(())
}
