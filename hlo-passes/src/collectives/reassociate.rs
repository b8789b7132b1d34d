//! `all-reduce-reassociate` and `reduce-scatter-reassociate`: folds on each device first, and across devices once.
//!
//! ```text
//! add(add(all-reduce(a), c), all-reduce(b))    =>    add(all-reduce(add(a, b)), c)
//! ```

use hlo_ir::{BinaryOp, Builder, CollectiveKind, Computation, InstructionId, Module, Op};
use indexmap::IndexMap;

use super::survey::{Key, Survey, edit_each, only_user};
use crate::Changed;

/// An operand of a fold, and whether it is subtracted.
type Term = (InstructionId, bool);

pub(super) fn run(module: &mut Module, survey: &Survey, kind: CollectiveKind) -> Changed {
    edit_each(module, |owner, computation, module| {
        let mut changed = Changed::No;
        for top in computation.post_order() {
            let Some(op) = fold_op(computation, top).filter(|&op| !is_inner(computation, top, op)) else {
                continue;
            };
            let terms = terms(computation, top, op);
            let key = |id| {
                let key = survey.candidate(module, owner, &computation[id])?.key;
                (key.kind == kind && key.op == Some(op) && only_user(computation, id).is_some()).then_some(key)
            };
            // Any other term forms a group of its own.
            let mut groups: IndexMap<Result<Key, usize>, Vec<Term>> = IndexMap::new();
            for (position, &term) in terms.iter().enumerate() {
                groups.entry(key(term.0).ok_or(position)).or_default().push(term);
            }
            if groups.len() == terms.len() {
                continue;
            }
            let b = Builder::new(computation, module);
            b.set_origin(top);
            // The first term of a tree is never subtracted, so neither is the first group.
            let (total, _) = fold(&b, op, groups.values().map(|group| merged(&b, op, group)));
            b.computation_mut().replace_all_uses(top, total);
            changed = Changed::Yes;
        }
        changed
    })
}

/// The op whose terms `id` may regroup.
fn fold_op(computation: &Computation, id: InstructionId) -> Option<BinaryOp> {
    use BinaryOp::*;
    let instruction = &computation[id];
    let op = match *instruction.op() {
        Op::Binary(Subtract) => Add,
        Op::Binary(op @ (Add | And | Or | Xor | Maximum | Minimum)) => op,
        Op::Binary(Multiply) if instruction.element_type().is_integer() => Multiply,
        _ => return None,
    };
    (instruction.array_shape().is_static() && !instruction.has_control_edges()).then_some(op)
}

/// Whether `id` is only a step of a larger fold with `op`.
fn is_inner(computation: &Computation, id: InstructionId, op: BinaryOp) -> bool {
    let folds = |id| fold_op(computation, id) == Some(op);
    folds(id) && only_user(computation, id).is_some_and(folds)
}

/// The terms of the fold that ends in `top`, from left to right.
fn terms(computation: &Computation, top: InstructionId, op: BinaryOp) -> Vec<Term> {
    let (mut terms, mut pending) = (Vec::new(), vec![(top, false)]);
    while let Some((id, is_subtracted)) = pending.pop() {
        if id == top || is_inner(computation, id, op) {
            let step = &computation[id];
            pending.push((step.operand(1), is_subtracted != (*step.op() == Op::Binary(BinaryOp::Subtract))));
            pending.push((step.operand(0), is_subtracted));
        } else {
            terms.push((id, is_subtracted));
        }
    }
    terms
}

/// One term for several, with the sign of the first.
fn fold(b: &Builder<'_>, op: BinaryOp, terms: impl Iterator<Item = Term>) -> Term {
    let step = |(total, sign): Term, (next, other): Term| {
        (b.binary(if sign == other { op } else { BinaryOp::Subtract }, total, next), sign)
    };
    terms.reduce(step).expect("a fold has a term")
}

/// One collective for a group of them.
fn merged(b: &Builder<'_>, op: BinaryOp, group: &[Term]) -> Term {
    if let [only] = group {
        return *only;
    }
    let operand = |&(id, sign): &Term| (b.computation()[id].operand(0), sign);
    let (local, sign) = fold(b, op, group.iter().map(operand));
    let collective = b.computation()[group[0].0].clone_with_operands([local]);
    (b.insert(collective), sign)
}
