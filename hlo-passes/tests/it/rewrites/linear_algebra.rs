//! Factorisations: the expansions against the evaluator, and the evaluator against what a factorisation must satisfy.

use hlo_analysis::Target;
use num_complex::Complex64;

use super::{arguments, assert_same_results, check_expansion, count, parse, rewritten, run};

/// Element types, their real parts, LAPACK's prefixes, and the error to allow.
const TYPES: [(&str, &str, char, f64); 2] = [("f32", "f32", 's', 2e-4), ("c128", "f64", 'z', 1e-11)];

/// `a` has a heavy real diagonal, so that either triangle is that of a positive definite matrix.
fn with_heavy_diagonal(ty: &str, size: usize, rest: &str) -> String {
    let shape = format!("[2,{size},{size}]");
    format!(
        "HloModule m\nENTRY main {{
        p = {ty}{shape} parameter(0)  i = s32{shape} iota(), iota_dimension=1  j = s32{shape} iota(), iota_dimension=2
        d = pred{shape} compare(i, j), direction=EQ  w = s32[] constant({})  heavy = s32{shape} broadcast(w), dimensions={{}}
        h = {ty}{shape} convert(heavy)  a = {ty}{shape} select(d, h, p)
        {rest}\n}}",
        3 * size
    )
}

#[test]
fn cholesky() {
    for (ty, _, _, error) in TYPES {
        for (size, lower) in [(1, true), (5, false), (37, true), (37, false)] {
            let shape = format!("{ty}[2,{size},{size}]");
            let rest = format!(
                "good = {shape} cholesky(a), lower={lower}  bad = {shape} cholesky(p), lower={lower}  ROOT r = tuple(good, bad)"
            );
            let text = with_heavy_diagonal(ty, size, &rest);
            check_expansion(&text, error);
            let native = rewritten(&parse(&text), "expand", Target::host());
            assert_eq!((count(&native, "custom-call"), count(&native, "while")), (2, 0));
            assert_same_results(&parse(&text), &native, error, 1);
        }
    }
}

#[test]
fn every_form_of_triangular_solve() {
    for (ty, _, _, error) in TYPES {
        for (form, transpose) in (0..8).flat_map(|form| ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"].map(|it| (form, it))) {
            let [left_side, lower, unit_diagonal] = [1, 2, 4].map(|bit| form & bit != 0);
            let size = if unit_diagonal || transpose == "TRANSPOSE" { 4 } else { 35 };
            let shape = if left_side { format!("{ty}[2,{size},2]") } else { format!("{ty}[2,2,{size}]") };
            let rest = format!(
                "b = {shape} parameter(1)  ROOT x = {shape} triangular-solve(a, b), left_side={left_side}, lower={lower},
                unit_diagonal={unit_diagonal}, transpose_a={transpose}"
            );
            let text = with_heavy_diagonal(ty, size, &rest);
            check_expansion(&text, error);
            assert_same_results(&parse(&text), &rewritten(&parse(&text), "expand", Target::host()), error, 1);
        }
    }
}

fn call(operand: &str, results: &str, target: &str, options: &str) -> String {
    format!(
        "HloModule m\nENTRY main {{ a = {operand} parameter(0)
        ROOT r = ({results}) custom-call(a), custom_call_target=\"{target}\", backend_config=\"{options}\" }}"
    )
}

/// The argument and the results of the module, each as a function of row and column within the first of the batch.
fn matrices(text: &str) -> Vec<impl Fn(usize, usize) -> Complex64 + use<>> {
    let module = parse(text);
    let arguments = arguments(&module, 7);
    let results = run(&module, &arguments);
    let reader = |it: hlo_ir::Literal| move |i, j| it.get(i * it.array_shape().dims().last().unwrap() + j).to_complex();
    arguments.into_iter().chain(results.leaves().into_iter().cloned()).map(reader).collect()
}

#[track_caller]
fn assert_matrix(rows: usize, columns: usize, error: f64, difference: impl Fn(usize, usize) -> Complex64) {
    for (i, j) in (0..rows).flat_map(|i| (0..columns).map(move |j| (i, j))) {
        assert!(difference(i, j).norm() < error, "off by {} at {i}, {j}", difference(i, j));
    }
}

#[test]
fn lu_and_qr() {
    for (ty, _, prefix, error) in TYPES {
        for (m, n) in [(6, 6), (7, 3), (3, 7), (1, 1)] {
            let (a, k) = (format!("{ty}[2,{m},{n}]"), m.min(n));
            let lu = call(&a, &format!("{a}, s32[2,{k}], s32[2]"), &format!("lapack_{prefix}getrf_ffi"), "");
            check_expansion(&lu, error);
            let values = matrices(&lu);
            let mut order: Vec<_> = (0..m).collect();
            (0..k).for_each(|it| order.swap(it, values[2](0, it).re as usize - 1));
            let lower = |i: usize, j: usize| if i == j { Complex64::ONE } else { values[1](i, j) };
            let product =
                |i: usize, j: usize| (0..=i.min(j)).map(|it| lower(i, it) * values[1](it, j)).sum::<Complex64>();
            assert_matrix(m, n, error, |i, j| product(i, j) - values[0](order[i], j));

            let qr = format!(
                "HloModule m\nENTRY main {{ a = {a} parameter(0)
                f = ({a}, {ty}[2,{k}]) custom-call(a), custom_call_target=\"Qr\"
                r = {a} get-tuple-element(f), index=0  taus = {ty}[2,{k}] get-tuple-element(f), index=1
                v = {ty}[2,{m},{k}] slice(r), slice={{[0:2], [0:{m}], [0:{k}]}}
                q = {ty}[2,{m},{k}] custom-call(v, taus), custom_call_target=\"ProductOfElementaryHouseholderReflectors\"
                ROOT t = tuple(q, r) }}"
            );
            check_expansion(&qr, error);
            let values = matrices(&qr);
            let product =
                |i, j: usize| (0..k.min(j + 1)).map(|it| values[1](i, it) * values[2](it, j)).sum::<Complex64>();
            assert_matrix(m, n, error, |i, j| product(i, j) - values[0](i, j));
        }
    }
}

#[test]
fn eigenvalues_and_singular_values() {
    for (ty, real, prefix, error) in TYPES {
        for n in [1, 2, 5] {
            let (a, name) = (format!("{ty}[2,{n},{n}]"), if ty == real { "syevd" } else { "heevd" });
            let eigh = call(
                &a,
                &format!("{a}, {real}[2,{n}], s32[2]"),
                &format!("lapack_{prefix}{name}_ffi"),
                "{uplo = 76 : ui8}",
            );
            check_expansion(&eigh, error);
            check_expansion(&call(&a, &format!("{a}, {real}[2,{n}]"), "Eigh", "0,1,100,1e-6"), error);
            let values = matrices(&eigh);
            let product = |i, j| {
                (0..n).map(|it| values[1](i, it) * values[2](0, it) * values[1](j, it).conj()).sum::<Complex64>()
            };
            let wanted = |i: usize, j: usize| if i == j { values[0](i, i).re.into() } else { values[0](i, j) };
            assert_matrix(n, n, error, |i, j| if i < j { Complex64::ZERO } else { product(i, j) - wanted(i, j) });
            assert!((0..n).map(|it| values[2](0, it).re).is_sorted());
        }
        for (m, n, left, right) in [(5, 3, 3, 3), (3, 4, 3, 4), (4, 4, 4, 4)] {
            let (a, k) = (format!("{ty}[2,{m},{n}]"), m.min(n));
            let results = format!("{a}, {real}[2,{k}], {ty}[2,{m},{left}], {ty}[2,{right},{n}], s32[2]");
            let svd = call(&a, &results, &format!("lapack_{prefix}gesdd_ffi"), "");
            check_expansion(&svd, error);
            let values = matrices(&svd);
            let product =
                |i, j| (0..k).map(|it| values[3](i, it) * values[2](0, it) * values[4](it, j)).sum::<Complex64>();
            assert_matrix(m, n, error, |i, j| product(i, j) - values[0](i, j));
            let overlap = |i, j| (0..n).map(|it| values[4](i, it) * values[4](j, it).conj()).sum::<Complex64>();
            assert_matrix(right, right, error, |i, j| overlap(i, j) - f64::from(i == j));
        }
    }
}
