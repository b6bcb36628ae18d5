//! Lays a run's temporary tensors out in one allocation.

use std::cmp::Reverse;

/// A temporary: its size, and the first and last steps that use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its size.
    pub bytes: usize,
    /// The step that first writes it.
    pub first: usize,
    /// The last step that uses it, inclusive.
    pub last: usize,
}

/// Where each block lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// One offset for each block, in the order given.
    pub offsets: Vec<usize>,
    /// The size of the whole. It saturates, so an absurd one fails to be allocated.
    pub bytes: usize,
}

/// Steps to a bucket of the index of placed blocks.
const BUCKET: usize = 16;

/// Gives each block an aligned offset, so that two that are live at the same step don't overlap.
///
/// The largest go first, each into the lowest gap that fits.
pub fn plan(blocks: &[Block], alignment: usize) -> Layout {
    let size = |block: &Block| block.bytes.checked_next_multiple_of(alignment).unwrap_or(usize::MAX);
    let mut order: Vec<usize> = (0..blocks.len()).collect();
    order.sort_by_key(|&index| Reverse(blocks[index].bytes));
    let steps = blocks.iter().map(|block| block.last.max(block.first)).max().unwrap_or(0);
    let mut placed: Vec<Vec<usize>> = vec![Vec::new(); steps / BUCKET + 1];
    let mut layout = Layout { offsets: vec![0; blocks.len()], bytes: 0 };
    let mut taken = Vec::new();
    for index in order {
        let block = &blocks[index];
        let buckets = &mut placed[block.first / BUCKET..=block.last.max(block.first) / BUCKET];
        let live = buckets
            .iter()
            .flatten()
            .filter(|&&other| blocks[other].first <= block.last && block.first <= blocks[other].last);
        taken.clear();
        taken.extend(live.map(|&other| (layout.offsets[other], size(&blocks[other]))));
        taken.sort_unstable();
        let mut offset = 0usize;
        for &(start, bytes) in &taken {
            if offset.saturating_add(size(block)) <= start {
                break;
            }
            offset = offset.max(start.saturating_add(bytes));
        }
        layout.offsets[index] = offset;
        layout.bytes = layout.bytes.max(offset.saturating_add(size(block)));
        buckets.iter_mut().for_each(|bucket| bucket.push(index));
    }
    layout
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chain_needs_two_slots() {
        let blocks: Vec<_> = (0..100).map(|step| Block { bytes: 100, first: step, last: step + 1 }).collect();
        assert_eq!(plan(&blocks, 64).bytes, 256);
    }

    #[test]
    fn live_blocks_never_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let block = |first| Block { bytes: random.usize(1..1000), first, last: first + random.usize(..40) };
            let blocks: Vec<_> = (0..80).map(block).collect();
            let Layout { offsets, bytes } = plan(&blocks, 16);
            for (index, a) in blocks.iter().enumerate() {
                assert!(offsets[index] % 16 == 0 && offsets[index] + a.bytes <= bytes);
                for (other, b) in blocks[..index].iter().enumerate().filter(|(_, b)| a.first <= b.last) {
                    assert!(offsets[index] >= offsets[other] + b.bytes || offsets[other] >= offsets[index] + a.bytes);
                }
            }
        }
    }
}
