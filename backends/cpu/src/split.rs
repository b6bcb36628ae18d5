//! Divides a device's threads and cores among sub-devices.

use abreast_hal::{Affinity, Error, Result, Split};

use crate::topology::{self, Core};

/// The domains that cores can share, widest first.
const DOMAINS: [Affinity; 5] = [Affinity::Numa, Affinity::L4, Affinity::L3, Affinity::L2, Affinity::L1];

/// What one device has of the processor. There may be more threads than cores, or fewer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Share {
    pub threads: usize,
    /// Empty if the system doesn't say.
    pub cores: Vec<Core>,
}

impl Share {
    pub fn split(&self, how: &Split) -> Result<Vec<Self>> {
        let mut sorted = self.clone();
        topology::sort_by_neighbourhood(&mut sorted.cores);
        let parts = match how {
            &Split::Equally(units) => Some(sorted.by_counts(&vec![units; self.threads / units as usize])),
            Split::ByCounts(counts) => Some(sorted.by_counts(counts)),
            Split::ByAffinity(Affinity::Next) => {
                DOMAINS.iter().filter_map(|&domain| sorted.by_domain(domain)).find(|parts| parts.len() > 1)
            }
            &Split::ByAffinity(domain) => sorted.by_domain(domain),
            _ => None,
        };
        parts.ok_or_else(|| Error::Unsupported(format!("the split {how:?}")))
    }

    /// What it can be split by.
    pub fn affinities(&self) -> Vec<Affinity> {
        let is_known = |domain: &Affinity| self.cores.first().is_some_and(|&core| group_of(core, *domain).is_some());
        let mut known: Vec<_> = DOMAINS.into_iter().filter(is_known).collect();
        known.extend((!known.is_empty()).then_some(Affinity::Next));
        known
    }

    /// Shares out all the cores in proportion. Parts that leave threads over are then far apart, and
    /// not on one core's hardware threads, and the system has a choice of cores for each.
    fn by_counts(&self, counts: &[u32]) -> Vec<Self> {
        let total: usize = counts.iter().map(|&count| count as usize).sum();
        let mut before = 0;
        let part = |&count: &u32| {
            let threads = count as usize;
            let [start, end] = [before, before + threads].map(|units| units * self.cores.len() / total);
            before += threads;
            Self { threads, cores: self.cores.get(start..end.max(start + 1)).unwrap_or_default().to_vec() }
        };
        counts.iter().map(part).collect()
    }

    fn by_domain(&self, domain: Affinity) -> Option<Vec<Self>> {
        let groups = self.cores.iter().map(|&core| Some((group_of(core, domain)?, core))).collect::<Option<_>>()?;
        Some(self.by_groups(groups)).filter(|parts| !parts.is_empty())
    }

    /// Shares out the threads in proportion. A group that gets none is left out.
    fn by_groups(&self, mut cores: Vec<(usize, Core)>) -> Vec<Self> {
        cores.sort_by_key(|&(group, _)| group);
        let mut before = 0;
        let part = |group: &[(usize, Core)]| {
            let [start, end] = [before, before + group.len()].map(|count| count * self.threads / self.cores.len());
            before += group.len();
            (end > start).then(|| Self { threads: end - start, cores: group.iter().map(|&(_, core)| core).collect() })
        };
        cores.chunk_by(|left, right| left.0 == right.0).filter_map(part).collect()
    }
}

/// A number that is the same for the cores that share the domain.
fn group_of(core: Core, domain: Affinity) -> Option<usize> {
    let level = match domain {
        Affinity::Numa => return topology::node(core),
        Affinity::L4 => 4,
        Affinity::L3 => 3,
        Affinity::L2 => 2,
        Affinity::L1 => 1,
        _ => return None,
    };
    topology::caches(core).iter().find(|cache| cache.level == level).map(|cache| cache.first_core)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn share(threads: usize, cores: impl IntoIterator<Item = Core>) -> Share {
        Share { threads, cores: cores.into_iter().collect() }
    }

    #[test]
    fn counts_get_cores_of_their_own_while_there_are_enough() {
        assert_eq!(share(8, 0..8).by_counts(&[2, 6]), [share(2, 0..2), share(6, 2..8)]);
        assert_eq!(share(8, 0..8).by_counts(&[1, 1]), [share(1, 0..4), share(1, 4..8)]);
        assert_eq!(share(3, 0..2).by_counts(&[1, 1, 1]), [share(1, [0]), share(1, [0]), share(1, [1])]);
        assert_eq!(share(2, []).by_counts(&[1, 1]), [share(1, []), share(1, [])]);
    }

    #[test]
    fn groups_get_no_more_threads_than_the_whole_has() {
        let interleaved = || (0..6).map(|core| (core % 3, core)).collect();
        assert_eq!(share(6, 0..6).by_groups(interleaved()), [share(2, [0, 3]), share(2, [1, 4]), share(2, [2, 5])]);
        assert_eq!(share(2, 0..6).by_groups(interleaved()), [share(1, [1, 4]), share(1, [2, 5])]);
    }
}
