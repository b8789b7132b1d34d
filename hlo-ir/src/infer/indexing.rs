//! Ops that read or write at run-time indices.

use smallvec::SmallVec;

use super::size::{Size, array_of, require_dimensions, require_paired, require_rank, require_same_type};
use super::{Inferred, Site, one_or_tuple, require, require_reducer};
use crate::{ArrayShape, Dims, Gather, Scatter};

impl Site<'_> {
    pub(super) fn dynamic_slice(&self, sizes: &[usize]) -> Inferred {
        let operand = self.array(0)?;
        self.start_indices(1, operand)?;
        require_block(operand, sizes)?;
        array_of(operand.element_type(), block_sizes(operand, sizes))
    }

    pub(super) fn dynamic_update_slice(&self) -> Inferred {
        let (operand, update) = (self.array(0)?, self.array(1)?);
        require_same_type(operand, update)?;
        self.start_indices(2, operand)?;
        require_block(operand, update.dims())?;
        Ok(operand.clone().into())
    }

    /// One integer scalar for each dimension or, in the older form, one vector of them.
    fn start_indices(&self, first: usize, operand: &ArrayShape) -> Inferred<()> {
        let count = self.operands.len() - first;
        if count == 0 {
            return require_rank("start indices", 0, operand);
        }
        let index = self.array(first)?;
        require!(index.element_type().is_integer(), "needs integer start indices, but has {index}");
        if let (1, &[length]) = (count, index.dims()) {
            return require_rank("start indices", length, operand);
        }
        require_rank("start indices", count, operand)?;
        (first..self.operands.len()).try_for_each(|position| self.scalar(position, index.element_type()))
    }

    pub(super) fn gather(&self, gather: &Gather) -> Inferred {
        let operand = self.array(0)?;
        let indexing = Indexing {
            operand,
            indices: self.array(1)?,
            vector_dimension: gather.index_vector_dim,
            window: ("`offset_dims`", &gather.offset_dims),
            dropped: ("`collapsed_slice_dims`", &gather.collapsed_slice_dims),
            started: ("`start_index_map`", &gather.start_index_map),
            operand_batching: &gather.operand_batching_dims,
            indices_batching: &gather.start_indices_batching_dims,
        };
        let (kept, batch) = indexing.check()?;
        require_block(operand, &gather.slice_sizes)?;
        for &dimension in gather.collapsed_slice_dims.iter().chain(&gather.operand_batching_dims) {
            let size = gather.slice_sizes[dimension];
            require!(size <= 1, "drops dimension {dimension} of its slices, whose size is {size}");
        }
        let block: SmallVec<[Size; 6]> = block_sizes(operand, &gather.slice_sizes).collect();
        let (mut offsets, mut positions) = (kept.iter().map(|&it| block[it]), batch.iter().copied());
        let sizes = (0..kept.len() + batch.len())
            .filter_map(|it| if gather.offset_dims.contains(&it) { offsets.next() } else { positions.next() });
        array_of(operand.element_type(), sizes)
    }

    pub(super) fn scatter(&self, scatter: &Scatter) -> Inferred {
        let count = self.operands.len() / 2;
        require!(
            self.operands.len() % 2 == 1,
            "needs arrays, indices and as many updates, but has {} operands",
            2 * count
        );
        let (arrays, updates) =
            (self.arrays_of_one_size(0..count)?, self.arrays_of_one_size(count + 1..2 * count + 1)?);
        arrays.iter().zip(&updates).try_for_each(|(array, update)| require_same_type(array, update))?;
        require_reducer(self.called[0], arrays.iter().map(|it| it.element_type()))?;
        let (operand, update) = (arrays[0], updates[0]);
        let indexing = Indexing {
            operand,
            indices: self.array(count)?,
            vector_dimension: scatter.index_vector_dim,
            window: ("`update_window_dims`", &scatter.update_window_dims),
            dropped: ("`inserted_window_dims`", &scatter.inserted_window_dims),
            started: ("`scatter_dims_to_operand_dims`", &scatter.scatter_dims_to_operand_dims),
            operand_batching: &scatter.input_batching_dims,
            indices_batching: &scatter.scatter_indices_batching_dims,
        };
        let (kept, batch) = indexing.check()?;
        require_rank("window and index dimensions", kept.len() + batch.len(), update)?;
        for (&within, &target) in scatter.update_window_dims.iter().zip(&kept) {
            let fits = Size::of(operand, target).holds(update.dims()[within]);
            require!(
                fits,
                "has a window too large: dimension {within} of {update} goes into dimension {target} of {operand}"
            );
        }
        let scattered = (0..update.rank()).filter(|it| !scatter.update_window_dims.contains(it));
        for (dimension, size) in scattered.zip(batch) {
            let fits = Size::of(update, dimension).agrees(size);
            require!(fits, "has {size} indices along dimension {dimension} of the updates {update}");
        }
        Ok(one_or_tuple(arrays.iter().map(|&it| it.clone().into())))
    }
}

/// What gather and scatter share. Lists come with the names that the op gives them.
struct Indexing<'a> {
    operand: &'a ArrayShape,
    indices: &'a ArrayShape,
    vector_dimension: usize,
    window: (&'a str, &'a [usize]),
    dropped: (&'a str, &'a [usize]),
    started: (&'a str, &'a [usize]),
    operand_batching: &'a [usize],
    indices_batching: &'a [usize],
}

impl Indexing<'_> {
    /// The operand's dimensions that a window keeps, and the sizes of the indices without their vectors.
    fn check(&self) -> Inferred<(Dims, SmallVec<[Size; 6]>)> {
        let Self { operand, indices, vector_dimension, window, dropped, started, .. } = *self;
        require!(indices.element_type().is_integer(), "needs integer indices, but has {indices}");
        require!(vector_dimension <= indices.rank(), "has `index_vector_dim` {vector_dimension} for {indices}");
        let length =
            if vector_dimension < indices.rank() { Size::of(indices, vector_dimension) } else { Size::Static(1) };
        let fits = length.agrees(Size::Static(started.1.len()));
        require!(fits, "has {} entries in {}, but index vectors of {length}", started.1.len(), started.0);
        for (what, dimensions) in [dropped, started] {
            require_dimensions(what, dimensions.iter().chain(self.operand_batching), operand.rank())?;
        }
        self.check_batching()?;
        let kept: Dims =
            (0..operand.rank()).filter(|it| !dropped.1.contains(it) && !self.operand_batching.contains(it)).collect();
        let batch: SmallVec<_> =
            (0..indices.rank()).filter(|&it| it != vector_dimension).map(|it| Size::of(indices, it)).collect();
        require!(
            window.1.len() == kept.len(),
            "has {} {}, but its windows of {operand} have {}",
            window.1.len(),
            window.0,
            kept.len()
        );
        require_dimensions(window.0, window.1, kept.len() + batch.len())?;
        for (what, dimensions) in [window, dropped] {
            require!(dimensions.is_sorted(), "needs {what} in ascending order, but has {dimensions:?}");
        }
        Ok((kept, batch))
    }

    fn check_batching(&self) -> Inferred<()> {
        let (ours, theirs) = (self.operand_batching.len(), self.indices_batching.len());
        require!(ours == theirs, "has {ours} batching dimensions in the operand, but {theirs} in the indices");
        require_dimensions("the indices' batching dimensions", self.indices_batching, self.indices.rank())?;
        require!(!self.indices_batching.contains(&self.vector_dimension), "batches along its `index_vector_dim`");
        let mut pairs = self.operand_batching.iter().zip(self.indices_batching);
        pairs.try_for_each(|(&ours, &theirs)| require_paired("batches", (self.operand, ours), (self.indices, theirs)))
    }
}

fn require_block(operand: &ArrayShape, sizes: &[usize]) -> Inferred<()> {
    require_rank("slice sizes", sizes.len(), operand)?;
    let fits = Size::all(operand).zip(sizes).all(|(size, &count)| size.holds(count));
    require!(fits, "has a slice of {sizes:?}, which does not fit in {operand}");
    Ok(())
}

/// A block that takes the whole of a dynamic dimension is dynamic along it.
fn block_sizes(operand: &ArrayShape, sizes: &[usize]) -> impl Iterator<Item = Size> {
    Size::all(operand)
        .zip(sizes)
        .map(|(size, &count)| if size == Size::AtMost(count) { size } else { Size::Static(count) })
}
