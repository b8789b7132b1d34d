//! LU with partial pivoting, a column at a time.

use hlo_ir::{BinaryOp, Builder, ElementType, InstructionId, UnaryOp};

use super::matrices::{COLUMNS, Matrices, ROWS};

/// The packed factors, the row that each was exchanged with counting from 1, and the status.
pub(super) fn factorise(b: &Builder<'_>, a: InstructionId) -> [InstructionId; 3] {
    let dims = b.dims(a);
    let steps = dims[ROWS].min(dims[COLUMNS]);
    let state = b.for_loop(steps, &[a, b.full(ElementType::S32, &[dims[0], steps], 0)], |b, step, state| {
        let (a, column) = (state[0], b.at(state[0], COLUMNS, step));
        let place = b.index(&b.dims(column), 1);
        // LAPACK measures a complex number by the sum of its parts' magnitudes.
        let size = b.add(b.magnitude(b.unary(UnaryOp::Real, column)), b.magnitude(b.unary(UnaryOp::Imag, column)));
        let size = b.select(b.and(b.ge(place, step), b.eq(size, size)), size, -1);
        let is_greatest = b.eq(size, b.each(b.reduce(size, BinaryOp::Maximum, &[1]), size));
        let pivot = b.max(b.first_where(is_greatest), step);

        let order =
            b.select(b.eq(place, step), b.each(pivot, place), b.select(b.eq(place, b.each(pivot, place)), step, place));
        let a = b.rows_in_order(a, order);
        let (row, column) = (b.at(a, ROWS, step), b.at(a, COLUMNS, step));
        let head = b.each(b.at(row, 1, step), column);
        let column = b.select(b.and(b.gt(place, step), b.ne(head, 0)), b.div(column, head), column);
        let is_left = b.and(b.gt(b.index(&dims, ROWS), step), b.gt(b.index(&dims, COLUMNS), step));
        let a = b.select(is_left, b.sub(a, b.outer(column, row, a)), a);
        vec![b.with(a, COLUMNS, step, column), b.with(state[1], 1, step, b.add(pivot, 1))]
    });
    [state[0], state[1], b.first_failure(b.eq(b.diagonal(b.block(state[0], 0..steps, 0..steps)), 0))]
}
