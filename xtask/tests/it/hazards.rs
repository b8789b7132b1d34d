//! `hlo check`.

use gpu_runtime::{DeviceKind, Executable, LoadOptions};
use hlo_analysis::{ArgumentStyle, Tolerance};
use hlo_ir::{BinaryOp, Literal, Module, Op};
use hlo_passes::{Changed, CompileOptions, Context, Pass, PassError, Pipeline, Stage, Trial};

use crate::Scratch;

const SUM: &str = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }";

/// A folder with `m.hlo`, a module for four replicas with these computations.
fn replicated(computations: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("m.hlo", format!("HloModule m, replica_count=4\n{SUM}\n{computations}"));
    scratch
}

/// An all-reduce among `groups` that only the replicas below `bound` take.
fn branching(groups: &str, bound: &str) -> Scratch {
    replicated(&format!(
        "yes {{ p = f32[] parameter(0)  ROOT total = f32[] all-reduce(p), replica_groups={groups}, to_apply=sum }}
         no {{ ROOT q = f32[] parameter(0) }}
         ENTRY e {{
           x = f32[] parameter(0)  id = u32[] replica-id()  bound = u32[] {bound}
           low = pred[] compare(id, bound), direction=LT
           ROOT choice = f32[] conditional(low, x, x), true_computation=yes, false_computation=no
         }}"
    ))
}

#[test]
fn a_branch_that_parts_a_group_is_an_error_if_known_and_else_a_warning() {
    branching("{}", "constant(2)").assert_fails(
        "check m.hlo --no-run",
        1,
        "error: device 0 waits in `total` for device 2",
    );
    assert!(!branching("{{0,1},{2,3}}", "constant(2)").output("check m.hlo --strict").contains("warning"));
    let open = branching("{}", "parameter(1)");
    assert!(open.output("check m.hlo --no-run").contains("warning: `total` may hang: it is in a branch of `choice`"));
    open.assert_fails("check m.hlo --no-run --strict", 1, "warning");
}

#[test]
fn a_loop_whose_trips_may_differ_is_a_warning() {
    let looping = |annotation: &str| {
        replicated(&format!(
            "test {{ s = f32[] parameter(0)  ten = f32[] constant(10)  ROOT go = pred[] compare(s, ten), direction=LT }}
             body {{ t = f32[] parameter(0)  ROOT total = f32[] all-reduce(t), replica_groups={{}}, to_apply=sum }}
             ENTRY e {{ x = f32[] parameter(0){annotation}  ROOT loop = f32[] while(x), condition=test, body=body }}"
        ))
    };
    looping("").assert_fails("check m.hlo --no-run --strict", 1, "`total` may hang: it is in the loop `loop`");
    looping(", parameter_replication={true}").output("check m.hlo --no-run --strict");
}

#[test]
fn bad_groups_and_unfinished_starts_are_errors() {
    for (op, message) in [
        ("all-reduce(x), replica_groups={{0,1},{1,3}}", "the id 1 twice"),
        ("all-reduce(x), replica_groups={{0,1,2}}", "has 3 ids in its groups, but there are 4"),
        ("all-reduce-start(x), replica_groups={}", "needs its done"),
    ] {
        let scratch = replicated(&format!("ENTRY e {{ x = f32[] parameter(0)  y = f32[] {op}, to_apply=sum }}"));
        scratch.assert_fails("check m.hlo", 1, message);
    }
    replicated("ENTRY e { x = f32[] parameter(0)  y = s32[] negate(x) }").assert_fails("check m.hlo", 2, "`y`");
}

#[test]
fn sends_and_receives_must_match() {
    let ring = "{{0,1},{1,2},{2,3},{3,0}}";
    let exchange = |pairs: &str, channel: u32, sent: &str, done: &str| {
        replicated(&format!(
            "ENTRY e {{
               x = f32[] parameter(0)  t = token[] after-all()
               r = (f32[], u32[], token[]) recv(t), channel_id={channel},
                 frontend_attributes={{_xla_send_recv_source_target_pairs=\"{ring}\"}}
               got = (f32[], token[]) recv-done(r), channel_id={channel}
               ROOT y = f32[] get-tuple-element(got), index=0
               s = (f32[], u32[], token[]) send({sent}, t), channel_id=1,
                 frontend_attributes={{_xla_send_recv_source_target_pairs=\"{pairs}\"}}
               {done}
             }}"
        ))
    };
    let (check, done) = ("check m.hlo --no-run --strict", "d = token[] send-done(s), channel_id=1");
    exchange(ring, 1, "x", done).output(check);
    exchange("{{0,1},{1,2},{2,3}}", 1, "x", done).assert_fails(check, 1, "error: `r` is unmatched");
    exchange(ring, 2, "x", done).assert_fails(check, 1, "warning: `s` may be unmatched");
    exchange(ring, 1, "y", done).assert_fails(check, 1, "error: every device waits in `got` before it reaches `s`");
    exchange(ring, 1, "x", "").assert_fails(check, 1, "error: `s` is never finished");
}

#[test]
fn a_manual_result_that_is_promised_equal_must_be() {
    let scratch = Scratch::new();
    let region = |op: &str| {
        format!(
            "HloModule m, num_partitions=2\n{SUM}\nENTRY e {{
               x = f32[4] parameter(0), sharding={{devices=[2]<=[2]}}
               cut = f32[4] custom-call(x), custom_call_target=\"Sharding\", sharding={{devices=[2]<=[2]}}
               own = f32[2] custom-call(cut), custom_call_target=\"SPMDFullToShardShape\", sharding={{manual}}
               y = f32[2] {op}
               last = f32[2] custom-call(y), custom_call_target=\"Sharding\", sharding={{manual}}
               ROOT out = f32[2] custom-call(last), custom_call_target=\"SPMDShardToFullShape\", sharding={{replicated}}
             }}"
        )
    };
    scratch.write("bad.hlo", region("negate(own)"));
    scratch.assert_fails("check bad.hlo --no-run --strict", 1, "ends at `out` is promised to be equal");
    let sum = "all-reduce(own), channel_id=1, replica_groups={{0,1}}, use_global_device_ids=true, to_apply=sum";
    scratch.write("good.hlo", region(sum));
    scratch.output("check good.hlo --strict");
}

#[test]
fn a_dump_folder_shows_the_pass_that_forgets_to_clamp() {
    let global = "HloModule jit_f, num_partitions=2
        ENTRY main {
          x = f32[8] parameter(0), sharding={devices=[2]<=[2]}
          i = s32[] parameter(1), sharding={replicated}
          one = f32[1] constant({1})
          put = f32[8] dynamic-update-slice(x, one, i), sharding={devices=[2]<=[2]}, metadata={op_name=\"f/put\"}
          ROOT y = f32[8] negate(put), sharding={devices=[2]<=[2]}, metadata={op_name=\"f/neg\"}
        }";
    let local = |start: &str| {
        format!(
            "HloModule jit_f, num_partitions=2
             ENTRY main_spmd {{
               p = f32[4] parameter(0), sharding={{devices=[2]<=[2]}}
               j = s32[] parameter(1), sharding={{replicated}}
               zero = s32[] constant(0)  four = s32[] constant(4)  seven = s32[] constant(7)  u = f32[1] constant({{1}})
               id = u32[] partition-id()  rank = s32[] convert(id)  first = s32[] multiply(rank, four)
               start = s32[] {start}  at = s32[] subtract(start, first)
               above = pred[] compare(at, zero), direction=GE  below = pred[] compare(at, four), direction=LT
               mine = pred[] and(above, below)  mask = pred[4] broadcast(mine), dimensions={{}}
               new = f32[4] dynamic-update-slice(p, u, at)
               kept = f32[4] select(mask, new, p), metadata={{op_name=\"f/put\"}}
               ROOT z = f32[4] negate(kept), metadata={{op_name=\"f/neg\"}}
             }}"
        )
    };
    let scratch = Scratch::new();
    scratch.write("before.hlo", global);
    scratch.write("right.hlo", local("clamp(zero, j, seven)"));
    scratch.output("check before.hlo --against right.hlo");
    scratch.assert_fails("check before.hlo --against axpy.hlo", 2, "do not take and yield the same arrays");
    std::fs::create_dir(scratch.path("dump")).unwrap();
    scratch.assert_fails("check before.hlo --against dump", 2, "no dump of a module called `jit_f`");
    for (name, text) in [
        ("0000.spmd.after_sharding-propagation.before_spmd-partitioning", global.into()),
        ("0001.cleanup.after_pipeline-start.before_dce", local("copy(j)")),
        ("0002.spmd.after_spmd-partitioning.before_pipeline-end", local("copy(j)")),
        ("cpu_after_optimizations", local("copy(j)")),
    ] {
        scratch.write(&format!("dump/module_0001.jit_f.{name}.txt"), text);
    }
    for message in ["differ with indices past the end", "pass:         spmd-partitioning", "instruction:  `put`"] {
        scratch.assert_fails("check before.hlo --against dump", 1, message);
    }
}

/// Turns each maximum into a minimum.
struct Planted;

impl Pass for Planted {
    fn name(&self) -> &str {
        "planted"
    }

    fn run(&self, module: &mut Module, _: &Context) -> Result<Changed, PassError> {
        let entry = module.entry_mut();
        for id in entry.ids() {
            if *entry[id].op() == Op::Binary(BinaryOp::Maximum) {
                entry[id].set_op(Op::Binary(BinaryOp::Minimum));
            }
        }
        Ok(Changed::Yes)
    }
}

#[test]
fn a_planted_fault_is_named_and_shrunk() {
    let module = hlo_ir::parse_module(
        "HloModule m, num_partitions=2
         ENTRY e {
           x = f32[4,4] parameter(0), sharding={devices=[2,1]<=[2]}
           w = f32[4,4] parameter(1), sharding={replicated}
           h = f32[4,4] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
           s = f32[4,4] sine(x)
           top = f32[4,4] maximum(h, s)
           t = f32[4,4] tanh(top)
           ROOT y = f32[4,4] multiply(t, w)
         }",
    )
    .unwrap();
    let host = |module: &Module, arguments: &[Vec<Literal>]| {
        Executable::load(module, &LoadOptions::default()).and_then(|it| it.run(arguments)).map_err(|it| it.to_string())
    };
    let (options, whole) = (CompileOptions::new(DeviceKind::Host.target()), || Pipeline::for_stage(Stage::Scheduled));
    let trial = Trial::made_up(&module, ArgumentStyle::Plain, 0, Tolerance::for_module(&module)).unwrap();
    assert!(trial.blame(&whole(), &options, &host).unwrap().is_none());

    let faulty = Pipeline::for_stage(Stage::Partitioned).then(Planted).then_all(whole());
    let fault = trial.blame(&faulty, &options, &host).unwrap().unwrap();
    assert_eq!(fault.pass.as_deref(), Some("planted"));
    assert_eq!(fault.before.entry()[fault.instruction.unwrap()].name(), "top");
    let small = trial.shrink(&fault, &faulty, &options, &host);
    assert_eq!(small.module().instruction_count(), 3, "{}", small.module().to_text());
    assert!(small.blame(&faulty, &options, &host).unwrap().is_some());

    let broken = |_: &Module, _: &[Vec<Literal>]| Err("no power".to_owned());
    assert_eq!(trial.blame(&whole(), &options, &broken).unwrap().unwrap().pass, None);
}
