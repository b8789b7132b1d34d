//! The attributes of collectives.

use crate::{Dims, ReplicaGroups};

/// What a collective does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CollectiveKind {
    /// Every member gets all the operands, joined in rank order.
    AllGather,
    /// Every member gets the elementwise fold of the operands.
    AllReduce,
    /// Part `j` of rank `i` becomes part `i` of rank `j`.
    AllToAll,
    /// Every member gets the operand of rank 0.
    Broadcast,
    /// Each source sends its operand to its target.
    Permute,
    /// An all-to-all of rows, with offsets and sizes known at run time.
    RaggedAllToAll,
    /// Rank `i` gets part `i` of the elementwise fold.
    ReduceScatter,
}

/// What the ids in a collective's groups or pairs name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GroupMode {
    /// Replicas; each partition has groups of its own.
    CrossReplica,
    /// Partitions; each replica has groups of its own.
    CrossPartition,
    /// Replicas, each with all of its partitions.
    CrossReplicaAndPartition,
    /// Devices, as replica x partition count + partition.
    FlattenedId,
}

/// The attributes of a collective.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Collective {
    /// What it does.
    pub kind: CollectiveKind,
    /// Who takes part, unless it is a permute.
    pub groups: ReplicaGroups,
    /// The sources and targets of a permute.
    pub pairs: Vec<(usize, usize)>,
    /// The dimension that is gathered, scattered or, in an all-to-all of one array, split.
    pub dimension: Option<usize>,
    /// Only its presence counts; see [`Collective::group_mode`].
    pub channel_id: Option<i64>,
    /// Whether the ids name devices.
    pub use_global_device_ids: bool,
    /// Whether layouts must stay as they are.
    pub constrain_layout: bool,
    /// The size of each slice that an in-place permute moves.
    pub slice_sizes: Vec<Dims>,
}

impl Collective {
    /// A collective among all replicas.
    pub fn new(kind: CollectiveKind) -> Self {
        Self {
            kind,
            groups: ReplicaGroups::default(),
            pairs: Vec::new(),
            dimension: None,
            channel_id: None,
            use_global_device_ids: false,
            constrain_layout: false,
            slice_sizes: Vec::new(),
        }
    }

    /// What the ids in the groups or pairs name.
    pub fn group_mode(&self) -> GroupMode {
        match (self.channel_id.is_some(), self.kind.has_global_device_ids(), self.use_global_device_ids) {
            (false, ..) => GroupMode::CrossReplica,
            (true, false, _) => GroupMode::CrossPartition,
            (true, true, false) => GroupMode::CrossReplicaAndPartition,
            (true, true, true) => GroupMode::FlattenedId,
        }
    }
}

impl CollectiveKind {
    /// Whether the opcode has the attribute `use_global_device_ids`.
    pub const fn has_global_device_ids(self) -> bool {
        matches!(self, Self::AllGather | Self::AllReduce | Self::ReduceScatter)
    }

    /// Whether the opcode calls a reducer.
    pub const fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }
}
