//! Ops that rearrange elements.

use std::ops::Range;

use super::{Builder, Operand};
use crate::{ArrayShape, Dims, ElementType, InstructionId, Op, PadDimension, SliceDimension};

impl Builder<'_> {
    /// `operand` repeated to `dims`, where its own dimensions become `dimensions`.
    #[track_caller]
    pub fn broadcast(&self, operand: InstructionId, dims: &[usize], dimensions: &[usize]) -> InstructionId {
        if dimensions.iter().copied().eq(0..dims.len()) && *self.dims(operand) == *dims {
            return operand;
        }
        let shape = ArrayShape::new(self.element_type(operand), dims);
        self.emit_as(Op::Broadcast { dimensions: dimensions.into() }, &[operand], shape)
    }

    /// The same elements in row-major order, under `dims`.
    #[track_caller]
    pub fn reshape(&self, operand: InstructionId, dims: &[usize]) -> InstructionId {
        if *self.dims(operand) == *dims {
            return operand;
        }
        self.emit_as(Op::RESHAPE, &[operand], ArrayShape::new(self.element_type(operand), dims))
    }

    /// `operand` with its dimensions in the order `permutation`.
    #[track_caller]
    pub fn transpose(&self, operand: InstructionId, permutation: &[usize]) -> InstructionId {
        if permutation.iter().copied().eq(0..self.rank(operand)) {
            return operand;
        }
        self.emit(Op::Transpose { permutation: permutation.into() }, &[operand])
    }

    /// `operand` mirrored along `dimensions`.
    #[track_caller]
    pub fn reverse(&self, operand: InstructionId, dimensions: &[usize]) -> InstructionId {
        if dimensions.is_empty() {
            operand
        } else {
            self.emit(Op::Reverse { dimensions: dimensions.into() }, &[operand])
        }
    }

    /// A strided block of `operand`.
    #[track_caller]
    pub fn slice(&self, operand: InstructionId, ranges: &[SliceDimension]) -> InstructionId {
        if *whole(&self.dims(operand)) == *ranges {
            return operand;
        }
        self.emit(Op::Slice { ranges: ranges.into() }, &[operand])
    }

    /// `range` along one dimension, and all of the others.
    #[track_caller]
    pub fn slice_along(&self, operand: InstructionId, dimension: usize, range: Range<usize>) -> InstructionId {
        let mut ranges = whole(&self.dims(operand));
        ranges[dimension] = SliceDimension { start: range.start, limit: range.end, stride: 1 };
        self.slice(operand, &ranges)
    }

    /// `operand` padded with the scalar `value`.
    #[track_caller]
    pub fn pad(&self, operand: InstructionId, value: impl Into<Operand>, padding: &[PadDimension]) -> InstructionId {
        if padding.len() == self.rank(operand) && padding.iter().all(|&it| it == PadDimension::default()) {
            return operand;
        }
        let value = self.scalar_operand(value.into(), self.element_type(operand));
        self.emit(Op::Pad { padding: padding.into() }, &[operand, value])
    }

    /// `operand` with `low` elements of `value` before one dimension and `high` after it.
    #[track_caller]
    pub fn pad_along(
        &self,
        operand: InstructionId,
        value: impl Into<Operand>,
        dimension: usize,
        low: i64,
        high: i64,
    ) -> InstructionId {
        let mut padding = vec![PadDimension::default(); self.rank(operand)];
        padding[dimension] = PadDimension { low, high, interior: 0 };
        self.pad(operand, value, &padding)
    }

    /// `parts` end to end.
    #[track_caller]
    pub fn concatenate(&self, parts: &[InstructionId], dimension: usize) -> InstructionId {
        if let [only] = parts { *only } else { self.emit(Op::Concatenate { dimension }, parts) }
    }

    /// A block of `sizes` from the run-time `starts`.
    #[track_caller]
    pub fn dynamic_slice(&self, operand: InstructionId, starts: &[InstructionId], sizes: &[usize]) -> InstructionId {
        self.emit(Op::DynamicSlice { sizes: sizes.into() }, &[&[operand], starts].concat())
    }

    /// `size` elements from the run-time `start` along one dimension, and all of the others.
    #[track_caller]
    pub fn dynamic_slice_along(
        &self,
        operand: InstructionId,
        dimension: usize,
        start: InstructionId,
        size: usize,
    ) -> InstructionId {
        let mut sizes: Dims = self.dims(operand);
        sizes[dimension] = size;
        self.dynamic_slice(operand, &self.starts_along(sizes.len(), dimension, start), &sizes)
    }

    /// `operand` with `update` written at the run-time `starts`.
    #[track_caller]
    pub fn dynamic_update_slice(
        &self,
        operand: InstructionId,
        update: InstructionId,
        starts: &[InstructionId],
    ) -> InstructionId {
        self.emit(Op::DynamicUpdateSlice, &[&[operand, update], starts].concat())
    }

    /// `operand` with `update` written at the run-time `start` along one dimension, and at 0 along the others.
    #[track_caller]
    pub fn dynamic_update_along(
        &self,
        operand: InstructionId,
        update: InstructionId,
        dimension: usize,
        start: InstructionId,
    ) -> InstructionId {
        self.dynamic_update_slice(operand, update, &self.starts_along(self.rank(operand), dimension, start))
    }

    /// A tuple.
    pub fn tuple(&self, elements: &[InstructionId]) -> InstructionId {
        self.emit(Op::Tuple, elements)
    }

    /// One element of a tuple.
    #[track_caller]
    pub fn element(&self, tuple: InstructionId, index: usize) -> InstructionId {
        self.emit(Op::GetTupleElement { index }, &[tuple])
    }

    /// Every element of a tuple, or else the value itself.
    pub fn elements(&self, value: InstructionId) -> Vec<InstructionId> {
        match self.shape(value).as_tuple() {
            Some(elements) => (0..elements.len()).map(|index| self.element(value, index)).collect(),
            None => vec![value],
        }
    }

    fn starts_along(&self, rank: usize, dimension: usize, start: InstructionId) -> Vec<InstructionId> {
        let mut starts = vec![if rank > 1 { self.scalar(self.element_type(start), 0) } else { start }; rank];
        starts[dimension] = start;
        starts
    }

    fn scalar_operand(&self, operand: Operand, element_type: ElementType) -> InstructionId {
        match operand {
            Operand::Value(id) => id,
            Operand::Number(number) => self.scalar(element_type, number),
        }
    }
}

fn whole(dims: &[usize]) -> Vec<SliceDimension> {
    dims.iter().map(|&limit| SliceDimension { start: 0, limit, stride: 1 }).collect()
}
