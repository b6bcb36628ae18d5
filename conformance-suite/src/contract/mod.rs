//! What the traits promise of any device, whatever operators it has.

mod execution;
mod memory;

use std::collections::BTreeSet;

use abreast_hal::Device;

use crate::check::{Check, Part, Verdict};

type Clause = (&'static str, fn(&Device) -> Verdict<()>);

pub(crate) fn checks() -> Vec<Check> {
    let check =
        |&(name, body): &Clause| Check::new(Part::Contract, name, move |device| body(device).map(|()| BTreeSet::new()));
    memory::CLAUSES.iter().chain(execution::CLAUSES).map(check).collect()
}

/// Fails the check unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Outcome::Failed(format!($($message)+)));
        }
    };
}

use require;
