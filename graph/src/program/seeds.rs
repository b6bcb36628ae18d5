//! The seeds that a run gives to its random operators.

use std::hash::{BuildHasher, RandomState};

use crate::ops::mix_bits;

/// Which operators a seed is for.
#[derive(Clone, Copy)]
pub(super) enum SeedKind {
    /// Those with a seed of their own, which give the same numbers in every session.
    Repeatable,
    /// The others, which follow the session's seed.
    Session,
}

/// One run's seeds. Each stage that runs, and each pass of a loop, gets another.
pub(super) struct Seeds {
    session_seed: Option<u64>,
    run_number: u64,
    drawn: u64,
}

impl Seeds {
    pub fn new(session_seed: Option<u64>, run_number: u64) -> Self {
        Self { session_seed, run_number, drawn: 0 }
    }

    pub fn next(&mut self, kind: SeedKind) -> u64 {
        let base = match (kind, self.session_seed) {
            (SeedKind::Repeatable, _) => 0,
            (SeedKind::Session, Some(seed)) => mix_bits(seed),
            // A forked process inherits the hasher's keys, but has an id of its own.
            (SeedKind::Session, None) => RandomState::new().hash_one(std::process::id()),
        };
        self.drawn += 1;
        mix_bits(base.wrapping_add(self.run_number)).wrapping_add(self.drawn)
    }
}
