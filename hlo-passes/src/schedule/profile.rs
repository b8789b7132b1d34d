//! Numbers in a row, with additions to and maxima of ranges in logarithmic time.

use std::ops::Range;

/// Below any amount of memory, and far from overflow.
const ABSENT: i128 = i128::MIN / 4;

/// A segment tree. Node 1 is the root, and the children of `n` are `2 n` and `2 n + 1`.
pub(super) struct Profile {
    width: usize,
    /// The greatest number under each node, without what has been added to its ancestors.
    greatest: Vec<i128>,
    added: Vec<i128>,
}

impl Profile {
    pub fn new(numbers: &[i128]) -> Self {
        let width = numbers.len().next_power_of_two();
        let mut greatest = vec![ABSENT; 2 * width];
        greatest[width..][..numbers.len()].copy_from_slice(numbers);
        (1..width).rev().for_each(|node| greatest[node] = greatest[2 * node].max(greatest[2 * node + 1]));
        Self { width, greatest, added: vec![0; 2 * width] }
    }

    pub fn max(&self, range: Range<usize>) -> i128 {
        self.max_under(1, 0..self.width, &range)
    }

    pub fn add(&mut self, range: Range<usize>, amount: i128) {
        self.add_under(1, 0..self.width, &range, amount);
    }

    /// Leaves a number out of all later maxima.
    pub fn remove(&mut self, position: usize) {
        self.add(position..position + 1, ABSENT);
    }

    fn max_under(&self, node: usize, span: Range<usize>, range: &Range<usize>) -> i128 {
        if range.end <= span.start || span.end <= range.start {
            return ABSENT;
        }
        if range.start <= span.start && span.end <= range.end {
            return self.greatest[node];
        }
        let middle = span.start.midpoint(span.end);
        let left = self.max_under(2 * node, span.start..middle, range);
        left.max(self.max_under(2 * node + 1, middle..span.end, range)) + self.added[node]
    }

    fn add_under(&mut self, node: usize, span: Range<usize>, range: &Range<usize>, amount: i128) {
        if range.start <= span.start && span.end <= range.end {
            self.greatest[node] += amount;
            self.added[node] += amount;
        } else if span.start < range.end && range.start < span.end {
            let middle = span.start.midpoint(span.end);
            self.add_under(2 * node, span.start..middle, range, amount);
            self.add_under(2 * node + 1, middle..span.end, range, amount);
            self.greatest[node] = self.greatest[2 * node].max(self.greatest[2 * node + 1]) + self.added[node];
        }
    }
}
