//! `sharding=` annotations, as a module spells them.

use std::sync::Arc;

use crate::{AxisRef, DeviceList, Dims, Mesh, Metadata};

/// How a value is spread over the partitions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Sharding {
    /// The placement itself.
    pub kind: ShardingKind,
    /// The group of values that are to be sharded alike, if any.
    pub group: Option<ShardGroup>,
    /// Where the sharding came from.
    pub metadata: Vec<Arc<Metadata>>,
}

/// The placement that a [`Sharding`] describes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ShardingKind {
    /// Every device holds the whole value.
    Replicated,
    /// One device holds the whole value.
    Maximal(i64),
    /// The shape is already per device.
    Manual,
    /// Left to propagation.
    Unknown,
    /// The value is the sum of what the devices hold.
    Unreduced,
    /// Cut into tiles.
    Tiled(Tiling),
    /// Cut along the axes of a mesh.
    Named(Box<NamedSharding>),
    /// One sharding for each leaf of a tuple.
    Tuple(Vec<Sharding>),
}

/// `devices=[2,1,4]<=[8]`: tiles per dimension, and the device of each tile.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The tiles along each dimension of the array, then the size of each subgroup.
    pub tile_dims: Dims,
    /// The device of each tile, in row-major order.
    pub devices: DeviceList,
    /// What each trailing entry of `tile_dims` means; `last_tile_dim_replicate` is `[Replicated]`.
    pub subgroups: Vec<SubgroupKind>,
}

/// What the devices along a trailing tile dimension hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum SubgroupKind {
    /// Copies of one tile.
    Replicated,
    /// Values of their own.
    Manual,
    /// Partial sums.
    Unreduced,
}

/// A sharding in terms of mesh axes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NamedSharding {
    /// The devices.
    pub mesh: Mesh,
    /// How each dimension is cut.
    pub dimensions: Vec<NamedDimension>,
    /// Axes that open dimensions may not take.
    pub replicated_axes: Vec<AxisRef>,
    /// Axes along which devices hold partial sums.
    pub unreduced_axes: Vec<AxisRef>,
    /// Axes along which the shape is already per device.
    pub manual_axes: Vec<AxisRef>,
}

/// One dimension of a [`NamedSharding`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NamedDimension {
    /// The axes that cut it, outermost first.
    pub axes: Vec<AxisRef>,
    /// Whether propagation may append axes.
    pub open: bool,
}

/// Membership in a numbered group of values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ShardGroup {
    /// `shard_as`: all members must be sharded alike.
    As(i64),
    /// `shard_like`: members prefer to be sharded alike.
    Like(i64),
}

impl From<ShardingKind> for Sharding {
    fn from(kind: ShardingKind) -> Self {
        Self { kind, group: None, metadata: Vec::new() }
    }
}
