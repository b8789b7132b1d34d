//! Which instructions must run even if nothing uses them.

use hlo_ir::{Computation, ComputationId, InstructionId, Module, Op};

/// For each computation, whether running it has a side effect, however deep.
pub(crate) struct Effects(Vec<bool>);

impl Effects {
    pub(crate) fn new(module: &Module) -> Self {
        let mut effects = Self(vec![false; module.id_bound()]);
        for id in module.post_order_from([module.entry_id()]) {
            effects.0[id.index()] = module[id].iter().any(|(it, _)| effects.of(&module[id], it));
        }
        effects
    }

    /// Computations that were added since the analysis count as pure.
    pub(crate) fn within(&self, computation: ComputationId) -> bool {
        self.0.get(computation.index()).is_some_and(|&it| it)
    }

    pub(crate) fn of(&self, computation: &Computation, id: InstructionId) -> bool {
        let mut instruction = &computation[id];
        if matches!(instruction.op(), Op::AsyncDone) {
            // A start cannot stay without its end.
            while matches!(instruction.op(), Op::AsyncDone | Op::AsyncUpdate) {
                instruction = &computation[instruction.operand(0)];
            }
        }
        instruction.op().has_side_effect() || instruction.called().iter().any(|&it| self.within(it))
    }
}
