//! Lets a back end's unit tests run each candidate method of each operation in turn.

use std::cell::Cell;

use abreast_kernels::{Engine, Method, Operation};
use libtest_mimic::Failed;

use super::runner::Runner;

thread_local! {
    /// While there is one, each operation that this thread records takes the candidate of that number.
    static TURN: Cell<Option<usize>> = const { Cell::new(None) };
    /// The most candidates that any of those operations has had.
    static TURNS: Cell<usize> = const { Cell::new(0) };
}

/// The usual methods, after the candidate whose turn it is, which may be the portable kernel. A back end gives these for its usual methods.
pub fn rotated(operation: &impl Operation, usual: Vec<Method>) -> Vec<Method> {
    let Some(turn) = TURN.get() else { return usual };
    let mut candidates = operation.candidates();
    candidates.push(Method { engine: Engine::Portable, ..Method::default() });
    TURNS.set(TURNS.get().max(candidates.len()));
    candidates.get(turn).copied().into_iter().chain(usual).collect()
}

/// Checks a case with each candidate. Its device has tuning turned off.
pub fn check_every_candidate(mut runner: Runner) -> Result<(), Failed> {
    TURNS.set(1);
    let outcome = (0..).take_while(|&turn| turn < TURNS.get()).try_for_each(|turn| {
        TURN.set(Some(turn));
        runner.record_again()?;
        runner.check_runs(1).map_err(|failure| format!("candidate {turn}: {}", failure.message().unwrap_or("")).into())
    });
    TURN.set(None);
    outcome
}
