//! Identities of comparisons and selections.

use hlo_ir::{Direction, ElementType, InstructionId, Op, UnaryOp};

use super::Site;

/// `0 < x` is `x > 0`.
pub(super) fn compare_to_the_right(site: &Site) -> Option<InstructionId> {
    let (Op::Compare { direction, comparison_type }, &[a, b]) = (site.op(), &site.operands[..]) else { return None };
    let swapped = Op::Compare { direction: direction.swapped(), comparison_type };
    (site.as_number(a).is_some() && site.as_number(b).is_none())
        .then(|| site.redone_as(swapped, &[b, a], &site.result_dims))
}

/// Comparisons of integers whose outcome follows from the ranges of their operands, and of a `pred` with a constant.
pub(super) fn decide_comparison(site: &Site) -> Option<InstructionId> {
    use Direction::*;
    let (Op::Compare { direction, .. }, &[a, b]) = (site.op(), &site.operands[..]) else { return None };
    if site.element_type(a) == ElementType::Pred
        && let (Eq | Ne, Some(truth)) = (direction, site.as_number(b))
    {
        return Some(if truth.is_zero() == (direction == Ne) { a } else { site.unary(UnaryOp::Not, a) });
    }
    let ((a_least, a_greatest), (b_least, b_greatest)) = (range(site, a)?, range(site, b)?);
    let (below, at_most) = (a_greatest < b_least, a_greatest <= b_least || a == b);
    let (above, at_least) = (a_least > b_greatest, a_least >= b_greatest || a == b);
    let (always, never) = match direction {
        Eq => (at_most && at_least, below || above),
        Ne => (below || above, at_most && at_least),
        Lt => (below, at_least),
        Le => (at_most, above),
        Gt => (above, at_most),
        Ge => (at_least, below),
    };
    (always || never).then(|| site.filled(always))
}

/// The least and the greatest value that an array of integers can hold.
fn range(site: &Site, id: InstructionId) -> Option<(i128, i128)> {
    let (least, greatest) = site.element_type(id).integer_range()?;
    if let Some(number) = site.as_number(id).and_then(|it| it.as_integer()) {
        return Some((number, number));
    }
    let last = site.as_iota(id).map(|dimension| site.dims(id)[dimension] as i128 - 1);
    Some(last.filter(|&last| last <= greatest).map_or((least, greatest), |last| (0, last)))
}

/// A selection with a known condition or equal choices, or that spells out its condition.
pub(super) fn decide_select(site: &Site) -> Option<InstructionId> {
    let &[condition, on_true, on_false] = &site.operands[..] else { return None };
    if let Some(truth) = site.as_number(condition) {
        return Some(if truth.is_zero() { on_false } else { on_true });
    }
    if on_true == on_false {
        return Some(on_true);
    }
    if site.result_type != ElementType::Pred || !site.has_result_dims(condition) {
        return None;
    }
    match (site.as_number(on_true)?.is_zero(), site.as_number(on_false)?.is_zero()) {
        (false, true) => Some(condition),
        (true, false) => Some(site.unary(UnaryOp::Not, condition)),
        _ => None,
    }
}

/// `select(!p, a, b)` is `select(p, b, a)`.
pub(super) fn select_of_negation(site: &Site) -> Option<InstructionId> {
    let condition = site.as_unary(site.operands[0], UnaryOp::Not)?;
    Some(site.redone(&[condition, site.operands[2], site.operands[1]], &site.result_dims))
}
