//! Where a program's bytes, memory and time go, in its author's terms.

mod collectives;
mod findings;
mod memory;
mod mesh;
mod timeline;

use hlo_ir::{Instruction, Mesh, Module};

use crate::runs::count_runs;
use crate::{CallGraph, Certainty, CostModel, Estimate, Speeds};
pub use collectives::{CollectiveChange, CollectiveRow};
pub use findings::{Finding, FindingKind};
pub use memory::{BufferRow, MemoryUse};
pub use mesh::{ArrayTiling, describe_sharding};
pub use timeline::TimelineSpan;

/// One verified program at the stages that an [`Explanation`] draws on. All may be one module.
#[derive(Clone, Copy)]
pub struct ProgramStages<'a> {
    /// With a sharding on every value; or else with shardings on its parameters, if any.
    pub sharded: &'a Module,
    /// With one device's shapes, before collectives are merged and ops fused. Waste is looked for here.
    pub partitioned: &'a Module,
    /// As it runs. All figures are of this.
    pub scheduled: &'a Module,
    /// Why a collective of `scheduled` is there.
    pub cause: &'a dyn Fn(&Instruction) -> Option<String>,
}

/// The figures of one run on one device.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// The name of the module.
    pub name: String,
    /// Replicas times partitions.
    pub device_count: usize,
    /// The mesh that the shardings name, if they do.
    pub mesh: Option<Mesh>,
    /// The most bytes first.
    pub collectives: Vec<CollectiveRow>,
    /// What is held.
    pub memory: MemoryUse,
    /// The modelled times.
    pub estimate: Estimate,
    /// How far the times depend on data.
    pub time_certainty: Certainty,
    /// What runs when, under the same model.
    pub timeline: Vec<TimelineSpan>,
    /// What looks wasteful, by kind and then the largest first.
    pub findings: Vec<Finding>,
    /// How the arguments and the results of products are cut, the largest first.
    pub tilings: Vec<ArrayTiling>,
}

impl Explanation {
    /// Explains a program on devices with these speeds. Replicated arrays below `large_bytes` are no finding.
    pub fn new(stages: ProgramStages, speeds: &Speeds, large_bytes: usize) -> Self {
        let module = stages.scheduled;
        let (calls, model) = (CallGraph::new(module), CostModel::new(module, speeds));
        let (runs, mesh) = (count_runs(module, &calls), mesh::mesh_of(stages.sharded));
        let (estimate, spans) = model.play_through();
        let collectives = collectives::rows(stages, &model, &runs, &spans, mesh.as_ref());
        let tilings = mesh::tilings(stages.sharded, module.partition_count());
        let mut findings = findings::replicated_arrays(&tilings, large_bytes);
        findings.extend(findings::wasted_collectives(stages.partitioned, speeds));
        findings.extend(findings::exposed(&collectives, &estimate));
        findings.sort_by_key(|it| (it.kind, std::cmp::Reverse(it.bytes)));
        Self {
            name: module.name().into(),
            device_count: module.device_count(),
            mesh,
            collectives,
            memory: MemoryUse::new(module),
            estimate,
            time_certainty: runs.iter().map(|it| it.certainty).max().unwrap_or_default(),
            timeline: timeline::flatten(module, &spans, estimate.compute.seconds + estimate.exposed_seconds),
            findings,
            tilings,
        }
    }

    /// The bytes that one device receives in one run.
    pub fn wire_bytes(&self) -> (u64, Certainty) {
        let add = |(bytes, certainty): (u64, Certainty), row: &CollectiveRow| {
            (bytes.saturating_add(row.wire_bytes), certainty.max(row.certainty))
        };
        self.collectives.iter().fold((0, Certainty::Exact), add)
    }

    /// The modelled time of one run.
    pub fn step_seconds(&self) -> f64 {
        self.estimate.compute.seconds + self.estimate.exposed_seconds
    }
}

/// `text` without the digits in its quoted names, which is the same for each of a model's repeated layers.
fn without_numbers(text: &str) -> String {
    let plain =
        |(at, part): (usize, &str)| part.replace(|it: char| at % 2 == 1 && (it.is_ascii_digit() || it == '.'), "");
    text.split('`').enumerate().map(plain).collect()
}
