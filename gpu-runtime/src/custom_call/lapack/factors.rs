//! Cholesky, LU and QR.
//!
//! `faer`'s own LU divides by a zero pivot, and its QR keeps reflections in another form than LAPACK's, which callers
//! see. So those two are blocked here, on its products and solves.

use std::ops::Range;

use faer::linalg::matmul::matmul;
use faer::linalg::solvers::LltError;
use faer::linalg::triangular_solve::solve_unit_lower_triangular_in_place;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Mat, MatMut, MatRef, Par, Side};

use super::{Number, conjugated, row};

/// How many reflections are applied together.
const PANEL: usize = 32;

pub(super) fn cholesky<T: Number>(mut a: Mat<T>, lower: bool) -> Vec<Mat<T>> {
    // The transpose of `a = u* u` is `l l*`, with `l` the plain transpose of `u`.
    let mut oriented = if lower { a.as_mut() } else { a.transpose_mut() };
    (0..oriented.nrows()).for_each(|it| oriented[(it, it)] = T::real(oriented[(it, it)].re()));
    let status = match oriented.rb().llt(Side::Lower) {
        Ok(factor) => {
            oriented.copy_from_triangular_lower(factor.L());
            0
        }
        Err(LltError::NonPositivePivot { index }) => index + 1,
    };
    vec![a, row(&[status as f64])]
}

fn subtract_product<T: Number>(from: MatMut<'_, T>, left: MatRef<'_, T>, right: MatRef<'_, T>) {
    matmul(from, Accum::Add, left, right, T::real(-1.0), Par::Seq);
}

fn product<T: Number>(left: MatRef<'_, T>, right: MatRef<'_, T>) -> Mat<T> {
    let mut product = Mat::zeros(left.nrows(), right.ncols());
    matmul(product.as_mut(), Accum::Replace, left, right, T::real(1.0), Par::Seq);
    product
}

pub(super) fn lu<T: Number>(mut a: Mat<T>) -> Vec<Mat<T>> {
    let (steps, mut pivots) = (a.nrows().min(a.ncols()), Vec::new());
    factorise_columns(&mut a, 0..steps, &mut pivots);
    let columns = a.ncols();
    eliminate(&mut a, 0..steps, columns);
    let status = (0..steps).position(|it| a[(it, it)].abs() == 0.0).map_or(0, |it| it + 1);
    vec![a, row(&pivots), row(&[status as f64])]
}

/// Halves `columns` until there is one, after Toledo (1997).
fn factorise_columns<T: Number>(a: &mut Mat<T>, columns: Range<usize>, pivots: &mut Vec<f64>) {
    let (first, middle) = (columns.start, columns.start + columns.len() / 2);
    if columns.len() > 1 {
        factorise_columns(a, first..middle, pivots);
        eliminate(a, first..middle, columns.end);
        factorise_columns(a, middle..columns.end, pivots);
    } else if !columns.is_empty() {
        let size = |i: usize| a[(i, first)].l1_norm();
        let pivot = (first..a.nrows()).fold(first, |best, i| if size(i) > size(best) { i } else { best });
        pivots.push(pivot as f64 + 1.0);
        faer::perm::swap_rows_idx(a.as_mut(), first, pivot);
        let head = a[(first, first)];
        if head.abs() != 0.0 {
            (first + 1..a.nrows()).for_each(|i| a[(i, first)] = a[(i, first)].over(head));
        }
    }
}

/// Applies the factorised columns `done` to those that follow them, up to `end`.
fn eliminate<T: Number>(a: &mut Mat<T>, done: Range<usize>, end: usize) {
    let (lower, mut right, below, rest) =
        a.as_mut().get_mut(done.start.., done.start..end).split_at_mut(done.len(), done.len());
    solve_unit_lower_triangular_in_place(lower.rb(), right.rb_mut(), Par::Seq);
    subtract_product(rest, below.rb(), right.rb());
}

pub(super) fn qr<T: Number>(mut a: Mat<T>) -> Vec<Mat<T>> {
    let steps = a.nrows().min(a.ncols());
    let mut taus = Mat::zeros(1, steps);
    for first in (0..steps).step_by(PANEL) {
        let end = steps.min(first + PANEL);
        for step in first..end {
            taus[(0, step)] = reflect_column(a.as_mut().get_mut(step.., step..step + 1));
            let (column, rest) = a.as_mut().get_mut(step.., step..end).split_at_col_mut(1);
            reflect(rest, column.rb(), taus.as_ref().get(.., step..step + 1), true);
        }
        let (panel, rest) = a.as_mut().get_mut(first.., first..).split_at_col_mut(end - first);
        reflect(rest, panel.rb(), taus.as_ref().get(.., first..end), true);
    }
    vec![a, taus]
}

pub(super) fn householder_product<T: Number>(packed: MatRef<'_, T>, taus: MatRef<'_, T>) -> Mat<T> {
    let mut q = Mat::identity(packed.nrows(), packed.ncols());
    for first in (0..taus.ncols()).step_by(PANEL).rev() {
        let panel = first..taus.ncols().min(first + PANEL);
        reflect(q.as_mut().get_mut(first.., first..), packed.get(first.., panel.clone()), taus.get(.., panel), false);
    }
    q
}

/// Leaves the column's signed length above the vector of the reflection that makes it so, and yields its factor.
fn reflect_column<T: Number>(mut column: MatMut<'_, T>) -> T {
    let (head, tail) = (column[(0, 0)], column.rb().get(1.., ..).norm_l2());
    if tail == 0.0 && head.im() == 0.0 {
        return T::real(0.0);
    }
    let beta = T::real(-head.abs().hypot(tail).copysign(head.re()));
    (1..column.nrows()).for_each(|i| column[(i, 0)] = column[(i, 0)].over(head - beta));
    column[(0, 0)] = beta;
    (beta - head).over(beta)
}

/// Applies to `a` the product of the reflections in `packed`, or its adjoint, in the form `1 - V T V*` of Schreiber
/// and Van Loan (1989).
fn reflect<T: Number>(a: MatMut<'_, T>, packed: MatRef<'_, T>, taus: MatRef<'_, T>, is_adjoint: bool) {
    let count = packed.ncols();
    let v = Mat::from_fn(packed.nrows(), count, |i, j| if i > j { packed[(i, j)] } else { T::real(f64::from(i == j)) });
    let adjoint = conjugated(v.transpose());
    let (overlaps, mut t) = (product(adjoint.as_ref(), v.as_ref()), Mat::<T>::zeros(count, count));
    for j in 0..count {
        for i in 0..j {
            t[(i, j)] = -taus[(0, j)] * (i..j).fold(T::real(0.0), |sum, k| sum + t[(i, k)] * overlaps[(k, j)]);
        }
        t[(j, j)] = taus[(0, j)];
    }
    let t = if is_adjoint { conjugated(t.transpose()) } else { t };
    let weights = product(t.as_ref(), product(adjoint.as_ref(), a.rb()).as_ref());
    subtract_product(a, v.as_ref(), weights.as_ref());
}
