//! Lays a run's temporary tensors out in one allocation.
//!
//! Sizes may be symbolic. The blocks are then stacked in the order that suits the family's example, and each offset is a
//! formula that keeps them apart in every instance.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use abreast_graph::{Extent, Instance, Size};

/// A temporary: its size, and the first and last steps that use it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block<S = usize> {
    /// Its size.
    pub bytes: S,
    /// The step that first writes it.
    pub first: usize,
    /// The last step that uses it, inclusive.
    pub last: usize,
}

/// Where each block lies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout<S = usize> {
    /// One offset for each block, in the order given.
    pub offsets: Vec<S>,
    /// The size of the whole. It saturates, so an absurd one fails to be allocated.
    pub bytes: S,
}

/// Placing by size looks at every pair of blocks that are live together. Past this many pairs for each block, as in an
/// unrolled recurrent layer, that would take quadratic time.
const MAX_PAIRS_PER_BLOCK: usize = 64;

/// Gives each block an aligned offset, so that two that are live at the same step don't overlap.
///
/// It takes O(n log n) time. For symbolic sizes it records O(n) terms, and no guard or estimate.
pub fn plan<S: Size>(blocks: &[Block<S>], alignment: usize) -> Layout<S> {
    let sizes: Vec<Extent> = blocks.iter().map(|block| block.bytes.extent().next_multiple_of(alignment)).collect();
    let example = Instance::example();
    let in_example = |(block, &size): (&Block<S>, &Extent)| Block {
        bytes: example.size(size),
        first: block.first,
        last: block.last.max(block.first),
    };
    let blocks: Vec<_> = blocks.iter().zip(&sizes).map(in_example).collect();
    let mut by_start: Vec<usize> = (0..blocks.len()).collect();
    by_start.sort_by_key(|&index| blocks[index].first);
    let offsets = match neighbours(&blocks, &by_start) {
        Some(neighbours) => place_by_size(&blocks, &neighbours),
        None => place_in_order(&blocks, &by_start),
    };
    let (offsets, bytes) = if sizes.iter().any(|size| size.is_symbolic()) {
        stack(&blocks, &offsets, &sizes)
    } else {
        let ends = offsets.iter().zip(&blocks).map(|(offset, block)| offset.saturating_add(block.bytes));
        let bytes = ends.max().unwrap_or(0).into();
        (offsets.into_iter().map(Extent::from).collect(), bytes)
    };
    Layout { offsets: offsets.into_iter().map(S::from_extent).collect(), bytes: S::from_extent(bytes) }
}

/// Stacks blocks of these `sizes` from the bottom up, in the order of their offsets in the example. Each starts at the
/// greatest end among those below it that are live with it. Gives their offsets, and the size of the whole.
fn stack(blocks: &[Block], example_offsets: &[usize], sizes: &[Extent]) -> (Vec<Extent>, Extent) {
    let mut order: Vec<usize> = (0..blocks.len()).collect();
    order.sort_by_key(|&index| example_offsets[index]);
    // The height of the stack from each step to the next key. A block adds two keys and removes those that it covers,
    // so all the blocks together look at O(n) heights.
    let mut heights = BTreeMap::from([(0, Extent::ZERO)]);
    let mut offsets = vec![Extent::ZERO; blocks.len()];
    for index in order {
        let (first, after) = (blocks[index].first, blocks[index].last.saturating_add(1));
        for step in [first, after] {
            let height = heights.range(..=step).next_back().map_or(Extent::ZERO, |(_, &height)| height);
            heights.insert(step, height);
        }
        let covered: Vec<usize> = heights.range(first..after).map(|(&step, _)| step).collect();
        offsets[index] = greatest(covered.iter().filter_map(|step| heights.remove(step)));
        heights.insert(first, offsets[index] + sizes[index]);
    }
    (offsets, greatest(heights.into_values()))
}

/// The greatest of some heights. It records no term for a height that is zero or that it has seen lately.
fn greatest(heights: impl Iterator<Item = Extent>) -> Extent {
    const REMEMBERED: usize = 16;
    let mut distinct: Vec<Extent> = Vec::new();
    for height in heights.filter(|height| !height.is_always(0)) {
        if !distinct.iter().rev().take(REMEMBERED).any(|&other| height.is_always(other)) {
            distinct.push(height);
        }
    }
    distinct.into_iter().reduce(Extent::max).unwrap_or(Extent::ZERO)
}

/// For each block, those that are live at some step with it. `None` if there are too many.
fn neighbours(blocks: &[Block], by_start: &[usize]) -> Option<Vec<Vec<usize>>> {
    let later_neighbours = |position: usize| {
        let (later, last) = (&by_start[position + 1..], blocks[by_start[position]].last);
        &later[..later.partition_point(|&other| blocks[other].first <= last)]
    };
    let pairs: usize = (0..blocks.len()).map(|position| later_neighbours(position).len()).sum();
    if pairs > MAX_PAIRS_PER_BLOCK * blocks.len() {
        return None;
    }
    let mut neighbours = vec![Vec::new(); blocks.len()];
    for (position, &index) in by_start.iter().enumerate() {
        for &other in later_neighbours(position) {
            neighbours[index].push(other);
            neighbours[other].push(index);
        }
    }
    Some(neighbours)
}

/// The largest go first, each into the lowest gap that fits. This wastes the least.
fn place_by_size(blocks: &[Block], neighbours: &[Vec<usize>]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..blocks.len()).collect();
    order.sort_by_key(|&index| Reverse(blocks[index].bytes));
    let (mut offsets, mut taken) = (vec![None; blocks.len()], Vec::new());
    for index in order {
        taken.clear();
        taken.extend(neighbours[index].iter().filter_map(|&other| Some((offsets[other]?, blocks[other].bytes))));
        taken.sort_unstable();
        let mut offset = 0usize;
        for &(start, bytes) in &taken {
            if offset.saturating_add(blocks[index].bytes) <= start {
                break;
            }
            offset = offset.max(start.saturating_add(bytes));
        }
        offsets[index] = Some(offset);
    }
    offsets.into_iter().flatten().collect()
}

/// Allocates and frees as a run would, each block in the smallest gap that fits.
fn place_in_order(blocks: &[Block], by_start: &[usize]) -> Vec<usize> {
    let (mut offsets, mut gaps) = (vec![0; blocks.len()], Gaps::default());
    let mut live = BinaryHeap::<Reverse<(usize, usize)>>::new();
    for &index in by_start.iter().filter(|&&index| blocks[index].bytes > 0) {
        while let Some(&Reverse((last, ended))) = live.peek()
            && last < blocks[index].first
        {
            live.pop();
            gaps.free(offsets[ended], blocks[ended].bytes);
        }
        offsets[index] = gaps.take(blocks[index].bytes);
        if gaps.end == usize::MAX {
            break;
        }
        live.push(Reverse((blocks[index].last, index)));
    }
    offsets
}

/// The free ranges below `end`, above which all is free.
#[derive(Default)]
struct Gaps {
    sizes_by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
    end: usize,
}

impl Gaps {
    fn take(&mut self, bytes: usize) -> usize {
        let Some(&(size, offset)) = self.by_size.range((bytes, 0)..).next() else {
            let offset = self.end;
            self.end = offset.saturating_add(bytes);
            return offset;
        };
        self.remove(offset, size);
        if size > bytes {
            self.insert(offset + bytes, size - bytes);
        }
        offset
    }

    /// Joins the range to the gaps beside it.
    fn free(&mut self, mut offset: usize, bytes: usize) {
        let mut end = offset + bytes;
        if let Some((&before, &size)) = self.sizes_by_offset.range(..offset).next_back()
            && before + size == offset
        {
            self.remove(before, size);
            offset = before;
        }
        if let Some(&size) = self.sizes_by_offset.get(&end) {
            self.remove(end, size);
            end += size;
        }
        if end == self.end { self.end = offset } else { self.insert(offset, end - offset) }
    }

    fn insert(&mut self, offset: usize, size: usize) {
        self.sizes_by_offset.insert(offset, size);
        self.by_size.insert((size, offset));
    }

    fn remove(&mut self, offset: usize, size: usize) {
        self.sizes_by_offset.remove(&offset);
        self.by_size.remove(&(size, offset));
    }
}

#[cfg(test)]
mod tests {
    use abreast_graph::Family;

    use super::*;

    #[test]
    fn a_chain_needs_two_slots() {
        let blocks: Vec<_> = (0..100).map(|step| Block { bytes: 100, first: step, last: step + 1 }).collect();
        assert_eq!(plan(&blocks, 64).bytes, 256);
    }

    /// Each step has a short-lived temporary, and a result that is kept to the end. Quadratic time would never finish.
    #[test]
    fn an_unrolled_recurrent_layer_wastes_nothing() {
        let steps = 200_000;
        let of_step = |first| [Block { bytes: 256, first, last: first }, Block { bytes: 64, first, last: steps }];
        let blocks: Vec<_> = (0..steps).flat_map(of_step).collect();
        assert_eq!(plan(&blocks, 64).bytes, 64 * steps + 256);
    }

    #[test]
    fn live_blocks_never_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        // The longer lives have too many pairs to be placed by size.
        for (count, life) in [(80, 40), (600, 400)].repeat(25) {
            let block = |first| Block { bytes: random.usize(1..1000), first, last: first + random.usize(..life) };
            let blocks: Vec<_> = (0..count).map(block).collect();
            assert_apart(&blocks, &plan(&blocks, 16));
        }
    }

    #[test]
    fn symbolic_blocks_overlap_in_no_instance() {
        let mut random = fastrand::Rng::with_seed(2);
        for (count, life) in [(60, 6), (80, 40), (400, 300)].repeat(4) {
            let ((blocks, layout), family) = Family::default().trace(|| {
                let [a, b] = [(); 2].map(|()| Extent::symbol(random.i64(0..20)));
                let block = |first| {
                    let bytes = [Extent::ONE, a, b, a * b][random.usize(..4)] * random.usize(1..40);
                    Block { bytes, first, last: first + random.usize(..life) }
                };
                let blocks: Vec<_> = (0..count).map(block).collect();
                let layout = plan(&blocks, 16);
                (blocks, layout)
            });
            for symbols in [[0, 1], [1, 1], [3, 500], [500, 3], [70, 70]] {
                let instance = family.instance(&symbols).unwrap();
                assert!(instance.is_near());
                let at = |&Block { bytes, first, last }: &Block<_>| Block { bytes: instance.size(bytes), first, last };
                let layout = Layout { offsets: instance.sizes(&layout.offsets), bytes: instance.size(layout.bytes) };
                assert_apart(&blocks.iter().map(at).collect::<Vec<_>>(), &layout);
            }
        }
    }

    #[test]
    fn a_symbolic_chain_needs_two_slots() {
        let (bytes, family) = Family::default().trace(|| {
            let bytes = Extent::symbol(3) * 100;
            plan(&(0..100).map(|step| Block { bytes, first: step, last: step + 1 }).collect::<Vec<_>>(), 64).bytes
        });
        assert_eq!(family.instance(&[10]).unwrap().size(bytes), 2048);
    }

    fn assert_apart(blocks: &[Block], Layout { offsets, bytes }: &Layout) {
        for (index, a) in blocks.iter().enumerate() {
            assert!(offsets[index] % 16 == 0 && offsets[index] + a.bytes <= *bytes);
            for (other, b) in blocks[..index].iter().enumerate().filter(|(_, b)| a.first <= b.last) {
                assert!(offsets[index] >= offsets[other] + b.bytes || offsets[other] >= offsets[index] + a.bytes);
            }
        }
    }
}
