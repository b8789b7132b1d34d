//! What annotations say of the values that come from outside: parameters and infeeds.

use hlo_ir::{Instruction, Module, NamedSharding, Sharding, ShardingKind, SubgroupKind, Tiling};

/// Which devices are given the same value for one array.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    on_all_replicas: bool,
    sharding: Option<ShardingKind>,
}

impl Placement {
    /// One for each leaf of a parameter of the entry.
    pub fn of_parameter(module: &Module, number: usize) -> Vec<Self> {
        let parameter = &module.entry()[module.entry().parameters()[number]];
        Self::of_leaves(parameter, module.config().parameter_shardings.get(number))
    }

    /// One for each leaf, from `parameter_replication` and from the instruction's sharding or else `fallback`.
    pub fn of_leaves(instruction: &Instruction, fallback: Option<&Sharding>) -> Vec<Self> {
        let replicated = instruction.annotations().parameter_replication.as_deref().unwrap_or_default();
        let leaf = |leaf: usize| {
            let sharding = instruction.sharding().map(|it| &**it).or(fallback).and_then(|whole| match &whole.kind {
                ShardingKind::Tuple(leaves) => leaves.get(leaf),
                _ => Some(whole),
            });
            let stated = replicated.get(leaf).copied();
            let sharding = sharding.filter(|_| stated != Some(false)).map(|it| it.kind.clone());
            Self { on_all_replicas: stated == Some(true), sharding }
        };
        (0..instruction.shape().leaf_count()).map(leaf).collect()
    }

    /// For each device, a number that is equal for those that are given one value.
    pub fn keys(&self, replicas: usize, partitions: usize) -> Vec<usize> {
        let tiles = self.sharding.as_ref().and_then(|it| tiles(it, partitions));
        let tiles = tiles.unwrap_or_else(|| (0..partitions).collect());
        let first = |replica| if self.on_all_replicas { 0 } else { replica * partitions };
        (0..replicas).flat_map(|replica| tiles.iter().map(move |tile| first(replica) + tile)).collect()
    }
}

/// For each partition, a number that is equal for those that hold copies of one tile.
fn tiles(sharding: &ShardingKind, partitions: usize) -> Option<Vec<usize>> {
    let positions = 0..partitions;
    let placed: Vec<_> = match sharding {
        ShardingKind::Replicated => return Some(vec![0; partitions]),
        ShardingKind::Named(named) if named.mesh.axes.is_empty() && named.mesh.devices.is_none() => {
            return Some(vec![0; partitions]);
        }
        ShardingKind::Tiled(tiling) if tiling.devices.len() == partitions => {
            let steps = tile_steps(tiling);
            positions.map(|position| (tiling.devices.get(position), tile(position, &steps))).collect()
        }
        ShardingKind::Named(named) if named.mesh.device_count() == partitions => {
            let steps = mesh_steps(named);
            positions.map(|position| (named.mesh.device_at(position), tile(position, &steps))).collect()
        }
        _ => return None,
    };
    let mut tiles = vec![0; partitions];
    for (partition, tile) in placed {
        *tiles.get_mut(partition)? = tile;
    }
    Some(tiles)
}

/// `position` with only the coordinates that `steps`, each a size and a stride, pick out.
fn tile(position: usize, steps: &[(usize, usize)]) -> usize {
    steps.iter().map(|&(size, stride)| position / stride % size * stride).sum()
}

fn tile_steps(tiling: &Tiling) -> Vec<(usize, usize)> {
    let (dims, rank) = (&tiling.tile_dims, tiling.tile_dims.len() - tiling.subgroups.len());
    let tells_apart = |&at: &usize| at < rank || tiling.subgroups[at - rank] != SubgroupKind::Replicated;
    (0..dims.len()).filter(tells_apart).map(|at| (dims[at], dims[at + 1..].iter().product())).collect()
}

fn mesh_steps(named: &NamedSharding) -> Vec<(usize, usize)> {
    let axes = named.dimensions.iter().flat_map(|it| &it.axes).chain(&named.unreduced_axes).chain(&named.manual_axes);
    axes.map(|&axis| named.mesh.size_and_stride(axis)).collect()
}
