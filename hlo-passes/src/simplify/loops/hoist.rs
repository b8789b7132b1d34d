//! Computes before a loop what is the same in each of its rounds.

use hlo_ir::{Computation, Instruction, InstructionId, InstructionMap, Op};

use super::super::{Effects, is_pinned};
use super::state::{Element, Loop};

/// A value this small is worth carrying whatever it is made from.
const SMALL_BYTES: usize = 1024;

#[derive(Clone, Copy, Default)]
struct Invariance {
    /// The bytes of the arrays that it is computed from, if it is the same in every round.
    source_bytes: Option<usize>,
    /// Whether computing it takes work, which moving elements alone does not: that fuses into the user.
    saves_work: bool,
}

impl Loop<'_> {
    /// Moves invariant work out of the body, unless carrying its result would take more memory than its inputs do.
    pub(super) fn hoist_invariants(&mut self, effects: &Effects) -> bool {
        let body = &mut self.module[self.body];
        let mut outside = InstructionMap::new(body, None);
        let mut facts = InstructionMap::new(body, Invariance::default());
        for element in self.elements.iter().filter(|it| it.is_invariant) {
            for &read in &element.body_reads {
                outside[read] = Some(element.first);
                facts[read].source_bytes = body[read].shape().as_array().map(|it| it.size_bytes());
            }
        }
        let order = body.post_order();
        for &id in order.iter().filter(|&&it| outside[it].is_none() && !effects.of(body, it)) {
            facts[id] = invariance(&body[id], &facts).unwrap_or_default();
        }
        // A value is carried if the body still needs it, directly or through ops that only move elements.
        let mut stays_needed = InstructionMap::new(body, false);
        for &id in order.iter().rev() {
            let needs = |&user: &InstructionId| {
                facts[user].source_bytes.is_none() || stays_needed[user] && !facts[user].saves_work
            };
            stays_needed[id] = body[id].users().iter().any(needs);
        }
        let hoisted: Vec<_> = order.iter().copied().filter(|&it| facts[it].saves_work && stays_needed[it]).collect();
        if hoisted.is_empty() {
            return false;
        }

        let mut is_needed = InstructionMap::new(body, false);
        hoisted.iter().for_each(|&it| is_needed[it] = true);
        for &id in order.iter().rev() {
            if is_needed[id] && outside[id].is_none() {
                body[id].operands().iter().for_each(|&it| is_needed[it] = true);
            }
        }
        for &id in order.iter().filter(|&&it| is_needed[it]) {
            if outside[id].is_none() {
                let copy = body[id].clone_with_operands(body[id].operands().iter().filter_map(|&it| outside[it]));
                outside[id] = Some(self.outer.add(copy));
            }
        }
        let mut reads = Vec::new();
        for id in hoisted {
            let read = add_element(body, self.elements.len(), id);
            reads.push(read);
            self.elements.push(Element {
                first: outside[id].expect("it was copied out"),
                body_reads: vec![read],
                condition_reads: Vec::new(),
                result_reads: Vec::new(),
                is_invariant: true,
                is_kept: true,
            });
        }
        body.set_operands(body.root(), [body[body.root()].operands(), &reads].concat());
        true
    }
}

/// Lets a new element of the state stand in for `value`. Shapes are set right when the loop is finished.
fn add_element(body: &mut Computation, index: usize, value: InstructionId) -> InstructionId {
    let read = Instruction::new(Op::GetTupleElement { index }, body[value].shape().clone(), [body.parameters()[0]]);
    let read = body.add(read.derived_from(&body[value]));
    body.replace_all_uses(value, read);
    read
}

fn invariance(instruction: &Instruction, facts: &InstructionMap<Invariance>) -> Option<Invariance> {
    let op = instruction.op();
    let bytes = instruction.shape().as_array().filter(|it| it.is_static() && !is_pinned(instruction))?.size_bytes();
    let inputs =
        instruction.operands().iter().try_fold(0usize, |sum, &it| Some(sum.saturating_add(facts[it].source_bytes?)))?;
    if is_movement(op) {
        let source_bytes = if matches!(op, Op::Constant(_)) { bytes } else { inputs.min(bytes) };
        return Some(Invariance { source_bytes: Some(source_bytes), saves_work: false });
    }
    // Collectives stay: devices may disagree on whether the loop runs at all.
    let can_move = op.is_elementwise()
        || matches!(
            op,
            Op::Concatenate { .. }
                | Op::Convolution(_)
                | Op::Dot(_)
                | Op::Fft { .. }
                | Op::Gather(_)
                | Op::Reduce { .. }
                | Op::ReduceWindow { .. }
                | Op::Scatter(_)
                | Op::Sort { .. }
        );
    (can_move && bytes <= inputs.max(SMALL_BYTES)).then_some(Invariance { source_bytes: Some(bytes), saves_work: true })
}

fn is_movement(op: &Op) -> bool {
    matches!(
        op,
        Op::Broadcast { .. }
            | Op::Constant(_)
            | Op::DynamicSlice { .. }
            | Op::Iota { .. }
            | Op::Pad { .. }
            | Op::Reshape { .. }
            | Op::Reverse { .. }
            | Op::Slice { .. }
            | Op::Transpose { .. }
    )
}
