//! The types that kernels compute with, and how elements are stored.

use abreast_graph::DataType;

/// The type in which a kernel holds an element. Small floats are `Float`, and small integers `Int`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Compute {
    Bool,
    Int,
    Uint,
    I64,
    U64,
    Float,
    Double,
}

impl Compute {
    pub fn of(dtype: DataType) -> Self {
        match dtype {
            DataType::Bool => Self::Bool,
            DataType::U32 => Self::Uint,
            DataType::I64 => Self::I64,
            DataType::U64 => Self::U64,
            DataType::F64 => Self::Double,
            _ if dtype.is_float() => Self::Float,
            _ => Self::Int,
        }
    }

    /// The element type that stores it whole.
    pub fn dtype(self) -> DataType {
        match self {
            Self::Bool => DataType::Bool,
            Self::Int => DataType::I32,
            Self::Uint => DataType::U32,
            Self::I64 => DataType::I64,
            Self::U64 => DataType::U64,
            Self::Float => DataType::F32,
            Self::Double => DataType::F64,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Uint => "uint",
            Self::I64 => "i64",
            Self::U64 => "u64",
            Self::Float => "float",
            Self::Double => "double",
        }
    }

    /// The most bytes that it takes in a shared array.
    pub fn size(self) -> usize {
        self.dtype().size().max(4)
    }

    /// The unsigned type of the same size, in which arithmetic wraps.
    pub fn unsigned(self) -> Self {
        if self.size() == 8 { Self::U64 } else { Self::Uint }
    }

    /// An integer's or a `Bool`'s spelling.
    pub fn literal(self, value: i128) -> String {
        match self.size() {
            8 => format!("CAST({}, {:#x}UL)", self.name(), value as u64),
            _ => format!("CAST({}, {:#x}u)", self.name(), value as u32),
        }
    }
}

/// An integer, cut to the bits that its type has.
pub(super) fn wrapped(dtype: DataType, value: &str) -> String {
    let spare = 32usize.saturating_sub(dtype.bits());
    match dtype {
        _ if spare == 0 || !dtype.is_integer() => value.into(),
        _ if dtype.is_signed_integer() => format!("(CAST(int, CAST(uint, {value}) << {spare}) >> {spare})"),
        _ => format!("(CAST(int, {value}) & {:#x})", u32::MAX >> spare),
    }
}

/// The prefix of the functions that convert a small float to and from its bits.
pub(super) fn small_float(dtype: DataType) -> Option<&'static str> {
    match dtype {
        DataType::F32 | DataType::F64 => None,
        DataType::F16 => Some("f16"),
        DataType::BF16 => Some("bf16"),
        _ => dtype.is_float().then_some(dtype.name()),
    }
}

/// A float, rounded to the precision that its type has.
pub(super) fn rounded(dtype: DataType, value: &str) -> String {
    match small_float(dtype) {
        None => value.into(),
        Some("f16") => format!("f16_rounded({value})"),
        Some(name) => format!("{name}_from_bits({name}_to_bits({value}))"),
    }
}

/// The element whose bits are the low ones of `words`.
pub(super) fn decode(dtype: DataType, words: &[String]) -> String {
    let bits = match words {
        [low, high] => format!("JOIN_WORDS({low}, {high})"),
        _ => words.concat(),
    };
    match (dtype, small_float(dtype)) {
        (_, Some(name)) => format!("{name}_from_bits({bits})"),
        (DataType::F32, _) => format!("f32_from_bits({bits})"),
        (DataType::F64, _) => format!("f64_from_bits({bits})"),
        (DataType::Bool, _) => format!("({bits} & 0xffu) != 0u"),
        _ => wrapped(dtype, &format!("CAST({}, {bits})", Compute::of(dtype).name())),
    }
}

/// The words that store an element, with zeros in any spare bits.
pub(super) fn encode(dtype: DataType, value: &str) -> Vec<String> {
    let bits = match (dtype, small_float(dtype)) {
        (_, Some(name)) => format!("{name}_to_bits({value})"),
        (DataType::F32, _) => format!("f32_to_bits({value})"),
        (DataType::F64, _) => format!("f64_to_bits({value})"),
        _ if dtype.bits() < 8 => format!("(CAST(uint, {}) & 0xffu)", wrapped(dtype, value)),
        _ if dtype.size() < 4 => format!("(CAST(uint, {value}) & {:#x}u)", (1u32 << (dtype.size() * 8)) - 1),
        _ => format!("CAST({}, {value})", Compute::of(dtype).unsigned().name()),
    };
    match dtype.size() {
        8 => vec![format!("CAST(uint, {bits})"), format!("CAST(uint, {bits} >> 32)")],
        _ => vec![bits],
    }
}
