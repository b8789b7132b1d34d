//! The one kind of domain that files can hold.

use std::any::Any;
use std::hash::BuildHasher;

use crate::{DomainMetadata, Sharding};

/// One side of a `domain` of the kind `sharding`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ShardingDomain {
    /// The sharding of the region, if it has one.
    pub sharding: Option<Sharding>,
}

impl ShardingDomain {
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
        Self::of(other) == Some(self)
    }

    fn hash_value(&self) -> u64 {
        rustc_hash::FxBuildHasher.hash_one(self)
    }

    fn to_text(&self) -> String {
        self.sharding.as_ref().map_or_else(|| "{}".into(), Sharding::to_string)
    }
}
