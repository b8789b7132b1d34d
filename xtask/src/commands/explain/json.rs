//! The report for programs, and the web page that shows it.

use hlo_analysis::{Certainty, CollectiveRow, Explanation, Target};
use hlo_passes::{ShardingTrace, TracedValue};
use serde_json::{Value, json};

/// The points of the page's memory curve.
const CURVE_POINTS: usize = 1500;
/// The most tiles that the page holds, over all arrays.
const TILE_LIMIT: usize = 1 << 18;

pub fn report(
    report: &Explanation,
    target: &Target,
    older: Option<&Explanation>,
    traces: Option<&[ShardingTrace]>,
    breaches: &[String],
) -> Value {
    let (memory, estimate, (wire_bytes, wire_certainty)) = (&report.memory, &report.estimate, report.wire_bytes());
    let mut all = json!({
        "module": report.name,
        "target": target.name,
        "devices": report.device_count,
        "mesh": list(report.mesh.iter().flat_map(|it| &it.axes), |it| json!({"axis": it.name, "size": it.size})),
        "wire_bytes": wire_bytes,
        "certainty": certainty(wire_certainty),
        "collectives": list(&report.collectives, collective),
        "memory": {
            "peak_bytes": memory.peak_bytes(),
            "argument_bytes": memory.argument_bytes,
            "result_bytes": memory.result_bytes,
            "constant_bytes": memory.constant_bytes,
            "temporary_bytes": memory.temporary_bytes,
            "planned": memory.is_planned,
            "peak_at": memory.peak_at,
            "live_at_peak": list(&memory.live_at_peak, |it| json!({
                "name": it.name, "count": it.count, "shape": it.shape, "bytes": it.bytes,
                "argument": it.is_argument, "source": it.source,
            })),
        },
        "time": {
            "step_seconds": report.step_seconds(),
            "compute_seconds": estimate.compute.seconds,
            "exposed_seconds": estimate.exposed_seconds,
            "hidden_seconds": (estimate.communication_seconds - estimate.exposed_seconds).max(0.0),
            "certainty": certainty(report.time_certainty),
        },
        "findings": list(&report.findings, |it| json!({
            "kind": it.kind.name(), "message": it.message, "count": it.count, "bytes": it.bytes, "source": it.source,
        })),
        "over_budget": breaches,
    });
    if let Some(older) = older {
        all["against"] = self::report(older, target, None, None, &[]);
        all["changes"] = list(
            &report.changes_from(older),
            |it| json!({"wire_bytes_before": it.wire_bytes[0], "wire_bytes": it.wire_bytes[1], "collective": collective(&it.row)}),
        );
    }
    if let Some(traces) = traces {
        let value =
            |it: &TracedValue| json!({"name": it.name, "op": it.summary, "sharding": it.sharding, "source": it.source});
        all["why"] = list(traces, |it| {
            let origins = list(&it.origins, |(origin, path)| json!({"origin": origin, "path": list(path, value)}));
            json!({"value": value(&it.value), "origins": origins, "operands": list(&it.operands, value)})
        });
    }
    all
}

/// One file of HTML, from the JSON of `report`.
pub fn page(mut all: Value, report: &Explanation) -> String {
    let curve = &report.memory.curve;
    all["curve"] = list(curve.chunks(curve.len().div_ceil(CURVE_POINTS).max(1)), |it| json!(it.iter().max()));
    all["timeline"] = list(&report.timeline, |it| {
        json!([it.name, it.count, it.is_communication, it.is_summary, it.start_seconds, it.seconds])
    });
    all["order"] =
        list(report.mesh.iter().flat_map(|it| (0..it.device_count()).map(|at| it.device_at(at))), Value::from);
    all["tilings"] = list(report.tilings.iter().take((TILE_LIMIT / report.device_count).max(1)), |it| {
        json!({
            "name": it.name, "count": it.count, "shape": it.shape, "sharding": it.sharding, "source": it.source,
            "tile_counts": it.tile_counts, "tiles": it.tiles,
        })
    });
    // Without a `<`, no name can end the element that holds the data. The script makes only text nodes of them.
    include_str!("page.html").replacen("REPORT", &all.to_string().replace('<', "\\u003c"), 1)
}

fn collective(row: &CollectiveRow) -> Value {
    json!({
        "kind": row.opcode(),
        "instructions": row.names,
        "shape": row.shape,
        "group_size": row.group_size,
        "axes": row.axes,
        "runs": row.runs,
        "wire_bytes": row.wire_bytes,
        "buffer_bytes": row.buffer_bytes,
        "certainty": certainty(row.certainty),
        "seconds": row.seconds,
        "exposed_seconds": row.exposed_seconds,
        "source": row.source,
        "cause": row.cause,
    })
}

fn certainty(certainty: Certainty) -> &'static str {
    match certainty {
        Certainty::Exact => "exact",
        Certainty::AtMost => "at_most",
        Certainty::PerIteration => "per_iteration",
    }
}

fn list<T>(items: impl IntoIterator<Item = T>, value: impl FnMut(T) -> Value) -> Value {
    items.into_iter().map(value).collect()
}
