//! Small tensors whose elements follow from symbolic extents: the results of Shape, and the arithmetic on them.
//!
//! They are computed while binding, as constants are, so that they can decide other shapes.

use crate::error::Result;
use crate::ops::{Binary, Op, Reduction, Unary};
use crate::symbolic::{Extent, Instance};
use crate::tensor::{DataType, Strided, Tensor, TensorType};

/// A larger tensor is data, and is left to a device.
pub(crate) const MAX_ELEMENTS: usize = 64;
/// Up to here, `f32` holds every whole number.
const EXACT_IN_F32: usize = 1 << 24;

/// One element.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Number {
    Whole(Extent),
    /// The bits of an `f64`.
    Real(Extent),
}

/// A tensor of `I64`, `I32` or `F32` whose shape is constant, and whose elements may be symbolic.
#[derive(Clone, Debug)]
pub(crate) struct ShapeValue {
    pub ty: TensorType,
    pub elements: Vec<Number>,
}

impl Number {
    fn of(value: f64) -> Self {
        match value.fract() == 0.0 && value.abs() <= EXACT_IN_F32 as f64 && value.to_bits() != (-0f64).to_bits() {
            true => Self::Whole(Extent::signed(value as i64)),
            false => Self::Real(Extent::signed(to_bits(value))),
        }
    }

    pub fn whole(self) -> Option<Extent> {
        if let Self::Whole(extent) = self { Some(extent) } else { None }
    }

    fn extent(self) -> Extent {
        let (Self::Whole(extent) | Self::Real(extent)) = self;
        extent
    }

    fn bits(self) -> Extent {
        match self {
            Self::Whole(extent) => extent.with(0, |whole, _| Some(to_bits(whole as f64))),
            Self::Real(bits) => bits,
        }
    }

    /// The whole part.
    fn truncated(self) -> Extent {
        self.whole().unwrap_or_else(|| self.bits().with(0, |bits, _| to_whole(from_bits(bits).trunc())))
    }
}

fn to_bits(value: f64) -> i64 {
    value.to_bits() as i64
}

fn from_bits(bits: i64) -> f64 {
    f64::from_bits(bits as u64)
}

fn to_whole(value: f64) -> Option<i64> {
    (value.abs() < 2f64.powi(53)).then_some(value as i64)
}

/// The bits of a result that is rounded to `f32`, as the reference rounds it.
fn rounded(value: f64) -> Option<i64> {
    Some(to_bits(f64::from(value as f32)))
}

impl ShapeValue {
    /// A tensor of whole numbers.
    pub fn of_extents(ty: TensorType, extents: &[Extent]) -> Self {
        Self { ty, elements: extents.iter().map(|&extent| Number::Whole(extent)).collect() }
    }

    /// Whether a tensor of this type can be one.
    pub fn suits(ty: &TensorType) -> bool {
        matches!(ty.dtype, DataType::I64 | DataType::I32 | DataType::F32) && ty.elements() <= MAX_ELEMENTS
    }

    /// Whether a tensor of this type can be a condition among them, or a comparison's result. Those are never symbolic.
    pub fn suits_flags(ty: &TensorType) -> bool {
        ty.dtype == DataType::Bool && ty.elements() <= MAX_ELEMENTS
    }

    /// A tensor's own elements.
    pub fn of_tensor(tensor: &Tensor) -> Result<Self> {
        let elements = match tensor.dtype().is_float() {
            true => tensor.to_wide::<f64>()?.into_iter().map(Number::of).collect(),
            false => tensor.to_wide::<i128>()?.into_iter().map(|x| Number::Whole(Extent::signed(x as i64))).collect(),
        };
        Ok(Self { ty: tensor.ty().clone(), elements })
    }

    pub fn is_symbolic(&self) -> bool {
        self.symbolic_elements().next().is_some()
    }

    /// The positions of the elements that are symbolic.
    pub fn symbolic_elements(&self) -> impl Iterator<Item = usize> {
        (0..self.elements.len()).filter(|&position| self.elements[position].extent().is_symbolic())
    }

    /// The elements' whole parts.
    pub fn extents(&self) -> Vec<Extent> {
        self.elements.iter().map(|number| number.truncated()).collect()
    }

    /// The tensor in one instance.
    pub fn at(&self, instance: &Instance) -> Result<Tensor> {
        if !self.ty.dtype.is_float() {
            let values = self.elements.iter().map(|number| i128::from(instance.value(number.extent())));
            return Tensor::from_wide(self.ty.clone(), &values.collect::<Vec<_>>());
        }
        let real = |number: &Number| match *number {
            Number::Whole(extent) => instance.value(extent) as f64,
            Number::Real(bits) => from_bits(instance.value(bits)),
        };
        Tensor::from_wide(self.ty.clone(), &self.elements.iter().map(real).collect::<Vec<_>>())
    }

    /// The tensor in the example, to which the family is narrowed.
    pub fn fix(&self) -> Result<Tensor> {
        self.elements.iter().for_each(|number| _ = number.extent().fix_signed());
        self.at(&Instance::example())
    }

    /// The result of an operator whose shape rule gave `ty`, if it is one that is computed while binding.
    pub fn apply(op: &Op, operands: &[Self], ty: TensorType) -> Option<Self> {
        let is_float = operands[operands.len() - 1].ty.dtype.is_float();
        let spread = |operand: usize| operands[operand].broadcast_to(&ty.shape);
        let elements: Option<Vec<_>> = match op {
            Op::Reshape(_) | Op::Transpose(_) | Op::Expand(_) | Op::Slice(_) | Op::Concat(_) => {
                moved(op, operands, &[])
            }
            Op::Gather(_) if !operands[1].is_symbolic() => moved(op, &operands[..1], &[operands[1].fix().ok()?]),
            Op::Cast(cast) => spread(0).map(|x| converted(x, cast.to)).collect(),
            Op::Unary(op) => spread(0).map(|x| unary(*op, x)).collect(),
            Op::Binary(op) => spread(0).zip(spread(1)).map(|(a, b)| binary(*op, a, b, is_float)).collect(),
            Op::Where(_) => {
                let choices = spread(0).zip(spread(1).zip(spread(2)));
                choices.map(|(condition, (a, b))| Some(if condition.whole()? == 0 { b } else { a })).collect()
            }
            Op::Reduce(reduce) if ty.elements() == 1 && !is_float => {
                reduced(reduce.kind, &operands[0].extents()).map(|total| vec![Number::Whole(total)])
            }
            _ => None,
        };
        let elements = elements.filter(|elements| elements.iter().all(|&number| fits(number, ty.dtype)))?;
        Some(Self { ty, elements })
    }

    fn broadcast_to(&self, shape: &[usize]) -> impl Iterator<Item = Number> {
        Strided::dense(&self.ty.shape).broadcast_to(shape).positions().map(|position| self.elements[position])
    }
}

/// Whether the type holds the number exactly.
fn fits(number: Number, dtype: DataType) -> bool {
    let Number::Whole(extent) = number else { return dtype == DataType::F32 };
    match dtype {
        DataType::Bool | DataType::I64 => true,
        DataType::I32 => extent.abs() <= i32::MAX as usize,
        DataType::F32 => extent.abs() <= EXACT_IN_F32,
        _ => false,
    }
}

/// Applies an operator that only moves elements, by applying it to their positions.
fn moved(op: &Op, data: &[ShapeValue], others: &[Tensor]) -> Option<Vec<Number>> {
    let (mut all, mut operands) = (Vec::new(), Vec::new());
    for operand in data {
        let positions = (all.len() as i64..).take(operand.elements.len()).collect();
        operands.push(Tensor::new(operand.ty.shape.clone(), positions).ok()?);
        all.extend(&operand.elements);
    }
    operands.extend_from_slice(others);
    let positions = op.evaluate(&operands).ok()?;
    Some(positions.as_slice::<i64>().ok()?.iter().map(|&position| all[position as usize]).collect())
}

fn converted(x: Number, to: DataType) -> Option<Number> {
    match to {
        DataType::F32 => Some(x),
        DataType::I64 | DataType::I32 => Some(Number::Whole(x.truncated())),
        DataType::Bool => Some(truth(x.whole()? != 0)),
        _ => None,
    }
}

fn truth(holds: bool) -> Number {
    Number::Whole(usize::from(holds).into())
}

fn unary(op: Unary, x: Number) -> Option<Number> {
    Some(match (op, x) {
        (Unary::Floor | Unary::Ceil | Unary::Round, Number::Whole(_)) => x,
        (Unary::Floor, _) => Number::Whole(x.bits().with(0, |bits, _| to_whole(from_bits(bits).floor()))),
        (Unary::Ceil, _) => Number::Whole(x.bits().with(0, |bits, _| to_whole(from_bits(bits).ceil()))),
        (Unary::Sqrt, _) => Number::Real(x.bits().with(0, |bits, _| rounded(from_bits(bits).sqrt()))),
        (Unary::Neg, Number::Whole(extent)) => Number::Whole(-extent),
        (Unary::Abs, Number::Whole(extent)) => Number::Whole(extent.abs()),
        _ => return None,
    })
}

fn binary(op: Binary, a: Number, b: Number, is_float: bool) -> Option<Number> {
    if let (Some(a), Some(b)) = (a.whole(), b.whole())
        && !(is_float && op == Binary::Div)
    {
        return whole_binary(op, a, b);
    }
    let function: fn(i64, i64) -> Option<i64> = match op {
        Binary::Add => |a, b| rounded(from_bits(a) + from_bits(b)),
        Binary::Sub => |a, b| rounded(from_bits(a) - from_bits(b)),
        Binary::Mul => |a, b| rounded(from_bits(a) * from_bits(b)),
        Binary::Div => |a, b| rounded(from_bits(a) / from_bits(b)),
        _ => return None,
    };
    Some(Number::Real(a.bits().with(b.bits(), function)))
}

fn whole_binary(op: Binary, a: Extent, b: Extent) -> Option<Number> {
    // Beyond this an operator may wrap, which extents don't.
    let is_moderate = || a.abs().max(b.abs()) <= i32::MAX as usize;
    Some(match op {
        Binary::Add if is_moderate() => Number::Whole(a + b),
        Binary::Sub if is_moderate() => Number::Whole(a - b),
        Binary::Mul if is_moderate() => Number::Whole(a * b),
        Binary::Div if is_moderate() && b != 0 => Number::Whole(a / b),
        Binary::Mod | Binary::Rem if a >= 0 && b > 0 => Number::Whole(a % b),
        Binary::Min => Number::Whole(a.min(b)),
        Binary::Max => Number::Whole(a.max(b)),
        Binary::Equal => truth(a == b),
        Binary::Less => truth(a < b),
        Binary::LessOrEqual => truth(a <= b),
        Binary::Greater => truth(a > b),
        Binary::GreaterOrEqual => truth(a >= b),
        _ => return None,
    })
}

fn reduced(kind: Reduction, extents: &[Extent]) -> Option<Extent> {
    let op = match kind {
        Reduction::Sum => Binary::Add,
        Reduction::Product => Binary::Mul,
        Reduction::Min => Binary::Min,
        Reduction::Max => Binary::Max,
        _ => return None,
    };
    let (&first, rest) = extents.split_first()?;
    rest.iter().try_fold(first, |total, &next| whole_binary(op, total, next)?.whole())
}
