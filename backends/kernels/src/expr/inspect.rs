//! Questions about expressions.

use std::collections::HashSet;

use abreast_graph::ops::{Binary, Unary};
use abreast_graph::{DataType, Extent, Strided};

use super::{Address, Expr, Function, Kind, TermId};
use crate::View;
use crate::extents::magnitude;
use crate::view::{channels_last, row_major};

/// Buffers that one expression may read. With a kernel's own, they fit every API's limit on bindings.
const MAX_LOADS: usize = 8;
/// Terms in one expression, which bounds the time to compile it.
const MAX_TERMS: usize = 64;

impl Expr {
    pub fn dtype(&self) -> DataType {
        self.terms[self.root].dtype
    }

    pub fn elements(&self) -> Extent {
        self.shape.iter().product()
    }

    pub fn addresses(&self) -> impl Iterator<Item = &Address> {
        self.terms.iter().flat_map(|term| term.kind.addresses())
    }

    fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.terms.iter().map(|term| &term.kind)
    }

    /// An address as a view, but for its lookups.
    pub(super) fn layout(&self, address: &Address) -> Strided<Extent> {
        Strided { offset: address.offset, shape: self.shape.clone(), strides: address.strides.clone() }
    }

    /// Whether the index along `axis` enters any address.
    pub fn varies_along(&self, axis: usize) -> bool {
        self.addresses().any(|address| !address.strides[axis].is_always(0))
    }

    /// The view that one term is, if it only loads.
    pub fn view_at(&self, term: TermId) -> Option<View> {
        match &self.terms[term].kind {
            Kind::Load(storage, address) if address.lookups.is_empty() => {
                Some(View { storage: *storage, dtype: self.terms[term].dtype, layout: self.layout(address) })
            }
            _ => None,
        }
    }

    pub fn as_view(&self) -> Option<View> {
        self.view_at(self.root)
    }

    /// The view that this is, or that it converts from one floating-point type to another, saturating.
    pub fn as_converted_view(&self) -> Option<View> {
        match &self.terms[self.root].kind {
            Kind::Apply(Function::Cast(cast), operands) if cast.to.is_float() && cast.saturate => {
                self.view_at(operands[0]).filter(|view| view.dtype.is_float())
            }
            _ => self.as_view(),
        }
    }

    pub fn find_argument(&self) -> Option<TermId> {
        self.kinds().position(|kind| *kind == Kind::Argument)
    }

    pub fn is_argument(&self) -> bool {
        self.terms[self.root].kind == Kind::Argument
    }

    /// The only term that uses `term`, and its operands, if that applies a function.
    pub fn sole_use(&self, term: TermId) -> Option<(TermId, Function, &[TermId])> {
        let mut uses = self.kinds().enumerate().flat_map(|(user, kind)| {
            let operands = match kind {
                Kind::Apply(_, operands) => operands.clone(),
                Kind::Branch { inside, outside, .. } => vec![*inside, *outside],
                _ => Vec::new(),
            };
            operands.into_iter().filter(move |&operand| operand == term).map(move |_| (user, kind))
        });
        match (uses.next(), uses.next()) {
            (Some((user, Kind::Apply(function, operands))), None) => Some((user, *function, operands)),
            _ => None,
        }
    }

    /// The two views whose sum this is, if it is that.
    pub fn as_sum_of_views(&self) -> Option<(View, View)> {
        match &self.terms[self.root].kind {
            Kind::Apply(Function::Binary(Binary::Add), pair) => self.view_at(pair[0]).zip(self.view_at(pair[1])),
            _ => None,
        }
    }

    pub fn has_checks(&self) -> bool {
        self.kinds().any(|kind| matches!(kind, Kind::Checked { .. }))
    }

    /// Whether it loads and checks an index for each element along its last axis, rather than one for a row.
    pub fn gathers_each_element(&self) -> bool {
        let varies = |view: View| view.strides.last().is_some_and(|stride| !stride.is_always(0));
        self.kinds().any(|kind| matches!(kind, Kind::Checked { index, .. } if self.view_at(*index).is_some_and(varies)))
    }

    /// Whether some terms are evaluated only for some elements.
    pub fn has_branches(&self) -> bool {
        self.kinds().any(|kind| matches!(kind, Kind::Branch { .. }))
    }

    /// Whether these are small enough to be evaluated by one kernel.
    pub fn fit_together<'a>(expressions: impl Iterator<Item = &'a Self>) -> bool {
        let mut loads = Vec::new();
        let mut terms = 0;
        for kind in expressions.flat_map(Self::kinds) {
            terms += 1;
            if matches!(kind, Kind::Load(..)) && !loads.contains(&kind) {
                loads.push(kind);
            }
        }
        terms <= MAX_TERMS && loads.len() <= MAX_LOADS
    }

    /// Whether one kernel can bind all that these read, however many times they read it.
    pub fn have_few_buffers<'a>(expressions: impl IntoIterator<Item = &'a Self>) -> bool {
        let storage = |kind: &Kind| if let Kind::Load(storage, _) = kind { Some(*storage) } else { None };
        expressions.into_iter().flat_map(Self::kinds).filter_map(storage).collect::<HashSet<_>>().len() <= MAX_LOADS
    }

    /// Whether evaluating an element several times costs less than storing it.
    pub fn is_cheap(&self) -> bool {
        let cost = |kind: &Kind| match kind {
            Kind::Apply(Function::Unary(Unary::Abs | Unary::Neg | Unary::Relu | Unary::Not), _) => 1,
            Kind::Apply(Function::Binary(Binary::Div | Binary::Mod | Binary::Rem | Binary::Pow), _) => 8,
            Kind::Apply(Function::Unary(_) | Function::Quantize { .. }, _) => 8,
            Kind::Scalar(_) => 0,
            _ => 1,
        };
        self.kinds().map(cost).sum::<usize>() <= 6 && !self.gathers_each_element()
    }

    /// The load that reads the most elements.
    pub fn main_load(&self) -> Option<(DataType, &Address)> {
        let footprint = |address: &Address| -> u64 {
            let counts = |axis: &usize| !address.strides[*axis].is_always(0) || !address.lookups.is_empty();
            (0..self.shape.len())
                .filter(counts)
                .fold(1, |count, axis| count.saturating_mul(magnitude(self.shape[axis])))
        };
        let loads = self.terms.iter().filter_map(|term| match &term.kind {
            Kind::Load(_, address) => Some((term.dtype, address)),
            _ => None,
        });
        loads.rev().max_by_key(|(_, address)| footprint(address))
    }

    /// Whether the main load reads neighbouring elements along `axis`.
    pub fn is_contiguous_along(&self, axis: usize) -> bool {
        let is_unit = |stride: Extent| stride.is_always(1) || stride.is_always(Extent::signed(-1));
        !self.shape[axis].is_always(1) && self.main_load().is_some_and(|(_, address)| is_unit(address.strides[axis]))
    }

    /// The layout in which to store it: channels-last if it is read so, else row-major.
    pub fn natural_order(&self) -> Vec<usize> {
        let rank = self.shape.len();
        if rank >= 3 && self.is_contiguous_along(1) { channels_last(rank) } else { row_major(rank) }
    }

    /// `base`, and what this computes, as in `conv + add + relu`.
    pub fn label(&self, base: &str) -> String {
        let mut names = vec![base.to_owned()];
        for kind in self.kinds() {
            let name = match kind {
                Kind::Apply(Function::Unary(unary), _) => unary.name(),
                Kind::Apply(Function::Binary(binary), _) => binary.name(),
                Kind::Apply(Function::Where, _) => "where",
                Kind::Apply(Function::Cast(_), _) => "cast",
                Kind::Apply(Function::Quantize { .. }, _) => "quantize",
                Kind::Apply(Function::Dequantize, _) => "dequantize",
                Kind::Checked { .. } => "gather",
                _ => continue,
            };
            names.push(name.to_lowercase());
        }
        names.dedup();
        names.join(" + ")
    }
}
