//! Each expansion against the evaluator's own idea of the op.

use hlo_analysis::{Target, evaluate};
use hlo_passes::{CompileOptions, Pipeline};

use super::{arguments, check_expansion, count, parse, rewritten};

const ADD: &str = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }";
const GE: &str = "ge { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=GE }";
/// A sum that goes through an array, so that no kernel can take it.
const ODD_ADD: &str = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
    odd_add { a = f32[] parameter(0)  b = f32[] parameter(1)  v = f32[2] broadcast(b), dimensions={}
        ROOT c = f32[] reduce(v, a), dimensions={0}, to_apply=add }";

fn module(callees: &str, entry: &str) -> String {
    format!("HloModule m\n{callees}\nENTRY main {{\n{entry}\n}}")
}

#[test]
fn batch_norms() {
    for (ty, error) in [("f32", 1e-5), ("bf16", 1e-2)] {
        let entry = format!(
            "x = {ty}[4,3,5] parameter(0)  g = {ty}[4,3,5] parameter(1)  s = {ty}[3] parameter(2)  o = {ty}[3] parameter(3)
            v = {ty}[3] abs(o)
            i = {ty}[4,3,5] batch-norm-inference(x, s, o, s, v), epsilon=0.01, feature_index=1
            t = ({ty}[4,3,5], {ty}[3], {ty}[3]) batch-norm-training(x, s, o), epsilon=0.01, feature_index=1
            d = ({ty}[4,3,5], {ty}[3], {ty}[3]) batch-norm-grad(x, s, o, v, g), epsilon=0.01, feature_index=1
            ROOT r = tuple(i, t, d)"
        );
        check_expansion(&module("", &entry), error);
    }
}

#[test]
fn random_bits_are_the_evaluators() {
    for (algorithm, words) in
        [("rng_three_fry", 2), ("rng_three_fry", 3), ("rng_philox", 2), ("rng_philox", 3), ("rng_default", 3)]
    {
        for shape in ["u32[]", "u32[3,5]", "u32[3,4,5]", "u64[7]", "u8[5,3]", "u16[9]", "s32[6]", "u32[0,3]"] {
            let entry = format!(
                "s = u64[{words}] parameter(0)  ROOT r = (u64[{words}], {shape}) rng-bit-generator(s), algorithm={algorithm}"
            );
            check_expansion(&module("", &entry), 0.0);
        }
    }
}

#[test]
fn the_philox_counter_carries() {
    let entry = "s = u64[3] constant({5, 18446744073709551614, 7})
        ROOT r = (u64[3], u32[20]) rng-bit-generator(s), algorithm=rng_philox";
    check_expansion(&module("", entry), 0.0);
}

#[test]
fn rng_draws_anew_each_time() {
    for (ty, distribution) in
        [("f32", "uniform"), ("bf16", "uniform"), ("s32", "uniform"), ("s64", "uniform"), ("f64", "normal")]
    {
        let entry = format!(
            "a = {ty}[] constant(-3)  b = {ty}[] constant(40)
            x = {ty}[5,7] rng(a, b), distribution=rng_{distribution}
            y = {ty}[9] rng(a, b), distribution=rng_{distribution}
            state = u64[2] rng-get-and-update-state(), delta=3
            ROOT r = tuple(state, y, x)"
        );
        check_expansion(&module("", &entry), 1e-12);
    }
}

#[test]
fn stochastic_conversions() {
    for (from, bits, to) in
        [("f32", "u32", "s8"), ("f16", "u16", "s32"), ("f32", "u32", "bf16"), ("f64", "u64", "f8e4m3fn")]
    {
        let entry = format!(
            "x = {from}[40] parameter(0)  r = {bits}[48] parameter(1)
            edges = {from}[8] constant({{0, -0.0, inf, -inf, nan, 500, -500, 0.001}})
            all = {from}[48] concatenate(x, edges), dimensions={{0}}
            ROOT y = {to}[48] stochastic-convert(all, r)"
        );
        check_expansion(&module("", &entry), 0.0);
    }
}

#[test]
fn select_and_scatter_needs_no_scatter_for_small_windows() {
    let cases = [
        ("size=1x3x3 stride=1x2x2", "2,5,4", 0),
        ("size=1x2x2 stride=1x3x3 pad=0_0x1_1x2_0", "2,4,4", 0),
        ("size=2x3x1 pad=1_0x-1_2x0_0", "2,10,9", 0),
        ("size=1x9x9 stride=1x2x1 pad=0_0x2_2x1_0", "2,4,2", 1),
    ];
    for (window, source, scatters) in cases {
        // Rounding makes ties, which the first element must win.
        let entry = format!(
            "p = f32[2,11,9] parameter(0)  x = f32[2,11,9] floor(p)  s = f32[{source}] parameter(1)  z = f32[] parameter(2)
            ROOT r = f32[2,11,9] select-and-scatter(x, s, z), window={{{window}}}, select=ge, scatter=add"
        );
        assert_eq!(count(&check_expansion(&module(&format!("{ADD}\n{GE}"), &entry), 1e-6), "scatter"), scatters);
    }
}

#[test]
fn cumulative_folds_use_short_windows() {
    for (padding, first) in [("599_0", "0"), ("0_599", "0"), ("599_0", "1"), ("0_599", "1")] {
        let entry = format!(
            "x = f32[2,600,2] parameter(0)  z = f32[] constant({first})
            ROOT r = f32[2,600,2] reduce-window(x, z), window={{size=1x600x1 pad=0_0x{padding}x0_0}}, to_apply=add"
        );
        assert!(check_expansion(&module(ADD, &entry), 1e-5).to_text().contains("window={size=1x3x1 "));
    }
}

#[test]
fn computations_that_are_more_than_scalar_programs() {
    let odd_less =
        "odd_less { a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
        x = f32[] call(a, a), to_apply=odd_add  y = f32[] call(b, b), to_apply=odd_add
        ROOT c = pred[] compare(x, y), direction=LT }";
    let entry = "x = f32[5,7] parameter(0)  z = f32[] parameter(1)  i = s32[6,2] parameter(2)  u = f32[6,2,3] parameter(3)
        m = f32[5,7] map(x, x), dimensions={0,1}, to_apply=odd_add
        r = f32[7] reduce(x, z), dimensions={0}, to_apply=odd_add
        w = f32[3,11] reduce-window(x, z), window={size=2x2 stride=2x1 pad=1_0x0_0 lhs_dilate=1x2 rhs_dilate=1x2}, to_apply=odd_add
        s = f32[5,7] scatter(x, i, u), update_window_dims={1,2}, inserted_window_dims={}, scatter_dims_to_operand_dims={0,1},
            index_vector_dim=1, to_apply=odd_add
        ties = f32[5,7] floor(x)  places = s32[5,7] iota(), iota_dimension=1
        o = (f32[5,7], s32[5,7]) sort(ties, places), dimensions={1}, is_stable=true, to_apply=odd_less
        ROOT t = tuple(m, r, w, s, o)";
    check_expansion(&module(&format!("{ODD_ADD}\n{odd_less}"), entry), 1e-6);
}

#[test]
fn scans_in_both_directions() {
    let step =
        "step { x = f32[3] parameter(0)  c = f32[3] parameter(1)  n = f32[3] subtract(x, c)  ROOT r = tuple(n, n) }";
    for is_reverse in [false, true] {
        let entry = format!(
            "x = f32[3,5] parameter(0)  c = f32[3] parameter(1)
            ROOT r = (f32[3,5], f32[3]) scan(x, c), dimensions={{1}}, num_carries=1, is_reverse={is_reverse}, to_apply=step"
        );
        check_expansion(&module(step, &entry), 0.0);
    }
}

#[test]
fn ragged_and_scaled_dots() {
    let entry = "x = f32[2,12,4] parameter(0)  w = f32[3,2,4,5] parameter(1)  y = f32[2,12,5] parameter(2)
        sizes = s32[2,3] parameter(3)  shared = s32[3] parameter(4)  s = f32[2,12,2] parameter(5)  one = f32[] parameter(6)
        rows = f32[2,12,5] ragged-dot(x, w, sizes), lhs_batch_dims={0}, rhs_batch_dims={1}, lhs_contracting_dims={2},
            rhs_contracting_dims={2}, lhs_ragged_dims={1}, rhs_group_dims={0}
        sums = f32[3,2,4,5] ragged-dot(x, y, shared), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1},
            rhs_contracting_dims={1}, lhs_ragged_dims={1}
        scaled = f32[2,4,5] scaled-dot(x, y, s, one), lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={1},
            rhs_contracting_dims={1}
        ROOT r = tuple(rows, sums, scaled)";
    check_expansion(&module("", entry), 1e-6);
}

#[test]
fn spellings_of_top_k() {
    let greater =
        "greater { a = f32[] parameter(0)  b = f32[] parameter(1)  i = s32[] parameter(2)  j = s32[] parameter(3)
        ROOT c = pred[] compare(a, b), direction=GT, type=TOTALORDER }";
    let entry = r#"p = f32[3,20] parameter(0)  x = f32[3,20] floor(p)  places = s32[3,20] iota(), iota_dimension=1
        z = f32[] constant(-inf)  none = s32[] constant(-1)
        call = (f32[3,4], s32[3,4]) custom-call(x), custom_call_target="TopK"
        approximate = (f32[3,5], s32[3,5]) custom-call(x, places, z, none), custom_call_target="ApproxTopK",
            called_computations={greater}, backend_config={reduction_dim = 1 : i64, top_k = 5 : i64}
        sorted = (f32[3,20], s32[3,20]) sort(x, places), dimensions={1}, is_stable=true, to_apply=greater
        order = s32[3,20] get-tuple-element(sorted), index=1
        best = s32[3,2] slice(order), slice={[0:3], [1:3]}
        ROOT r = tuple(call, approximate, best)"#;
    let expanded = check_expansion(&module(greater, entry), 0.0);
    assert_eq!([count(&expanded, "topk"), count(&expanded, "sort"), count(&expanded, "pad")], [3, 0, 0]);
}

#[test]
fn wrappers_and_bitcasts() {
    let callees = "fused { x = f32[2,3]{0,1} parameter(0)  ROOT b = s16[4,3]{0,1} bitcast(x) }
        wrapped { x = f32[2,3] parameter(0)  ROOT n = f32[2,3] negate(x) }";
    let entry = r#"x = f32[2,3]{0,1} parameter(0)  i = s32[2] parameter(1)
        f = s16[4,3]{0,1} fusion(x), kind=kLoop, calls=fused
        c = c64[3] bitcast(x)
        start = ((f32[2,3]), f32[2,3], s32[]) async-start(x), calls=wrapped
        done = f32[2,3] async-done(start)
        copying = (f32[2,3], f32[2,3], u32[]) copy-start(done)
        copied = f32[2,3] copy-done(copying)
        d = f32[2,3] domain(copied), domain={kind="sharding", entry={replicated}, exit={replicated}}
        h = f32[2,3] custom-call(d), custom_call_target="MoveToHost"
        s = f32[1,2] dynamic-slice(h, i), dynamic_slice_sizes={1,2}
        ROOT r = tuple(f, c, s)"#;
    check_expansion(&module(callees, entry), 0.0);
}

#[test]
fn what_cannot_be_expanded_is_refused_by_name() {
    let refusal = |entry: &str| {
        let outcome = Pipeline::from_names(["expand"])
            .unwrap()
            .run(&mut parse(&module("", entry)), &CompileOptions::new(Target::host()));
        outcome.unwrap_err().to_string()
    };
    assert_eq!(
        refusal(r#"x = f32[3,2] parameter(0)  ROOT q = (f32[3,2], f32[3]) custom-call(x), custom_call_target="Qr""#),
        "`q`: the custom call `Qr` yields (f32[3,2], f32[2]), but is declared as (f32[3,2], f32[3])"
    );
    assert_eq!(
        refusal("x = c64[<=8] parameter(0)  ROOT y = c64[<=8] fft(x), fft_type=FFT, fft_length={8}"),
        "`y`: `fft` along a dynamic dimension is not supported"
    );
    assert_eq!(refusal("ROOT x = f32[?] parameter(0)"), "`x`: a dynamic dimension without a bound is not supported");
}

#[test]
fn permutes_in_place_become_permutes_of_slices() {
    let module = parse(
        "HloModule m, replica_count=3
        ENTRY main {
            x = f32[6] parameter(0)  y = f32[8] parameter(1)  i = s32[] parameter(2)  one = s32[] constant(1)
            a = tuple(i)  b = tuple(one)  ab = tuple(a, b)  ba = tuple(b, a)
            single = f32[8] collective-permute(x, y, a, b), source_target_pairs={{0,1},{1,2}}, slice_sizes={{3}}
            start = (f32[6], f32[8]) collective-permute-start(x, y, ab, ba),
                source_target_pairs={{0,1},{0,2},{1,2},{2,0}}, slice_sizes={{2},{2}}
            several = f32[8] collective-permute-done(start)
            ROOT r = tuple(single, several)
        }",
    );
    let expanded = rewritten(&module, "expand,simplify", Target::host());
    assert!(!expanded.to_text().contains(" slice_sizes"));
    let arguments = [0, 1, 2].map(|seed| arguments(&module, seed));
    assert_eq!(evaluate(&expanded, &arguments).unwrap(), evaluate(&module, &arguments).unwrap());
}

#[test]
fn sparse_convolutions() {
    for (sparsity, dense) in
        [("2x4 dimension=0 stride=1", 12), ("1x3 dimension=0 stride=2", 18), ("2x4 dimension=0 stride=2", 12)]
    {
        let entry = format!(
            "x = f32[3,{dense}] parameter(0)  values = f32[6,5] parameter(1)  places = s32[6,5] parameter(2)
            packed = tuple(values, places)
            ROOT y = f32[3,5] convolution(x, packed), dim_labels=bf_io->bf, sparsity_config={{rhs={{sparsity={sparsity}}}}}"
        );
        assert!(!check_expansion(&module("", &entry), 1e-6).to_text().contains("sparsity"));
    }
}
