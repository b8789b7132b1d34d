//! Dots, reductions and sorts.

use hlo_ir::{BinaryOp, Dims, Dot, InstructionId, Op};

use super::super::reducers::plain_reducer;
use super::{Site, pick};

fn as_dot(site: &Site, id: InstructionId) -> Option<([InstructionId; 2], Box<Dot>)> {
    site.view(
        id,
        |it| if let Op::Dot(dot) = it.op() { Some(([it.operand(0), it.operand(1)], dot.clone())) } else { None },
    )
}

/// A dot names its dimensions, so it can read through a transpose that keeps the free ones in order.
pub(super) fn dot_of_transposes(site: &Site) -> Option<InstructionId> {
    let (mut operands, mut dot) = as_dot(site, site.id)?;
    let numbers = &mut dot.dimensions;
    let sides = [
        (&mut numbers.lhs_batch, &mut numbers.lhs_contracting),
        (&mut numbers.rhs_batch, &mut numbers.rhs_contracting),
    ];
    for (operand, (batch, contracting)) in operands.iter_mut().zip(sides) {
        let Some((source, permutation)) = site.as_transpose(*operand) else { continue };
        let free = (0..permutation.len()).filter(|it| !batch.contains(it) && !contracting.contains(it));
        if free.map(|it| permutation[it]).is_sorted() {
            (*operand, *batch, *contracting) = (source, pick(&permutation, batch), pick(&permutation, contracting));
        }
    }
    (operands != *site.operands).then(|| site.redone_as(Op::Dot(dot), &operands, &site.result_dims))
}

/// The transpose that exchanges the two sides' free dimensions is the dot with its operands exchanged.
pub(super) fn transpose_of_dot(site: &Site) -> Option<InstructionId> {
    let (product, permutation) = site.as_transpose(site.id)?;
    let ([lhs, rhs], mut dot) = as_dot(site, product).filter(|_| site.is_used_once(product))?;
    let numbers = &mut dot.dimensions;
    let (batch, rank) = (numbers.lhs_batch.len(), permutation.len());
    let split = batch + numbers.lhs_free(site.rank(lhs)).len();
    if !permutation.iter().copied().eq((0..batch).chain(split..rank).chain(batch..split)) {
        return None;
    }
    std::mem::swap(&mut numbers.lhs_batch, &mut numbers.rhs_batch);
    std::mem::swap(&mut numbers.lhs_contracting, &mut numbers.rhs_contracting);
    dot.precision.operands.reverse();
    let mut swapped = site.computation()[product].clone_with_operands([rhs, lhs]);
    swapped.set_op(Op::Dot(dot));
    swapped.set_shape(hlo_ir::Shape::array(site.result_type, &site.result_dims));
    Some(site.insert(swapped))
}

/// The input, dimensions and op of a reduction of one array that starts from the op's identity.
fn as_plain_reduction(site: &Site, id: InstructionId) -> Option<(InstructionId, Dims, BinaryOp)> {
    site.view(id, |it| {
        let (Op::Reduce { dimensions }, &[input, first]) = (it.op(), it.operands()) else { return None };
        let op = plain_reducer(&site.module()[it.called()[0]])?;
        let is_uniformly_typed = site.element_type(input) == it.element_type();
        (is_uniformly_typed && site.as_number(first)? == op.identity(it.element_type())?)
            .then(|| (input, dimensions.clone(), op))
    })
}

/// A reduction that has one element to fold for each result is a reshape.
pub(super) fn reduce_of_units(site: &Site) -> Option<InstructionId> {
    let input = Some(site.operands[0]).filter(|&it| site.element_count(it) == site.element_count(site.id))?;
    as_plain_reduction(site, site.id).map(|_| site.reshape(input, &site.result_dims))
}

pub(super) fn merge_reductions(site: &Site) -> Option<InstructionId> {
    let (source, mut dimensions, inner_op) = as_plain_reduction(site, site.operands[0])?;
    let (inner, outer, _) = as_plain_reduction(site, site.id).filter(|it| it.2 == inner_op)?;
    let kept: Dims = (0..site.rank(source)).filter(|it| !dimensions.contains(it)).collect();
    dimensions.extend(pick(&kept, &outer));
    dimensions.sort_unstable();
    site.is_used_once(inner)
        .then(|| site.redone_as(Op::Reduce { dimensions }, &[source, site.operands[1]], &site.result_dims))
}

/// A reduction reads through a transpose. What is left of that applies to the smaller result.
pub(super) fn reduce_of_transpose(site: &Site) -> Option<InstructionId> {
    let (source, permutation) = site.as_transpose(site.operands[0])?;
    let (_, outer, _) = as_plain_reduction(site, site.id)?;
    let mut dimensions = pick(&permutation, &outer);
    dimensions.sort_unstable();
    let kept: Dims = (0..permutation.len()).filter(|it| !dimensions.contains(it)).collect();
    let order: Dims = permutation.iter().filter_map(|it| kept.iter().position(|kept| kept == it)).collect();
    let dims = pick(&site.dims(source), &kept);
    Some(site.transpose(site.redone_as(Op::Reduce { dimensions }, &[source, site.operands[1]], &dims), &order))
}

/// One element is in order.
pub(super) fn sort_of_one(site: &Site) -> Option<InstructionId> {
    let Op::Sort { dimension, .. } = site.op() else { return None };
    (site.result_dims[dimension] == 1).then(|| site.operands[0])
}
