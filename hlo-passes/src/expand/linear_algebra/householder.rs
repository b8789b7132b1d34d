//! QR by Householder reflections, with LAPACK's signs: each is `1 - tau v v*`, where `v` begins with 1.

use hlo_ir::{Builder, InstructionId, UnaryOp};

use super::matrices::{COLUMNS, Matrices, ROWS};

/// R with the reflections' vectors below it, and their factors `tau`.
pub(super) fn factorise(b: &Builder<'_>, a: InstructionId) -> [InstructionId; 2] {
    let dims = b.dims(a);
    let steps = dims[ROWS].min(dims[COLUMNS]);
    let state = b.for_loop(steps, &[a, b.full(b.element_type(a), &[dims[0], steps], 0)], |b, step, state| {
        let (a, column) = (state[0], b.at(state[0], COLUMNS, step));
        let (place, head) = (b.index(&b.dims(column), 1), b.at(column, 1, step));
        let is_below = b.gt(place, step);
        let tail = b.norm(b.select(is_below, column, 0), 1);
        let is_done = b.and(b.eq(tail, 0), b.eq(b.unary(UnaryOp::Imag, head), 0));
        let length = b.norm(b.select(b.ge(place, step), column, 0), 1);
        // The reciprocal tells -0 from +0.
        let is_negative = b.or(b.lt(b.real(head), 0), b.lt(b.div(1, b.real(head)), 0));
        let beta =
            b.select(is_done, head, b.typed_like(b.select(is_negative, length, b.unary(UnaryOp::Negate, length)), a));
        let tau = b.select(is_done, 0, b.div(b.sub(beta, head), beta));
        let scaled = b.div(column, b.each(b.select(is_done, 1, b.sub(head, beta)), column));
        let column = b.select(is_below, scaled, b.select(b.eq(place, step), b.each(beta, column), column));
        let a = b.select(b.gt(b.index(&dims, COLUMNS), step), reflected(b, a, column, step, b.conjugate(tau)), a);
        vec![b.with(a, COLUMNS, step, column), b.with(state[1], 1, step, tau)]
    });
    [state[0], state[1]]
}

/// The first `columns` columns of the product of the reflections.
pub(super) fn product(b: &Builder<'_>, packed: InstructionId, taus: InstructionId, columns: usize) -> InstructionId {
    let (dims, steps) = (b.dims(packed), b.dims(taus)[1]);
    let identity = b.typed_like(b.on_diagonal(&[dims[0], dims[ROWS], columns]), packed);
    b.for_loop(steps, &[identity, packed, taus], |b, step, state| {
        let step = b.sub(steps - 1, step);
        vec![reflected(b, state[0], b.at(state[1], COLUMNS, step), step, b.at(state[2], 1, step)), state[1], state[2]]
    })[0]
}

/// `a` after the reflection whose vector lies below index `step` of `column`.
fn reflected(
    b: &Builder<'_>,
    a: InstructionId,
    column: InstructionId,
    step: InstructionId,
    tau: InstructionId,
) -> InstructionId {
    let place = b.index(&b.dims(column), 1);
    let v = b.select(b.gt(place, step), column, b.typed_like(b.eq(place, step), column));
    b.sub(a, b.outer(b.mul(v, b.each(tau, v)), b.contracted(b.conjugate(v), 1, a, ROWS), a))
}
