//! `hlo explain` and `hlo graph`.

use serde_json::{Value, json};

use crate::Scratch;

/// A product whose result must be whole on every device, on a mesh of 2 by 2.
const GATHERING: &str = "HloModule m, num_partitions=4
ENTRY e {
  x = f32[8,16] parameter(0), sharding={mesh['data'=2,'model'=2], [{'data'}, {}]}
  w = f32[16,4] parameter(1), sharding={mesh['data'=2,'model'=2], [{}, {}]}, metadata={op_name=\"</script>w\"}
  h = f32[8,4] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0},
    sharding={mesh['data'=2,'model'=2], [{'data'}, {}]}
  t = f32[8,4] tanh(h), metadata={source_file=\"model.py\" source_line=40}
  ROOT y = f32[8,4] custom-call(t), custom_call_target=\"Sharding\", sharding={mesh['data'=2,'model'=2], [{}, {}]},
    metadata={source_file=\"model.py\" source_line=41}
}";

fn with(text: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("m.hlo", text);
    scratch
}

fn explain(scratch: &Scratch, words: &str) -> Value {
    serde_json::from_str(&scratch.output(&format!("explain --json {words}"))).unwrap()
}

#[test]
fn a_collective_has_its_bytes_axes_and_cause() {
    let scratch = with(GATHERING);
    let report = explain(&scratch, "m.hlo --large 256");
    let row = &report["collectives"][0];
    assert_eq!(json!([row["kind"], row["wire_bytes"], row["axes"]]), json!(["all-gather", 64, ["data"]]));
    assert!(row["cause"].as_str().unwrap().contains("because of the annotation on `y` (model.py:41)"), "{row}");
    assert_eq!(report["findings"][0]["kind"], "replicated");
    assert_eq!(explain(&scratch, "m.hlo --mesh data=8")["wire_bytes"], 112);
    scratch.assert_fails("explain m.hlo --mesh batch=8", 2, "no axis `batch`");
    assert!(scratch.output("explain m.hlo --why h").contains("is [data, -]"));
    scratch.assert_fails("explain m.hlo --why nothing", 2, "no value is called `nothing`");
}

#[test]
fn budgets_fail_only_when_broken() {
    let scratch = with(GATHERING);
    scratch.output("explain m.hlo --max-collective-bytes 64 --max-memory 1MiB --forbid all-to-all");
    scratch.assert_fails("explain m.hlo --max-collective-bytes 63", 1, "receives 64 bytes");
    scratch.assert_fails("explain m.hlo --max-memory 100", 1, "--max-memory is 100");
    scratch.assert_fails("explain m.hlo --forbid all-gather", 1, "forbidden all-gather");
    scratch.assert_fails("explain m.hlo --forbid add", 2, "expected a collective");
}

#[test]
fn changes_and_clusters_show() {
    let scratch = with(GATHERING);
    scratch.write("new.hlo", GATHERING.replace("[{}, {}]},\n", "[{'data'}, {}]},\n"));
    assert!(scratch.output("explain new.hlo --against m.hlo").contains("-64 B  gone  all-gather"));
    scratch.write("slow.json", r#"{"node_bandwidth": 64, "node_latency_seconds": 0}"#);
    assert_eq!(explain(&scratch, "m.hlo --cluster slow.json")["collectives"][0]["seconds"], 1.0);
    scratch.write("bad.json", r#"{"node_bandwidth": 0}"#);
    scratch.assert_fails("explain m.hlo --cluster bad.json", 2, "must be at least 1");
}

#[test]
fn trips_multiply_as_the_runtime_counts_them_or_are_marked() {
    let looping = |bound: &str| {
        with(&format!(
            "HloModule m, replica_count=2
             test {{
               s = (s32[], f32[8], s32[]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] {bound}
               ROOT go = pred[] compare(i, n), direction=LT
             }}
             body {{
               t = (s32[], f32[8], s32[]) parameter(0)  j = s32[] get-tuple-element(t), index=0
               v = f32[8] get-tuple-element(t), index=1  m = s32[] get-tuple-element(t), index=2
               one = s32[] constant(1)  k = s32[] add(j, one)  u = f32[8] sine(v)
               moved = f32[8] collective-permute(u), source_target_pairs={{{{0,1}},{{1,0}}}}
               ROOT next = (s32[], f32[8], s32[]) tuple(k, moved, m)
             }}
             ENTRY e {{
               x = f32[8] parameter(0)  count = s32[] parameter(1)  zero = s32[] constant(0)
               first = (s32[], f32[8], s32[]) tuple(zero, x, count)
               ROOT loop = (s32[], f32[8], s32[]) while(first), condition=test, body=body
             }}"
        ))
    };
    let scratch = looping("constant(5)");
    let report = explain(&scratch, "m.hlo --target host");
    scratch.output("run m.hlo --device host --trace t.json");
    let trace: Value = serde_json::from_slice(&scratch.read("t.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["pid"] == 0 && it["tid"] != 0);
    let counted: u64 = events.filter_map(|it| it["args"]["bytes"].as_u64()).sum();
    assert_eq!(
        json!([counted, report["collectives"][0]["buffer_bytes"], report["certainty"]]),
        json!([160, 160, "exact"])
    );
    let open = explain(&looping("get-tuple-element(s), index=2"), "m.hlo");
    assert_eq!(json!([open["wire_bytes"], open["certainty"]]), json!([32, "per_iteration"]));
}

#[test]
fn waste_is_found() {
    let scratch = with(
        "HloModule m, replica_count=2
         ENTRY e {
           x = f32[4] parameter(0)  same = f32[4] parameter(1), parameter_replication={true}
           there = f32[4] collective-permute(x), source_target_pairs={{0,1},{1,0}}
           back = f32[4] collective-permute(there), source_target_pairs={{0,1},{1,0}}
           twice = f32[8] all-gather(same), replica_groups={}, dimensions={0}
           needed = f32[8] all-gather(back), replica_groups={}, dimensions={0}
           ROOT y = f32[8] add(twice, needed)
         }",
    );
    let text = scratch.output("explain m.hlo --as-is");
    assert!(text.contains("`back` sends back what `there` has just sent"), "{text}");
    assert!(text.contains("the devices of `twice` already hold the same") && !text.contains("devices of `needed`"));
}

#[test]
fn names_stay_text_in_pages_and_graphs() {
    let scratch = with(GATHERING);
    scratch.output("explain m.hlo --html m.html");
    let page = String::from_utf8(scratch.read("m.html")).unwrap();
    assert!(page.contains("\\u003c/script>w") && !page.contains("</script>w") && !page.contains("innerHTML"));
    let dot = scratch.output("graph m.hlo --around h --radius 1");
    assert!(dot.contains("h\\ndot f32[8,4]\\n[data, -]") && dot.contains("gray88"), "{dot}");
    assert_eq!(dot.matches("fillcolor").count(), 4, "{dot}");
    scratch.assert_fails("graph m.hlo --around nothing", 2, "no instruction is called `nothing`");
}
