//! The evaluator at the edges of HLO's semantics, against values worked out by hand.

use hlo_analysis::{Evaluator, Tolerance, compare, evaluate};
use hlo_ir::{Literal, parse_module};

const PRELUDE: &str = "
    sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
    less { a = s32[] parameter(0)  b = s32[] parameter(1)  c = s32[] parameter(2)  d = s32[] parameter(3)
           ROOT e = pred[] compare(a, b), direction=LT }
    at_least { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = pred[] compare(a, b), direction=GE }
    negated { a = s32[] parameter(0)  ROOT b = s32[] negate(a) }
    same { ROOT a = s32[] parameter(0) }";

fn run(header: &str, entry: &str, device_count: usize) -> Result<Vec<Literal>, String> {
    let module = parse_module(&format!("HloModule m{header} {PRELUDE} ENTRY main {{ {entry} }}"));
    let mut module = module.unwrap_or_else(|error| panic!("{error}"));
    module.config_mut().partitioned = true;
    evaluate(&module, &vec![Vec::new(); device_count]).map_err(|error| error.to_string())
}

/// `op` reads the `operands` as `a`, `b` and so on.
#[track_caller]
fn check(op: &str, operands: &[&str], want: &str) {
    let constant = |(name, text): (char, &&str)| {
        let (shape, value) = text.split_once(' ').unwrap();
        format!("{name} = {shape} constant({value}) ")
    };
    let want: Literal = want.parse().unwrap();
    let entry =
        format!("{} ROOT result = {} {op}", ('a'..).zip(operands).map(constant).collect::<String>(), want.shape());
    let got = run("", &entry, 1).unwrap_or_else(|error| panic!("{op}: {error}"));
    assert_eq!(compare(&got[0], &want, Tolerance::EXACT).mismatch.map(|it| it.to_string()), None, "{op}");
}

#[test]
fn integers_wrap_and_never_trap() {
    check("add(a, b)", &["s4[2] {7, -8}", "s4[2] {1, -1}"], "s4[2] {-8, 7}");
    check("divide(a, b)", &["s8[3] {5, -128, -7}", "s8[3] {0, -1, 2}"], "s8[3] {-1, -128, -3}");
    check("remainder(a, b)", &["s8[3] {5, -128, -7}", "s8[3] {0, -1, 2}"], "s8[3] {5, 0, -1}");
    check("shift-left(a, b)", &["u8[2] {1, 1}", "u8[2] {7, 8}"], "u8[2] {128, 0}");
    check("shift-right-arithmetic(a, b)", &["s8[2] {-8, -8}", "s8[2] {1, -1}"], "s8[2] {-4, -1}");
    check("shift-right-logical(a, b)", &["s8[1] {-8}", "s8[1] {1}"], "s8[1] {124}");
    check("power(a, b)", &["s32[4] {2, -1, 1, 0}", "s32[4] {-1, -3, -2, 0}"], "s32[4] {0, -1, 1, 1}");
}

#[test]
fn floats_round_to_their_type_and_keep_nans() {
    check("add(a, b)", &["bf16[2] {256, 258}", "bf16[2] {1, 1}"], "bf16[2] {256, 260}");
    check("maximum(a, b)", &["f32[2] {nan, 1}", "f32[2] {1, nan}"], "f32[2] {nan, nan}");
    check("convert(a)", &["f32[4] {nan, 1e9, -1e9, -1.9}"], "s8[4] {0, 127, -128, -1}");
    check("convert(a)", &["f32[2] {464, 465}"], "f8e4m3fn[2] {448, nan}");
    check("round-nearest-even(a)", &["f32[3] {0.5, 1.5, -2.5}"], "f32[3] {0, 2, -2}");
    check("reduce-precision(a), exponent_bits=5, mantissa_bits=1", &["f32[2] {5, 1e6}"], "f32[2] {4, inf}");
    let total = "compare(a, b), direction=LT, type=TOTALORDER";
    check(total, &["f32[3] {-0.0, inf, nan}", "f32[3] {0, nan, nan}"], "pred[3] {true, true, false}");
    check("bitcast-convert(a)", &["f32[] 1"], "u8[4] {0, 0, 128, 63}");
}

#[test]
fn indices_are_clamped_except_in_a_scatter() {
    let array = "s32[4] {10, 11, 12, 13}";
    check("dynamic-slice(a, b), dynamic_slice_sizes={2}", &[array, "u64[] 18446744073709551615"], "s32[2] {12, 13}");
    check("dynamic-update-slice(a, b, c)", &[array, "s32[2] {1, 2}", "s32[] -5"], "s32[4] {1, 2, 12, 13}");
    let gather = "gather(a, b), offset_dims={1}, collapsed_slice_dims={}, start_index_map={0}, index_vector_dim=1, \
                  slice_sizes={2}";
    check(gather, &[array, "s32[2] {-1, 3}"], "s32[2,2] {{10, 11}, {12, 13}}");
    let scatter = "scatter(a, b, c), update_window_dims={1}, inserted_window_dims={}, \
                   scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum";
    check(scatter, &[array, "s32[3] {0, 1, 3}", "s32[3,2] {{1, 2}, {3, 4}, {5, 6}}"], "s32[4] {11, 16, 16, 13}");
    check("conditional(a, b, b), branch_computations={same, negated}", &["s32[] -1", "s32[] 3"], "s32[] -3");
}

#[test]
fn windows_pad_dilate_and_reverse() {
    let array = "s32[3] {1, 2, 3}";
    check("pad(a, b), padding=-1_1_1", &[array, "s32[] 9"], "s32[5] {9, 2, 9, 3, 9}");
    check(
        "reduce-window(a, b), window={size=2 pad=1_0 rhs_dilate=2}, to_apply=sum",
        &[array, "s32[] 0"],
        "s32[2] {2, 4}",
    );
    let convolution = "convolution(a, b), window={size=2 lhs_dilate=2 rhs_reversal=1}, dim_labels=bf0_oi0->bf0";
    check(convolution, &["s32[1,1,2] {{{1, 2}}}", "s32[1,1,2] {{{10, 100}}}"], "s32[1,1,2] {{{100, 20}}}");
    let pooled = "select-and-scatter(a, b, c), window={size=2}, select=at_least, scatter=sum";
    check(pooled, &["s32[3] {1, 5, 5}", "s32[2] {1, 2}", "s32[] 0"], "s32[3] {0, 3, 0}");
}

#[test]
fn empty_arrays_reduce_to_their_initial_value() {
    check("reduce(a, b), dimensions={1}, to_apply=sum", &["s32[2,0] {{}, {}}", "s32[] 7"], "s32[2] {7, 7}");
    check("dot(a, a), lhs_contracting_dims={0}, rhs_contracting_dims={0}", &["f32[0] {}"], "f32[] 0");
}

#[test]
fn ties_keep_their_order() {
    let sort = "sort(a, b), dimensions={0}, is_stable=true, to_apply=less";
    check(sort, &["s32[3] {2, 1, 1}", "s32[3] {0, 1, 2}"], "(s32[3] {1, 1, 2}, s32[3] {1, 2, 0})");
    check("topk(a), k=2, largest=true", &["f32[3] {4, 9, 9}"], "(f32[2] {9, 9}, s32[2] {1, 2})");
}

#[test]
fn padding_of_a_dynamic_dimension_does_not_count() {
    let entry = "a = s32[4] constant({1, 2, 3, 4})  n = s32[] constant(2)  zero = s32[] constant(0)
        cut = s32[<=4] set-dimension-size(a, n), dimensions={0}
        ROOT total = s32[] reduce(cut, zero), dimensions={0}, to_apply=sum";
    assert_eq!(run("", entry, 1).unwrap(), ["s32[] 3".parse().unwrap()]);
}

const GRID: &str = ", replica_count=2, num_partitions=2";
/// `x` is `{10 r + p}` on device `(r, p)`.
const OWN: &str = "r = u32[] replica-id()  p = u32[] partition-id()  ten = u32[] constant(10)
    tens = u32[] multiply(r, ten)  own = u32[] add(tens, p)  signed = s32[] convert(own)  x = s32[1] reshape(signed)";

#[test]
fn each_group_mode_names_its_own_devices() {
    let cases = [
        ("s32[2] all-gather(x), replica_groups={{1,0}}, dimensions={0}", "[10, 0] [11, 1] [10, 0] [11, 1]"),
        (
            "s32[2] all-gather(x), channel_id=1, replica_groups={{0},{1}}, dimensions={0}",
            "[0, 1] [0, 1] [10, 11] [10, 11]",
        ),
        (
            "s32[1] all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups={{0},{1,2,3}}, to_apply=sum",
            "[0] [22] [22] [22]",
        ),
        ("s32[1] collective-permute(x), channel_id=1, source_target_pairs={{1,0}}", "[1] [0] [11] [0]"),
        ("s32[1] collective-broadcast(x), replica_groups={{1}}", "[0] [0] [10] [11]"),
    ];
    for (collective, want) in cases {
        let results = run(GRID, &format!("{OWN} ROOT y = {collective}"), 4).unwrap();
        let got: Vec<_> = results.iter().map(|it| format!("{:?}", it.as_slice::<i32>().unwrap())).collect();
        assert_eq!(got.join(" "), want, "{collective}");
    }
}

#[test]
fn a_collective_that_one_device_skips_is_a_deadlock() {
    let header = format!(
        "{GRID} plus {{ a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }}
        total {{ a = s32[] parameter(0)  ROOT b = s32[] all-reduce(a), replica_groups={{}}, to_apply=plus }}"
    );
    let entry =
        format!("{OWN} ROOT y = s32[] conditional(signed, signed, signed), branch_computations={{total, same}}");
    let error = run(&header, &entry, 4).unwrap_err();
    assert_eq!(error, "deadlock: device 0 waits in `b = all-reduce(s32[])` for device 2, which has finished");
}

#[test]
fn wrong_arguments_and_endless_loops_are_errors() {
    let text = "HloModule m always { x = f32[] parameter(0)  ROOT t = pred[] constant(true) }
        same { ROOT x = f32[] parameter(0) }
        ENTRY main { x = f32[] parameter(0)  ROOT w = f32[] while(x), condition=always, body=same }";
    let module = parse_module(text).unwrap();
    let error = |arguments: &[&str]| {
        let arguments = arguments.iter().map(|it| it.parse().unwrap()).collect();
        Evaluator::new(&module).with_iteration_limit(9).run(&[arguments]).unwrap_err().to_string()
    };
    assert_eq!(error(&[]), "the module takes 1 arguments, but 0 were given");
    assert_eq!(error(&["s32[] 1"]), "argument 0 should be f32[], but is s32[]");
    assert_eq!(error(&["f32[] 1"]), "`w`: loops went round more than 9 times");
}
