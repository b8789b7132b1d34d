//! `all-reduce-simp`: computes without communication what a collective yields if each member of a group is alone in
//! it, or holds the same operand as the others.
//!
//! ```text
//! x = f32[4] parameter(0), parameter_replication={true}
//! y = f32[4] all-reduce(x), replica_groups={{0,1,2}}, to_apply=add    =>    y = f32[4] multiply(x, 3)
//! ```

use hlo_ir::{BinaryOp, Builder, CollectiveKind, ElementType, InstructionId, Module, Op, Scalar};

use super::survey::{Candidate, Survey, rewrite_each};
use crate::{Changed, Context};

pub(super) fn run(module: &mut Module, survey: &Survey, _: &Context) -> Changed {
    rewrite_each(module, survey, |b, owner, id, candidate| {
        let operands = b.computation()[id].operands().to_vec();
        let is_shared = |&operand: &InstructionId| survey.analysis.is_shared_by(owner, operand, &candidate.groups);
        let pairs = candidate.groups.pairs();
        let results: Vec<_> = match candidate.key.kind {
            CollectiveKind::Permute if pairs.is_empty() => operands.iter().map(|&it| zeros_like(b, it)).collect(),
            CollectiveKind::Permute => {
                let is_local = pairs.iter().all(|(source, target)| source == target) || operands.iter().all(is_shared);
                (pairs.len() == survey.device_count() && is_local).then(|| copies(b, &operands))?
            }
            _ if candidate.group_size() == Some(1) => copies(b, &operands),
            _ if operands.iter().all(is_shared) => {
                operands.iter().map(|&it| of_shared(b, survey, candidate, it)).collect::<Option<_>>()?
            }
            _ => return None,
        };
        Some((id, if b.shape(id).is_tuple() { b.tuple(&results) } else { results[0] }))
    })
}

fn zeros_like(b: &Builder<'_>, model: InstructionId) -> InstructionId {
    let zero = hlo_ir::Literal::zeroed(hlo_ir::Shape::scalar(b.element_type(model)));
    b.broadcast(b.constant(zero), &b.dims(model), &[])
}

fn copies(b: &Builder<'_>, operands: &[InstructionId]) -> Vec<InstructionId> {
    operands.iter().map(|&it| b.emit(Op::Copy, &[it])).collect()
}

/// What the collective makes of an operand that all members of a group hold.
fn of_shared(b: &Builder<'_>, survey: &Survey, candidate: &Candidate, operand: InstructionId) -> Option<InstructionId> {
    let own_part = |operand| {
        let dimension = candidate.key.dimension?;
        let size = b.dims(operand)[dimension] / candidate.group_size()?;
        let start = survey.per_device(b, |device| candidate.rank(device) * size);
        Some(b.dynamic_slice_along(operand, dimension, start, size))
    };
    let repeated = |part| {
        let (dimension, count, mut dims) = (candidate.key.dimension?, candidate.group_size()?, b.dims(part));
        let kept: Vec<_> = (0..=dims.len()).filter(|&it| it != dimension).collect();
        let mut spread = dims.clone();
        spread.insert(dimension, count);
        dims[dimension] *= count;
        (spread.len() <= hlo_ir::MAX_RANK).then(|| b.reshape(b.broadcast(part, &spread, &kept), &dims))
    };
    match candidate.key.kind {
        CollectiveKind::AllReduce => folded(b, candidate, operand),
        CollectiveKind::ReduceScatter => folded(b, candidate, own_part(operand)?),
        CollectiveKind::AllGather => repeated(operand),
        CollectiveKind::AllToAll => repeated(own_part(operand)?),
        CollectiveKind::Broadcast | CollectiveKind::Permute | CollectiveKind::RaggedAllToAll => None,
    }
}

/// The fold of one copy of `operand` for each member.
fn folded(b: &Builder<'_>, candidate: &Candidate, operand: InstructionId) -> Option<InstructionId> {
    let ty = b.element_type(operand);
    match candidate.key.op? {
        BinaryOp::Maximum | BinaryOp::Minimum | BinaryOp::And | BinaryOp::Or => Some(operand),
        // A complex product would turn an infinite part into a NaN.
        BinaryOp::Add if ty != ElementType::Pred && !ty.is_complex() => {
            let count = candidate.group_size()?;
            let is_exact = ty.is_integer() || Scalar::from(count).convert(ty).to_f64() == count as f64;
            is_exact.then(|| b.mul(operand, count))
        }
        _ => None,
    }
}
