//! The rule of a reshape.
//!
//! Its two shapes fall into *groups* of dimensions with equal products. Within one, factors are shared for as long as
//! the sizes line up. Tiles of the outermost dimensions are runs of the group's elements on both sides, so those may
//! be cut in any way: where the runs differ in length, their ends are exchanged like a halo.

use std::ops::Range;

use super::{Kind, Rule, Sliding};
use crate::sharding::grid::gcd;

/// Dimensions of a reshape's operand, and those of its result that hold the same elements.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Group {
    /// The factor at the outer end of both.
    pub factor: usize,
    pub dimensions: [Range<usize>; 2],
}

impl Rule {
    pub(super) fn reshape(&mut self) {
        let [mut from, mut to] =
            [0, 1].map(|it| self.arrays[it].dims.clone().into_iter().enumerate().filter(|it| it.1 > 1));
        while let (Some(a), Some(b)) = (from.next(), to.next()) {
            let (factor, starts, mut sides, mut lines_up) = (self.factors.len(), [a.0, b.0], [a, b], true);
            loop {
                let shared = gcd(sides[0].1, sides[1].1);
                if lines_up && (shared > 1 || self.factors.len() == factor) {
                    self.add(Kind::Parallel, shared, [(0, sides[0].0), (1, sides[1].0)]);
                }
                sides.iter_mut().for_each(|side| side.1 /= shared);
                let (side, rest) = match sides.map(|it| it.1) {
                    [1, 1] => break,
                    [a, b] if a < b => (&mut sides[0], &mut from),
                    _ => (&mut sides[1], &mut to),
                };
                lines_up &= side.1 == 1;
                let (dimension, size) = rest.next().expect("a reshape keeps the number of elements");
                *side = (dimension, side.1 * size);
            }
            if self.factors[factor].even {
                self.groups.push(Group { factor, dimensions: [0, 1].map(|it| starts[it]..sides[it].0 + 1) });
            }
        }
    }

    /// How the elements of `group` shift from the operand's `count` tiles to the result's.
    pub fn regrouping(&self, group: &Group, count: usize) -> Sliding {
        let [from, to] = [0, 1].map(|it| {
            let dims = &self.arrays[it].dims[group.dimensions[it].clone()];
            dims[0].next_multiple_of(count) * dims[1..].iter().product::<usize>()
        });
        Sliding::shift(from, to, 0)
    }
}
