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

/// How many runs ahead memory is asked for, and how much of each.
const QUEUE_LENGTH: usize = 8;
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

    unsafe fn update(&self, memory: &Memory, owned: Range<usize>) {
        let starts: SmallVec<[Address; 4]> = self.arrays.iter().map(|&buffer| memory.address(buffer)).collect();
        let (indices, mut arrays, widths) = (memory.address(self.indices), starts.clone(), &self.combiner.widths);
        let mut combine = |(elements, update): &(Range<usize>, usize)| {
            for (number, (array, start)) in arrays.iter_mut().zip(&starts).enumerate() {
                *array = start.plus(if 2 * number < starts.len() { elements.start } else { *update } * widths[number]);
            }
            // SAFETY: the run lies in the owned part of the operands, and in the updates.
            unsafe { self.combiner.run(&arrays, elements.len()) };
        };
        // A run waits here while its elements are fetched.
        let (mut queue, mut oldest) = ([const { (0..0, 0) }; QUEUE_LENGTH], 0);
        for_each_point(&self.batch, [0; 3], &mut |[mut operand, entry, update]| {
            for (number, component) in self.components.iter().enumerate() {
                // SAFETY: the strides are those of the indices.
                let start = unsafe { read_index(indices, self.index_type, entry + number * component.indices) };
                if start as u64 >= component.size as u64 {
                    return;
                }
                operand += start as usize * component.operand;
            }
            for_each_point(&self.window, [operand, 0, update], &mut |[operand, _, update]| {
                let elements = operand.max(owned.start)..(operand + self.run_length).min(owned.end);
                if !elements.is_empty() {
                    let (update, half) = (update + elements.start - operand, starts.len() / 2);
                    let bytes = (elements.len() * widths[0]).min(PREFETCHED_BYTES);
                    starts[0].plus(elements.start * widths[0]).prefetch(bytes);
                    starts[half].plus(update * widths[half]).prefetch(bytes);
                    let due = std::mem::replace(&mut queue[oldest], (elements, update));
                    oldest = (oldest + 1) % QUEUE_LENGTH;
                    if !due.0.is_empty() {
                        combine(&due);
                    }
                }
            });
        });
        queue.rotate_left(oldest);
        queue.iter().filter(|run| !run.0.is_empty()).for_each(combine);
    }
}

/// Visits the offsets into the operand, the indices and the updates of each point of `axes`.
#[inline]
fn for_each_point(axes: &[ScatterAxis], start: [usize; 3], visit: &mut impl FnMut([usize; 3])) {
    let point = |axis: &ScatterAxis, at: usize| {
        [start[0] + at * axis.operand, start[1] + at * axis.indices, start[2] + at * axis.updates]
    };
    match axes {
        [] => visit(start),
        [axis] => (0..axis.size).for_each(|at| visit(point(axis, at))),
        [axis, inner @ ..] => (0..axis.size).for_each(|at| for_each_point(inner, point(axis, at), visit)),
    }
}
