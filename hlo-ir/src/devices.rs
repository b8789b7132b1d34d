//! Lists, meshes and groups of devices. Regular ones stay symbolic, so their cost does not grow with their size.

use crate::Dims;

/// An ordered list of device ids.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DeviceList {
    /// `<=[dims]T(permutation)`: count from 0 in the shape `dims`, transpose, and read in row-major order.
    Iota {
        /// The shape in which ids are counted.
        dims: Dims,
        /// For each dimension after the transpose, the one of `dims` that it is.
        permutation: Dims,
    },
    /// The ids, one by one.
    Explicit(Vec<usize>),
}

impl DeviceList {
    /// The ids from 0 to `count`, ascending.
    pub fn ascending(count: usize) -> Self {
        Self::Iota { dims: Dims::from_elem(count, 1), permutation: Dims::from_elem(0, 1) }
    }

    /// The number of ids.
    pub fn len(&self) -> usize {
        match self {
            Self::Iota { dims, .. } => dims.iter().fold(1, |count, &size| count.saturating_mul(size)),
            Self::Explicit(ids) => ids.len(),
        }
    }

    /// Whether there are no ids.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The id at `position`, which must be below [`DeviceList::len`].
    pub fn get(&self, mut position: usize) -> usize {
        match self {
            Self::Explicit(ids) => ids[position],
            Self::Iota { dims, permutation } => permutation.iter().rev().fold(0, |id, &dimension| {
                let coordinate = position % dims[dimension];
                position /= dims[dimension];
                id + coordinate * dims[dimension + 1..].iter().product::<usize>()
            }),
        }
    }

    /// The ids, in order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(|position| self.get(position))
    }
}

/// Devices arranged along named axes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Mesh {
    /// The axes, outermost first.
    pub axes: Vec<MeshAxis>,
    /// The device at each row-major position; `None` counts from 0.
    pub devices: Option<DeviceList>,
}

/// One axis of a [`Mesh`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MeshAxis {
    /// The name that the user gave it.
    pub name: String,
    /// The number of devices along it.
    pub size: usize,
}

/// An axis of a [`Mesh`], or a part of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AxisRef {
    /// The position in [`Mesh::axes`].
    pub axis: usize,
    /// `(m, k)` names the middle factor of the axis seen as `m` x `k` x the rest.
    pub sub_axis: Option<(usize, usize)>,
}

/// The `replica_groups` of a collective, in the notation that they were written in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ReplicaGroups {
    /// `{{0,1},{2,3}}`. No groups at all stands for one group of every id.
    Explicit(Vec<Vec<usize>>),
    /// `[G,S]<=[dims]T(permutation)`: a list cut into groups of one size.
    Iota {
        /// The number of groups.
        group_count: usize,
        /// The members of each.
        group_size: usize,
        /// The ids of all the groups, one group after another; always a [`DeviceList::Iota`].
        devices: DeviceList,
    },
    /// `mesh['a'=2,'b'=4] {'a'}`: the members of a group differ only along `axes`.
    Mesh {
        /// The arrangement of the ids.
        mesh: Mesh,
        /// The axes within a group, outermost first.
        axes: Vec<AxisRef>,
    },
}

impl Default for ReplicaGroups {
    fn default() -> Self {
        Self::Explicit(Vec::new())
    }
}

impl ReplicaGroups {
    /// The size of the largest group, or `None` where no groups are listed.
    pub fn group_size(&self) -> Option<usize> {
        match self {
            Self::Explicit(groups) => groups.iter().map(Vec::len).max(),
            Self::Iota { group_size, .. } => Some(*group_size),
            Self::Mesh { mesh, axes } => Some(axes.iter().map(|&axis| mesh.size_and_stride(axis).0).product()),
        }
    }

    /// The groups written out, each in rank order.
    pub fn to_lists(&self) -> Vec<Vec<usize>> {
        match self {
            Self::Explicit(groups) => groups.clone(),
            Self::Iota { group_count, group_size, devices } => {
                let group = |number| (0..*group_size).map(|rank| devices.get(number * group_size + rank)).collect();
                (0..*group_count).map(group).collect()
            }
            Self::Mesh { mesh, axes } => {
                let steps: Vec<_> = axes.iter().map(|&axis| mesh.size_and_stride(axis)).collect();
                let offsets = steps.iter().fold(vec![0], |offsets, &(size, stride)| {
                    offsets.iter().flat_map(|offset| (0..size).map(move |at| offset + at * stride)).collect()
                });
                (0..mesh.device_count())
                    .filter(|position| steps.iter().all(|&(size, stride)| (position / stride).is_multiple_of(size)))
                    .map(|first| offsets.iter().map(|offset| mesh.device_at(first + offset)).collect())
                    .collect()
            }
        }
    }
}

impl Mesh {
    /// The number of positions.
    pub fn device_count(&self) -> usize {
        self.axes.iter().fold(1, |count, axis| count.saturating_mul(axis.size))
    }

    /// The device at a row-major `position`.
    pub fn device_at(&self, position: usize) -> usize {
        self.devices.as_ref().map_or(position, |devices| devices.get(position))
    }

    /// The size of `axis`, and the distance between neighbouring positions along it.
    pub fn size_and_stride(&self, axis: AxisRef) -> (usize, usize) {
        let whole = self.axes[axis.axis].size;
        let (before, size) = axis.sub_axis.unwrap_or((1, whole));
        let later: usize = self.axes[axis.axis + 1..].iter().map(|it| it.size).product();
        (size, later * (whole / (before * size)))
    }
}
