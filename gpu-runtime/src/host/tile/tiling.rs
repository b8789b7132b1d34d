//! Chooses the shape of a kernel's tiles.

use smallvec::SmallVec;

use crate::host::simd::{FoldDirection, TRANSPOSE_BLOCK};
use crate::kernel::{Access, AxisSet, Kernel, NodeKind, axis_set};

/// The elements of a tile: enough to hide the cost of a step, and few enough for several registers to stay cached.
const TILE_ELEMENTS: usize = 1024;

/// The elements of a tile that is copied without passing through a register.
const COPIED_TILE_ELEMENTS: usize = 8192;

/// The least extent of a tile along an axis that is contiguous in a transposed operand.
const TRANSPOSED_EXTENT: usize = 64;

/// Extents along the innermost axis are multiples of this, so that vectors are full and aligned.
const VECTOR_ELEMENTS: usize = 16;

pub(super) type Extents = SmallVec<[usize; 6]>;

pub(super) struct Tiling {
    /// The axes as a register lays them out, outermost first. The reduced ones are all first or all last.
    pub order: Extents,
    /// The size of a tile along each axis.
    pub extents: Extents,
    pub direction: FoldDirection,
}

impl Tiling {
    pub fn choose(kernel: &Kernel) -> Self {
        let mut order: Extents = (0..kernel.axes.len()).collect();
        let mut direction = FoldDirection::WithinRows;
        let last_reduced = kernel.axes.iter().rposition(|axis| axis.reduced);
        let may_be_innermost =
            |&axis: &usize| !keeps_order(kernel) || !kernel.axes[axis].reduced || Some(axis) == last_reduced;
        let candidates = (0..kernel.axes.len()).rev().filter(may_be_innermost);
        if !kernel.reductions.is_empty()
            && let Some(innermost) = candidates.min_by(|&a, &b| inner_cost(kernel, a).total_cmp(&inner_cost(kernel, b)))
        {
            let reduced = kernel.axes[innermost].reduced;
            order.sort_by_key(|&axis| (kernel.axes[axis].reduced == reduced, axis == innermost));
            direction = if reduced { FoldDirection::WithinRows } else { FoldDirection::AcrossRows };
        }
        let mut tiling = Self { order, extents: Extents::from_elem(1, kernel.axes.len()), direction };
        tiling.fill(kernel);
        tiling
    }

    /// One tile that holds the whole space.
    pub fn whole(kernel: &Kernel) -> Self {
        let extents = kernel.axes.iter().map(|axis| axis.size).collect();
        Self { order: (0..kernel.axes.len()).collect(), extents, direction: FoldDirection::WithinRows }
    }

    /// The axes that have several tiles.
    pub fn grid_axes(&self, kernel: &Kernel) -> AxisSet {
        axis_set(kernel.axes.iter().zip(&self.extents).map(|(axis, &extent)| extent < axis.size))
    }

    /// Those axes as they are walked, outermost first.
    pub fn grid(&self, kernel: &Kernel) -> Extents {
        let axes = self.grid_axes(kernel);
        let mut grid: Extents = self.order.iter().copied().filter(|axis| axes >> axis & 1 == 1).collect();
        grid.sort_by_key(|&axis| kernel.axes[axis].reduced && !kernel.reductions.is_empty());
        grid
    }

    fn fill(&mut self, kernel: &Kernel) {
        let Some(&innermost) = self.order.last() else { return };
        let is_copy = matches!(&kernel.stores[..], [store] if matches!(&kernel.node(store.value).kind,
            NodeKind::Load(load) if load.offset.is_none_or(|it| kernel.varies[it.index()] >> innermost & 1 == 0)));
        let mut budget = if is_copy { COPIED_TILE_ELEMENTS } else { TILE_ELEMENTS };
        // A store that repeats along an axis must not be repeated by a second tile, which may read what it wrote.
        let revisits = kernel.revisits_rows() || kernel.reductions.is_empty() && kernel.reduced_axes() != 0;
        if revisits {
            for (extent, axis) in self.extents.iter_mut().zip(&kernel.axes).filter(|(_, axis)| axis.reduced) {
                *extent = axis.size;
            }
            if self.direction == FoldDirection::AcrossRows {
                budget = budget.max(kernel.count(kernel.reduced_axes()) * VECTOR_ELEMENTS);
            }
        } else if let Some(axis) = transposed_axis(kernel, innermost).filter(|_| !keeps_order(kernel)) {
            self.extents[axis] = extent_within(kernel.axes[axis].size, TRANSPOSED_EXTENT, VECTOR_ELEMENTS);
            budget = budget.max(self.extents[axis] * TRANSPOSED_EXTENT / 2);
        }
        // After the innermost axis come those that lie nearest in the largest array, which keeps its tiles dense.
        let mut sequence: Extents = self.order.iter().rev().copied().collect();
        if let Some((largest, _)) =
            accesses(kernel).max_by_key(|&(_, varies)| kernel.count(varies)).filter(|(it, _)| it.offset.is_none())
            && !keeps_order(kernel)
        {
            sequence[1..].sort_by_key(|&axis| largest.address.strides[axis].unsigned_abs().wrapping_sub(1));
        }
        for axis in sequence {
            let (size, filled) = (kernel.axes[axis].size, self.extents.iter().product::<usize>());
            if self.extents[axis] == size {
                continue;
            }
            // A tile of one long row needs no broadcasts and no copies to make it dense.
            if axis != innermost && filled * 3 > budget {
                return;
            }
            let room = budget / (filled / self.extents[axis]);
            let granule = if axis == innermost { VECTOR_ELEMENTS } else { 1 };
            self.extents[axis] = extent_within(size, room, granule).max(self.extents[axis]);
            if self.extents[axis] < size {
                return;
            }
        }
    }
}

/// Whether tiles must take the reduced axes in row-major order, since a combiner may not commute.
///
/// HLO leaves the order open, but JAX's derivative of a max-pool counts on the first of equal elements to win.
fn keeps_order(kernel: &Kernel) -> bool {
    kernel.reductions.iter().any(|it| it.combiner.as_fold().is_none())
}

/// An extent of about `room` for an axis of `size`, which divides it if that is possible.
fn extent_within(size: usize, room: usize, granule: usize) -> usize {
    if size <= room + room / 2 {
        return size;
    }
    let mut candidates = (room.div_ceil(2 * granule)..=room / granule).rev().map(|it| it * granule);
    candidates
        .find(|&extent| size.is_multiple_of(extent))
        .unwrap_or_else(|| size.div_ceil(size.div_ceil(room.max(1))).next_multiple_of(granule).min(size))
}

/// The loads and the stores, with the axes along which each varies.
fn accesses(kernel: &Kernel) -> impl Iterator<Item = (&Access, AxisSet)> {
    let loads = kernel.nodes.iter().zip(&kernel.varies).filter_map(|(node, &varies)| match &node.kind {
        NodeKind::Load(access) => Some((access, varies)),
        _ => None,
    });
    loads.chain(kernel.stores.iter().map(|store| (&store.access, store.access.address.axes())))
}

/// Roughly the scalar moves that it takes to run with `axis` innermost.
fn inner_cost(kernel: &Kernel, axis: usize) -> f64 {
    let (points, is_one_tile) = (kernel.count(!0), kernel.count(!0) <= TILE_ELEMENTS);
    let access_cost = |(access, varies): (&Access, AxisSet)| {
        let gathers = access.offset.is_some_and(|it| kernel.varies[it.index()] >> axis & 1 == 1);
        // What feeds a reduction is read again for each tile, unless one tile can hold all of it.
        let is_read_again = varies & kernel.reduced_axes() != 0 && kernel.count(varies) > TILE_ELEMENTS;
        let count = if is_read_again { points } else { kernel.count(varies) };
        if gathers || access.address.strides[axis].unsigned_abs() > 1 { count as f64 } else { 0.0 }
    };
    let cost_of_a_run = match (kernel.axes[axis].reduced, is_one_tile) {
        (false, _) => 4,
        (true, true) => 7,
        (true, false) => kernel.reductions.len() * if kernel.revisits_rows() { 24 } else { 16 },
    };
    accesses(kernel).map(access_cost).sum::<f64>()
        + points as f64 * cost_of_a_run as f64 / kernel.axes[axis].size as f64
}

/// An axis along which a large access is contiguous, while it leaps along `innermost`.
fn transposed_axis(kernel: &Kernel, innermost: usize) -> Option<usize> {
    let leaping = accesses(kernel)
        .filter(|(access, _)| access.address.strides[innermost].unsigned_abs() >= TRANSPOSE_BLOCK as u64);
    let (access, _) = leaping.max_by_key(|&(_, varies)| kernel.count(varies))?;
    access.address.strides.iter().position(|stride| stride.abs() == 1)
}
