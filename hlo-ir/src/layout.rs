//! How an array's elements are ordered in memory. A layout never changes values.

use std::sync::Arc;

use crate::{Dims, ElementType};

/// The memory layout of an array.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Layout {
    /// Dense, the last dimension varying fastest, and nothing more.
    #[default]
    RowMajor,
    /// Left to the compiler.
    Unspecified,
    /// Anything else. Build it with [`Layout::new`], so that equal layouts compare equal.
    Custom(Arc<LayoutDetails>),
}

/// Everything that a layout can say.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct LayoutDetails {
    /// The dimensions, from the fastest varying to the slowest.
    pub minor_to_major: Dims,
    /// The memory that holds the array; 0 is the device's main one.
    pub memory_space: i64,
    /// The packed width of an element, or 0 for its natural one.
    pub element_size_in_bits: i64,
    /// The sizes of each level of tiles, outermost first. [`LayoutDetails::COMBINE`] may stand for a size.
    pub tiles: Vec<Vec<i64>>,
    /// The number of elements is padded to a multiple of this, where there is one above 1.
    pub tail_padding_alignment: Option<i64>,
    /// Dimensions that are cut between memories, each with the indices at which it is cut.
    pub splits: Vec<(usize, Vec<i64>)>,
    /// The bytes ahead of the elements that hold dynamic sizes.
    pub dynamic_metadata_prefix_bytes: i64,
    /// The type of the indices of a sparse array.
    pub index_type: Option<ElementType>,
    /// The type of the pointers of a sparse array.
    pub pointer_type: Option<ElementType>,
}

impl LayoutDetails {
    /// `*` in a tile: the dimension is merged with the next before tiling.
    pub const COMBINE: i64 = i64::MIN;
}

impl Layout {
    /// The layout with these details.
    pub fn new(details: LayoutDetails) -> Self {
        let minor_to_major = (0..details.minor_to_major.len()).rev().collect();
        if details == (LayoutDetails { minor_to_major, ..LayoutDetails::default() }) {
            Self::RowMajor
        } else {
            Self::Custom(Arc::new(details))
        }
    }

    /// A dense layout with the dimensions in this order, from the fastest varying to the slowest.
    pub fn with_order(minor_to_major: impl IntoIterator<Item = usize>) -> Self {
        Self::new(LayoutDetails { minor_to_major: minor_to_major.into_iter().collect(), ..LayoutDetails::default() })
    }

    /// The dimensions of an array of this `rank`, from the fastest varying to the slowest.
    pub fn minor_to_major(&self, rank: usize) -> Dims {
        match self {
            Self::RowMajor | Self::Unspecified => (0..rank).rev().collect(),
            Self::Custom(details) => details.minor_to_major.clone(),
        }
    }
}
