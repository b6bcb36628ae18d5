//! For tests: each run takes every operation's next method, so that they can all be checked.

use std::cell::Cell;

use abreast_hal::Result;

use super::families;
use crate::command::{Queue, Script, bind};
use crate::driver::Gpu;

thread_local! {
    /// How many turns it takes for every rival to have one, in the script that this thread last rotated.
    pub(crate) static TURNS: Cell<usize> = const { Cell::new(0) };
}

/// Gives each operation the method whose turn it is.
pub(crate) fn rotate(gpu: &Gpu, queue: &Queue, script: &mut Script, turn: usize) -> Result<()> {
    let members: Vec<_> = families(gpu, script).into_iter().flat_map(|family| family.members).collect();
    TURNS.set(members.iter().map(|(_, rivals)| rivals.len()).max().unwrap_or(0));
    gpu.compiler.prepare(members.iter().flat_map(|(_, rivals)| rivals).map(|rival| rival.program()));
    for (index, rivals) in members.into_iter().filter(|(_, rivals)| !rivals.is_empty()) {
        let rival = &rivals[turn % rivals.len()];
        match bind(gpu, queue, &script.commands[index], &**rival) {
            Ok(steps) => script.steps[index] = steps,
            Err(error) if rival.needs_library() => tracing::debug!(%error, method = rival.name(), "passed over"),
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
