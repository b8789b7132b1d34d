//! The start and the done of one collective, in either spelling, and their joining.

use hlo_ir::{Computation, Instruction, InstructionId, Module, Op};
use rustc_hash::{FxHashMap, FxHashSet};

/// A collective's start, and the done that is its only user.
#[derive(Clone, Copy)]
pub(crate) struct AsyncPair {
    pub start: InstructionId,
    pub done: InstructionId,
}

impl AsyncPair {
    /// The pair that `done` ends, if it ends one.
    pub fn ending_at(module: &Module, computation: &Computation, done: InstructionId) -> Option<Self> {
        let is_done = matches!(computation[done].op(), Op::CollectiveDone(_) | Op::AsyncDone);
        let start = is_done.then(|| computation[done].operand(0))?;
        let is_collective = match computation[start].op() {
            Op::CollectiveStart(_) => true,
            Op::AsyncStart { .. } => {
                let wrapped = &module[computation[start].called()[0]];
                let root = &wrapped[wrapped.root()];
                matches!(root.op(), Op::Collective(_)) && root.operands() == wrapped.parameters()
            }
            _ => false,
        };
        let is_private = computation[start].users() == [done] && computation.root() != start;
        (is_collective && is_private).then_some(Self { start, done })
    }

    /// The instruction that has the collective's attributes: the start, or the root of what it wraps.
    pub fn collective<'a>(self, module: &'a Module, computation: &'a Computation) -> &'a Instruction {
        let start = &computation[self.start];
        match start.op() {
            Op::AsyncStart { .. } => &module[start.called()[0]][module[start.called()[0]].root()],
            _ => start,
        }
    }

    /// Puts a synchronous collective in the place of each pair, at the slot of its start.
    ///
    /// It takes over the edges of both halves but for control edges into the done, which could close a cycle; those
    /// go to the done's successors instead.
    pub fn join_all(pairs: &[Self], module: &Module, computation: &mut Computation) {
        let schedule = computation.schedule().map(<[_]>::to_vec);
        let mut joined = FxHashMap::default();
        for &pair @ Self { start, done } in pairs {
            let collective = pair.collective(module, computation);
            let mut whole = collective.clone_with_operands(computation[start].operands().iter().copied());
            whole.set_op(Op::Collective(Box::new(collective.op().as_collective().expect("a pair has one").clone())));
            whole.set_shape(computation[done].shape().clone());
            whole.set_sharding(computation[done].sharding().cloned());
            whole.set_metadata(computation[start].metadata().cloned());
            whole.set_name(whole.op().opcode().name());
            let whole = computation.add(whole);
            computation.remove_control_edge(start, done);
            computation.move_control_edges(start, whole, whole);
            for after in computation[done].control_successors().to_vec() {
                computation.add_control_edge(whole, after);
            }
            computation.replace_all_uses(done, whole);
            joined.insert(start, whole);
        }
        let halves: Vec<_> = pairs.iter().flat_map(|pair| [pair.start, pair.done]).collect();
        computation.remove_all(&halves);
        let dones: FxHashSet<_> = pairs.iter().map(|pair| pair.done).collect();
        let slot = |id| (!dones.contains(&id)).then(|| joined.get(&id).copied().unwrap_or(id));
        computation.set_schedule(schedule.map(|order| order.into_iter().filter_map(slot).collect()));
    }
}
