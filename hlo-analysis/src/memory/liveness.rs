//! When each value of a computation is needed, under one order of its instructions.

use std::ops::RangeInclusive;

use hlo_ir::{Computation, InstructionId, InstructionMap};

use super::dataflow::{Origin, ValueFlow, ValueId};

/// The steps during which each value is live. Instruction `i` of the order runs at step `i + 1`; parameters and
/// constants are there from step 0, and the leaves of the root stay until one step after the last instruction.
#[derive(Clone, Debug)]
pub struct Liveness {
    steps: InstructionMap<usize>,
    ranges: Vec<(usize, usize)>,
    exit: usize,
}

impl Liveness {
    /// The liveness of the values in `flow` when `computation` runs in `order`, which lists every instruction once.
    pub fn new(computation: &Computation, flow: &ValueFlow, order: &[InstructionId]) -> Self {
        let mut steps = InstructionMap::new(computation, 0);
        for (position, &id) in order.iter().enumerate() {
            steps[id] = position + 1;
        }
        let range = |value: &super::Value| {
            let is_given = matches!(value.origin, Origin::Parameter(_) | Origin::Constant);
            let first = if is_given { 0 } else { steps[value.instruction] };
            (first, value.readers.iter().map(|&reader| steps[reader]).fold(first, usize::max))
        };
        let mut ranges: Vec<_> = flow.values.iter().map(range).collect();
        let exit = order.len() + 1;
        for value in flow.leaves(computation.root()) {
            ranges[value.index()].1 = exit;
        }
        Self { steps, ranges, exit }
    }

    /// The step at which `instruction` runs.
    pub fn step(&self, instruction: InstructionId) -> usize {
        self.steps[instruction]
    }

    /// The steps from the definition of `value` to its last use.
    pub fn range(&self, value: ValueId) -> RangeInclusive<usize> {
        self.first(value)..=self.last(value)
    }

    /// The most bytes that are live at once in values that the computation itself defines.
    pub fn peak_bytes(&self, flow: &ValueFlow) -> usize {
        let mut changes = vec![0i128; self.exit + 2];
        for (id, value) in flow.values() {
            let first = match value.origin {
                Origin::Fresh => self.first(id),
                Origin::Overwrites(_) if flow[value.head].origin == Origin::Fresh => self.first(id) + 1,
                _ => continue,
            };
            changes[first] += value.size_bytes as i128;
            changes[self.last(id) + 1] -= value.size_bytes as i128;
        }
        let totals = changes.iter().scan(0, |live, change| {
            *live += change;
            Some(*live)
        });
        usize::try_from(totals.max().unwrap_or(0)).unwrap_or(usize::MAX)
    }

    pub(super) fn first(&self, value: ValueId) -> usize {
        self.ranges[value.index()].0
    }

    pub(super) fn last(&self, value: ValueId) -> usize {
        self.ranges[value.index()].1
    }
}
