//! `gather` and `scatter`.

use hlo_ir::{Dims, Gather, Literal, Scatter};

use super::array::{self, Reader, View, Writer, dims, element_type};
use super::function::ScalarFunction;
use super::{Result, dynamic};

/// The indices operand, seen as one start in the indexed array for each point of a batch.
struct Starts<'a> {
    indices: &'a Literal,
    vector_dimension: usize,
    /// For each entry of an index vector, the dimension that it starts.
    started: &'a [usize],
    /// The dimensions of the indexed array that go in step with dimensions of the indices, and those.
    batching: (&'a [usize], &'a [usize]),
}

impl Starts<'_> {
    fn batch(&self) -> View {
        View::of(self.indices).along(&array::others(dims(self.indices).len(), &[self.vector_dimension]))
    }

    /// The start along each of `rank` dimensions, unclamped, for each point of the batch in row-major order.
    fn iter(&self, batch: &View, rank: usize) -> impl Iterator<Item = Vec<i128>> {
        let entry_stride = View::of(self.indices).strides.get(self.vector_dimension).map_or(0, |&it| it as usize);
        array::indices(&batch.dims).map(move |point| {
            let mut start = vec![0; rank];
            for (entry, &dimension) in self.started.iter().enumerate() {
                start[dimension] = array::integer_at(self.indices, batch.position(&point) + entry * entry_stride);
            }
            for (&dimension, &partner) in self.batching.0.iter().zip(self.batching.1) {
                start[dimension] = point[partner - usize::from(partner > self.vector_dimension)] as i128;
            }
            start
        })
    }
}

/// Starts are clamped so that each slice lies inside the operand.
pub(super) fn gather(operand: &Literal, indices: &Literal, gather: &Gather) -> Literal {
    let starts = Starts {
        indices,
        vector_dimension: gather.index_vector_dim,
        started: &gather.start_index_map,
        batching: (&gather.operand_batching_dims, &gather.start_indices_batching_dims),
    };
    let (batch, whole) = (starts.batch(), View::of(operand));
    let dropped = [&gather.collapsed_slice_dims[..], &gather.operand_batching_dims].concat();
    let kept = array::others(whole.dims.len(), &dropped);
    let size = |it| if dropped.contains(&it) { 1 } else { gather.slice_sizes[it].min(whole.dims[it]) };
    let slice: Dims = (0..whole.dims.len()).map(size).collect();

    let batch_dimensions = array::others(batch.dims.len() + kept.len(), &gather.offset_dims);
    let mut sizes = Dims::from_elem(0, batch.dims.len() + kept.len());
    batch_dimensions.iter().zip(&batch.dims).for_each(|(&at, &size)| sizes[at] = size);
    gather.offset_dims.iter().zip(&kept).for_each(|(&at, &from)| sizes[at] = slice[from]);
    let mut result = array::zeros(element_type(operand), &sizes);
    if array::element_count(operand) == 0 || sizes.contains(&0) {
        return result;
    }
    let mut target = View::whole(&sizes).along(&gather.offset_dims);
    let places = View::whole(&sizes).along(&batch_dimensions).positions();
    for (start, place) in starts.iter(&batch, slice.len()).zip(places) {
        let clamp = |it: usize| start[it].clamp(0, (whole.dims[it] - slice[it]) as i128) as usize;
        let source = whole.clone().block(&(0..slice.len()).map(clamp).collect::<Dims>(), &slice).along(&kept);
        target.start = place as isize;
        array::copy(operand, &source, &mut result, &target);
    }
    result
}

/// Updates apply in the row-major order of their indices. A window that sticks out of the operand is left out whole.
pub(super) fn scatter(
    combiner: &mut ScalarFunction,
    mut operands: Vec<Literal>,
    scatter: &Scatter,
) -> Result<Vec<Literal>> {
    let rest = operands.split_off(operands.len() / 2);
    let (indices, (update_sizes, updates)) = (&rest[0], dynamic::crop_alike(&rest[1..]));
    let (sizes, mut results) = dynamic::crop_alike(&operands);
    drop(operands);
    let starts = Starts {
        indices,
        vector_dimension: scatter.index_vector_dim,
        started: &scatter.scatter_dims_to_operand_dims,
        batching: (&scatter.input_batching_dims, &scatter.scatter_indices_batching_dims),
    };
    let mut batch = starts.batch();
    let mut places = View::whole(&update_sizes).along(&array::others(update_sizes.len(), &scatter.update_window_dims));
    batch.dims.iter_mut().zip(&places.dims).for_each(|(size, &other)| *size = other.min(*size));
    places.dims.clone_from(&batch.dims);

    let kept = array::others(sizes.len(), &[&scatter.inserted_window_dims[..], &scatter.input_batching_dims].concat());
    let mut source = View::whole(&update_sizes).along(&scatter.update_window_dims);
    let mut window = Dims::from_elem(1, sizes.len());
    for (&dimension, size) in kept.iter().zip(&mut source.dims) {
        *size = sizes[dimension].min(*size);
        window[dimension] = *size;
    }
    let readers: Vec<_> = updates.iter().map(Reader::new).collect();
    let mut writers: Vec<_> = results.iter_mut().map(Writer::new).collect();
    for (start, place) in starts.iter(&batch, sizes.len()).zip(places.positions()) {
        if (0..sizes.len()).any(|it| start[it] < 0 || start[it] + window[it] as i128 > sizes[it] as i128) {
            continue;
        }
        let target = View::whole(&sizes).block(&start.iter().map(|&it| it as usize).collect::<Dims>(), &window);
        source.start = place as isize;
        for (to, from) in target.positions().zip(source.positions()) {
            let old = writers.iter().map(|writer| writer.get(to));
            let combined = combiner.call(old.chain(readers.iter().map(|reader| reader.get(from))))?;
            writers.iter_mut().zip(combined).for_each(|(writer, &bits)| writer.set(to, bits));
        }
    }
    Ok(results)
}
