//! Which of a program's nodes depend on the extents of an input.

use std::collections::HashSet;

use super::{Program, Slot};

impl Program {
    /// The operators of the nodes that compute with what a Shape node says of one of [`all_inputs`](Self::all_inputs).
    ///
    /// The search doesn't go past an operator that `is_last`. A node counts as reading whatever its subgraphs read.
    pub fn operators_reading_shape(&self, input: usize, is_last: impl Fn(&str) -> bool) -> HashSet<&str> {
        let (task, mut operators) = (&self.main.task, HashSet::new());
        let mut holding_extents = HashSet::<Slot>::new();
        for statement in &task.body.statements {
            let op_type = statement.source().op_type.as_str();
            if op_type == "Shape" && statement.reads().any(|slot| Some(&slot) == task.parameters.get(input)) {
                holding_extents.extend(statement.writes());
            } else if statement.reads().any(|slot| holding_extents.contains(&slot)) {
                operators.insert(op_type);
                holding_extents.extend(statement.writes().filter(|_| !is_last(op_type)));
            }
        }
        operators
    }
}
