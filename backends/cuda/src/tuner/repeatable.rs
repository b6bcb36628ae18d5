//! Whether a command list can run extra times unnoticed, as timing it needs.

use std::collections::BTreeMap;
use std::ops::Range;

use abreast_kernels::Region;

use crate::api::Address;
use crate::command::{Command, address};
use crate::driver::Gpu;

/// A range of addresses, and whether it is written.
type Access = (Range<Address>, bool);

/// Whether the commands overwrite nothing whose earlier contents they read.
pub(super) fn is_repeatable(commands: &[Command]) -> bool {
    let access = |region: &Region<Gpu>, writes| (address(region)..address(region) + region.len as Address, writes);
    keeps_its_inputs(commands.iter().flat_map(|command| match command {
        Command::Copy { from, to } => vec![access(from, false), access(to, true)],
        Command::Fill { to, .. } => vec![access(to, true)],
        Command::Launch { bindings, .. } | Command::Native { bindings, .. } => {
            bindings.iter().map(|binding| access(&binding.region, binding.writes)).collect()
        }
        // The application's kernel may read what it writes. Timing leaves it out, so only its reads matter.
        Command::Application(launch) => launch.bindings().map(|binding| access(&binding.region, false)).collect(),
    }))
}

fn keeps_its_inputs(accesses: impl IntoIterator<Item = Access>) -> bool {
    let (mut written, mut inputs) = (Ranges::default(), Vec::new());
    for (range, writes) in accesses {
        if writes {
            written.insert(range);
        } else if written.last_before(range.start + 1).is_none_or(|covering| covering.end < range.end) {
            inputs.push(range);
        }
    }
    inputs.iter().all(|input| written.last_before(input.end).is_none_or(|range| range.end <= input.start))
}

/// Ranges that neither overlap nor touch: ends by starts.
#[derive(Default)]
struct Ranges(BTreeMap<Address, Address>);

impl Ranges {
    fn last_before(&self, address: Address) -> Option<Range<Address>> {
        self.0.range(..address).next_back().map(|(&start, &end)| start..end)
    }

    fn insert(&mut self, mut new: Range<Address>) {
        while let Some(old) = self.last_before(new.end + 1).filter(|old| old.end >= new.start) {
            self.0.remove(&old.start);
            new = new.start.min(old.start)..new.end.max(old.end);
        }
        self.0.insert(new.start, new.end);
    }
}

#[cfg(test)]
mod tests {
    use super::keeps_its_inputs;

    const READ: bool = false;
    const WRITE: bool = true;

    #[test]
    fn temporaries_may_be_reused() {
        assert!(keeps_its_inputs([(0..8, READ), (8..16, WRITE), (16..24, WRITE), (8..24, READ), (8..20, WRITE)]));
    }

    #[test]
    fn state_fed_back_is_not_repeatable() {
        assert!(!keeps_its_inputs([(0..8, READ), (8..16, WRITE), (8..16, READ), (4..6, WRITE)]));
        assert!(!keeps_its_inputs([(0..4, WRITE), (0..8, READ), (4..8, WRITE)]));
    }
}
