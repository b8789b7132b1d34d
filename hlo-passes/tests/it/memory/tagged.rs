//! An independent check of a buffer assignment: runs the schedule with a tag in place of each array's contents.
//!
//! Tags flow by HLO's value semantics. Memory holds the tag last written to each byte, and every read must find the
//! tag that it expects.

use std::collections::HashMap;

use hlo_analysis::{Allocation, BufferAssignment, Slice};
use hlo_ir::{CollectiveKind, Computation, ComputationId, InstructionId, Module, Op};

type Tags = Vec<u32>;

/// Runs `module` a few times, taking other branches and trip counts each time.
pub fn check(module: &Module) -> BufferAssignment {
    let assignment = BufferAssignment::new(module).unwrap_or_else(|error| panic!("{error}\n{}", module.to_text()));
    for choices in [0, 1, 0x9e37_79b9_7f4a_7c15, 0xd1b5_4a32_d192_ed03] {
        let mut machine = Machine { module, assignment: &assignment, memory: HashMap::new(), last_tag: 0, choices };
        if let Err(problem) = machine.run_entry() {
            panic!("{problem}\n{}", module.to_text());
        }
    }
    assignment
}

struct Machine<'a> {
    module: &'a Module,
    assignment: &'a BufferAssignment,
    memory: HashMap<Allocation, Vec<u32>>,
    last_tag: u32,
    choices: u64,
}

impl Machine<'_> {
    fn run_entry(&mut self) -> Result<(), String> {
        let (id, config) = (self.module.entry_id(), self.module.config());
        let (mut arguments, mut kept) = (Vec::new(), Vec::new());
        for (number, &parameter) in self.module.entry().parameters().iter().enumerate() {
            let slices = self.assignment.slices(id, parameter);
            arguments.push(self.write(slices));
            let aliased = config.aliases.iter().map(|alias| alias.parameter);
            if !aliased.chain(config.donors.iter().map(|donor| donor.0)).any(|it| it == number) {
                kept.push((slices, arguments[number].clone()));
            }
        }
        let results = self.run(id, &arguments)?;
        self.read(self.assignment.results(), &results, "the result")?;
        kept.iter().try_for_each(|(slices, tags)| self.read(slices, tags, "an argument after the run"))
    }

    fn run(&mut self, id: ComputationId, arguments: &[Tags]) -> Result<Tags, String> {
        let (computation, assignment) = (&self.module[id], self.assignment);
        let mut values: HashMap<InstructionId, Tags> = HashMap::new();
        for &step in computation.schedule().expect("the module is scheduled") {
            let (instruction, slices) = (&computation[step], assignment.slices(id, step));
            let operands: Vec<_> = instruction.operands().iter().map(|it| values[it].clone()).collect();
            let element = |index: usize| {
                operands[0][computation[instruction.operand(0)].shape().leaf_range(&[index]).unwrap()].to_vec()
            };
            let tags = match instruction.op() {
                Op::Parameter { number } => arguments[*number].clone(),
                Op::Tuple => operands.concat(),
                Op::GetTupleElement { index } => element(*index),
                Op::Bitcast | Op::OptBarrier | Op::AddDependency => operands[0].clone(),
                Op::Call { .. } => self.run(instruction.called()[0], &operands)?,
                Op::While => self.run_loop(instruction.called(), operands[0].clone())?,
                Op::Conditional => {
                    self.read(assignment.slices(id, instruction.operand(0)), &operands[0], instruction.name())?;
                    let branch = self.choose(instruction.called().len());
                    self.run(instruction.called()[branch], &operands[branch + 1..][..1])?
                }
                Op::CollectiveDone(_) | Op::AsyncDone => {
                    let start = instruction.operand(0);
                    self.read_operands(id, start, &values, true)?;
                    let is_whole = matches!(instruction.op(), Op::CollectiveDone(CollectiveKind::AllReduce));
                    let tags = if is_whole { operands[0].clone() } else { element(1) };
                    self.read(slices, &tags, instruction.name())?;
                    tags
                }
                _ => {
                    self.read_operands(id, step, &values, false)?;
                    self.check_overlaps(id, step)?;
                    let held = held_leaves(computation, step);
                    let mut tags = operands.concat();
                    tags.truncate(held);
                    tags.extend(self.write(&slices[held..]));
                    tags
                }
            };
            values.insert(step, tags);
        }
        Ok(values.remove(&computation.root()).unwrap())
    }

    fn run_loop(&mut self, called: &[ComputationId], mut state: Tags) -> Result<Tags, String> {
        for remaining in (0..=[2, 3, 0][self.choose(3)]).rev() {
            let verdict = self.run(called[1], std::slice::from_ref(&state))?;
            self.read(self.assignment.slices(called[1], self.module[called[1]].root()), &verdict, "a condition")?;
            if remaining > 0 {
                state = self.run(called[0], &[state])?;
            }
        }
        Ok(state)
    }

    fn read_operands(
        &self,
        id: ComputationId,
        step: InstructionId,
        values: &HashMap<InstructionId, Tags>,
        skip_written: bool,
    ) -> Result<(), String> {
        let instruction = &self.module[id][step];
        let written = self.written_operands(id, step);
        for (position, operand) in instruction.operands().iter().enumerate() {
            if !(skip_written && written.contains(&position)) {
                self.read(self.assignment.slices(id, *operand), &values[operand], instruction.name())?;
            }
        }
        Ok(())
    }

    /// The operand that each of the first results is written over.
    fn written_operands(&self, id: ComputationId, step: InstructionId) -> Vec<usize> {
        let instruction = &self.module[id][step];
        let inner = instruction.called().first().map(|&callee| &self.module[callee]);
        let is_ragged = |op: &Op| op.as_collective().is_some_and(|it| it.kind == CollectiveKind::RaggedAllToAll);
        match (instruction.op(), inner.map(|it| (it, &it[it.root()]))) {
            (Op::DynamicUpdateSlice, _) => vec![0],
            (Op::Scatter(_), _) => (0..instruction.operands().len() / 2).collect(),
            (Op::CustomCall(call), _) => call.aliasing.iter().map(|alias| alias.operand).collect(),
            (Op::Fusion { .. }, Some((fused, root))) if *root.op() == Op::DynamicUpdateSlice => {
                fused.parameters().iter().position(|&it| it == root.operand(0)).into_iter().collect()
            }
            (Op::AsyncStart { .. }, Some((_, root))) if is_ragged(root.op()) => vec![1],
            (op, _) if is_ragged(op) => vec![1],
            _ => Vec::new(),
        }
    }

    /// A result lies exactly on the operand that it updates, and otherwise only on one that is read in step with it.
    fn check_overlaps(&self, id: ComputationId, step: InstructionId) -> Result<(), String> {
        let (computation, instruction) = (&self.module[id], &self.module[id][step]);
        let results = &self.assignment.slices(id, step)[held_leaves(computation, step)..];
        let written = self.written_operands(id, step);
        for (leaf, result) in results.iter().enumerate().filter(|(_, it)| it.size > 0) {
            let is_constant = matches!(result.allocation, Allocation::Constant(_));
            let is_outside = result.allocation == Allocation::Arena && end(result) > self.assignment.arena_bytes();
            let is_misplaced = is_constant != matches!(instruction.op(), Op::Constant(_)) || is_outside;
            let is_aligned = result.offset % if result.size < 64 { 16 } else { 64 } == 0;
            if is_misplaced || !is_aligned || results[..leaf].iter().any(|other| overlap(result, other)) {
                return Err(format!("`{}` is written to {result:?}", instruction.name()));
            }
            for (position, &operand) in instruction.operands().iter().enumerate() {
                let slices = self.assignment.slices(id, operand);
                let is_fine = if written.get(leaf) == Some(&position) {
                    slices == [*result] && self.reads_in_step(id, step, position)
                } else {
                    let may_share = written.is_empty() && slices == [*result] && self.reads_in_step(id, step, position);
                    may_share || !slices.iter().any(|it| overlap(result, it))
                };
                if !is_fine {
                    return Err(format!("`{}` is badly placed against its operand {position}", instruction.name()));
                }
            }
        }
        Ok(())
    }

    fn reads_in_step(&self, id: ComputationId, step: InstructionId, position: usize) -> bool {
        let instruction = &self.module[id][step];
        let is_update = self.written_operands(id, step).contains(&position);
        let Op::Fusion { .. } = instruction.op() else {
            return is_update || instruction.op().is_elementwise() && *instruction.op() != Op::Copy;
        };
        let fused = &self.module[instruction.called()[0]];
        let mut pending = vec![fused.parameters()[position]];
        while let Some(value) = pending.pop() {
            for &user in fused[value].users() {
                match fused[user].op() {
                    Op::Tuple | Op::Reduce { .. } => {}
                    Op::DynamicUpdateSlice if is_update && user == fused.root() => {}
                    Op::DynamicSlice { .. } if is_update => pending.push(user),
                    Op::Reshape { .. } | Op::Bitcast | Op::BitcastConvert => pending.push(user),
                    op if op.is_elementwise() => pending.push(user),
                    _ => return false,
                }
            }
        }
        true
    }

    fn write(&mut self, slices: &[Slice]) -> Tags {
        let write = |slice: &Slice| {
            // A constant is the same on every visit.
            self.last_tag += 1;
            let tag =
                if let Allocation::Constant(number) = slice.allocation { !(number as u32) } else { self.last_tag };
            let bytes = self.memory.entry(slice.allocation).or_default();
            bytes.resize(bytes.len().max(end(slice)), 0);
            bytes[slice.offset..end(slice)].fill(tag);
            tag
        };
        slices.iter().map(write).collect()
    }

    fn read(&self, slices: &[Slice], tags: &[u32], reader: &str) -> Result<(), String> {
        assert_eq!(slices.len(), tags.len());
        for (slice, tag) in slices.iter().zip(tags).filter(|(slice, _)| slice.size > 0) {
            let bytes = self.memory.get(&slice.allocation).and_then(|bytes| bytes.get(slice.offset..end(slice)));
            if !bytes.is_some_and(|bytes| bytes.iter().all(|it| it == tag)) {
                return Err(format!("{reader} finds something else in {slice:?}"));
            }
        }
        Ok(())
    }

    fn choose(&mut self, count: usize) -> usize {
        self.choices = self.choices.rotate_right(3);
        (self.choices % count as u64) as usize
    }
}

/// How many of the first leaves of a start are its operands.
fn held_leaves(computation: &Computation, step: InstructionId) -> usize {
    let start = &computation[step];
    match start.op() {
        Op::CollectiveStart(collective) if collective.kind == CollectiveKind::AllReduce => 0,
        Op::CollectiveStart(_) | Op::AsyncStart { .. } => start.shape().at(&[0]).unwrap().leaf_count(),
        _ => 0,
    }
}

fn end(slice: &Slice) -> usize {
    slice.offset + slice.size
}

fn overlap(a: &Slice, b: &Slice) -> bool {
    a.allocation == b.allocation && a.offset.max(b.offset) < end(a).min(end(b))
}
