//! Which arguments a binding serves, and where in them its symbols are.

use smallvec::SmallVec;

use super::Value;
use crate::builder::ShapeValue;
use crate::symbolic::{Extent, SymbolicType};
use crate::tensor::{DataType, Tensor, TensorType};

/// The values of a binding's symbols.
pub(super) type Symbols = SmallVec<[i64; 4]>;

/// What one extent or element must be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Entry {
    Fixed(i64),
    /// A symbol plus a constant. Symbols are numbered in the order in which they first occur, with no offset there.
    Symbol {
        index: usize,
        offset: i64,
    },
}

/// What an argument that is a tensor must be.
#[derive(Debug)]
pub(super) struct TensorPattern {
    pub dtype: DataType,
    pub shape: Vec<Entry>,
    /// Only if its elements are known while binding, some of them as symbols.
    pub elements: Option<Vec<Entry>>,
}

/// One for each argument; `None` for one that is not a tensor.
#[derive(Debug)]
pub(super) struct Pattern(pub Vec<Option<TensorPattern>>);

/// A tensor argument as a binding sees it.
pub(super) struct SymbolicArgument {
    pub ty: SymbolicType,
    pub known: Option<ShapeValue>,
}

impl Entry {
    fn admits(self, value: i64, symbols: &mut Symbols) -> bool {
        match self {
            Self::Fixed(fixed) => value == fixed,
            Self::Symbol { index, .. } if index == symbols.len() => {
                symbols.push(value);
                true
            }
            Self::Symbol { index, offset } => symbols[index].checked_add(offset) == Some(value),
        }
    }

    fn extent(self, symbols: &[Extent]) -> Extent {
        match self {
            Self::Fixed(fixed) => Extent::signed(fixed),
            Self::Symbol { index, offset } => symbols[index] + Extent::signed(offset),
        }
    }
}

impl TensorPattern {
    fn admits(&self, ty: &TensorType, argument: &Value, symbols: &mut Symbols) -> bool {
        let mut axes = self.shape.iter().zip(&ty.shape);
        let has_type = ty.dtype == self.dtype
            && ty.rank() == self.shape.len()
            && axes.all(|(entry, &extent)| entry.admits(extent as i64, symbols));
        let mut has_elements = |entries: &Vec<Entry>| {
            let Some(values) = argument.tensor().ok().and_then(whole_elements) else { return false };
            entries.iter().zip(values).all(|(entry, value)| entry.admits(value, symbols))
        };
        has_type && self.elements.as_ref().is_none_or(&mut has_elements)
    }
}

impl Pattern {
    /// The symbols' values, if the arguments fit.
    pub fn symbols_in(&self, arguments: &[Value]) -> Option<Symbols> {
        let mut symbols = Symbols::new();
        let fits = |(pattern, argument): (&Option<TensorPattern>, &Value)| match (pattern, argument.tensor_type()) {
            (Some(pattern), Some(ty)) => pattern.admits(ty, argument, &mut symbols),
            (pattern, ty) => pattern.is_none() && ty.is_none(),
        };
        (self.0.len() == arguments.len() && self.0.iter().zip(arguments).all(fits)).then_some(symbols)
    }

    /// The arguments in terms of these symbols.
    pub fn arguments(&self, symbols: &[Extent]) -> Vec<Option<SymbolicArgument>> {
        let extents = |entries: &[Entry]| entries.iter().map(|entry| entry.extent(symbols)).collect::<Vec<_>>();
        let argument = |pattern: &TensorPattern| {
            let ty = SymbolicType::new(pattern.dtype, &extents(&pattern.shape));
            let known = pattern.elements.as_ref().map(|entries| ShapeValue::of_extents(ty.fix(), &extents(entries)));
            SymbolicArgument { ty, known }
        };
        self.0.iter().map(|pattern| pattern.as_ref().map(argument)).collect()
    }
}

/// The elements of a small tensor, if they are all whole numbers.
pub(super) fn whole_elements(tensor: &Tensor) -> Option<Symbols> {
    if !ShapeValue::suits(tensor.ty()) {
        return None;
    }
    let known = ShapeValue::of_tensor(tensor).ok()?;
    known.elements.iter().map(|number| Some(number.whole()?.example())).collect()
}
