//! The instructions of the tile interpreter.

use super::chain::{Chain, Linkable};
use super::movement::{Count, Move};
use crate::host::memory::Address;
use crate::host::simd::{Fold, FoldLoop, MapLoop};

/// A number of bytes from one of a frame's bases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Place {
    pub base: u32,
    /// The kernel's input that this lies in, if it does.
    pub input: Option<std::num::NonZeroU32>,
    pub offset: isize,
}

impl Place {
    pub const SCRATCH: u32 = 0;
    pub const POOL: u32 = 1;
    /// The null address, from which places are plain numbers.
    pub const ZERO: u32 = 2;
    pub const FIRST_REGION: u32 = 3;
    /// Bases from here on number registers that have no memory yet.
    pub const FIRST_REGISTER: u32 = 1 << 31;

    /// Stands for an operand that an op does not have.
    pub const UNUSED: Self = Self::new(Self::ZERO, 0);

    pub const fn new(base: u32, offset: isize) -> Self {
        Self { base, input: None, offset }
    }

    pub const fn scratch(offset: usize) -> Self {
        Self::new(Self::SCRATCH, offset as isize)
    }

    pub fn plus(self, bytes: usize) -> Self {
        Self { offset: self.offset.wrapping_add(bytes as isize), ..self }
    }

    pub fn register(self) -> Option<usize> {
        self.base.checked_sub(Self::FIRST_REGISTER).map(|it| it as usize)
    }
}

pub(super) enum Step {
    /// `linkable` has the op, if a chain can do it, and the set of operands that are scalars.
    Map {
        run: MapLoop,
        out: Place,
        count: usize,
        width: usize,
        operands: [Place; 3],
        linkable: Option<(Linkable, u8)>,
    },
    Chain(Chain),
    /// One that accumulates does so from the second tile of a fold on.
    Fold {
        run: FoldLoop,
        out: Place,
        bytes: usize,
        operands: [Place; 2],
        fold: Fold,
    },
    /// Copies the first source on the first tile of a fold, and the second on the others.
    Carry {
        out: Place,
        bytes: usize,
        sources: [Place; 2],
    },
    Copy {
        out: Place,
        count: usize,
        width: usize,
        source: Place,
    },
    Move(Box<Move>),
    Count(Box<Count>),
    /// Sets a base to a place plus a run-time number of elements: an `Index`, or an `S32` limited to `0..=greatest`.
    Offset {
        base: u32,
        from: Place,
        index: Place,
        width: usize,
        greatest: Option<i32>,
    },
    /// Asks for memory that a later tile will need.
    Prefetch {
        from: Place,
        bytes: usize,
    },
}

impl Step {
    /// Its cost for each element, roughly, as a multiple of the cheapest step's.
    pub fn weight(&self) -> usize {
        match self {
            Self::Chain(chain) => chain.links.len().div_ceil(3),
            Self::Map { linkable: None, .. } => 4,
            Self::Move(_) => 2,
            Self::Offset { .. } | Self::Prefetch { .. } => 0,
            _ => 1,
        }
    }

    /// Visits the place that is written, if any, and then those that are read.
    pub fn for_each_place(&mut self, mut visit: impl FnMut(&mut Place)) {
        match self {
            Self::Map { out, operands, .. } => std::iter::once(out).chain(operands).for_each(visit),
            Self::Fold { out, operands: sources, .. } | Self::Carry { out, sources, .. } => {
                std::iter::once(out).chain(sources).for_each(visit);
            }
            Self::Copy { out: a, source: b, .. } | Self::Offset { from: a, index: b, .. } => {
                [a, b].into_iter().for_each(visit)
            }
            Self::Move(it) => [&mut it.target, &mut it.source].into_iter().chain(&mut it.indices).for_each(visit),
            Self::Chain(it) => it.for_each_place(visit),
            Self::Count(it) => visit(&mut it.target),
            Self::Prefetch { .. } => {}
        }
    }
}

/// The state of one thread's interpreter.
pub(super) struct Frame {
    pub bases: *mut Address,
    /// The most elements that a vector has.
    pub limit: usize,
    /// Whether earlier tiles have been folded into the accumulators.
    pub accumulate: bool,
}

impl Frame {
    /// # Safety
    /// The frame must have the place's base.
    #[inline(always)]
    pub unsafe fn address(&self, place: Place) -> Address {
        // SAFETY: as the caller promises.
        unsafe { *self.bases.add(place.base as usize) }.plus(place.offset as usize)
    }

    /// # Safety
    /// The frame must have the base.
    #[inline(always)]
    pub unsafe fn shift_base(&mut self, base: u32, bytes: isize) {
        // SAFETY: as the caller promises.
        unsafe { *self.bases.add(base as usize) = self.address(Place::new(base, bytes)) };
    }

    /// # Safety
    /// The steps must be those of the frame's program, and its bases must point at a tile of valid buffers.
    #[inline]
    pub unsafe fn run(&mut self, steps: &[Step]) {
        for step in steps {
            // SAFETY: the emitter gave each step places of the sizes that it uses, and a target apart from its sources.
            unsafe {
                match *step {
                    Step::Map { run, out, count, width, operands: [a, b, c], .. } => {
                        let out = self.address(out).slice_mut(count.min(self.limit) * width);
                        run(out, self.address(a).cast(), self.address(b).cast(), self.address(c).cast());
                    }
                    Step::Fold { run, out, bytes, operands: [a, b], fold } => {
                        let fold = Fold { accumulate: fold.accumulate && self.accumulate, ..fold };
                        run(self.address(out).slice_mut(bytes), self.address(a).cast(), self.address(b).cast(), fold);
                    }
                    Step::Carry { out, bytes, sources } => {
                        self.address(out).copy_from(self.address(sources[usize::from(self.accumulate)]), bytes);
                    }
                    Step::Copy { out, count, width, source } => {
                        self.address(out).copy_from(self.address(source), count.min(self.limit) * width);
                    }
                    Step::Chain(ref it) => (it.run)(&it.links, self.bases, it.count.min(self.limit)),
                    Step::Move(ref it) => it.run(self),
                    Step::Count(ref it) => it.run(self),
                    Step::Offset { base, from, index, width, greatest } => {
                        let index = self.address(index);
                        let count = greatest
                            .map_or_else(|| *index.cast::<i64>(), |it| (*index.cast::<i32>()).min(it).max(0).into());
                        *self.bases.add(base as usize) = self.address(from).plus((count as usize).wrapping_mul(width));
                    }
                    Step::Prefetch { from, bytes } => self.address(from).prefetch(bytes),
                }
            }
        }
    }
}
