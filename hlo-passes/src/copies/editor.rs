//! Adds copies of tuple leaves and control edges to a computation, and keeps it free of cycles.

use std::collections::BTreeMap;

use hlo_ir::{Computation, Instruction, InstructionId, InstructionMap, Op};
use rustc_hash::FxHashMap;

use crate::Changed;

/// The steps that one search for a cycle may always take, and that each instruction adds to a pool for longer ones.
/// A search that runs out counts as having found a cycle, which costs a copy and keeps the pass linear.
const SEARCH_STEPS: usize = 256;

pub(super) struct Editor<'a> {
    pub computation: &'a mut Computation,
    pub changed: Changed,
    /// Never falls along an edge, so a search for a path can stop above the level of its goal.
    levels: InstructionMap<usize>,
    /// The last search that visited each instruction, or `search + 1` for its goals.
    marks: InstructionMap<usize>,
    search: usize,
    spare_steps: usize,
    /// The elements of tuples that were taken apart, each with the number of its first leaf.
    elements: FxHashMap<InstructionId, Vec<(usize, InstructionId)>>,
}

impl<'a> Editor<'a> {
    pub fn new(computation: &'a mut Computation) -> Self {
        let mut levels = InstructionMap::new(computation, 0);
        for (level, id) in computation.post_order().into_iter().enumerate() {
            levels[id] = level;
        }
        let (marks, spare_steps) =
            (InstructionMap::new(computation, 0), SEARCH_STEPS * computation.instruction_count());
        Self {
            computation,
            changed: Changed::No,
            levels,
            marks,
            search: 0,
            spare_steps,
            elements: FxHashMap::default(),
        }
    }

    /// Orders all of `readers` but `writer` itself ahead of `writer`, unless one of them depends on it.
    pub fn try_order(&mut self, readers: &[InstructionId], writer: InstructionId) -> bool {
        let readers = readers.iter().copied().filter(|&reader| reader != writer);
        let level = readers.clone().map(|reader| self.levels[reader]).max();
        if let Some(level) = level.filter(|&level| level >= self.levels[writer]) {
            self.search += 2;
            readers.clone().for_each(|reader| self.marks[reader] = self.search + 1);
            let Some(descendants) = self.descendants_up_to(writer, level) else {
                return false;
            };
            descendants.into_iter().for_each(|id| self.levels[id] = level);
        }
        for reader in readers {
            let writer_waits = self.computation[writer].operands().contains(&reader)
                || self.computation[writer].control_predecessors().contains(&reader);
            if !writer_waits {
                self.computation.add_control_edge(reader, writer);
                self.changed = Changed::Yes;
            }
        }
        true
    }

    /// `start` and what depends on it up to `level`, unless a goal of the search is among them or steps run out.
    fn descendants_up_to(&mut self, start: InstructionId, level: usize) -> Option<Vec<InstructionId>> {
        let (mut found, mut next) = (vec![start], 0);
        while let Some(&id) = found.get(next) {
            next += 1;
            if next > SEARCH_STEPS {
                self.spare_steps = self.spare_steps.checked_sub(1)?;
            }
            let instruction = &self.computation[id];
            for &after in instruction.users().iter().chain(instruction.control_successors()) {
                if self.marks[after] == self.search + 1 {
                    return None;
                }
                if self.levels[after] <= level && std::mem::replace(&mut self.marks[after], self.search) != self.search
                {
                    found.push(after);
                }
            }
        }
        Some(found)
    }

    /// A new copy of leaf `leaf` of `value`.
    pub fn copy_leaf(&mut self, mut value: InstructionId, mut leaf: usize) -> InstructionId {
        while self.computation[value].shape().is_tuple() {
            let elements = self.elements(value);
            let (first, element) = elements[elements.partition_point(|&(first, _)| first <= leaf) - 1];
            (value, leaf) = (element, leaf - first);
        }
        let source = &self.computation[value];
        self.add(Instruction::new(Op::Copy, source.shape().clone(), [value]).derived_from(source))
    }

    /// `value` with the leaves that `replacements` number replaced.
    pub fn with_leaves(
        &mut self,
        value: InstructionId,
        replacements: &BTreeMap<usize, InstructionId>,
    ) -> InstructionId {
        self.rebuild(value, 0, replacements)
    }

    fn rebuild(&mut self, value: InstructionId, first: usize, new: &BTreeMap<usize, InstructionId>) -> InstructionId {
        let shape = self.computation[value].shape().clone();
        match new.range(first..first + shape.leaf_count()).next() {
            None => value,
            Some(_) if shape.is_tuple() => {
                let elements = self.elements(value).to_vec().into_iter();
                let elements: Vec<_> = elements.map(|(leaf, it)| self.rebuild(it, first + leaf, new)).collect();
                self.add(Instruction::new(Op::Tuple, shape, elements).derived_from(&self.computation[value]))
            }
            Some((_, &leaf)) if self.computation[leaf].shape() == &shape => leaf,
            Some((_, &leaf)) => self.add(Instruction::new(Op::Bitcast, shape, [leaf])),
        }
    }

    fn elements(&mut self, tuple: InstructionId) -> &[(usize, InstructionId)] {
        if !self.elements.contains_key(&tuple) {
            let shape = self.computation[tuple].shape().clone();
            let is_plain =
                matches!(self.computation[tuple].op(), Op::Tuple) && !self.computation[tuple].has_control_edges();
            let (mut elements, mut first) = (Vec::new(), 0);
            for (index, shape) in shape.as_tuple().unwrap_or_default().iter().enumerate() {
                let element = if is_plain {
                    self.computation[tuple].operand(index)
                } else {
                    self.add(Instruction::new(Op::GetTupleElement { index }, shape.clone(), [tuple]))
                };
                elements.push((first, element));
                first += shape.leaf_count();
            }
            self.elements.insert(tuple, elements);
        }
        &self.elements[&tuple]
    }

    fn add(&mut self, instruction: Instruction) -> InstructionId {
        let level = instruction.operands().iter().map(|&operand| self.levels[operand]).max().unwrap_or(0);
        let id = self.computation.add(instruction);
        self.levels.grow(self.computation, level);
        self.marks.grow(self.computation, 0);
        self.changed = Changed::Yes;
        id
    }

    /// Gives `user` an operand that was built from its present operands.
    pub fn replace_operand(&mut self, user: InstructionId, position: usize, operand: InstructionId) {
        debug_assert!(self.levels[operand] <= self.levels[user]);
        self.computation.set_operand(user, position, operand);
    }

    /// Removes the tuples that were rebuilt and that nothing uses now.
    pub fn finish(self) -> Changed {
        let computation = self.computation;
        let mut replaced: Vec<_> = self.elements.into_keys().collect();
        loop {
            let is_unused = |&id: &InstructionId| {
                let tuple = &computation[id];
                let is_idle = tuple.users().is_empty() && !tuple.has_control_edges();
                matches!(tuple.op(), Op::Tuple) && is_idle && id != computation.root()
            };
            let unused: Vec<_> = replaced.iter().copied().filter(is_unused).collect();
            if unused.is_empty() {
                return self.changed;
            }
            computation.remove_all(&unused);
            replaced.retain(|&id| computation.contains(id));
        }
    }
}
