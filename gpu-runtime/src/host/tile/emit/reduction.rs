//! The steps of reductions.

use super::arithmetic::FLAT;
use super::{Emitter, Value};
use crate::error::Unsupported;
use crate::host::simd::{self, Fold, FoldDirection, FoldLoop};
use crate::host::tile::movement::{Stride, move_step};
use crate::host::tile::step::{Place, Step};
use crate::kernel::Reduction;

impl Emitter<'_> {
    /// Folds this tile's inputs of a reduction, into its accumulators if it has them.
    pub(super) fn fold(&mut self, number: usize) -> Result<(), Unsupported> {
        let kernel = self.kernel;
        let reduction = &kernel.reductions[number];
        let (length, count) = (self.count(kernel.reduced_axes()), self.count(kernel.parallel_axes()));
        let direction = match self.tiling.direction {
            _ if length == 1 => FoldDirection::AcrossRows,
            _ if count == 1 => FoldDirection::WithinRows,
            direction => direction,
        };
        let carries = self.layout.accumulator_bytes > 0;
        let input = reduction.inputs[0];
        let plain = match self.absorbed[input.index()] {
            true => Some((simd::fold_of_products(self.set, direction), self.factors(input))),
            false => self.fold_loop(reduction, direction).map(|run| (run, [self.value(input); 2])),
        };
        self.folded[number] = if let Some((run, operands)) = plain {
            let is_vector =
                |it: Value| self.absorbed[input.index()] && it.axes == kernel.reduced_axes() & self.tile_axes;
            let [a, b] = if is_vector(operands[0]) { [operands[1], operands[0]] } else { operands };
            let (width, fold) = (a.width, Fold { length, accumulate: carries, repeats_second: is_vector(b) });
            let operands =
                [self.expanded(a, !0).place, if fold.repeats_second { b } else { self.expanded(b, !0) }.place];
            let out = if carries {
                self.accumulators(number, 0)[0]
            } else {
                self.register(kernel.parallel_axes(), width, false)
            };
            self.push(false, Step::Fold { run, out: out.place, bytes: count * width, operands, fold });
            vec![out]
        } else {
            let rows = reduction.inputs.iter().map(|&input| self.as_rows(self.value(input), direction)).collect();
            let results = self.halve(reduction, rows, length, count)?;
            if carries { self.carry(number, &results)? } else { results }
        };
        Ok(())
    }

    /// Folds the second set of accumulators into the first.
    pub(super) fn merge(&mut self, number: usize) -> Result<(), Unsupported> {
        let partial = self.accumulators(number, self.layout.accumulator_bytes);
        let Some(run) = self.fold_loop(&self.kernel.reductions[number], FoldDirection::AcrossRows) else {
            return self.carry(number, &partial).map(drop);
        };
        let (out, bytes) = (self.accumulators(number, 0)[0].place, self.count(partial[0].axes) * partial[0].width);
        self.push(
            false,
            Step::Fold {
                run,
                out,
                bytes,
                operands: [partial[0].place; 2],
                fold: Fold { length: 1, accumulate: true, repeats_second: false },
            },
        );
        Ok(())
    }

    fn fold_loop(&self, reduction: &Reduction, direction: FoldDirection) -> Option<FoldLoop> {
        simd::fold(reduction.combiner.as_fold()?, self.kernel.node(reduction.inputs[0]).carrier, self.set, direction)
    }

    fn accumulators(&self, number: usize, shift: usize) -> Vec<Value> {
        let axes = self.kernel.parallel_axes() & self.tile_axes;
        let places = self.layout.accumulators[number].iter().map(|offset| Place::scratch(offset + shift));
        let widths =
            self.kernel.reductions[number].inputs.iter().map(|&input| self.kernel.node(input).carrier.size_bytes());
        places.zip(widths).map(|(place, width)| Value { place, axes, width, invariant: false }).collect()
    }

    /// Combines `partial` into the accumulators, or starts them with it.
    fn carry(&mut self, number: usize, partial: &[Value]) -> Result<Vec<Value>, Unsupported> {
        let (accumulators, count) = (self.accumulators(number, 0), self.count(self.kernel.parallel_axes()));
        let combined =
            self.apply(&self.kernel.reductions[number].combiner, &[&accumulators, partial].concat(), count)?;
        for ((out, first), later) in accumulators.iter().zip(partial).zip(combined) {
            self.push(
                false,
                Step::Carry { out: out.place, bytes: count * out.width, sources: [first.place, later.place] },
            );
        }
        Ok(accumulators)
    }

    /// `value` over the whole tile, as a matrix with a row for each point of the reduced axes.
    fn as_rows(&mut self, value: Value, direction: FoldDirection) -> Value {
        let whole = self.expanded(value, !0);
        let (length, count) = (self.count(self.kernel.reduced_axes()), self.count(self.kernel.parallel_axes()));
        if direction == FoldDirection::AcrossRows || count == 1 {
            return whole;
        }
        let place = self.register_of(length * count * value.width);
        let rows = Stride { size: length, source: 1, target: count as isize, index: 0 };
        let columns = Stride { size: count, source: length as isize, target: 1, index: 0 };
        self.push(false, move_step(place, whole.into(), [rows, columns].into_iter().collect(), self.set));
        Value { place, axes: FLAT, invariant: false, ..value }
    }

    /// Folds `length` rows of `count` elements by combining one half of them with the other, again and again.
    ///
    /// Unless the combiner is known to commute, the halves are the even and the odd rows, so that the order is kept.
    fn halve(
        &mut self,
        reduction: &Reduction,
        mut rows: Vec<Value>,
        mut length: usize,
        count: usize,
    ) -> Result<Vec<Value>, Unsupported> {
        let from_row = |rows: &[Value], row: usize| -> Vec<_> {
            rows.iter().map(|it| Value { place: it.place.plus(row * count * it.width), ..*it }).collect()
        };
        let mut odd_rows = Vec::new();
        while length > 1 {
            odd_rows.extend((length % 2 == 1).then(|| from_row(&rows, length - 1)));
            length /= 2;
            let halves = if length == 1 || reduction.combiner.as_fold().is_some() {
                [from_row(&rows, 0), from_row(&rows, length)].concat()
            } else {
                let starts = [from_row(&rows, 0), from_row(&rows, 1)].concat();
                starts.into_iter().map(|start| self.every_other_row(start, length, count)).collect()
            };
            rows = self.apply(&reduction.combiner, &halves, length * count)?;
        }
        for row in odd_rows.into_iter().rev() {
            rows = self.apply(&reduction.combiner, &[rows, row].concat(), count)?;
        }
        let axes = self.kernel.parallel_axes() & self.tile_axes;
        Ok(rows.into_iter().map(|row| Value { axes, invariant: false, ..row }).collect())
    }

    /// A new register with `length` rows of `count` elements, which lie two rows apart from `start` on.
    fn every_other_row(&mut self, start: Value, length: usize, count: usize) -> Value {
        let place = self.register_of(length * count * start.width);
        let rows = Stride { size: length, source: 2 * count as isize, target: count as isize, index: 0 };
        let columns = Stride { size: count, source: 1, target: 1, index: 0 };
        let strides = [rows, columns].into_iter().filter(|it| it.size > 1).collect();
        self.push(false, move_step(place, start.into(), strides, self.set));
        Value { place, axes: FLAT, invariant: false, ..start }
    }
}
