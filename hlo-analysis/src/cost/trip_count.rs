//! Counts the trips of a loop by running only its counter.

use hlo_ir::{Computation, Instruction, InstructionId, Literal, Module, Op};
use rustc_hash::FxHashMap;

use crate::Evaluator;

/// The most trips that are counted, and the longest chain of instructions that is followed to a counter.
const TRIP_LIMIT: usize = 1 << 14;
const CHAIN_LIMIT: usize = 6;

/// The elements of a loop's state that are known.
type State = FxHashMap<usize, Literal>;

/// The trips of `repeat`, if its condition depends only on scalars that start from constants.
pub(super) fn trip_count(module: &Module, computation: &Computation, repeat: &Instruction) -> Option<usize> {
    let (body, condition) = (&module[repeat.called()[0]], &module[repeat.called()[1]]);
    let elements = |computation: &Computation, tuple: InstructionId, indices: Vec<usize>, state: &State| {
        let element = |index| Some((index, scalar(module, computation, computation[tuple].operand(index), state, 0)?));
        (*computation[tuple].op() == Op::Tuple).then(|| indices.into_iter().filter_map(element).collect::<State>())
    };
    let read = condition.iter().filter(|(_, it)| it.operands() == condition.parameters());
    let read = read.filter_map(|(_, it)| if let Op::GetTupleElement { index } = *it.op() { Some(index) } else { None });
    let mut state = elements(computation, repeat.operand(0), read.collect(), &State::default())?;
    for trips in 0..TRIP_LIMIT {
        if scalar(module, condition, condition.root(), &state, 0)?.get(0).is_zero() {
            return Some(trips);
        }
        state = elements(body, body.root(), state.keys().copied().collect(), &state)?;
    }
    None
}

fn scalar(
    module: &Module,
    computation: &Computation,
    id: InstructionId,
    state: &State,
    depth: usize,
) -> Option<Literal> {
    let instruction = &computation[id];
    match *instruction.op() {
        _ if depth == CHAIN_LIMIT || instruction.shape().as_array()?.rank() > 0 => None,
        Op::GetTupleElement { index } if instruction.operands() == computation.parameters() => {
            state.get(&index).cloned()
        }
        ref op
            if instruction.operands().len() <= 3
                && (op.is_elementwise() || matches!(op, Op::Constant(_) | Op::Fusion { .. })) =>
        {
            let operands = instruction.operands().iter().map(|&it| scalar(module, computation, it, state, depth + 1));
            let operands = operands.collect::<Option<Vec<_>>>()?;
            Evaluator::new(module).with_iteration_limit(0).instruction(computation, id, &operands).ok()
        }
        _ => None,
    }
}
