//! Loops, and copies of whole computations.

use super::Builder;
use crate::{Computation, ElementType, InstructionId, InstructionMap, Op};

impl Builder<'_> {
    /// Applies `body` to `state` while `condition` holds of it, and yields the last state.
    ///
    /// The closures build computations of their own: they must use the builder and the values that they are given.
    #[track_caller]
    pub fn while_loop(
        &self,
        state: &[InstructionId],
        condition: impl FnOnce(&Builder<'_>, &[InstructionId]) -> InstructionId,
        body: impl FnOnce(&Builder<'_>, &[InstructionId]) -> Vec<InstructionId>,
    ) -> Vec<InstructionId> {
        let first = self.tuple(state);
        let shape = [self.shape(first)];
        let condition = self.callee("condition", &shape, |b, state| condition(b, &b.elements(state[0])));
        let body = self.callee("body", &shape, |b, state| b.tuple(&body(b, &b.elements(state[0]))));
        self.elements(self.emit_calling(Op::While, &[first], &[body, condition]))
    }

    /// As [`Builder::while_loop`], `count` times. `body` is also given the step's number, as an `s32[]` if that can
    /// hold it and else as an `s64[]`.
    #[track_caller]
    pub fn for_loop(
        &self,
        count: usize,
        state: &[InstructionId],
        body: impl FnOnce(&Builder<'_>, InstructionId, &[InstructionId]) -> Vec<InstructionId>,
    ) -> Vec<InstructionId> {
        if count == 0 {
            return state.to_vec();
        }
        let counter = self.scalar(if i32::try_from(count).is_ok() { ElementType::S32 } else { ElementType::S64 }, 0);
        let step = |b: &Builder<'_>, state: &[InstructionId]| {
            [vec![b.add(state[0], 1)], body(b, state[0], &state[1..])].concat()
        };
        self.while_loop(&[&[counter], state].concat(), |b, state| b.lt(state[0], count), step).split_off(1)
    }
}

impl Computation {
    /// Adds a copy of every instruction of `callee`, with `arguments` in the place of its parameters, and says what
    /// became of each. Control edges are copied too.
    pub fn inline(&mut self, callee: &Computation, arguments: &[InstructionId]) -> InstructionMap<InstructionId> {
        let mut copies = InstructionMap::new(callee, callee.root());
        for id in callee.post_order() {
            let original = &callee[id];
            copies[id] = match *original.op() {
                Op::Parameter { number } => arguments[number],
                _ => self.add(original.clone_with_operands(original.operands().iter().map(|&it| copies[it]))),
            };
            // An argument is ready before the call, so that an edge to its parameter says nothing.
            if !matches!(original.op(), Op::Parameter { .. }) {
                original.control_predecessors().iter().for_each(|&it| self.add_control_edge(copies[it], copies[id]));
            }
        }
        copies
    }
}
