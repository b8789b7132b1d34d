//! The attributes of ops that talk to other devices or to the host.

use super::{Visitor, attributes};
use crate::{Collective, CollectiveKind, Op, Transfer};

pub(super) fn collective(it: &mut Collective, visitor: &mut impl Visitor) {
    attributes! { visitor:
        optional "channel_id" [it.channel_id] => _;
    }
    if it.kind == CollectiveKind::Permute {
        return attributes! { visitor:
            required "source_target_pairs" [it.pairs] => source_target_pairs;
            optional "slice_sizes" [it.slice_sizes] => dynamic_slice_sizes;
        };
    }
    attributes! { visitor:
        written "replica_groups" [it.groups] => _;
        optional "constrain_layout" [it.constrain_layout] => constrain_layout;
    }
    match it.kind {
        CollectiveKind::AllGather | CollectiveKind::ReduceScatter => attributes! { visitor:
            required "dimensions" [it.dimension] as Braced => dimensions;
        },
        CollectiveKind::AllToAll => attributes! { visitor:
            optional "dimensions" [it.dimension] as Braced => dimensions;
        },
        _ => {}
    }
    if it.kind.has_global_device_ids() {
        attributes! { visitor:
            optional "use_global_device_ids" [it.use_global_device_ids] => use_global_device_ids;
        }
    }
}

pub(super) fn transfer(it: &mut Transfer, visitor: &mut impl Visitor) {
    attributes! { visitor:
        optional "channel_id" [it.channel_id] => _;
        optional "is_host_transfer" [it.is_host_transfer] => is_host_transfer;
    }
}

pub(super) fn feed(op: &mut Op, visitor: &mut impl Visitor) {
    match op {
        Op::Infeed { config } => attributes! { visitor:
            optional "infeed_config" [*config] => infeed_config;
        },
        Op::Outfeed { shape, config } => attributes! { visitor:
            written "outfeed_shape" [**shape] => outfeed_shape;
            optional "outfeed_config" [*config] => outfeed_config;
        },
        _ => unreachable!("the op is of another family"),
    }
}
