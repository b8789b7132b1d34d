//! Random choices through a shared reference, so that they nest like the builder's calls.

use std::cell::RefCell;
use std::ops::RangeInclusive;

use hlo_ir::Dims;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;

pub(super) struct Random(RefCell<Pcg64Mcg>);

impl Random {
    pub fn new(seed: u64) -> Self {
        Self(RefCell::new(Pcg64Mcg::seed_from_u64(seed)))
    }

    pub fn bits(&self) -> u64 {
        self.0.borrow_mut().random()
    }

    pub fn below(&self, limit: usize) -> usize {
        self.0.borrow_mut().random_range(0..limit)
    }

    pub fn within(&self, range: RangeInclusive<usize>) -> usize {
        self.0.borrow_mut().random_range(range)
    }

    pub fn signed(&self, range: RangeInclusive<i64>) -> i64 {
        self.0.borrow_mut().random_range(range)
    }

    pub fn one_in(&self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn choose<T: Clone>(&self, items: &[T]) -> T {
        items[self.below(items.len())].clone()
    }

    pub fn permutation(&self, count: usize) -> Dims {
        let mut order: Dims = (0..count).collect();
        order.shuffle(&mut *self.0.borrow_mut());
        order
    }

    /// Each number below `count` with even odds, ascending.
    pub fn subset(&self, count: usize) -> Dims {
        (0..count).filter(|_| self.one_in(2)).collect()
    }

    /// `size` of the numbers below `count`, ascending.
    pub fn positions(&self, size: usize, count: usize) -> Dims {
        let mut positions = self.permutation(count);
        positions.truncate(size);
        positions.sort_unstable();
        positions
    }
}
