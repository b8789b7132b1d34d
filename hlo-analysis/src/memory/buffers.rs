//! Groups the values of one scheduled computation into buffers, and checks that those that must share memory can.

use hlo_ir::{Computation, InstructionId, InstructionMap, Module, Op};

use super::dataflow::{Origin, Output, ValueFlow, ValueId};
use super::{BufferError, InPlaceUpdate, Liveness, may_share_operand};

/// The buffers of one computation: runs of values that follow one another in the same memory.
pub(super) struct Buffers<'a> {
    module: &'a Module,
    pub computation: &'a Computation,
    pub flow: &'a ValueFlow,
    pub order: &'a [InstructionId],
    pub liveness: Liveness,
    /// For each value, the position of its buffer in `runs`.
    run_of: Vec<usize>,
    pub runs: Vec<Run>,
}

/// Values that follow one another in the same memory.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub first: ValueId,
    pub last: ValueId,
    /// The leaf of the result whose memory, which the caller decides, this is.
    pub output: Option<usize>,
    /// The later run that this one has become the beginning of.
    pub merged_into: Option<usize>,
}

impl<'a> Buffers<'a> {
    pub fn new(module: &'a Module, computation: &'a Computation, flow: &'a ValueFlow) -> Result<Self, BufferError> {
        let order = checked_schedule(computation)?;
        let liveness = Liveness::new(computation, flow, order);
        let mut buffers = Self { module, computation, flow, order, liveness, run_of: Vec::new(), runs: Vec::new() };
        buffers.check_overwrites()?;
        buffers.form_runs()?;
        buffers.place_outputs()?;
        buffers.reuse_operands();
        Ok(buffers)
    }

    /// The position in `runs` of the buffer that holds `value`.
    pub fn run_of(&self, value: ValueId) -> usize {
        let run = self.run_of[value.index()];
        self.runs[run].merged_into.unwrap_or(run)
    }

    fn check_overwrites(&self) -> Result<(), BufferError> {
        for overwrite in self.flow.overwrites() {
            let writer = &self.computation[self.flow[overwrite.new].instruction];
            let reads_ahead = matches!(writer.op(), Op::Fusion { .. }) && {
                let fused = &self.module[writer.called()[0]];
                InPlaceUpdate::of(fused).is_some_and(|update| !update.is_safe(fused))
            };
            let reason = if !self.flow[overwrite.old].is_writable {
                "it would write over a constant or a parameter that must stay as it is"
            } else if overwrite.is_also_read || reads_ahead {
                "it would write over an operand that it also reads"
            } else if self.liveness.last(overwrite.old) > self.liveness.first(overwrite.new) {
                "it would write over an operand that is needed later"
            } else if self.flow[overwrite.old].size_bytes < self.flow[overwrite.new].size_bytes {
                "it is larger than the operand that it would write over"
            } else {
                continue;
            };
            return Err(self.conflict(self.flow[overwrite.new].instruction, reason));
        }
        Ok(())
    }

    fn form_runs(&mut self) -> Result<(), BufferError> {
        for (id, value) in self.flow.values() {
            let run = if let Origin::Overwrites(old) = value.origin {
                let run = self.run_of[old.index()];
                if std::mem::replace(&mut self.runs[run].last, id) != old {
                    return Err(self.conflict(value.instruction, "it would write two results over one operand"));
                }
                run
            } else {
                self.runs.push(Run { first: id, last: id, output: None, merged_into: None });
                self.runs.len() - 1
            };
            self.run_of.push(run);
        }
        Ok(())
    }

    fn place_outputs(&mut self) -> Result<(), BufferError> {
        let root = self.computation.root();
        for (leaf, (&value, &output)) in self.flow.leaves(root).iter().zip(self.flow.outputs()).enumerate() {
            if value == ValueId::EMPTY || output == Output::Anywhere {
                continue;
            }
            let run = self.run_of(value);
            let first = self.runs[run].first;
            if self.runs[run].output.replace(leaf).is_some() {
                return Err(self.conflict(root, "it returns one value twice"));
            }
            if output == Output::Replaces(first) {
                continue;
            }
            if self.flow[first].origin != Origin::Fresh {
                return Err(self.conflict(root, "it returns a constant or a parameter in memory that is not theirs"));
            }
            if !self.is_free_for(output, first) {
                let reason = "it would write a result over a parameter that is still needed";
                return Err(self.conflict(self.flow[first].instruction, reason));
            }
        }
        Ok(())
    }

    /// Lets fresh results take the memory of operands that die there. Going backwards grows runs at their front, so
    /// that the memory of a result serves the values that lead up to it.
    fn reuse_operands(&mut self) {
        let mut fresh: Vec<_> =
            self.flow.values().filter(|(_, it)| it.origin == Origin::Fresh).map(|(id, _)| id).collect();
        fresh.sort_by_key(|&value| std::cmp::Reverse(self.liveness.first(value)));
        for value in fresh {
            let instruction = &self.computation[self.flow[value].instruction];
            if !matches!(instruction.op(), Op::Fusion { .. }) && !instruction.op().is_elementwise() {
                continue;
            }
            let run = self.run_of(value);
            let output = self.runs[run].output.map_or(Output::Anywhere, |leaf| self.flow.outputs()[leaf]);
            let is_reusable = |&old: &ValueId| {
                let earlier = self.runs[self.run_of[old.index()]];
                earlier.last == old
                    && earlier.merged_into.is_none()
                    && self.flow[earlier.first].origin == Origin::Fresh
                    && self.flow[earlier.first].size_bytes == self.flow[value].size_bytes
                    && self.liveness.last(old) == self.liveness.first(value)
                    && self.can_follow(old, value)
                    && self.is_free_for(output, earlier.first)
            };
            let mut operands = instruction.operands().iter().filter_map(|&it| self.flow.leaves(it).first().copied());
            if let Some(old) = operands.find(is_reusable) {
                let earlier = self.run_of[old.index()];
                self.runs[earlier].merged_into = Some(run);
                self.runs[run].first = self.runs[earlier].first;
            }
        }
    }

    /// Whether the memory of a result that is placed as `output` says is free by the time that `value` is defined.
    fn is_free_for(&self, output: Output, value: ValueId) -> bool {
        match output {
            Output::Replaces(input) => self.can_follow(self.runs[self.run_of(input)].last, value),
            Output::Anywhere | Output::Provided => true,
        }
    }

    /// Whether the fresh value `new` may be written to the memory of `old`.
    fn can_follow(&self, old: ValueId, new: ValueId) -> bool {
        let (end, start) = (self.liveness.last(old), self.liveness.first(new));
        let holds_old = |operand| self.flow.leaves(operand).contains(&old);
        let new = &self.flow[new];
        end < start
            || end == start
                && self.liveness.first(old) < start
                && may_share_operand(self.module, self.computation, new.instruction, new.leaf, holds_old)
                && self.computation[new.instruction].operands().iter().any(|&operand| holds_old(operand))
    }

    fn conflict(&self, instruction: InstructionId, reason: &'static str) -> BufferError {
        let (computation, instruction) = (self.computation.name().into(), self.computation[instruction].name().into());
        BufferError::NeedsCopy { computation, instruction, reason }
    }
}

fn checked_schedule(computation: &Computation) -> Result<&[InstructionId], BufferError> {
    let unscheduled = || BufferError::Unscheduled { computation: computation.name().into() };
    let order =
        computation.schedule().filter(|it| it.len() == computation.instruction_count()).ok_or_else(unscheduled)?;
    let mut has_run = InstructionMap::new(computation, false);
    for &id in order {
        let instruction = &computation[id];
        let is_ready = instruction.operands().iter().chain(instruction.control_predecessors()).all(|&it| has_run[it]);
        if !is_ready || std::mem::replace(&mut has_run[id], true) {
            let (computation, instruction) = (computation.name().into(), instruction.name().into());
            return Err(BufferError::OutOfOrder { computation, instruction });
        }
        let is_done = matches!(instruction.op(), Op::CollectiveDone(_) | Op::AsyncDone | Op::AsyncUpdate);
        let is_start = |id: InstructionId| {
            matches!(computation[id].op(), Op::CollectiveStart(_) | Op::AsyncStart { .. } | Op::AsyncUpdate)
        };
        if is_done && !is_start(instruction.operand(0)) {
            let (computation, instruction) = (computation.name().into(), instruction.name().into());
            return Err(BufferError::DistantStart { computation, instruction });
        }
    }
    Ok(order)
}
