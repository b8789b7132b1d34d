//! The custom calls that the evaluator knows.

use hlo_ir::{CustomCall, Instruction, Literal};

use super::{EvaluationError, Result};

/// Targets that say where or how a value is kept, and leave the value as it is.
const IDENTITIES: &[&str] = &[
    "LayoutConstraint",
    "MoveToDevice",
    "MoveToHost",
    "Sharding",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.PropagationBarrier",
];

pub(super) fn custom_call(instruction: &Instruction, call: &CustomCall, operands: Vec<Literal>) -> Result<Literal> {
    match (call.target.as_str(), &operands[..]) {
        (target, [operand]) if IDENTITIES.contains(&target) => Ok(operand.clone()),
        ("xla.sdy.ShardingGroup", _) => Ok(Literal::zeroed(instruction.shape().clone())),
        (target, _) => Err(EvaluationError::unsupported(instruction, format!("the custom call `{target}`"))),
    }
}
