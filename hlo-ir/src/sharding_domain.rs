//! The one kind of domain that files can hold.

use std::any::Any;
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use crate::{DomainMetadata, Sharding, ShardingKind};

/// One side of a `domain` of the kind `sharding`.
///
/// Two match if they place values alike, however their devices are spelled. A tuple whose leaves all have one sharding
/// matches that sharding, and no sharding matches only no sharding.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShardingDomain {
    /// The sharding of the region, if it has one.
    pub sharding: Option<Sharding>,
}

impl ShardingDomain {
    /// The side of a region with `sharding`. A tuple whose leaves are all alike is collapsed to one of them.
    pub fn new(sharding: Option<&Sharding>) -> Self {
        Self { sharding: sharding.map(collapsed).cloned() }
    }

    /// `side` itself, if it is of this kind.
    pub fn of(side: &dyn DomainMetadata) -> Option<&Self> {
        (side as &dyn Any).downcast_ref()
    }
}

impl DomainMetadata for ShardingDomain {
    fn kind(&self) -> &str {
        "sharding"
    }

    fn matches(&self, other: &dyn DomainMetadata) -> bool {
        Self::of(other).is_some_and(|other| match (&self.sharding, &other.sharding) {
            (Some(a), Some(b)) => are_alike(collapsed(a), collapsed(b)),
            (a, b) => a.is_none() && b.is_none(),
        })
    }

    fn hash_value(&self) -> u64 {
        let hash = |sharding: &Sharding| match &sharding.kind {
            ShardingKind::Tiled(tiling) => FxBuildHasher.hash_one((&tiling.tile_dims, &tiling.subgroups)),
            ShardingKind::Tuple(leaves) => leaves.len() as u64,
            other => FxBuildHasher.hash_one(other),
        };
        self.sharding.as_ref().map(collapsed).map_or(0, hash)
    }

    fn to_text(&self) -> String {
        self.sharding.as_ref().map_or_else(|| "{}".into(), Sharding::to_string)
    }
}

fn collapsed(sharding: &Sharding) -> &Sharding {
    match &sharding.kind {
        ShardingKind::Tuple(leaves) if leaves.windows(2).all(|it| are_alike(&it[0], &it[1])) => {
            leaves.first().unwrap_or(sharding)
        }
        _ => sharding,
    }
}

fn are_alike(a: &Sharding, b: &Sharding) -> bool {
    match (&a.kind, &b.kind) {
        (ShardingKind::Tuple(a), ShardingKind::Tuple(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| are_alike(a, b))
        }
        (ShardingKind::Tiled(a), ShardingKind::Tiled(b)) => {
            let same_devices = || a.devices == b.devices || a.devices.iter().eq(b.devices.iter());
            a.tile_dims == b.tile_dims && a.subgroups == b.subgroups && same_devices()
        }
        (a, b) => a == b,
    }
}
