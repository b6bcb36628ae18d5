//! A stage that has been bound for a family of shapes, and its instances.

use std::sync::Arc;

use super::bind::Wiring;
use super::pattern::{Pattern, Symbols};
use super::task::Task;
use super::{Roles, Value};
use crate::error::Result;
use crate::symbolic::{Family, Instance};
use crate::tensor::Tensor;

/// What all the instances of a bound stage share.
pub(super) struct Binding<P> {
    pub task: Arc<Task>,
    pub pattern: Pattern,
    /// The arguments listed in `wiring.decided_by`.
    pub deciding: Vec<Tensor>,
    pub family: Family,
    pub wiring: Wiring,
    pub roles: Roles,
    /// For the family's example.
    pub plan: Arc<P>,
}

/// A stage for one set of arguments' shapes.
pub(super) struct Stage<P> {
    pub binding: Arc<Binding<P>>,
    /// One for each of [`Wiring::known`].
    pub known: Vec<Value>,
    pub plan: Arc<P>,
}

impl<P> Binding<P> {
    /// The values that its symbols have in these arguments, if they are of its pattern. Its guards may yet refuse them.
    pub fn symbols_in(&self, task: &Arc<Task>, arguments: &[Value]) -> Option<Symbols> {
        let symbols = self.pattern.symbols_in(arguments)?;
        let deciding = self.wiring.decided_by.iter().map(|&index| arguments[index].tensor().ok());
        (self.task.is_same(task) && deciding.eq(self.deciding.iter().map(Some))).then_some(symbols)
    }
}

impl<P> Stage<P> {
    pub fn new(binding: &Arc<Binding<P>>, instance: &Instance, plan: Arc<P>) -> Result<Self> {
        let known = binding.wiring.known.iter().map(|known| known.at(instance).map(Value::Tensor));
        Ok(Self { known: known.collect::<Result<_>>()?, binding: binding.clone(), plan })
    }
}
