//! Keeps the replacement of operands linear where a tuple has thousands of them.
//!
//! Replacing one operand searches all of its user's. So a wide tuple lets go of its operands while they are rewritten,
//! and takes up their replacements at once.

use hlo_ir::{Computation, InstructionId, Op};
use rustc_hash::FxHashMap;

const WIDTH_LIMIT: usize = 256;

#[derive(Default)]
pub(super) struct WideTuples {
    operands: FxHashMap<InstructionId, Vec<InstructionId>>,
    replacements: FxHashMap<InstructionId, InstructionId>,
}

impl WideTuples {
    /// Takes the operands off each wide tuple that `accept` picks. Nothing may look into one until it is restored.
    pub fn detach(computation: &mut Computation, accept: impl Fn(InstructionId) -> bool) -> Self {
        let wide = computation
            .iter()
            .filter(|(id, it)| it.operands().len() > WIDTH_LIMIT && *it.op() == Op::Tuple && accept(*id));
        let operands: Vec<_> = wide.map(|(id, it)| (id, it.operands().to_vec())).collect();
        operands.iter().for_each(|&(id, _)| computation.set_operands(id, []));
        Self { operands: operands.into_iter().collect(), ..Self::default() }
    }

    pub fn note_replacement(&mut self, old: InstructionId, new: InstructionId) {
        if !self.operands.is_empty() {
            self.replacements.insert(old, new);
        }
    }

    /// Gives `id` its operands back, if they were taken.
    pub fn restore(&mut self, computation: &mut Computation, id: InstructionId) {
        if let Some(operands) = self.operands.remove(&id) {
            let latest = |first| std::iter::successors(Some(first), |it| self.replacements.get(it).copied()).last();
            computation.set_operands(id, operands.into_iter().filter_map(latest));
        }
    }
}
