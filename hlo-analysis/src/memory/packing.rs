//! Gives offsets to blocks of memory with known lifetimes, so that those that live together do not overlap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

/// The alignment of blocks of at least this size. Smaller ones get [`SMALL_ALIGNMENT`].
const ALIGNMENT: usize = 64;
const SMALL_ALIGNMENT: usize = 16;
/// Packing by size looks at every pair of blocks that live together; it is tried up to this many pairs.
const PAIR_LIMIT: usize = 1 << 20;
/// The most spare allocations that are tried for each block.
const SPARE_LIMIT: usize = 128;

/// `size` bytes from time `first` to time `last`, both included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub size: usize,
    pub first: usize,
    pub last: usize,
}

/// Where the blocks went.
pub(super) struct Packing {
    /// For each block, the spare allocation that holds it, or `None` for the arena, and its offset there.
    pub places: Vec<(Option<usize>, usize)>,
    pub arena_bytes: usize,
}

/// Packs `blocks` into an arena and into `spares`, which are allocations that stand empty for the given times.
/// Returns `None` if the sizes add up to more than can be addressed.
pub(super) fn pack(blocks: &[Block], spares: &[Block]) -> Option<Packing> {
    let padded = |total: usize, block: &Block| total.checked_add(block.size.checked_next_multiple_of(ALIGNMENT)?);
    blocks.iter().chain(spares).try_fold(0, padded).filter(|&total| isize::try_from(total).is_ok())?;
    let mut by_start: Vec<_> = (0..blocks.len()).collect();
    by_start.sort_by_key(|&block| (blocks[block].first, Reverse(blocks[block].size)));
    let in_time = pack_in_time(blocks, &by_start);
    let by_size = pack_by_size(blocks, &by_start, spares);
    Some(by_size.filter(|it| it.arena_bytes <= in_time.arena_bytes).unwrap_or(in_time))
}

/// Runs a best-fit allocator through time. Takes O(n log n), but fragments more than [`pack_by_size`].
fn pack_in_time(blocks: &[Block], by_start: &[usize]) -> Packing {
    let size = |block: usize| blocks[block].size.next_multiple_of(ALIGNMENT);
    let mut by_end = by_start.to_vec();
    by_end.sort_by_key(|&block| blocks[block].last);
    let mut by_end = by_end.into_iter().peekable();
    let mut places = vec![(None, 0); blocks.len()];
    let mut heap = Heap::default();
    for &block in by_start {
        while let Some(dead) = by_end.next_if(|&it| blocks[it].last < blocks[block].first) {
            heap.free(places[dead].1, size(dead));
        }
        places[block].1 = heap.allocate(size(block));
    }
    Packing { places, arena_bytes: heap.end }
}

#[derive(Default)]
struct Heap {
    end: usize,
    hole_sizes: BTreeMap<usize, usize>,
    holes_by_size: BTreeSet<(usize, usize)>,
}

impl Heap {
    fn allocate(&mut self, size: usize) -> usize {
        if let Some(&(hole_size, offset)) = self.holes_by_size.range((size, 0)..).next() {
            self.take_hole(offset);
            if hole_size > size {
                self.free(offset + size, hole_size - size);
            }
            return offset;
        }
        let offset = self.take_hole_before(self.end);
        self.end = offset + size;
        offset
    }

    fn free(&mut self, offset: usize, size: usize) {
        let end = offset + size + self.take_hole(offset + size);
        let start = self.take_hole_before(offset);
        self.hole_sizes.insert(start, end - start);
        self.holes_by_size.insert((end - start, start));
    }

    /// Removes the hole at `offset`, if there is one, and returns its size.
    fn take_hole(&mut self, offset: usize) -> usize {
        let size = self.hole_sizes.remove(&offset).unwrap_or(0);
        self.holes_by_size.remove(&(size, offset));
        size
    }

    /// Removes the hole that ends at `end`, if there is one, and returns its start.
    fn take_hole_before(&mut self, end: usize) -> usize {
        match self.hole_sizes.range(..end).next_back() {
            Some((&start, &size)) if start + size == end => end - self.take_hole(start),
            _ => end,
        }
    }
}

/// Puts each block, the largest first, into the tightest gap between the blocks that live at the same time.
///
/// The spares lie end to end in one address space, with the arena after them.
fn pack_by_size(blocks: &[Block], by_start: &[usize], spares: &[Block]) -> Option<Packing> {
    let mut by_size = by_start.to_vec();
    by_size.sort_by_key(|&block| (Reverse(blocks[block].size), Reverse(blocks[block].last - blocks[block].first)));
    let neighbours = earlier_neighbours(blocks, by_start, &by_size)?;
    let mut usable: Vec<_> = (0..spares.len()).collect();
    usable.sort_by_key(|&spare| Reverse(spares[spare].size));
    usable.truncate(SPARE_LIMIT.min(PAIR_LIMIT / 4 / blocks.len().max(1)));
    let mut bases = vec![0];
    for &spare in &usable {
        bases.push(bases[bases.len() - 1] + spares[spare].size.next_multiple_of(ALIGNMENT));
    }
    let arena_base = bases[usable.len()];
    let mut addresses = vec![0; blocks.len()];
    let mut packing = Packing { places: vec![(None, 0); blocks.len()], arena_bytes: 0 };
    let mut taken = Vec::new();
    for block in by_size {
        let Block { size, first, last } = blocks[block];
        taken.clear();
        taken.extend(neighbours[block].iter().map(|&it| (addresses[it], addresses[it] + blocks[it].size)));
        for (slot, spare) in usable.iter().map(|&spare| spares[spare]).enumerate() {
            let free_bytes = if spare.first <= first && last <= spare.last { spare.size } else { 0 };
            taken.push((bases[slot] + free_bytes, bases[slot + 1]));
        }
        taken.sort_unstable();
        let address = tightest_gap(&taken, size);
        addresses[block] = address;
        let slot = bases.partition_point(|&base| base <= address) - 1;
        packing.places[block] = (usable.get(slot).copied(), address - bases[slot]);
        packing.arena_bytes = packing.arena_bytes.max((address + size).saturating_sub(arena_base));
    }
    packing.arena_bytes = packing.arena_bytes.next_multiple_of(ALIGNMENT);
    Some(packing)
}

/// For each block, those that live at the same time and come earlier in `by_size`, unless there are too many.
fn earlier_neighbours(blocks: &[Block], by_start: &[usize], by_size: &[usize]) -> Option<Vec<Vec<usize>>> {
    let later = |position: usize| {
        let rest = &by_start[position + 1..];
        &rest[..rest.partition_point(|&other| blocks[other].first <= blocks[by_start[position]].last)]
    };
    if (0..blocks.len()).map(|position| later(position).len()).sum::<usize>() > PAIR_LIMIT {
        return None;
    }
    let mut rank = vec![0; blocks.len()];
    by_size.iter().enumerate().for_each(|(position, &block)| rank[block] = position);
    let mut neighbours = vec![Vec::new(); blocks.len()];
    for (position, &block) in by_start.iter().enumerate() {
        for &other in later(position) {
            if rank[other] < rank[block] { neighbours[block].push(other) } else { neighbours[other].push(block) }
        }
    }
    Some(neighbours)
}

/// The start of the smallest gap between the sorted ranges `taken` that holds `size` bytes, or else their end.
fn tightest_gap(taken: &[(usize, usize)], size: usize) -> usize {
    let alignment = if size < ALIGNMENT { SMALL_ALIGNMENT } else { ALIGNMENT };
    let (mut best, mut free) = (None, 0);
    for &(start, end) in taken {
        if free + size <= start && best.is_none_or(|(gap, _)| start - free < gap) {
            best = Some((start - free, free));
        }
        free = free.max(end.next_multiple_of(alignment));
    }
    best.map_or(free, |(_, address)| address)
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn blocks_that_live_together_are_apart() {
        let mut random = rand_pcg::Pcg32::seed_from_u64(1);
        for _ in 0..100 {
            let mut block = |longest: usize| {
                let first = random.random_range(0..40);
                let size = random.random_range(1..1usize << random.clone().random_range(1..10));
                Block { size, first, last: first + random.random_range(0..longest) }
            };
            let blocks: Vec<_> = (0..50).map(|_| block(10)).collect();
            let spares: Vec<_> = (0..4).map(|_| block(40)).collect();
            let mut by_start: Vec<_> = (0..blocks.len()).collect();
            by_start.sort_by_key(|&it| blocks[it].first);
            check(&blocks, &spares, &pack_in_time(&blocks, &by_start));
            check(&blocks, &spares, &pack_by_size(&blocks, &by_start, &spares).unwrap());
        }
    }

    fn check(blocks: &[Block], spares: &[Block], packing: &Packing) {
        for (position, (a, &(home, offset))) in blocks.iter().zip(&packing.places).enumerate() {
            let room = home.map_or(Block { size: packing.arena_bytes, first: 0, last: usize::MAX }, |it| spares[it]);
            assert!(offset + a.size <= room.size && room.first <= a.first && a.last <= room.last);
            assert_eq!(offset % if a.size < 64 { 16 } else { 64 }, 0);
            for (b, &(other_home, other)) in blocks.iter().zip(&packing.places).take(position) {
                let together = a.first <= b.last && b.first <= a.last && home == other_home;
                assert!(!together || offset + a.size <= other || other + b.size <= offset);
            }
        }
    }
}
