//! What annotations say of the values that come from outside: parameters and infeeds.

use hlo_ir::{NamedSharding, Sharding, ShardingKind, SubgroupKind, Tiling};

use super::classes::Classes;
use super::walk::{States, Walk};
use super::{Axis, Grid};

impl Walk<'_> {
    /// The states of a value with `leaf_count` leaves, from its `parameter_replication` and its sharding.
    pub(super) fn placed(&mut self, leaf_count: usize, replicated: &[bool], sharding: Option<&Sharding>) -> States {
        let leaf = |leaf: usize| {
            let sharding = sharding.and_then(|whole| match &whole.kind {
                ShardingKind::Tuple(leaves) => leaves.get(leaf),
                _ => Some(whole),
            });
            let stated = replicated.get(leaf).copied();
            let key = (stated == Some(true), sharding.filter(|_| stated != Some(false)).map(|it| it.kind.clone()));
            let (grid, lattice) = (self.grid, &mut self.lattice);
            let classes: Classes = *self.placements.entry(key).or_insert_with_key(|(on_all_replicas, sharding)| {
                let tiles = sharding.as_ref().and_then(|it| tiles(it, grid));
                lattice.by_key(|_, device| {
                    let partition = grid.coordinate(Axis::Partitions, device);
                    let replica = (!on_all_replicas).then(|| grid.coordinate(Axis::Replicas, device));
                    (replica, tiles.as_ref().map_or(partition, |tiles| tiles[partition]))
                })
            });
            self.unknown(classes)
        };
        (0..leaf_count).map(leaf).collect()
    }
}

/// For each partition, a number that is equal for those that hold copies of one tile.
fn tiles(sharding: &ShardingKind, grid: Grid) -> Option<Vec<usize>> {
    let positions = 0..grid.partitions;
    let placed: Vec<_> = match sharding {
        ShardingKind::Replicated => return Some(vec![0; grid.partitions]),
        ShardingKind::Named(named) if named.mesh.axes.is_empty() && named.mesh.devices.is_none() => {
            return Some(vec![0; grid.partitions]);
        }
        ShardingKind::Tiled(tiling) if tiling.devices.len() == grid.partitions => {
            let steps = tile_steps(tiling);
            positions.map(|position| (tiling.devices.get(position), tile(position, &steps))).collect()
        }
        ShardingKind::Named(named) if named.mesh.device_count() == grid.partitions => {
            let steps = mesh_steps(named);
            positions.map(|position| (named.mesh.device_at(position), tile(position, &steps))).collect()
        }
        _ => return None,
    };
    let mut tiles = vec![0; grid.partitions];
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
