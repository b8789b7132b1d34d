//! Results of manual regions (`shard_map`) that are promised to be equal along an axis.

use std::sync::Arc;

use hlo_ir::{Computation, ComputationId, Instruction, InstructionId, Module, Op, Sharding, ShardingKind};
use rustc_hash::FxHashSet;

use super::{Search, Severity};
use crate::evaluator::{cross_borders, leaves_region};
use crate::{Replication, ReplicationAnalysis, is_identity_call};

/// The whole value that a region yields, and the instruction that stood there.
pub(super) type Exit = (ComputationId, InstructionId, Instruction);

/// A global module as the program of each partition, in which all that is outside the regions is replicated.
pub(super) fn spread(global: &Module) -> (Module, Vec<Exit>) {
    let inner = inside_regions(global);
    // Borders that cannot be read are for the compiler to report.
    let (mut module, mut exits) = cross_borders(global).unwrap_or_else(|_| (global.clone(), Vec::new()));
    // What a nested region yields still differs along the axes of the outer one.
    exits.retain(|(owner, ..)| !inner.contains(owner));
    let replicated = Arc::new(Sharding::from(ShardingKind::Replicated));
    for owner in module.ids() {
        let is_entry = owner == module.entry_id();
        let computation = &mut module[owner];
        for id in computation.ids() {
            let instruction = &mut computation[id];
            let is_argument = is_entry && matches!(instruction.op(), Op::Parameter { .. });
            instruction.set_sharding(is_argument.then(|| replicated.clone()));
            if instruction.operands().len() == 1 && instruction.op().custom_call_target().is_some_and(is_identity_call)
            {
                instruction.set_op(Op::OptBarrier);
            }
        }
    }
    module.config_mut().partition_count = Some(crate::partition_count(global));
    (module, exits)
}

/// The computations that are called for a value which then leaves a region.
fn inside_regions(module: &Module) -> FxHashSet<ComputationId> {
    let body = |computation: &Computation, mut id: InstructionId| loop {
        match computation[id].op() {
            Op::GetTupleElement { .. } | Op::CustomCall(_) | Op::Tuple if !leaves_region(&computation[id]) => {
                id = *computation[id].operands().first()?;
            }
            _ => return computation[id].called().first().copied(),
        }
    };
    let exits = module.iter().flat_map(|(_, computation)| {
        let exits = computation.iter().filter(|(_, it)| leaves_region(it));
        exits.flat_map(move |(_, it)| it.operands().iter().filter_map(move |&operand| body(computation, operand)))
    });
    module.post_order_from(exits).into_iter().collect()
}

impl Search<'_> {
    pub(super) fn check_promises(&mut self, analysis: &ReplicationAnalysis, exits: &[Exit]) {
        for (owner, id, exit) in exits {
            let leaves = analysis.leaves(*owner, *id).unwrap_or_default();
            if let Some(number) = leaves.iter().position(|it| *it != Replication::Replicated) {
                let message = format!(
                    "result {number} of the shard_map that ends at `{}` is promised to be equal along the axes that its \
                     out_specs leave out, but may differ along them",
                    exit.name()
                );
                self.report(Severity::Warning, exit, message);
            }
        }
    }
}
