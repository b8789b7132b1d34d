//! Dots: plain, ragged and scaled.

use smallvec::SmallVec;

use super::size::{Size, array_of, require_dimensions, require_paired};
use super::{Inferred, Site, error, require};
use crate::{ArrayShape, Dot, DotDimensions, ElementType, RaggedDot, Shape};

impl Site<'_> {
    pub(super) fn dot(&self, dot: &Dot) -> Inferred {
        let (lhs, rhs) = (self.array(0)?, self.array(1)?);
        array_of(product_type(self.declared, lhs, rhs), dot_sizes(&dot.dimensions, lhs, rhs, &[])?)
    }

    pub(super) fn scaled_dot(&self, dot: &Dot) -> Inferred {
        for position in 0..2 {
            let (operand, scale) = (self.array(position)?, self.array(position + 2)?);
            let divides = |(&size, &blocks): (&usize, &usize)| size.is_multiple_of(blocks);
            let fits = scale.rank() == operand.rank() && operand.dims().iter().zip(scale.dims()).all(divides);
            require!(fits || scale.element_count() == 1, "cannot cut {operand} into the blocks that {scale} scales");
        }
        self.dot(dot)
    }

    pub(super) fn ragged_dot(&self, ragged: &RaggedDot) -> Inferred {
        let (lhs, rhs, group_sizes) = (self.array(0)?, self.array(1)?, self.array(2)?);
        let dimensions = &ragged.dot.dimensions;
        let mut sizes = dot_sizes(dimensions, lhs, rhs, &ragged.rhs_group)?;
        let [cut] = *ragged.lhs_ragged else {
            return Err(error(format_args!("needs one ragged dimension, but has {}", ragged.lhs_ragged.len())));
        };
        require_dimensions("`lhs_ragged_dims`", &[cut], lhs.rank())?;
        let fits = group_sizes.element_type().is_integer() && group_sizes.rank() > 0;
        require!(fits, "needs an integer array of group sizes, but has {group_sizes}");
        let last = group_sizes.rank() - 1;
        let leading = ragged.leading_dimensions(lhs.rank());
        let expected: Vec<_> = leading.iter().map(|&it| lhs.dims()[it]).collect();
        require!(
            last == 0 || group_sizes.dims()[..last] == expected,
            "needs group sizes for each of {expected:?}, but has {group_sizes}"
        );
        let is_free = !dimensions.lhs_batch.contains(&cut) && !dimensions.lhs_contracting.contains(&cut);
        match *ragged.rhs_group {
            [group] if is_free => require_paired("groups by", (rhs, group), (group_sizes, last))?,
            [] if !is_free => {}
            _ => return Err(error(format_args!("needs one group dimension if its ragged one is free, and else none"))),
        }
        if dimensions.lhs_contracting.contains(&cut) {
            sizes.insert(0, Size::of(group_sizes, last));
        }
        array_of(product_type(self.declared, lhs, rhs), sizes)
    }
}

impl RaggedDot {
    /// The dimensions of a left operand of this `rank` along which group sizes may vary: the batch dimensions, then
    /// those of the ragged dimension's own role, as far as they come before it.
    pub fn leading_dimensions(&self, rank: usize) -> crate::Dims {
        let dimensions = &self.dot.dimensions;
        let contracts = self.lhs_ragged.iter().any(|it| dimensions.lhs_contracting.contains(it));
        let own = if contracts { dimensions.lhs_contracting.clone() } else { dimensions.lhs_free(rank) };
        dimensions.lhs_batch.iter().copied().chain(own).take_while(|it| !self.lhs_ragged.contains(it)).collect()
    }
}

/// The sizes of a dot's result, where the right dimensions in `rhs_group` have no part in it.
fn dot_sizes(
    dimensions: &DotDimensions,
    lhs: &ArrayShape,
    rhs: &ArrayShape,
    rhs_group: &[usize],
) -> Inferred<SmallVec<[Size; 6]>> {
    let DotDimensions { lhs_contracting, rhs_contracting, lhs_batch, rhs_batch } = dimensions;
    require_dimensions("the left dimensions", lhs_contracting.iter().chain(lhs_batch), lhs.rank())?;
    require_dimensions("the right dimensions", rhs_contracting.iter().chain(rhs_batch).chain(rhs_group), rhs.rank())?;
    for (verb, left, right) in [("contracts", lhs_contracting, rhs_contracting), ("batches", lhs_batch, rhs_batch)] {
        require!(left.len() == right.len(), "{verb} {} left dimensions with {} right ones", left.len(), right.len());
        left.iter().zip(right).try_for_each(|(&i, &j)| require_paired(verb, (lhs, i), (rhs, j)))?;
    }
    let left = lhs_batch.iter().copied().chain(dimensions.lhs_free(lhs.rank())).map(|it| Size::of(lhs, it));
    let right = dimensions.rhs_free(rhs.rank()).into_iter().filter(|it| !rhs_group.contains(it));
    Ok(left.chain(right.map(|it| Size::of(rhs, it))).collect())
}

/// The declared element type, or else the more capable of the operands'.
pub(super) fn product_type(declared: Option<&Shape>, lhs: &ArrayShape, rhs: &ArrayShape) -> ElementType {
    let capability =
        |it: ElementType| (it.is_complex(), it.float_format().map(|it| it.exponent_bits), it.bits(), it.is_signed());
    let wider = || std::cmp::max_by_key(rhs.element_type(), lhs.element_type(), |&it| capability(it));
    declared.and_then(Shape::as_array).map_or_else(wider, ArrayShape::element_type)
}
