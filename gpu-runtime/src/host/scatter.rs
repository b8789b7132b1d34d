//! Scatter. Each thread owns a range of the operand and takes the updates in order, so sums do not depend on threads.

use std::ops::Range;

use hlo_ir::ElementType;
use smallvec::SmallVec;

use super::combiner::Combiner;
use super::memory::{Address, read_index};
use super::team::Team;
use super::{InstructionSet, Memory};
use crate::error::Unsupported;
use crate::program::{Buffer, Operation, ScatterAxis, ScatterPlan};

/// The updated elements below which one thread is faster.
const SHARED_ELEMENTS: usize = 1 << 15;

const BATCH_LENGTH: usize = 256;

/// The start of a window that would not lie wholly within the operands.
const SKIPPED: usize = usize::MAX;

/// How many runs ahead memory is asked for, and how much of each.
const RUNS_AHEAD: usize = 8;
const PREFETCHED_BYTES: usize = 512;

pub(super) struct HostScatter {
    batch: Vec<ScatterAxis>,
    /// The window without its contiguous innermost axis, and the length of that.
    window: Vec<ScatterAxis>,
    run_length: usize,
    components: Vec<ScatterAxis>,
    index_type: ElementType,
    combiner: Combiner,
    indices: Buffer,
    /// The outputs and then the updates.
    arrays: Vec<Buffer>,
}

impl HostScatter {
    pub fn new(plan: &ScatterPlan, operation: &Operation, set: InstructionSet) -> Result<Self, Unsupported> {
        let (mut window, count) = (plan.window.clone(), operation.outputs.len());
        let run_length = window.pop_if(|axis| (axis.operand, axis.updates) == (1, 1)).map_or(1, |axis| axis.size);
        Ok(Self {
            batch: plan.batch.clone(),
            window,
            run_length,
            components: plan.components.clone(),
            index_type: plan.index_type,
            combiner: Combiner::new(&plan.combiner, set)?,
            indices: operation.inputs[count],
            arrays: [&operation.outputs, &operation.inputs[count + 1..]].concat(),
        })
    }

    /// # Safety
    /// As for a routine.
    pub unsafe fn run(&self, memory: &Memory, team: &Team) {
        let [element_count, update_count] =
            [0, self.arrays.len() / 2].map(|it| self.arrays[it].size / self.combiner.widths[it]);
        let task_count = if update_count >= SHARED_ELEMENTS && self.run_length >= 8 { team.thread_count() } else { 1 };
        let edge =
            |task: usize| (element_count * task / task_count).next_multiple_of(self.run_length).min(element_count);
        if update_count > 0 {
            // SAFETY: as the caller promises, and each task writes only its own range.
            team.run(task_count, |task| unsafe { self.update(memory, edge(task)..edge(task + 1)) });
        }
    }

    /// Finds a batch of runs, and then combines them, so that their memory can be asked for ahead.
    unsafe fn update(&self, memory: &Memory, owned: Range<usize>) {
        let starts: SmallVec<[Address; 4]> = self.arrays.iter().map(|&buffer| memory.address(buffer)).collect();
        let (indices, mut windows) = (memory.address(self.indices), [[0; 2]; BATCH_LENGTH]);
        let mut runs = SmallVec::<[_; BATCH_LENGTH]>::new();
        let is_owned = |operand: usize| operand < owned.end && operand + self.run_length > owned.start;
        for_each_line(&self.batch, [0; 3], &mut |start, axis| {
            for first in (0..axis.size).step_by(BATCH_LENGTH) {
                let windows = &mut windows[..BATCH_LENGTH.min(axis.size - first)];
                // SAFETY: as the caller promises, and a window that is found lies in the arrays.
                unsafe {
                    self.find_windows(windows, indices, axis.point(start, first), axis);
                    if self.window.is_empty() {
                        let mut count = 0;
                        for at in 0..windows.len() {
                            windows[count] = windows[at];
                            count += usize::from(is_owned(windows[at][0]));
                        }
                        self.combine(&starts, &windows[..count], &owned);
                        continue;
                    }
                    for &[operand, update] in windows.iter().filter(|window| window[0] != SKIPPED) {
                        for_each_line(&self.window, [operand, 0, update], &mut |start, axis| {
                            for [operand, _, update] in
                                (0..axis.size).map(|at| axis.point(start, at)).filter(|it| is_owned(it[0]))
                            {
                                runs.push([operand, update]);
                                if runs.len() == BATCH_LENGTH {
                                    self.combine(&starts, &runs, &owned);
                                    runs.clear();
                                }
                            }
                        });
                    }
                }
            }
        });
        // SAFETY: as above.
        unsafe { self.combine(&starts, &runs, &owned) };
    }

    /// Where the windows of the points of `axis` from `start` on begin in the operands and in the updates.
    unsafe fn find_windows(&self, windows: &mut [[usize; 2]], indices: Address, start: [usize; 3], axis: &ScatterAxis) {
        for (at, window) in windows.iter_mut().enumerate() {
            *window = [start[0] + at * axis.operand, start[2] + at * axis.updates];
        }
        for (number, &component) in self.components.iter().enumerate() {
            let (first, step) = (start[1] + number * component.indices, axis.indices);
            // SAFETY: the strides are those of the indices.
            unsafe {
                match self.index_type {
                    ElementType::S32 => {
                        component.shift(windows, |at| (*indices.cast::<i32>().add(first + at * step)).into())
                    }
                    ty => component.shift(windows, |at| read_index(indices, ty, first + at * step)),
                }
            }
        }
    }

    /// Combines the owned parts of the runs that start at these positions in the operands and the updates.
    #[inline(never)]
    unsafe fn combine(&self, starts: &[Address], runs: &[[usize; 2]], owned: &Range<usize>) {
        if let Some(combine) = self.combiner.scalar.filter(|_| self.run_length == 1) {
            // SAFETY: the caller gives valid positions.
            return unsafe { combine(starts[0], starts[1], runs) };
        }
        let (mut arrays, widths, half) =
            (SmallVec::<[_; 4]>::from_slice(starts), &self.combiner.widths, starts.len() / 2);
        for (number, &[operand, update]) in runs.iter().enumerate() {
            for (&position, array) in runs.get(number + RUNS_AHEAD).into_iter().flatten().zip([0, half]) {
                starts[array]
                    .plus(position * widths[array])
                    .prefetch((self.run_length * widths[array]).min(PREFETCHED_BYTES));
            }
            let (first, end) = (operand.max(owned.start), (operand + self.run_length).min(owned.end));
            for (number, (array, start)) in arrays.iter_mut().zip(starts).enumerate() {
                *array = start.plus(if number < half { first } else { update + first - operand } * widths[number]);
            }
            // SAFETY: the run lies in the owned part of the operands, and in the updates.
            unsafe { self.combiner.run(&arrays, end.saturating_sub(first)) };
        }
    }
}

impl ScatterAxis {
    /// Moves each window along this component by its index, or skips it if that is out of bounds.
    fn shift(self, windows: &mut [[usize; 2]], index: impl Fn(usize) -> i64) {
        for (at, [operand, _]) in windows.iter_mut().enumerate() {
            let index = index(at) as u64;
            *operand =
                if index < self.size as u64 { operand.saturating_add(index as usize * self.operand) } else { SKIPPED };
        }
    }

    /// The offsets into the operand, the indices and the updates, `at` steps from `start`.
    #[inline]
    fn point(&self, start: [usize; 3], at: usize) -> [usize; 3] {
        [start[0] + at * self.operand, start[1] + at * self.indices, start[2] + at * self.updates]
    }
}

/// Visits the start of each line along the last of `axes`.
fn for_each_line(axes: &[ScatterAxis], start: [usize; 3], visit: &mut impl FnMut([usize; 3], &ScatterAxis)) {
    match axes {
        [] => visit(start, &ScatterAxis { size: 1, operand: 0, indices: 0, updates: 0 }),
        [axis] => visit(start, axis),
        [axis, inner @ ..] => (0..axis.size).for_each(|at| for_each_line(inner, axis.point(start, at), visit)),
    }
}
