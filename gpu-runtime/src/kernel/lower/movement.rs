//! The ops that move elements: each maps an index of its result to one of its operands.

use hlo_ir::{BinaryOp, ElementType, Gather, Instruction, InstructionId, Op};

use super::affine::{Affine, Coordinates};
use super::{Lowered, Lowering};
use crate::error::Unsupported;
use crate::kernel::scalar::Value;
use crate::kernel::{Carrier, NodeId};

impl Lowering<'_> {
    pub fn moved(&mut self, instruction: &Instruction, at: &[Affine]) -> Lowered<Value> {
        let ty = instruction.element_type();
        let operand_dims = || self.scope.computation[instruction.operand(0)].dims();
        let source: Coordinates = match instruction.op() {
            Op::Iota { dimension } => {
                let index = self.materialize(&at[*dimension]);
                let counter = if instruction.dims()[*dimension] <= 1 << 31 { Carrier::S32 } else { Carrier::S64 };
                let counter_type = if counter == Carrier::S32 { ElementType::S32 } else { ElementType::S64 };
                let count = Value::real(counter_type, self.graph.convert(index, counter));
                return Ok(self.graph.convert_value(count, ty));
            }
            Op::Concatenate { dimension } => return self.concatenated(instruction, *dimension, at),
            Op::Pad { padding } => {
                let mut inside = self.graph.bits(Carrier::U32, 1);
                let mut source = Coordinates::new();
                for ((index, pad), &size) in at.iter().zip(padding).zip(operand_dims()) {
                    source.push(self.unpadded(
                        index.clone(),
                        pad.low,
                        pad.interior.saturating_add(1),
                        size,
                        &mut inside,
                    )?);
                }
                let (kept, filler) =
                    (self.value(instruction.operand(0), &source)?, self.value(instruction.operand(1), &[])?);
                let [kept, filler] = [kept, filler].map(|value| self.graph.convert_value(value, ty));
                return Ok(self.graph.choose(inside, kept, filler));
            }
            Op::BitcastConvert => return self.regrouped_bits(instruction, at),
            Op::Broadcast { dimensions } => {
                let kept = |(&dimension, &size): (&usize, &usize)| {
                    if size == 1 { Affine::default() } else { at[dimension].clone() }
                };
                dimensions.iter().zip(operand_dims()).map(kept).collect()
            }
            Op::Reshape { .. } => self.reshaped(at, instruction.dims(), operand_dims())?,
            Op::Transpose { permutation } => {
                let mut source = at.to_vec();
                permutation.iter().zip(at).for_each(|(&dimension, index)| source[dimension].clone_from(index));
                source
            }
            Op::Reverse { dimensions } => {
                let mut source = at.to_vec();
                for &dimension in dimensions {
                    source[dimension] =
                        at[dimension].clone().scaled(-1).shifted(instruction.dims()[dimension] as i64 - 1);
                }
                source
            }
            Op::Slice { ranges } => {
                let ranges = at.iter().zip(ranges);
                ranges
                    .map(|(index, range)| index.clone().scaled(range.stride as i64).shifted(range.start as i64))
                    .collect()
            }
            Op::DynamicSlice { sizes } => {
                self.offset_by_starts(at.to_vec(), &instruction.operands()[1..], operand_dims(), sizes)?
            }
            Op::Gather(gather) => self.gathered(instruction, gather, at)?,
            op => return Err(Unsupported(format!("`{}` in a kernel", op.opcode())).into()),
        };
        self.value(instruction.operand(0), &source)
    }

    /// The index into an array of `size` that is dilated by `step` and then moved by `low`.
    ///
    /// `inside` is narrowed to the points that hit an element.
    pub fn unpadded(
        &mut self,
        index: Affine,
        low: i64,
        step: usize,
        size: usize,
        inside: &mut NodeId,
    ) -> Lowered<Affine> {
        let (source, gap) = self.divide(index.shifted(low.wrapping_neg()), step)?;
        for (index, size) in [(&source, size), (&gap, 1)] {
            let within = self.is_within(index, size);
            *inside = self.both(*inside, within);
        }
        Ok(source)
    }

    /// Reshapes each run of dimensions by itself, so that the others keep their plain indices.
    fn reshaped(&mut self, at: &[Affine], dims: &[usize], source_dims: &[usize]) -> Lowered<Coordinates> {
        let mut source = Coordinates::with_capacity(source_dims.len());
        let mut start = 0;
        while source.len() < source_dims.len() {
            let (mut end, mut source_end) = (start, source.len() + 1);
            let (mut count, mut source_count) = (1, source_dims[source.len()]);
            while count != source_count {
                if count < source_count {
                    (count, end) = (count * dims[end], end + 1);
                } else {
                    (source_count, source_end) = (source_count * source_dims[source_end], source_end + 1);
                }
            }
            let mut position = Affine::linearize(&at[start..end], &dims[start..end]);
            if source_end - source.len() > 1 {
                position = self.narrowed(position, count);
            }
            source.extend(self.delinearize(position, &source_dims[source.len()..source_end])?);
            start = end;
        }
        Ok(source)
    }

    fn concatenated(&mut self, instruction: &Instruction, dimension: usize, at: &[Affine]) -> Lowered<Value> {
        let (mut result, mut source) = (None, at.to_vec());
        for &operand in instruction.operands() {
            let size = self.scope.computation[operand].dims()[dimension];
            let (inside, piece) = (self.is_within(&source[dimension], size), self.value(operand, &source)?);
            let piece = self.graph.convert_value(piece, instruction.element_type());
            result = Some(result.map_or(piece, |earlier| self.graph.choose(inside, piece, earlier)));
            source[dimension] = source[dimension].clone().shifted(-(size as i64));
        }
        Ok(result.expect("a concatenation has operands"))
    }

    /// `at` moved by run-time start indices, which are scalars or one vector.
    pub fn offset_by_starts(
        &mut self,
        mut at: Coordinates,
        starts: &[InstructionId],
        dims: &[usize],
        sizes: &[usize],
    ) -> Lowered<Coordinates> {
        for (dimension, index) in at.iter_mut().enumerate() {
            let start = match starts {
                &[vector] if !self.scope.computation[vector].dims().is_empty() => {
                    self.value(vector, &[Affine::constant(dimension as i64)])?
                }
                scalars => self.value(scalars[dimension], &[])?,
            };
            *index = self.clamped(start, dims[dimension] - sizes[dimension]).plus(index);
        }
        Ok(at)
    }

    fn gathered(&mut self, instruction: &Instruction, gather: &Gather, at: &[Affine]) -> Lowered<Coordinates> {
        let [operand, indices] = [0, 1].map(|position| &self.scope.computation[instruction.operand(position)]);
        let mut source = vec![Affine::default(); operand.dims().len()];
        let is_offset =
            |it: &usize| !gather.collapsed_slice_dims.contains(it) && !gather.operand_batching_dims.contains(it);
        for (dimension, &offset) in (0..source.len()).filter(is_offset).zip(&gather.offset_dims) {
            source[dimension].clone_from(&at[offset]);
        }
        let batch = at.iter().enumerate().filter(|(dimension, _)| !gather.offset_dims.contains(dimension));
        let mut entry: Coordinates = batch.map(|(_, index)| index.clone()).collect();
        entry.insert(gather.index_vector_dim, Affine::default());
        for (&dimension, &partner) in gather.operand_batching_dims.iter().zip(&gather.start_indices_batching_dims) {
            source[dimension].clone_from(&entry[partner]);
        }
        for (component, &dimension) in gather.start_index_map.iter().enumerate() {
            entry[gather.index_vector_dim] = Affine::constant(component as i64);
            let start = self.value(instruction.operand(1), &entry[..indices.dims().len()])?;
            let last_start = operand.dims()[dimension].saturating_sub(gather.slice_sizes[dimension].max(1));
            source[dimension] = self.clamped(start, last_start).plus(&source[dimension]);
        }
        Ok(source)
    }

    /// An integer limited to `0..=greatest`, as an index.
    fn clamped(&mut self, start: Value, greatest: usize) -> Affine {
        if greatest == 0 {
            return Affine::default();
        }
        let fits = start.ty.bits() > 32 || greatest <= i32::MAX as usize;
        let wide = if fits { start.re } else { self.graph.convert(start.re, Carrier::S64) };
        let limited = self.graph.clamp(wide, 0, greatest as i64);
        let index = self.graph.convert(limited, Carrier::Index);
        self.bounded(index, greatest)
    }

    /// A `bitcast-convert`. Pieces of a wider element run along a last dimension, least significant first.
    fn regrouped_bits(&mut self, instruction: &Instruction, at: &[Affine]) -> Lowered<Value> {
        let (operand, ty) = (instruction.operand(0), instruction.element_type());
        let (from, to) = (self.scope.computation[operand].element_type().bits(), ty.bits());
        if from == to {
            let value = self.value(operand, at)?;
            return Ok(if value.ty == ty { value } else { self.graph.elementwise(instruction, &[value])? });
        }
        let word = if from.max(to) > 32 { Carrier::U64 } else { Carrier::U32 };
        let bits_at = |lowering: &mut Self, at: &[Affine]| -> Lowered<NodeId> {
            let value = lowering.value(operand, at)?;
            let bits = lowering.graph.bits_of(value)?;
            Ok(lowering.graph.convert(bits, word))
        };
        let bits = if let Some((piece, outer)) = at.split_last().filter(|_| from > to) {
            let (whole, shift) = (bits_at(self, outer)?, self.materialize(&piece.clone().scaled(to.into())));
            let shift = self.graph.convert(shift, word);
            self.graph.binary(BinaryOp::ShiftRightLogical, whole, shift)
        } else {
            let mut whole = self.graph.bits(word, 0);
            for piece in 0..i64::from(to / from) {
                let bits = bits_at(self, &[at, &[Affine::constant(piece)]].concat())?;
                let placed = self.graph.binary_with(BinaryOp::ShiftLeft, bits, piece * i64::from(from));
                whole = self.graph.or(whole, placed);
            }
            whole
        };
        Ok(self.graph.value_of_bits(bits, ty)?)
    }
}
