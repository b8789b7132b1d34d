//! The table of collectives.

use std::cmp::Reverse;

use hlo_ir::{Collective, CollectiveKind, Computation, ComputationId, Instruction, Mesh, Module, Op, Opcode, Shape};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

use super::{Explanation, ProgramStages, mesh, without_numbers};
use crate::cost::Span;
use crate::runs::{Runs, source_of, unwrapped};
use crate::{CallGraph, Certainty, CostModel, DeviceGroups};

/// Collectives that differ only in the numbers in their names, as those of repeated layers do.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CollectiveRow {
    /// The op.
    pub kind: CollectiveKind,
    /// The instructions.
    pub names: Vec<String>,
    /// What one of them yields. Of several arrays, the largest and their number.
    pub shape: String,
    /// The members of the largest group; 2 for a permute.
    pub group_size: usize,
    /// The mesh axes along which the members differ, where there is a mesh.
    pub axes: Vec<String>,
    /// How often they run, all together.
    pub runs: u64,
    /// The bytes that one device receives in all those runs, under a ring algorithm.
    pub wire_bytes: u64,
    /// The larger of what one device gives and gets, in all those runs. This is what the runtime's trace counts.
    pub buffer_bytes: u64,
    /// How far the runs and the bytes depend on data.
    pub certainty: Certainty,
    /// The modelled time of all runs.
    pub seconds: f64,
    /// The part of that in which the device waits.
    pub exposed_seconds: f64,
    /// The user's file and line.
    pub source: Option<String>,
    /// Why the first of them is there.
    pub cause: Option<String>,
}

/// Collectives of one kind and shape whose bytes differ between two programs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct CollectiveChange {
    /// One of the rows, from the newer program if it has any.
    pub row: CollectiveRow,
    /// The bytes that one device receives in the older program and in the newer.
    pub wire_bytes: [u64; 2],
}

impl Explanation {
    /// What differs from `older`, the largest change first. Names and lines play no part, since edits move them.
    pub fn changes_from(&self, older: &Self) -> Vec<CollectiveChange> {
        let mut changes = IndexMap::new();
        for (side, row) in
            [(1, self), (0, older)].into_iter().flat_map(|(at, it)| it.collectives.iter().map(move |it| (at, it)))
        {
            let change = changes.entry((row.kind, &row.shape, row.group_size, &row.axes));
            let change = change.or_insert_with(|| CollectiveChange { row: row.clone(), wire_bytes: [0; 2] });
            change.wire_bytes[side] = change.wire_bytes[side].saturating_add(row.wire_bytes);
        }
        let mut changes: Vec<_> = changes.into_values().filter(|it| it.wire_bytes[0] != it.wire_bytes[1]).collect();
        changes.sort_by_key(|it| Reverse(it.wire_bytes[0].abs_diff(it.wire_bytes[1])));
        changes
    }
}

impl CollectiveRow {
    /// The op's name in HLO.
    pub fn opcode(&self) -> &'static str {
        Opcode::Collective(self.kind).name()
    }
}

pub(super) fn rows(
    stages: ProgramStages,
    model: &CostModel,
    runs: &[Runs],
    spans: &[Vec<Span>],
    mesh: Option<&Mesh>,
) -> Vec<CollectiveRow> {
    let (module, mut rows, mut members) = (stages.scheduled, IndexMap::new(), FxHashMap::default());
    let calls = CallGraph::new(module);
    for (owner, computation) in module.iter().filter(|(owner, _)| runs[owner.index()].count > 0) {
        let Runs { count, certainty } = runs[owner.index()];
        for span in &spans[owner.index()] {
            let Some(traffic) = model.traffic(computation, span.instruction) else { continue };
            let instruction = &computation[span.instruction];
            let inner = unwrapped(module, instruction);
            let Some(collective) = inner.op().as_collective() else { continue };
            let key = (&collective.groups, &collective.pairs, collective.group_mode() as u8);
            let (group_size, axes) = members.entry(key).or_insert_with(|| group(module, collective, mesh)).clone();
            let cause = (stages.cause)(inner).or_else(|| (stages.cause)(instruction));
            let is_ragged = collective.kind == CollectiveKind::RaggedAllToAll;
            let row = CollectiveRow {
                kind: collective.kind,
                names: Vec::new(),
                shape: summary(result_of(inner, collective)),
                group_size,
                axes,
                runs: 0,
                wire_bytes: 0,
                buffer_bytes: 0,
                certainty: certainty.max(if is_ragged { Certainty::AtMost } else { Certainty::Exact }),
                seconds: 0.0,
                exposed_seconds: 0.0,
                source: source_of(module, instruction),
                cause: cause.or_else(|| provenance(module, &calls, owner, instruction)),
            };
            let cause = row.cause.as_deref().map(without_numbers);
            let key =
                (row.kind, row.shape.clone(), group_size, row.axes.clone(), row.certainty, row.source.clone(), cause);
            let row = rows.entry(key).or_insert(row);
            let buffer_bytes = buffer_bytes(computation, instruction, result_of(inner, collective), is_ragged);
            row.names.push(instruction.name().into());
            row.runs = row.runs.saturating_add(count);
            row.wire_bytes = row.wire_bytes.saturating_add((traffic.bytes * count as f64).round() as u64);
            row.buffer_bytes = row.buffer_bytes.saturating_add(count.saturating_mul(buffer_bytes));
            row.seconds += traffic.seconds * count as f64;
            row.exposed_seconds += span.exposed_seconds * count as f64;
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|it| Reverse(it.wire_bytes));
    rows
}

/// For a module without metadata: the argument or the product that the data comes from, by way of each op's largest
/// operand and of the state of loops.
fn provenance(module: &Module, calls: &CallGraph, mut owner: ComputationId, start: &Instruction) -> Option<String> {
    const STEP_LIMIT: usize = 64;
    let is_product = |it: &Instruction| matches!(it.op(), Op::Dot(_) | Op::Convolution(_) | Op::CustomCall(_));
    let (mut id, mut indices) = (*start.operands().first()?, Vec::new());
    for _ in 0..STEP_LIMIT {
        let (computation, instruction) = (&module[owner], &module[owner][id]);
        let mut inner = instruction.called().iter().flat_map(|&it| module[it].iter());
        id = match *instruction.op() {
            Op::Parameter { .. } if owner == module.entry_id() => {
                return Some(format!("moves data from the argument `{}`", mesh::given_name(instruction)));
            }
            Op::Parameter { number } => {
                let site = calls.callers(owner).first()?;
                owner = site.computation;
                let caller = &module[owner][site.instruction];
                *caller.operands().get(if *caller.op() == Op::Conditional { site.position + 1 } else { number })?
            }
            Op::GetTupleElement { index } => {
                indices.push(index);
                instruction.operand(0)
            }
            Op::Tuple => *instruction.operands().get(indices.pop()?)?,
            Op::OptBarrier => instruction.operand(0),
            _ if CallGraph::is_control_flow(instruction.op())
                || is_product(instruction)
                || inner.any(|it| is_product(it.1)) =>
            {
                return Some(format!("moves data from the {} `{}`", instruction.op().opcode(), instruction.name()));
            }
            _ => {
                indices.clear();
                *instruction.operands().iter().min_by_key(|&&it| Reverse(computation[it].shape().size_bytes()))?
            }
        };
    }
    None
}

fn result_of<'a>(instruction: &'a Instruction, collective: &Collective) -> &'a Shape {
    let is_wrapped = matches!(instruction.op(), Op::CollectiveStart(_)) && collective.kind != CollectiveKind::AllReduce;
    instruction.shape().at(&[1]).filter(|_| is_wrapped).unwrap_or(instruction.shape())
}

fn buffer_bytes(computation: &Computation, instruction: &Instruction, result: &Shape, is_ragged: bool) -> u64 {
    let operands = instruction.operands().iter().take(if is_ragged { 1 } else { usize::MAX });
    let given = operands.map(|&it| computation[it].shape().size_bytes()).fold(0, usize::saturating_add);
    given.max(result.size_bytes()) as u64
}

fn summary(shape: &Shape) -> String {
    let largest = shape.leaves().min_by_key(|it| Reverse(it.size_bytes())).unwrap_or(shape);
    match shape.leaf_count() {
        0 | 1 => largest.to_string(),
        count => format!("{largest} +{}", count - 1),
    }
}

/// The size of a group, and the axes that it lies along.
fn group(module: &Module, collective: &Collective, mesh: Option<&Mesh>) -> (usize, Vec<String>) {
    let Ok(groups) = DeviceGroups::new(collective, module.replica_count(), module.partition_count()) else {
        return (0, Vec::new());
    };
    let neighbours = groups.groups().iter().flat_map(|group| group.iter().map(|&it| (group[0], it)));
    let (size, pairs) = match collective.kind {
        CollectiveKind::Permute => (2, groups.pairs().to_vec()),
        _ => (groups.groups().iter().map(Vec::len).max().unwrap_or(0), neighbours.collect()),
    };
    (size, mesh::axes_between(module, mesh, &pairs))
}
