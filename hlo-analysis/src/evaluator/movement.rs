//! Ops that only move elements.

use hlo_ir::{ArrayShape, Dims, ElementType, Literal, PadDimension, SliceDimension};

use super::array::{self, Bits, Reader, View, dims, element_type};
use super::dynamic;

pub(super) fn broadcast(operand: &Literal, bounds: &[usize], dimensions: &[usize]) -> Literal {
    let source = View::of(operand);
    let mut view = View { start: 0, dims: Dims::from_slice(bounds), strides: bounds.iter().map(|_| 0).collect() };
    for (from, &to) in dimensions.iter().enumerate() {
        (view.dims[to], view.strides[to]) = (source.dims[from], source.strides[from]);
    }
    view.read(operand)
}

pub(super) fn transpose(operand: &Literal, permutation: &[usize]) -> Literal {
    if permutation.is_sorted() { operand.clone() } else { View::of(operand).along(permutation).read(operand) }
}

/// Undoes a [`transpose`] by `permutation`.
pub(super) fn transpose_back(operand: &Literal, permutation: &[usize]) -> Literal {
    let mut inverse: Dims = (0..permutation.len()).collect();
    inverse.sort_by_key(|&dimension| permutation[dimension]);
    transpose(operand, &inverse)
}

pub(super) fn reverse(operand: &Literal, dimensions: &[usize]) -> Literal {
    let mirror = |view: View, &dimension: &usize| {
        let size = dims(operand)[dimension];
        view.narrow(dimension, size.saturating_sub(1), size, -1)
    };
    dimensions.iter().fold(View::of(operand), mirror).read(operand)
}

pub(super) fn slice(operand: &Literal, ranges: &[SliceDimension]) -> Literal {
    let cut = |view: View, (dimension, range): (usize, &SliceDimension)| {
        let span = range.limit.min(dims(operand)[dimension]).saturating_sub(range.start);
        view.narrow(dimension, range.start, span.div_ceil(range.stride), range.stride as isize)
    };
    ranges.iter().enumerate().fold(View::of(operand), cut).read(operand)
}

/// Part `number` of `operand` cut into `count` along `dimension`.
pub(super) fn part(operand: &Literal, dimension: usize, number: usize, count: usize) -> Literal {
    let size = dims(operand)[dimension] / count;
    View::of(operand).narrow(dimension, number * size, size, 1).read(operand)
}

pub(super) fn concatenate(operands: &[Literal], dimension: usize) -> Literal {
    let along = |at: usize| operands.iter().map(move |operand| dims(operand)[at]);
    let size = |at| if at == dimension { along(at).sum() } else { along(at).min().unwrap_or(0) };
    let sizes: Dims = (0..dims(&operands[0]).len()).map(size).collect();
    let mut result = array::zeros(element_type(&operands[0]), &sizes);
    let mut start = 0;
    for operand in operands {
        let place = View::whole(&sizes).narrow(dimension, start, dims(operand)[dimension], 1);
        place.write(&mut result, &dynamic::resized(operand, &place.dims));
        start += dims(operand)[dimension];
    }
    result
}

pub(super) fn pad(operand: &Literal, value: &Literal, padding: &[PadDimension]) -> Literal {
    let padded_size = |(&size, pad): (&usize, &PadDimension)| {
        let interior = size.saturating_sub(1) as i128 * pad.interior as i128;
        (size as i128 + interior + i128::from(pad.low) + i128::from(pad.high)).max(0) as usize
    };
    let sizes: Dims = dims(operand).iter().zip(padding).map(padded_size).collect();
    let mut result = broadcast(value, &sizes, &[]);
    let (mut from, mut to) = (View::of(operand), View::whole(&sizes));
    for (dimension, pad) in padding.iter().enumerate() {
        let step = pad.interior as i128 + 1;
        let place = |index: usize| i128::from(pad.low) + index as i128 * step;
        let first_reaching = |edge: i128| ((edge - place(0)).max(0) + step - 1) / step;
        let first = first_reaching(0) as usize;
        let kept = (first_reaching(sizes[dimension] as i128) as usize).min(from.dims[dimension]).saturating_sub(first);
        from = from.narrow(dimension, first, kept, 1);
        to = to.narrow(dimension, place(first) as usize, kept, step as isize);
    }
    array::copy(operand, &from, &mut result, &to);
    result
}

/// The block of `sizes` within `operand` that lies nearest to `starts`, which are scalars or one vector.
fn clamped_block(operand: &Literal, starts: &[Literal], sizes: &[usize]) -> View {
    let starts = starts.iter().flat_map(|it| (0..array::element_count(it)).map(|at| array::integer_at(it, at)));
    starts.zip(sizes).enumerate().fold(View::of(operand), |view, (dimension, (start, &size))| {
        let whole = dims(operand)[dimension];
        let size = size.min(whole);
        view.narrow(dimension, start.clamp(0, (whole - size) as i128) as usize, size, 1)
    })
}

pub(super) fn dynamic_slice(operand: &Literal, starts: &[Literal], sizes: &[usize]) -> Literal {
    clamped_block(operand, starts, sizes).read(operand)
}

pub(super) fn dynamic_update_slice(mut operand: Literal, update: &Literal, starts: &[Literal]) -> Literal {
    let block = clamped_block(&operand, starts, dims(update));
    block.write(&mut operand, &dynamic::resized(update, &block.dims));
    operand
}

pub(super) fn iota(shape: &ArrayShape, dimension: usize) -> Literal {
    let length = if shape.element_count() == 0 { 0 } else { shape.dims()[dimension] };
    let counted = Literal::from_fn(ArrayShape::new(shape.element_type(), [length]), |index| index);
    dynamic::resized(&broadcast(&counted, shape.dims(), &[dimension]), shape.dims())
}

/// The memory of `operand`, laid out as `from` says, read as `to`; `None` if the two differ in size.
pub(super) fn bitcast(operand: &Literal, from: &ArrayShape, to: &ArrayShape) -> Option<Literal> {
    let major_to_minor = |it: &ArrayShape| it.layout().minor_to_major(it.rank()).into_iter().rev().collect::<Dims>();
    let memory = transpose(&dynamic::resized(operand, from.dims()), &major_to_minor(from));
    let order = major_to_minor(to);
    let physical = ArrayShape::new(to.element_type(), array::pick(to.dims(), &order));
    Some(transpose_back(&Literal::from_bytes(physical, memory.bytes())?, &order))
}

/// Where widths differ, the narrow elements along the last dimension make up a wide one, lowest bits first.
pub(super) fn bitcast_convert(operand: &Literal, to: ElementType) -> Literal {
    let (from, reader) = (element_type(operand), Reader::new(operand));
    let mut sizes = Dims::from_slice(dims(operand));
    if from.bits() >= to.bits() {
        let ratio = (from.bits() / to.bits()) as usize;
        sizes.extend((ratio > 1).then_some(ratio));
        let piece = |position: usize| reader.get(position / ratio) >> (position % ratio * to.bits() as usize);
        return array::from_bits(to, &sizes, (0..).map(piece));
    }
    let (ratio, mask) = (sizes.pop().unwrap_or(1), Bits::MAX >> (128 - from.bits()));
    let join = |position: usize| {
        (0..ratio).rev().fold(0, |bits, piece| bits << from.bits() | reader.get(position * ratio + piece) & mask)
    };
    array::from_bits(to, &sizes, (0..).map(join))
}
