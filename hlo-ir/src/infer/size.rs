//! The sizes of dimensions, static or not, and lists of dimension numbers.

use std::fmt;

use super::{Inferred, error, require};
use crate::{ArrayShape, Dims, ElementType, MAX_RANK, Shape};

/// What a shape says about one dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Size {
    Static(usize),
    AtMost(usize),
    Unbounded,
}

impl Size {
    pub fn of(array: &ArrayShape, dimension: usize) -> Self {
        match (array.is_dynamic(dimension), array.is_unbounded(dimension)) {
            (false, _) => Self::Static(array.dims()[dimension]),
            (true, false) => Self::AtMost(array.dims()[dimension]),
            (true, true) => Self::Unbounded,
        }
    }

    pub fn all(array: &ArrayShape) -> impl Iterator<Item = Self> + Clone {
        (0..array.rank()).map(|dimension| Self::of(array, dimension))
    }

    pub fn bound(self) -> Option<usize> {
        match self {
            Self::Static(size) | Self::AtMost(size) => Some(size),
            Self::Unbounded => None,
        }
    }

    pub fn agrees(self, other: Self) -> bool {
        self.bound().zip(other.bound()).is_none_or(|(a, b)| a == b)
    }

    /// Whether the dimension has room for `count` elements.
    pub fn holds(self, count: usize) -> bool {
        self.bound().is_none_or(|bound| count <= bound)
    }

    /// The same kind of size with another bound, computed widely so that it cannot overflow unseen.
    pub fn map(self, resize: impl FnOnce(i128) -> i128) -> Inferred<Self> {
        let Some(bound) = self.bound() else {
            return Ok(self);
        };
        let size = resize(bound as i128);
        let fitting = i64::try_from(size).ok().and_then(|size| usize::try_from(size).ok());
        let size = fitting.ok_or_else(|| error(format_args!("would yield a dimension of size {size}")))?;
        Ok(if matches!(self, Self::Static(_)) { Self::Static(size) } else { Self::AtMost(size) })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.bound().map_or(Ok(()), |bound| bound.fmt(f))?;
        f.write_str(if *self == Self::Unbounded { "?" } else { "" })
    }
}

/// A row-major array with these sizes.
pub(super) fn array_of(element_type: ElementType, sizes: impl IntoIterator<Item = Size>) -> Inferred {
    let sizes: smallvec::SmallVec<[Size; 6]> = sizes.into_iter().collect();
    require!(sizes.len() <= MAX_RANK, "would yield {} dimensions, more than {MAX_RANK}", sizes.len());
    let dims: Dims = sizes.iter().map(|size| size.bound().unwrap_or(0)).collect();
    let mark = |array: ArrayShape, (dimension, size): (usize, &Size)| match size {
        Size::Static(_) => array,
        Size::AtMost(_) => array.with_dynamic(dimension),
        Size::Unbounded => array.with_unbounded(dimension),
    };
    Ok(sizes.iter().enumerate().fold(ArrayShape::new(element_type, dims), mark).into())
}

/// `array` with one dimension resized.
pub(super) fn resized(array: &ArrayShape, dimension: usize, size: Size) -> Inferred {
    let sizes = Size::all(array).enumerate().map(|(it, old)| if it == dimension { size } else { old });
    array_of(array.element_type(), sizes)
}

pub(super) fn retyped(array: &ArrayShape, element_type: ElementType) -> Shape {
    array.clone().with_element_type(element_type).into()
}

pub(super) fn require_same_dims(a: &ArrayShape, b: &ArrayShape) -> Inferred<()> {
    let agree = || a.rank() == b.rank() && Size::all(a).zip(Size::all(b)).all(|(a, b)| a.agrees(b));
    require!(a.dims() == b.dims() || agree(), "needs equal dimensions, but has {a} and {b}");
    Ok(())
}

pub(super) fn require_same_type(a: &ArrayShape, b: &ArrayShape) -> Inferred<()> {
    require!(a.element_type() == b.element_type(), "needs one element type, but has {a} and {b}");
    Ok(())
}

/// Checks that two paired dimensions have one size. `verb` says how the op pairs them.
pub(super) fn require_paired(verb: &str, (a, i): (&ArrayShape, usize), (b, j): (&ArrayShape, usize)) -> Inferred<()> {
    let (left, right) = (Size::of(a, i), Size::of(b, j));
    require!(
        left.agrees(right),
        "{verb} dimensions of different sizes: dimension {i} of {a} has size {left}, dimension {j} of {b} has size {right}"
    );
    Ok(())
}

/// Checks that `dimensions` are distinct and below `rank`.
pub(crate) fn require_dimensions<'a>(
    what: &str,
    dimensions: impl IntoIterator<Item = &'a usize>,
    rank: usize,
) -> Inferred<()> {
    let mut seen = 0u64;
    for &dimension in dimensions {
        require!(dimension < rank.min(MAX_RANK), "has {dimension} in {what}, but there are only {rank} dimensions");
        require!(seen >> dimension & 1 == 0, "has {dimension} twice in {what}");
        seen |= 1 << dimension;
    }
    Ok(())
}

/// Checks that an attribute has one entry for each dimension of `array`.
pub(super) fn require_rank(what: &str, count: usize, array: &ArrayShape) -> Inferred<()> {
    require!(count == array.rank(), "has {count} {what} for the {} dimensions of {array}", array.rank());
    Ok(())
}
