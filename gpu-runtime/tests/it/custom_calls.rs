//! Users' kernels, LAPACK's routines, hidden random state and dynamic shapes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gpu_runtime::{DeviceKind, Executable, LoadOptions};
use hlo_analysis::{Tolerance, compare, evaluate};
use hlo_ir::{ArrayShape, Literal, Module, Scalar, parse_module};
use num_complex::Complex64;

use super::{compiled, load};

fn floats(values: &[f32]) -> Literal {
    Literal::from_slice([values.len()], values).unwrap()
}

#[test]
fn a_kernel_sees_its_config_and_updates_in_place() {
    let module = parse_module(
        r#"HloModule m, replica_count=2
        ENTRY main {
            x = f32[2] parameter(0)  y = f32[2] parameter(1)
            sum = f32[2] custom-call(x, y), custom_call_target="accumulate", output_to_operand_aliasing={{}: (0, {})},
                backend_config="abc"
            note = () custom-call(), custom_call_target="count", custom_call_has_side_effect=true
            ROOT r = tuple(sum, x)
        }"#,
    )
    .unwrap();
    let (mut options, calls) = (LoadOptions::default(), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    options.custom_calls.register(DeviceKind::Host, "accumulate", |call| {
        assert!(call.separate_operand::<f32>(0).is_err());
        let (y, extra) = (call.separate_operand::<f32>(1)?, (call.config().len() * call.device()) as f32);
        call.result::<f32>(0)?.iter_mut().zip(y).for_each(|(x, y)| *x += y + extra);
        Ok(())
    });
    options.custom_calls.register(DeviceKind::Host, "count", move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
        Ok(())
    });
    let arguments = vec![floats(&[1.0, 2.0]), floats(&[10.0, 20.0])];
    let results = load(&module, &options).run(&[arguments.clone(), arguments]).unwrap();
    assert_eq!(results, [[11.0, 22.0], [14.0, 25.0]].map(|sum| Literal::tuple([floats(&sum), floats(&[1.0, 2.0])])));
    assert_eq!(calls.load(Ordering::Relaxed), 2);
}

#[test]
fn a_missing_or_failing_kernel_is_an_error_that_names_it() {
    let module = parse_module(r#"ENTRY main { ROOT y = f32[2] custom-call(), custom_call_target="mine" }"#).unwrap();
    let mut options = LoadOptions::default();
    let module = compiled(&module, &options);
    let error = |options: &LoadOptions| {
        Executable::load(&module, options).and_then(|it| it.run(&[vec![]])).unwrap_err().to_string()
    };
    assert!(error(&options).contains("the custom call `mine` without a registered kernel"));
    options.custom_calls.register(DeviceKind::Host, "mine", |call| call.result::<i32>(0).map(drop));
    assert_eq!(error(&options), "custom-call `y` failed: the kernel takes result 0 for s32, but it is f32[2]");
    options.custom_calls.register(DeviceKind::Host, "mine", |_| panic!("on purpose"));
    assert_eq!(error(&options), "custom-call `y` failed: its kernel panicked");
}

/// Values without a pattern, and `diagonal` more where the last two indices are equal.
fn matrices(shape: &ArrayShape, diagonal: f64) -> Literal {
    let (rows, columns) = (shape.dims()[1], shape.dims()[shape.rank() - 1]);
    Literal::from_fn(shape.clone(), |at| {
        let noise = |salt: usize| (((at * at + salt) * 7919) % 1009) as f64 / 504.0 - 1.0;
        let extra = if at / columns % rows == at % columns { diagonal } else { 0.0 };
        Scalar::Complex(Complex64::new(noise(1) + extra, noise(at)))
    })
}

#[track_caller]
fn assert_as_evaluated(module: &Module, arguments: Vec<Literal>, error: f64) {
    let arguments = [arguments];
    let got = load(module, &LoadOptions::default()).run(&arguments).unwrap();
    let mismatch =
        compare(&got[0], &evaluate(module, &arguments).unwrap()[0], Tolerance::new(0.0, 0.0, error)).mismatch;
    assert!(mismatch.is_none(), "{}\n{}", mismatch.unwrap(), module.to_text());
}

fn check_routine(body: &str, diagonal: f64, error: f64) {
    let module = parse_module(&format!("ENTRY main {{ {body} }}")).unwrap();
    let arguments = module.entry().parameters().iter().map(|&it| matrices(module.entry()[it].array_shape(), diagonal));
    // The expansions work in the element type, and singular vectors magnify its rounding.
    assert_as_evaluated(&module, arguments.collect(), if cfg!(feature = "faer") { error } else { 50.0 * error });
}

#[test]
fn lapack_agrees_with_the_evaluator() {
    for (ty, real, p, error) in
        [("f32", "f32", 's', 1e-5), ("f64", "f64", 'd', 1e-10), ("c64", "f32", 'c', 1e-5), ("c128", "f64", 'z', 1e-10)]
    {
        let call = |a: &str, results: &str, name: &str, options: &str| {
            format!(
                r#"a = {a} parameter(0)  ROOT r = ({a}, {results}) custom-call(a), custom_call_target="lapack_{p}{name}_ffi",
                    output_to_operand_aliasing={{{{0}}: (0, {{}})}}, backend_config="{options}""#
            )
        };
        for (m, n) in [(1, 1), (37, 35), (3, 7), (0, 2)] {
            let (a, k) = (format!("{ty}[2,{m},{n}]"), m.min(n));
            check_routine(&call(&a, &format!("s32[2,{k}], s32[2]"), "getrf", ""), 0.0, error);
            check_routine(&call(&a, &format!("{ty}[2,{k}]"), "geqrf", ""), 0.0, error);
            let thin = format!("{real}[2,{k}], {ty}[2,{m},{k}], {ty}[2,{k},{n}], s32[2]");
            check_routine(&call(&a, &thin, "gesdd", ""), 0.0, error);
        }
        let product = format!(
            r#"a = {ty}[2,40,36] parameter(0)  f = ({ty}[2,40,36], {ty}[2,36]) custom-call(a), custom_call_target="Qr"
            v = {ty}[2,40,36] get-tuple-element(f), index=0  taus = {ty}[2,36] get-tuple-element(f), index=1
            ROOT q = {ty}[2,40,36] custom-call(v, taus), custom_call_target="ProductOfElementaryHouseholderReflectors""#
        );
        check_routine(&product, 0.0, error);
        for (lower, uplo) in [(true, "{uplo = 76 : ui8}"), (false, "{uplo = 85 : ui8}")] {
            let a = format!("{ty}[2,6,6]");
            check_routine(&call(&a, &format!("{real}[2,6], s32[2]"), "heevd", uplo), 0.0, error);
            check_routine(&call(&a, "s32[2]", "potrf", uplo), 9.0, error);
            check_routine(&format!("a = {a} parameter(0)  ROOT r = {a} cholesky(a), lower={lower}"), -2.0, error);
            for (left, unit, kind) in [
                (true, false, "NO_TRANSPOSE"),
                (true, true, "ADJOINT"),
                (false, false, "ADJOINT"),
                (false, true, "NO_TRANSPOSE"),
            ] {
                let solve = format!(
                    "a = {a} parameter(0)  b = {a} parameter(1)
                    ROOT x = {a} triangular-solve(a, b), left_side={left}, lower={lower}, unit_diagonal={unit}, transpose_a={kind}"
                );
                check_routine(&solve, 4.0, error);
            }
        }
    }
}

#[test]
fn a_singular_matrix_has_finite_factors_and_a_status() {
    let text = r#"ENTRY main { a = f32[3,3] constant({{0, 1, 2}, {0, 2, 4}, {0, 4, 9}})
        ROOT r = (f32[3,3], s32[3], s32[]) custom-call(a), custom_call_target="lapack_sgetrf_ffi" }"#;
    let result = load(&parse_module(text).unwrap(), &LoadOptions::default()).run(&[vec![]]).unwrap().remove(0);
    let [factors, pivots, status] = result.as_tuple().unwrap() else { panic!("there are three results") };
    assert_eq!(factors.as_slice::<f32>().unwrap(), [0.0, 1.0, 2.0, 0.0, 4.0, 9.0, 0.0, 0.5, -0.5]);
    assert_eq!((pivots.as_slice::<i32>().unwrap(), status.as_slice::<i32>().unwrap()), (&[1, 3, 3][..], &[1][..]));
}

#[test]
fn rng_goes_on_from_run_to_run() {
    let text = "ENTRY main { a = s32[] constant(0)  b = s32[] constant(1000000)  ROOT x = s32[8] rng(a, b), distribution=rng_uniform }";
    let module = parse_module(text).unwrap();
    let executable = load(&module, &LoadOptions::default());
    let first = executable.run(&[vec![]]).unwrap();
    assert_eq!(first, evaluate(&module, &[vec![]]).unwrap());
    assert_ne!(executable.run(&[vec![]]).unwrap(), first);
}

#[test]
fn dynamic_sizes_come_in_and_go_out() {
    let module = parse_module(
        "ENTRY main {
            n = s32[] parameter(0)  pair = (f32[2], f32[<=4]) parameter(1)  x = f32[<=4] get-tuple-element(pair), index=1
            both = f32[<=8] concatenate(x, x), dimensions={0}  cut = f32[<=4] set-dimension-size(x, n), dimensions={0}
            ROOT r = (s32[], f32[<=8], f32[<=4], f32[<=8]) tuple(n, both, cut, both)
        }",
    )
    .unwrap();
    for size in [0, 3, 4] {
        let x = floats(&[1.0, 2.0, 3.0, 4.0]).with_dynamic_sizes(&[size]).unwrap();
        let arguments = [vec![Literal::from_slice([], &[2]).unwrap(), Literal::tuple([floats(&[0.0; 2]), x])]];
        assert_eq!(
            load(&module, &LoadOptions::default()).run(&arguments).unwrap(),
            evaluate(&module, &arguments).unwrap()
        );
    }
}

#[test]
fn a_kernel_works_on_a_pinned_buffer() {
    let text = r#"ENTRY main {
        x = f32[2] parameter(0)
        pinned = b(f32[2]) custom-call(x), custom_call_target="Pin", output_to_operand_aliasing={{}: (0, {})}
        flipped = b(f32[2]) custom-call(pinned), custom_call_target="flip", output_to_operand_aliasing={{}: (0, {})}
        ROOT y = f32[2] custom-call(flipped), custom_call_target="Unpin", output_to_operand_aliasing={{}: (0, {})}
    }"#;
    let mut options = LoadOptions::default();
    options.custom_calls.register(DeviceKind::Host, "flip", |call| call.result::<f32>(0).map(<[f32]>::reverse));
    let results = load(&parse_module(text).unwrap(), &options).run(&[vec![floats(&[1.0, 2.0])]]).unwrap();
    assert_eq!(results[0].as_slice::<f32>().unwrap(), [2.0, 1.0]);
}
