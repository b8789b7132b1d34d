//! Layouts, copies, schedules and buffers.

pub mod tagged;
mod tangled;

use expect_test::expect;
use hlo_analysis::testing::{ProgramOptions, RandomProgram};
use hlo_analysis::{Allocation, BufferAssignment, Target, evaluate};
use hlo_ir::{Literal, Module, Op, parse_module};
use hlo_passes::{CompileOptions, Pipeline};

fn run(passes: &[&str], module: &mut Module, target: Target) {
    let mut options = CompileOptions::new(target);
    options.verify_each = true;
    Pipeline::from_names(passes).unwrap().run(module, &options).unwrap();
}

fn prepared(text: &str) -> Module {
    let mut module = parse_module(text).unwrap();
    run(&["copy-insertion", "hlo-memory-scheduler"], &mut module, Target::host());
    module
}

/// Checks the assignment, and the number of copies in the entry and elsewhere.
#[track_caller]
fn assign(text: &str, copies: [usize; 2]) -> BufferAssignment {
    let module = prepared(text);
    let mut counts = [0, 0];
    for (id, computation) in module.iter() {
        counts[usize::from(id != module.entry_id())] += computation.iter().filter(|it| *it.1.op() == Op::Copy).count();
    }
    assert_eq!(counts, copies, "{}", module.to_text());
    tagged::check(&module)
}

/// A loop over `(i, a, b)` whose body ends with `step`, which defines `next_a` and `next_b`. It starts from fresh values.
fn in_loop(prelude: &str, step: &str) -> String {
    let state = "(s32[], f32[64], f32[64])";
    format!(
        "HloModule m {prelude}
        step {{
          s = {state} parameter(0)
          i = s32[] get-tuple-element(s), index=0
          a = f32[64] get-tuple-element(s), index=1
          b = f32[64] get-tuple-element(s), index=2
          one = s32[] constant(1)
          next_i = s32[] add(i, one)
          {step}
          ROOT r = {state} tuple(next_i, next_a, next_b)
        }}
        more {{
          s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(9)
          ROOT r = pred[] compare(i, n), direction=LT
        }}
        ENTRY main {{
          n = s32[] parameter(0)  x = f32[64] parameter(1)
          i = s32[] negate(n)  a = f32[64] negate(x)  b = f32[64] abs(x)
          first = {state} tuple(i, a, b)
          ROOT last = {state} while(first), condition=more, body=step
        }}"
    )
}

#[test]
fn a_scan_needs_no_copy() {
    let step = "row = f32[1] dynamic-slice(b, i), dynamic_slice_sizes={1}
                next_a = f32[64] dynamic-update-slice(a, row, i)  next_b = f32[64] tanh(b)";
    assert_eq!(assign(&in_loop("", step), [0, 0]).arena_bytes(), 64);
}

#[test]
fn readers_are_ordered_before_the_writer() {
    let step = "next_a = f32[64] negate(a)  next_b = f32[64] reverse(a), dimensions={0}";
    assign(&in_loop("", step), [0, 0]);
}

#[test]
fn swapped_state_takes_three_copies() {
    assign(&in_loop("", "next_a = f32[64] bitcast(b)  next_b = f32[64] bitcast(a)"), [0, 3]);
}

#[test]
fn duplicated_state_is_copied_once() {
    assign(&in_loop("", "next_a = f32[64] add(a, b)  next_b = f32[64] bitcast(next_a)"), [0, 1]);
}

#[test]
fn state_read_at_other_indices_is_not_written_in_place() {
    let prelude = "f { p = f32[64] parameter(0)  q = f32[64] reverse(p), dimensions={0}  ROOT r = f32[64] add(p, q) }";
    let step = "next_a = f32[64] fusion(a), kind=kLoop, calls=f  next_b = f32[64] bitcast(b)";
    assign(&in_loop(prelude, step), [0, 1]);
}

#[test]
fn an_update_may_read_only_the_block_that_it_replaces() {
    let prelude = |start: &str| {
        format!(
            "f {{ p = f32[64] parameter(0)  i = s32[] parameter(1)  zero = s32[] constant(0)
              old = f32[8] dynamic-slice(p, {start}), dynamic_slice_sizes={{8}}  new = f32[8] negate(old)
              ROOT r = f32[64] dynamic-update-slice(p, new, i) }}"
        )
    };
    let step = "next_a = f32[64] fusion(a, i), kind=kLoop, calls=f  next_b = f32[64] bitcast(b)";
    assign(&in_loop(&prelude("i"), step), [0, 0]);
    assign(&in_loop(&prelude("zero"), step), [0, 2]);
}

#[test]
fn a_branch_updates_loop_state_in_place() {
    let prelude = "keep { ROOT p = f32[64] parameter(0) }
        write { p = f32[64] parameter(0)  u = f32[1] constant({1})  i = s32[] constant(3)
                ROOT r = f32[64] dynamic-update-slice(p, u, i) }";
    let step = "next_a = f32[64] conditional(i, a, a), branch_computations={keep, write}  next_b = f32[64] bitcast(b)";
    assign(&in_loop(prelude, step), [0, 0]);
}

#[test]
fn only_changing_state_is_copied_from_arguments_and_constants() {
    let text = in_loop("", "next_a = f32[64] add(a, b)  next_b = f32[64] bitcast(b)")
        .replace("negate(n)", "constant(0)")
        .replace("tuple(i, a, b)", "tuple(i, x, x)")
        .replace("ROOT last", "last")
        .replace("body=step", "body=step  ROOT result = f32[64] get-tuple-element(last), index=1");
    assign(&text, [2, 0]);
}

#[test]
fn every_result_gets_memory_of_its_own() {
    let text = "HloModule m ENTRY main {
        x = f32[2] parameter(0)  c = f32[2] constant({1, 2})  y = f32[2] add(x, c)  t = token[] after-all()
        ROOT r = (f32[2], f32[2], f32[2], f32[2], token[]) tuple(x, c, y, y, t) }";
    let allocations: Vec<_> = assign(text, [3, 0]).results().iter().map(|it| it.allocation).collect();
    assert_eq!(allocations, (0..5).map(Allocation::Result).collect::<Vec<_>>());
}

#[test]
fn aliased_arguments_are_updated_in_place() {
    let text = "HloModule m, input_output_alias={ {0}: (1, {}), {1}: (0, {}) } ENTRY main {
        x = f32[64] parameter(0)  y = f32[64] parameter(1)
        a = f32[64] add(x, y)  b = f32[64] exponential(a)  c = f32[64] negate(x)
        ROOT r = (f32[64], f32[64]) tuple(b, c) }";
    let assignment = assign(text, [0, 0]);
    assert_eq!(assignment.results()[0].allocation, Allocation::Argument(1));
    assert_eq!(assignment.arena_bytes(), 0);
}

#[test]
fn scatters_ragged_exchanges_and_custom_calls_write_in_place() {
    let text = r#"HloModule m
        sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }
        ENTRY main {
          x = f32[4] parameter(0)  i = s32[4,1] parameter(1)  n = s32[1] parameter(2)
          a = f32[4] scatter(x, i, x), update_window_dims={}, inserted_window_dims={0},
            scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=sum
          b = f32[4] ragged-all-to-all(x, a, n, n, n, n), replica_groups={{0}}
          s = ((f32[4], f32[4], s32[1], s32[1], s32[1], s32[1]), f32[4]) ragged-all-to-all-start(x, b, n, n, n, n),
            replica_groups={{0}}
          c = f32[4] ragged-all-to-all-done(s)
          ROOT d = f32[4] custom-call(c), custom_call_target="f", output_to_operand_aliasing={{}: (0, {})}
        }"#;
    assert_eq!(assign(text, [1, 0]).arena_bytes(), 0);
}

#[test]
fn the_schedule_finishes_one_branch_before_it_starts_the_next() {
    let mut text = String::from("HloModule m ENTRY main { x = f32[] parameter(0)  s0 = f32[1] reshape(x)");
    text.extend((1..=8).map(|n| format!(" big{n} = f32[1024] broadcast(x), dimensions={{}}")));
    text.extend(
        (1..=8).map(|n| format!(" p{n} = f32[1] slice(big{n}), slice={{[0:1]}} s{n} = f32[1] add(s{}, p{n})", n - 1)),
    );
    assert!(assign(&(text + " }"), [0, 0]).arena_bytes() < 2 * 4096);
}

#[test]
fn a_module_that_is_not_ready_is_refused() {
    let refusal = |text: &str, passes: &[&str]| {
        let mut module = parse_module(text).unwrap();
        run(passes, &mut module, Target::host());
        BufferAssignment::new(&module).unwrap_err().to_string()
    };
    let swap = in_loop("", "next_a = f32[64] bitcast(b)  next_b = f32[64] bitcast(a)");
    expect!["computation `step` has no complete schedule"].assert_eq(&refusal(&swap, &["copy-insertion"]));
    let want = "`r` in `step` needs a copy: it returns a constant or a parameter in memory that is not theirs; \
                run copy-insertion first";
    assert_eq!(refusal(&swap, &["hlo-memory-scheduler"]), want);
    let update = "HloModule m ENTRY main { x = f32[4] parameter(0)  u = f32[1] parameter(1)  i = s32[] parameter(2)
        ROOT y = f32[4] dynamic-update-slice(x, u, i) }";
    let want = "`y` in `main` needs a copy: it would write over a constant or a parameter that must stay as it is; \
                run copy-insertion first";
    assert_eq!(refusal(update, &["hlo-memory-scheduler"]), want);
}

#[test]
fn tangled_programs_keep_their_results_and_never_overlap() {
    let arguments = vec![(1..4).map(|n| Literal::from_slice([4], &[n, 7 * n, -n, 3 + n]).unwrap()).collect::<Vec<_>>()];
    for seed in 0..400 {
        let text = tangled::program(seed);
        let mut module = prepared(&text);
        tagged::check(&module);
        assert_eq!(
            evaluate(&module, &arguments).unwrap(),
            evaluate(&parse_module(&text).unwrap(), &arguments).unwrap()
        );
        let count = module.instruction_count();
        run(&["copy-insertion"], &mut module, Target::host());
        assert_eq!(module.instruction_count(), count, "a second run adds nothing to seed {seed}");
    }
}

#[test]
fn buffers_of_compiled_random_programs_never_overlap() {
    for seed in 0..300 {
        let options = if seed % 2 == 0 { ProgramOptions::default() } else { ProgramOptions::on_devices(2, 2) };
        let program = RandomProgram::new(seed, &options);
        let (mut module, target) = (program.module.clone(), if seed % 4 < 2 { Target::host() } else { Target::h100() });
        hlo_passes::compile(&mut module, &CompileOptions::new(target)).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
        tagged::check(&module);
        program.assert_same_results(&module);
    }
}

#[test]
fn without_copies_an_assignment_is_right_or_refused() {
    let mut accepted = 0;
    for seed in 0..1500 {
        let mut module = parse_module(&tangled::program(seed)).unwrap();
        run(&["hlo-memory-scheduler"], &mut module, Target::host());
        if BufferAssignment::new(&module).is_ok() {
            tagged::check(&module);
            accepted += 1;
        }
    }
    assert!(accepted > 0);
}

#[test]
fn long_chains_and_wide_tuples_are_assigned() {
    let count = 10_000;
    let mut text = String::from("HloModule m ENTRY main { a0 = f32[4] parameter(0)  i = s32[] parameter(1)");
    for n in 0..count {
        text += &format!(
            " r{n} = f32[1] slice(a{n}), slice={{[0:1]}} a{} = f32[4] dynamic-update-slice(a{n}, r{n}, i)",
            n + 1
        );
    }
    let results: Vec<_> = (0..2 * count).map(|n| format!("r{}", n / 2)).collect();
    text += &format!(" ROOT r = ({}) tuple({}) }}", vec!["f32[1]"; 2 * count].join(", "), results.join(", "));
    let module = prepared(&text);
    assert_eq!(BufferAssignment::new(&module).unwrap().arena_bytes(), 64);
}

#[test]
fn layouts_become_row_major_and_bitcasts_keep_their_meaning() {
    let text = "HloModule m ENTRY main {
        c = s32[2,3]{0,1} constant({{1, 2, 3}, {4, 5, 6}})
        a = s32[3,1,2]{0,2,1} bitcast(c)
        b = s32[2,3]{1,0} bitcast(a)
        ROOT r = (s32[3,1,2]{0,2,1}, s32[2,3]{1,0}) tuple(a, b) }";
    let mut module = parse_module(text).unwrap();
    let expected = evaluate(&module, &[vec![]]).unwrap();
    run(&["layout-assignment"], &mut module, Target::host());
    let bytes = |results: &[Literal]| results[0].leaves().iter().map(|it| it.bytes().to_vec()).collect::<Vec<_>>();
    assert_eq!(bytes(&evaluate(&module, &[vec![]]).unwrap()), bytes(&expected));
    expect![[r#"
        HloModule m

        ENTRY main {
          c = s32[2,3] constant({{1, 2, 3}, {4, 5, 6}})
          transpose = s32[3,2] transpose(c), dimensions={1,0}
          reshape = s32[1,2,3] reshape(transpose)
          transpose.1 = s32[3,1,2] transpose(reshape), dimensions={2,0,1}
          transpose.2 = s32[1,2,3] transpose(transpose.1), dimensions={1,2,0}
          reshape.1 = s32[2,3] reshape(transpose.2)
          ROOT r = (s32[3,1,2], s32[2,3]) tuple(transpose.1, reshape.1)
        }
    "#]]
    .assert_eq(&module.to_brief_text());
}

#[test]
fn collectives_get_their_dimension_first_where_the_target_needs_it() {
    let text = "HloModule m, replica_count=2
        sum { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
        ENTRY main {
          x = s32[2,3,2] parameter(0)
          start = (s32[2,3,2], s32[2,3,4]) all-gather-start(x), replica_groups={}, dimensions={2}
          gathered = s32[2,3,4] all-gather-done(start)
          mixed = s32[2,3,4] all-to-all(gathered), replica_groups={}, dimensions={2}
          ROOT r = (s32[2,3,2], s32[2,3,1]) reduce-scatter(mixed, x), replica_groups={}, dimensions={2}, to_apply=sum
        }";
    let argument =
        |device: i32| vec![Literal::from_slice([2, 3, 2], &Vec::from_iter(device * 20..device * 20 + 12)).unwrap()];
    let arguments = [argument(0), argument(1)];
    let mut module = parse_module(text).unwrap();
    let expected = evaluate(&module, &arguments).unwrap();
    run(&["layout-assignment"], &mut module, Target::h100());
    let dimensions: Vec<_> = module.entry().iter().filter_map(|it| it.1.op().as_collective()?.dimension).collect();
    assert_eq!(dimensions, [0, 0, 0]);
    assert_eq!(evaluate(&module, &arguments).unwrap(), expected);
}
