//! Shardings, and the device lists and meshes that they share with collectives.

use crate::infer::{Inferred, require, require_dimensions};
use crate::{AxisRef, DeviceList, Mesh, Module, Shape, Sharding, ShardingKind};

pub(super) fn check_sharding(module: &Module, sharding: &Sharding, shape: &Shape) -> Inferred<()> {
    let partition_count = module.config().partition_count.filter(|&count| count > 1);
    let ShardingKind::Tuple(leaves) = &sharding.kind else {
        return shape.leaves().try_for_each(|leaf| check_leaf(sharding, leaf, partition_count));
    };
    require!(shape.is_tuple(), "has a tuple sharding for {shape}");
    let leaf_count = shape.leaf_count();
    // XLA gives an empty tuple one sharding, or none.
    require!(
        leaves.len() == leaf_count || leaf_count == 0 && leaves.len() == 1,
        "has {} shardings for the {leaf_count} parts of {shape}",
        leaves.len()
    );
    leaves.iter().zip(shape.leaves()).try_for_each(|(sharding, leaf)| check_leaf(sharding, leaf, partition_count))
}

fn check_leaf(sharding: &Sharding, shape: &Shape, partition_count: Option<usize>) -> Inferred<()> {
    let rank = match shape {
        Shape::Array(array) | Shape::Buffer(array) => Some(array.rank()),
        _ => None,
    };
    match &sharding.kind {
        ShardingKind::Tiled(tiling) => {
            let tiled_rank = tiling.tile_dims.len().checked_sub(tiling.subgroups.len());
            let fits = tiled_rank.is_some() && (rank.is_none() || rank == tiled_rank);
            require!(fits, "has a sharding with the tiles {:?} for {shape}", tiling.tile_dims);
            let tile_count = tiling.tile_dims.iter().fold(1, |count: usize, &it| count.saturating_mul(it));
            check_device_list(&tiling.devices, tile_count, partition_count)
        }
        ShardingKind::Named(named) => {
            let count = named.dimensions.len();
            require!(
                count == 0 || rank.is_none_or(|rank| rank == count),
                "has a sharding of {count} dimensions for {shape}"
            );
            check_mesh(&named.mesh, partition_count)?;
            let others = [&named.replicated_axes, &named.unreduced_axes, &named.manual_axes];
            check_axes(&named.mesh, named.dimensions.iter().map(|it| &it.axes).chain(others).flatten())
        }
        ShardingKind::Tuple(_) => {
            require!(false, "has a tuple sharding inside a tuple sharding");
            Ok(())
        }
        ShardingKind::Replicated | ShardingKind::Maximal(_) | ShardingKind::Manual => Ok(()),
        ShardingKind::Unknown | ShardingKind::Unreduced => Ok(()),
    }
}

/// Checks that `devices` holds `count` distinct ids, all below `bound`.
pub(super) fn check_device_list(devices: &DeviceList, count: usize, bound: Option<usize>) -> Inferred<()> {
    require!(
        count > 0 && count < usize::MAX && devices.len() == count,
        "lists {} devices for {count} places",
        devices.len()
    );
    let highest = match devices {
        DeviceList::Iota { dims, permutation } => {
            require!(dims.len() == permutation.len(), "transposes the devices {dims:?} by {permutation:?}");
            require_dimensions("the transpose of its devices", permutation, dims.len())?;
            count - 1
        }
        DeviceList::Explicit(ids) => {
            let mut ids = ids.clone();
            ids.sort_unstable();
            require!(ids.windows(2).all(|pair| pair[0] != pair[1]), "lists a device twice");
            ids[count - 1]
        }
    };
    require!(bound.is_none_or(|bound| highest < bound), "names device {highest}, but there are {}", bound.unwrap_or(0));
    Ok(())
}

pub(super) fn check_mesh(mesh: &Mesh, bound: Option<usize>) -> Inferred<()> {
    let count = mesh.device_count();
    check_device_list(mesh.devices.as_ref().unwrap_or(&DeviceList::ascending(count)), count, bound)
}

/// Checks that `axes` are parts of `mesh` that do not overlap.
pub(super) fn check_axes<'a>(mesh: &Mesh, axes: impl Iterator<Item = &'a AxisRef>) -> Inferred<()> {
    let mut spans = Vec::new();
    for &AxisRef { axis, sub_axis } in axes {
        require!(axis < mesh.axes.len(), "names axis {axis} of a mesh that has {}", mesh.axes.len());
        let (name, whole) = (&mesh.axes[axis].name, mesh.axes[axis].size);
        let (before, size) = sub_axis.unwrap_or((1, whole));
        let end = before.saturating_mul(size);
        require!(
            end > 0 && whole % end == 0,
            "takes the part ({before}){size} of axis '{name}', whose size is {whole}"
        );
        spans.push((axis, before, end));
    }
    spans.sort_unstable();
    for pair in spans.windows(2) {
        let ((axis, _, end), (next_axis, next_start, _)) = (pair[0], pair[1]);
        require!(axis != next_axis || next_start % end == 0, "uses a part of axis '{}' twice", mesh.axes[axis].name);
    }
    Ok(())
}
