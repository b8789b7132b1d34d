//! The report for a terminal.

use std::time::Duration;

use hlo_analysis::{Certainty, CollectiveRow, Explanation, Target};
use hlo_passes::{ShardingTrace, TracedValue};

use crate::units;

pub fn report(report: &Explanation, target: &Target, top: usize) -> String {
    let (memory, estimate, (wire, certainty)) = (&report.memory, &report.estimate, report.wire_bytes());
    let axes = report.mesh.iter().flat_map(|it| &it.axes).filter(|it| it.size > 1);
    let axes: Vec<_> = axes.map(|it| format!("{}={}", it.name, it.size)).collect();
    let mesh = if axes.is_empty() { String::new() } else { format!(" ({})", axes.join(", ")) };
    let runs = report.collectives.iter().map(|it| it.runs).fold(0, u64::saturating_add);
    let hidden = (estimate.communication_seconds - estimate.exposed_seconds).max(0.0);
    let [compute, exposed, hidden] = [estimate.compute.seconds, estimate.exposed_seconds, hidden].map(time);
    let parts = [memory.argument_bytes, memory.result_bytes, memory.temporary_bytes].map(units::size);
    let [arguments, results, temporaries] = parts;
    let mut lines = vec![
        format!(
            "{} on {} x {}{mesh}; figures are for one device and one step",
            report.name, report.device_count, target.name
        ),
        String::new(),
        format!("Receives  {} in {runs} collectives{}", size(wire), remark(certainty)),
        format!(
            "Holds     {}{}: {arguments} arguments, {results} results, {temporaries} temporaries{}",
            if memory.is_planned { "" } else { "about " },
            units::size(memory.peak_bytes()),
            if memory.peak_bytes() as u64 > target.speeds.memory_bytes {
                format!("; MORE than its {}", size(target.speeds.memory_bytes))
            } else {
                String::new()
            }
        ),
        format!(
            "Takes     {} (modelled): {compute} compute, {exposed} exposed communication, {hidden} hidden{}",
            time(report.step_seconds()),
            remark(report.time_certainty)
        ),
    ];
    if !report.collectives.is_empty() {
        let header = ["bytes", "share", "runs", "exposed", "collective", "of", "among", "source"].map(String::from);
        let cells = |row: &CollectiveRow| {
            let share = format!("{:.0}%", 100.0 * row.wire_bytes as f64 / wire.max(1) as f64);
            let (bytes, runs) =
                (marked(size(row.wire_bytes), row.certainty), marked(row.runs.to_string(), row.certainty));
            let (opcode, source) = (row.opcode().into(), place(&row.source, &row.names[0]));
            [bytes, share, runs, time(row.exposed_seconds), opcode, row.shape.clone(), among(row), source]
        };
        let rows = table([header].into_iter().chain(report.collectives.iter().take(top).map(cells)), 4);
        let causes = [None].into_iter().chain(report.collectives.iter().map(|it| it.cause.as_ref()));
        lines.push(String::new());
        for (row, cause) in rows.into_iter().zip(causes) {
            lines.push(row);
            let clauses = cause.map(|it| it.replace(", because of", ",\nbecause of")).unwrap_or_default();
            lines.extend(clauses.lines().map(|it| format!("{:12}{it}", "")));
        }
        lines.extend(rest(report.collectives.iter().map(|it| it.wire_bytes), top));
    }
    if !report.findings.is_empty() {
        lines.extend([String::new(), "Findings".into()]);
        let kinds = report.findings.chunk_by(|a, b| a.kind == b.kind);
        let shown: Vec<_> = kinds.flat_map(|it| it.iter().take(top.div_ceil(2))).collect();
        let cells = shown.iter().map(|it| {
            let place = it.source.as_ref().map_or(String::new(), |it| format!(" ({it})"));
            [size(it.bytes), it.kind.name().into(), format!("{}{}{place}", it.message, others(it.count))]
        });
        lines.extend(table(cells, 1));
        lines.extend(
            Some(report.findings.len() - shown.len()).filter(|&it| it > 0).map(|it| format!("  and {it} more")),
        );
    }
    lines.push(String::new());
    lines.push(memory.peak_at.as_ref().map_or("Live at the peak".into(), |it| format!("Live at the peak, in `{it}`")));
    let cells = memory.live_at_peak.iter().take(top).map(|it| {
        let kind = if it.is_argument { "argument" } else { "temporary" };
        let name = format!("{}{}", it.name, others(it.count));
        [units::size(it.bytes), kind.into(), it.shape.clone(), name, it.source.clone().unwrap_or_default()]
    });
    lines.extend(table(cells, 1));
    lines.extend(rest(memory.live_at_peak.iter().map(|it| it.bytes as u64), top));
    finish(&lines)
}

pub fn changes(report: &Explanation, older: &Explanation, top: usize) -> String {
    let line = |label: &str, [old, new]: [f64; 2], show: &dyn Fn(f64) -> String| {
        let change = if old > 0.0 { format!("{:+.0}%", 100.0 * (new / old - 1.0)) } else { String::new() };
        [label.into(), show(old), "->".into(), show(new), change]
    };
    let (both, bytes) = ([older, report], |it: f64| size(it as u64));
    let totals = [
        line("Receives", both.map(|it| it.wire_bytes().0 as f64), &bytes),
        line("Holds", both.map(|it| it.memory.peak_bytes() as f64), &bytes),
        line("Takes", both.map(Explanation::step_seconds), &time),
        line("Exposed", both.map(|it| it.estimate.exposed_seconds), &time),
    ];
    let (mut lines, changes) = (table(totals, 0), report.changes_from(older));
    lines[0] += remark(older.wire_bytes().1.max(report.wire_bytes().1));
    lines.push(String::new());
    let cells = changes.iter().take(top).map(|change| {
        let ([old, new], row) = (change.wire_bytes, &change.row);
        let word = if old == 0 {
            "new"
        } else if new == 0 {
            "gone"
        } else {
            "changed"
        };
        let bytes = format!("{}{}", if new > old { '+' } else { '-' }, size(old.abs_diff(new)));
        [bytes, word.into(), row.opcode().into(), row.shape.clone(), among(row), place(&row.source, &row.names[0])]
    });
    lines.extend(table(cells, 1));
    lines.extend(rest(changes.iter().map(|it| it.wire_bytes[0].abs_diff(it.wire_bytes[1])), top));
    lines.extend(changes.is_empty().then(|| "  The collectives are the same.".into()));
    finish(&lines)
}

pub fn traces(traces: &[ShardingTrace], report: &Explanation, top: usize) -> String {
    let cells = |it: &TracedValue| {
        [it.name.clone(), it.summary.clone(), it.sharding.clone(), it.source.clone().unwrap_or_default()]
    };
    let mut lines = Vec::new();
    for ShardingTrace { value, origins, operands, .. } in traces.iter().take(top) {
        lines.extend((!lines.is_empty()).then(String::new));
        let place = value.source.as_ref().map_or(String::new(), |it| format!(" at {it}"));
        lines.push(format!("`{}`, {}{place}, is {}", value.name, value.summary, value.sharding));
        lines.extend(origins.is_empty().then(|| "No annotation is known to reach it.".into()));
        for (origin, path) in origins {
            lines.push(format!("Because of {origin}{}", if path.len() > 1 { ", by way of" } else { "" }));
            lines.extend(table(path.iter().filter(|_| path.len() > 1).map(cells), 0));
        }
        lines.extend((!operands.is_empty()).then(|| "Its operands are".into()));
        lines.extend(table(operands.iter().take(top).map(cells), 0));
        let quoted = format!("`{}`", value.name);
        for (row, cause) in report.collectives.iter().filter_map(|it| Some((it, it.cause.as_ref()?))) {
            if cause.split(", because of").next().is_some_and(|it| it.contains(&quoted)) {
                lines.push(format!("For {}, one {} {cause}", size(row.wire_bytes), row.opcode()));
            }
        }
    }
    lines.extend(traces.get(top..).filter(|it| !it.is_empty()).map(|it| format!("And {} more of that name", it.len())));
    finish(&lines)
}

/// Names come from the module, and must not steer the terminal.
fn finish(lines: &[String]) -> String {
    lines.iter().map(|it| it.trim_end().replace(char::is_control, " ") + "\n").collect()
}

/// Aligned lines, with the first columns to the right.
fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>, right_count: usize) -> Vec<String> {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| rows.iter().map(|it| it[column].chars().count()).max().unwrap_or(0).min(100);
    let widths: [usize; N] = std::array::from_fn(width);
    let cell = |(column, text): (usize, &String)| match widths[column] {
        width if column < right_count => format!("  {text:>width$}"),
        width => format!("  {text:width$}"),
    };
    rows.iter().map(|row| row.iter().enumerate().map(cell).collect()).collect()
}

fn rest(bytes: impl ExactSizeIterator<Item = u64>, top: usize) -> Option<String> {
    let count = bytes.len().checked_sub(top).filter(|&it| it > 0)?;
    Some(format!("  and {} in {count} more; --top 0 shows all", size(bytes.skip(top).fold(0, u64::saturating_add))))
}

fn among(row: &CollectiveRow) -> String {
    if row.axes.is_empty() {
        row.group_size.to_string()
    } else {
        format!("{} ({})", row.group_size, row.axes.join(", "))
    }
}

fn place(source: &Option<String>, name: &str) -> String {
    source.clone().unwrap_or_else(|| format!("`{name}`"))
}

fn others(count: usize) -> String {
    if count > 1 { format!(" and {} alike", count - 1) } else { String::new() }
}

fn marked(figure: String, certainty: Certainty) -> String {
    match certainty {
        Certainty::Exact => figure,
        Certainty::AtMost => format!("<={figure}"),
        Certainty::PerIteration => format!("{figure}/trip"),
    }
}

fn remark(certainty: Certainty) -> &'static str {
    match certainty {
        Certainty::Exact => "",
        Certainty::AtMost => ", at most",
        Certainty::PerIteration => ", with one trip of each loop that data ends",
    }
}

fn size(bytes: u64) -> String {
    units::size(usize::try_from(bytes).unwrap_or(usize::MAX))
}

fn time(seconds: f64) -> String {
    units::time(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}
