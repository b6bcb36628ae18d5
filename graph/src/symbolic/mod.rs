//! Symbolic extents, by which one plan serves a family of shapes.
//!
//! A model is bound, rewritten and compiled once, for an *example* of its inputs. An [`Extent`] carries its value in that
//! example and, if it depends on an extent that varies from run to run, a *term* in the family's *symbols*. While a
//! [`Family`] is being [traced](Family::trace), arithmetic on extents records terms, and each comparison records its
//! outcome as a *guard*. For other values of the symbols that pass every guard, the same code would have taken the
//! same branches. So its result holds for them too, once its extents are read from their [`Instance`].
//!
//! An extent becomes a plain number only in a way that keeps this true:
//!
//! | | Gives | Records |
//! |---|---|---|
//! | [`Extent::constant`] | its value, if that never varies | nothing |
//! | [`Extent::fix`] | its value | that it must stay the same |
//! | [`Extent::estimate`] | its value, for a choice that affects only speed | that a very different value deserves a new plan |
//! | [`Instance::size`] | its value for one set of symbols | nothing |

mod arithmetic;
mod extent;
mod family;
mod polynomial;
mod size;
mod symbolic_type;
mod term;
#[cfg(test)]
mod tests;
mod trace;

pub use self::extent::Extent;
pub use self::family::{Family, Instance};
pub use self::size::{Size, extents};
pub use self::symbolic_type::{Shape, SymbolicType};
