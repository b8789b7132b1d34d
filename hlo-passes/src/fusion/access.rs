//! Where in a kernel's iteration space an op's elements are asked for.

use std::hash::BuildHasher;

use hlo_ir::{Computation, Instruction, InstructionId, Op};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::group::Space;
use super::role::ProductSizes;

/// An array this small is computed once for a whole kernel, however often it is broadcast.
const HOISTED_ELEMENTS: usize = 1024;

/// The dimensions of an array as alternating runs that are kept and folded, without those of size 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Runs(SmallVec<[(usize, bool); 3]>);

impl Runs {
    pub fn new(dims: &[usize], is_folded: impl Fn(usize) -> bool) -> Self {
        let mut runs = SmallVec::<[(usize, bool); 3]>::new();
        for (dimension, &size) in dims.iter().enumerate().filter(|(_, size)| **size != 1) {
            match runs.last_mut() {
                Some((run, folded)) if *folded == is_folded(dimension) => *run *= size,
                _ => runs.push((size, is_folded(dimension))),
            }
        }
        Self(runs)
    }

    /// Those of the operands of a `reduce`.
    pub fn of_reduce(computation: &Computation, reduce: &Instruction) -> Option<Self> {
        let Op::Reduce { dimensions } = reduce.op() else { return None };
        Some(Self::new(computation[reduce.operand(0)].dims(), |it| dimensions.contains(&it)))
    }

    pub fn element_count(&self) -> usize {
        self.0.iter().map(|run| run.0).product()
    }

    pub fn folded_count(&self) -> usize {
        self.0.iter().filter(|run| run.1).map(|run| run.0).product()
    }

    /// Whether what is folded are whole rows.
    pub fn are_rows(&self) -> bool {
        matches!(self.0[..], [(_, true)] | [_, (_, true)])
    }
}

/// The element that is asked for at each point.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Index {
    /// The one at the point's own row-major position.
    Whole,
    /// The one at its position among the axes that the kernel does not fold.
    Kept,
    /// As `Kept` would be, if the kernel folded these runs.
    Projected(Runs),
    /// Any other. Equal numbers mean equal indices.
    Other(u64),
    /// One that a matrix routine reaches through strides, which may still be split up by a reshape.
    Strided { may_reshape: bool },
}

/// How often each element is asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reuse {
    Once,
    /// Many times in a row, for which a kernel computes it once.
    Repeated,
    /// Many times apart, each of which would compute it again.
    Scattered,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub index: Index,
    pub reuse: Reuse,
}

impl Access {
    pub const WHOLE: Self = Self { index: Index::Whole, reuse: Reuse::Once };
    pub const KEPT: Self = Self { index: Index::Kept, reuse: Reuse::Once };

    /// Whether each element is computed exactly once, so that it can be written out.
    pub fn covers_once(&self) -> bool {
        matches!(self.index, Index::Whole | Index::Kept)
    }

    /// How the operand at `position` of the op `id` is asked for, when the op is asked for like this.
    pub fn of_operand(
        &self,
        computation: &Computation,
        id: InstructionId,
        position: usize,
        space: &Space,
        is_root: bool,
    ) -> Self {
        let instruction = &computation[id];
        let operand = &computation[instruction.operand(position)];
        let count = |it: &Instruction| it.shape().as_array().map_or(0, |array| array.element_count());
        let other = |reuse: Reuse| Self {
            index: Index::Other(FxBuildHasher.hash_one((&self.index, id, position))),
            reuse: self.reuse.max(reuse),
        };
        let is_as_large = count(operand) == count(instruction);
        match (instruction.op(), &self.index) {
            (Op::Dot(_), _) if *space == Space::Library => {
                Self { index: Index::Strided { may_reshape: true }, reuse: Reuse::Scattered }
            }
            (Op::Transpose { .. }, Index::Strided { .. }) => self.clone(),
            _ if *space == Space::Library => {
                Self { index: Index::Strided { may_reshape: false }, reuse: Reuse::Scattered }
            }
            (Op::Reduce { .. }, _) if position < instruction.operands().len() / 2 => Self::WHOLE,
            (Op::DynamicUpdateSlice, _) if position == 1 => Self::WHOLE,
            (Op::Pad { padding }, _)
                if is_root && position == 0 && padding.iter().all(|it| it.low >= 0 && it.high >= 0) =>
            {
                Self::WHOLE
            }
            (Op::Reshape { .. }, _) => self.clone(),
            (op, _) if is_as_large && (op.is_elementwise() || *op == Op::BitcastConvert) => self.clone(),
            (Op::Broadcast { dimensions }, index) if dimensions.is_sorted() => {
                let is_new =
                    |dimension| !dimensions.iter().zip(operand.dims()).any(|(&it, &size)| it == dimension && size != 1);
                let runs = Runs::new(instruction.dims(), is_new);
                let is_repeated = runs.0.last().is_some_and(|run| run.1) || count(operand) <= HOISTED_ELEMENTS;
                let reuse = self.reuse.max(if is_repeated { Reuse::Repeated } else { Reuse::Scattered });
                match (index, space) {
                    _ if is_as_large => self.clone(),
                    (Index::Whole, Space::Folded(own)) if *own == runs => {
                        Self { index: Index::Kept, reuse: Reuse::Repeated }
                    }
                    (Index::Whole, _) => Self { index: Index::Projected(runs), reuse },
                    _ => other(reuse),
                }
            }
            _ if count(operand) == 1 => other(Reuse::Repeated),
            (Op::Gather(_), _) if position == 1 => other(Reuse::Repeated),
            (Op::Concatenate { .. }, _) => other(if is_root { Reuse::Once } else { Reuse::Scattered }),
            (Op::Dot(_), _) => {
                let sizes = ProductSizes::of(computation, instruction).map_or(0, |it| [it.columns, it.rows][position]);
                other(if sizes == 1 { Reuse::Once } else { Reuse::Scattered })
            }
            (Op::ReduceWindow { window }, _) => {
                let is_apart =
                    window.iter().all(|it| it.stride >= it.size && it.window_dilation == 1 && it.base_dilation == 1);
                // Strided windows would make every op before them gather its operands.
                other(if is_apart && window.last().is_some_and(|it| it.size == 1) {
                    Reuse::Once
                } else {
                    Reuse::Scattered
                })
            }
            (Op::Convolution(_), _) => other(Reuse::Scattered),
            _ => other(if count(instruction) > 2 * count(operand) { Reuse::Scattered } else { Reuse::Once }),
        }
    }
}
