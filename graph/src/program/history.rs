//! Learning which of a stage's extents vary, from the arguments for which it has had to be bound.
//!
//! A first binding has no symbols, so a model that only ever sees one shape has everything folded for it.

use std::collections::{HashMap, HashSet, VecDeque};

use super::pattern::{Entry, Pattern, TensorPattern, whole_elements};
use super::task::{Place, Task};
use super::{Slot, Value};
use crate::symbolic::Family;

/// How many sets of arguments are remembered.
const REMEMBERED: usize = 8;
/// A number stays a constant once this many bindings in a row have had to fix it. One alone may be a coincidence.
const MAX_FIXINGS: usize = 2;
/// So may several, so one binding in this many tries every such number as a symbol again.
const RETRY_PERIOD: usize = 32;

#[derive(Default)]
pub(super) struct History {
    /// The latest last.
    seen: VecDeque<HashMap<Place, i64>>,
    varying: HashSet<Place>,
    /// The parameters whose values have decided a shape or a branch.
    deciding: HashSet<Slot>,
    fixings: HashMap<Place, usize>,
    bindings: usize,
}

/// A pattern, and for each of its symbols the places that follow it.
pub(super) struct Generalization {
    pub pattern: Pattern,
    pub places: Vec<Vec<Place>>,
}

fn axes(slot: Slot, shape: &[usize]) -> impl Iterator<Item = (Place, i64)> {
    shape.iter().enumerate().map(move |(axis, &extent)| (Place::Axis(slot, axis), extent as i64))
}

impl History {
    /// Notes a set of arguments.
    pub fn observe(&mut self, task: &Task, arguments: &[Value]) {
        let mut values = HashMap::new();
        for (position, (&slot, argument)) in task.parameters.iter().zip(arguments).enumerate() {
            values.extend(axes(slot, argument.tensor_type().map_or(&[], |ty| &ty.shape)));
            let is_known = self.deciding.contains(&slot) || task.is_known(position);
            let elements = argument.tensor().ok().filter(|_| is_known).and_then(whole_elements).unwrap_or_default();
            values.extend(elements.into_iter().enumerate().map(|(index, value)| (Place::Element(slot, index), value)));
        }
        self.varying.extend(&task.symbolic);
        self.note(values);
    }

    /// Notes the shapes of a set of arguments that may never come.
    pub fn expect(&mut self, task: &Task, shapes: &[Vec<usize>]) {
        self.note(task.parameters.iter().zip(shapes).flat_map(|(&slot, shape)| axes(slot, shape)).collect());
    }

    fn note(&mut self, values: HashMap<Place, i64>) {
        for (place, value) in &values {
            if self.seen.iter().any(|earlier| earlier.get(place).is_some_and(|earlier| earlier != value)) {
                self.varying.insert(*place);
            }
        }
        if self.seen.len() == REMEMBERED {
            self.seen.pop_front();
        }
        self.seen.push_back(values);
    }

    /// Notes which of the latest arguments decided their binding, and which of its symbols it had to fix.
    pub fn learn(
        &mut self,
        task: &Task,
        arguments: &[Value],
        decided_by: &[usize],
        places: &[Vec<Place>],
        family: &Family,
    ) {
        self.bindings += 1;
        for &position in decided_by {
            let slot = task.parameters[position];
            let elements = arguments[position].tensor().ok().and_then(whole_elements).unwrap_or_default();
            if let Some(latest) = self.seen.back_mut().filter(|_| self.deciding.insert(slot)) {
                latest.extend(
                    elements.into_iter().enumerate().map(|(index, value)| (Place::Element(slot, index), value)),
                );
            }
        }
        for (places, is_fixed) in places.iter().zip(family.fixed_symbols()) {
            for &place in places {
                let fixings = self.fixings.entry(place).or_default();
                *fixings = if is_fixed { *fixings + 1 } else { 0 };
            }
        }
    }

    /// A pattern for the arguments that were observed last. Unless `allows_symbols`, only those fit it.
    pub fn generalize(&self, task: &Task, arguments: &[Value], allows_symbols: bool) -> Generalization {
        let mut places: Vec<Vec<Place>> = Vec::new();
        let mut entry = |place: Place, value: i64| {
            // With 0 or 1 a graph is simpler, and much that is true of them is true of no other value.
            if !allows_symbols || (0..=1).contains(&value) || !self.is_symbolic(place) {
                return Entry::Fixed(value);
            }
            let follows = |(index, places): (usize, &Vec<Place>)| Some((index, self.offset(places[0], place)?));
            let (index, offset) = places.iter().enumerate().find_map(follows).unwrap_or((places.len(), 0));
            places.resize(places.len().max(index + 1), Vec::new());
            places[index].push(place);
            Entry::Symbol { index, offset }
        };
        let mut patterns = Vec::with_capacity(arguments.len());
        for (&slot, argument) in task.parameters.iter().zip(arguments) {
            patterns.push(argument.tensor_type().map(|ty| {
                let axes = ty.shape.iter().enumerate();
                let shape: Vec<_> = axes.map(|(axis, &extent)| entry(Place::Axis(slot, axis), extent as i64)).collect();
                let has_fixed_shape = shape.iter().all(|entry| matches!(entry, Entry::Fixed(_)));
                let values = self.elements(slot, ty.elements()).filter(|_| has_fixed_shape).unwrap_or_default();
                let entries =
                    values.into_iter().enumerate().map(|(index, value)| entry(Place::Element(slot, index), value));
                let entries: Vec<_> = entries.collect();
                let has_symbols = entries.iter().any(|entry| matches!(entry, Entry::Symbol { .. }));
                TensorPattern { dtype: ty.dtype, shape, elements: has_symbols.then_some(entries) }
            }));
        }
        Generalization { pattern: Pattern(patterns), places }
    }

    fn is_symbolic(&self, place: Place) -> bool {
        let is_worth_trying = |&fixings: &usize| fixings < MAX_FIXINGS || self.bindings.is_multiple_of(RETRY_PERIOD);
        self.varying.contains(&place) && self.fixings.get(&place).is_none_or(is_worth_trying)
    }

    /// A parameter's elements in the latest arguments, if they were noted.
    fn elements(&self, slot: Slot, count: usize) -> Option<Vec<i64>> {
        let latest = self.seen.back()?;
        (0..count).map(|index| latest.get(&Place::Element(slot, index)).copied()).collect()
    }

    /// By how much `place` has always exceeded `base`, as a mask's length does a cache's.
    fn offset(&self, base: Place, place: Place) -> Option<i64> {
        let both = |values: &HashMap<Place, i64>| Some((*values.get(&base)?, *values.get(&place)?));
        let pairs: Vec<_> = self.seen.iter().filter_map(both).collect();
        let &(latest_base, latest) = pairs.last()?;
        let offset = latest.checked_sub(latest_base)?;
        let is_steady = pairs.iter().all(|&(base, value)| value.checked_sub(base) == Some(offset));
        // Any two numbers that have not moved differ by a constant.
        let has_moved = pairs.iter().any(|&(base, _)| base != latest_base);
        (is_steady && (offset == 0 || has_moved)).then_some(offset)
    }
}
