//! Plays a module through on one stream for kernels and one for collectives.

use hlo_ir::{Computation, InstructionMap, Op};

use super::{Cost, CostModel};
use crate::{CallGraph, stated_trip_count, trip_count};

/// The modelled figures of one run of a module on one of its devices.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The collective instructions, each counted once however often it runs.
    pub collective_count: usize,
    /// The bytes that they receive, counted likewise.
    pub collective_bytes: f64,
    /// All work but the collectives.
    pub compute: Cost,
    /// The time for which some collective is running.
    pub communication_seconds: f64,
    /// The part of that time in which nothing else is. The whole run takes this and the time of `compute`.
    pub exposed_seconds: f64,
}

impl Estimate {
    fn seconds(&self) -> f64 {
        self.compute.seconds + self.exposed_seconds
    }

    fn add_runs(&mut self, callee: &Self, count: f64) {
        let Cost { flops, bytes, seconds } = callee.compute;
        self.compute = self.compute + Cost { flops: count * flops, bytes: count * bytes, seconds: count * seconds };
        self.communication_seconds += count * callee.communication_seconds;
        self.exposed_seconds += count * callee.exposed_seconds;
    }
}

impl CostModel<'_> {
    /// Plays the module through in the order of its schedule, if it has one. Collectives run one at a time, in the
    /// order of their starts. A loop whose trips are not known counts as one trip.
    pub fn estimate(&self) -> Estimate {
        let mut estimates = vec![Estimate::default(); self.module.id_bound()];
        let (mut collective_count, mut collective_bytes) = (0, 0.0);
        for &id in CallGraph::new(self.module).sequential() {
            let own = self.play(&self.module[id], &estimates);
            collective_count += own.collective_count;
            collective_bytes += own.collective_bytes;
            estimates[id.index()] = own;
        }
        Estimate { collective_count, collective_bytes, ..estimates[self.module.entry_id().index()] }
    }

    fn play(&self, computation: &Computation, callees: &[Estimate]) -> Estimate {
        let (mut total, mut links_free) = (Estimate::default(), 0.0f64);
        let mut ends = InstructionMap::new(computation, 0.0);
        let wait_until = |total: &mut Estimate, time: f64| total.exposed_seconds += (time - total.seconds()).max(0.0);
        for id in computation.schedule().map_or_else(|| computation.post_order(), <[_]>::to_vec) {
            let instruction = &computation[id];
            if let Some(traffic) = self.traffic(computation, id) {
                total.collective_count += 1;
                total.collective_bytes += traffic.bytes;
                total.communication_seconds += traffic.seconds;
                links_free = links_free.max(total.seconds()) + traffic.seconds;
                ends[id] = links_free;
            }
            let mut inner = instruction.called().iter().map(|callee| callees[callee.index()]);
            if CallGraph::is_control_flow(instruction.op()) && inner.clone().any(|it| it.communication_seconds > 0.0) {
                wait_until(&mut total, links_free);
            }
            match instruction.op() {
                Op::Collective(_) => wait_until(&mut total, ends[id]),
                Op::CollectiveDone(_) | Op::AsyncDone => wait_until(&mut total, ends[instruction.operand(0)]),
                Op::AsyncUpdate => ends[id] = ends[instruction.operand(0)],
                Op::While => {
                    let trips = trip_count(self.module, computation, id).or(stated_trip_count(instruction));
                    let trips = trips.unwrap_or(1) as f64;
                    inner.by_ref().zip([trips, trips + 1.0]).for_each(|(callee, count)| total.add_runs(&callee, count));
                }
                Op::Conditional | Op::Call { .. } => {
                    total.add_runs(&inner.max_by(|a, b| a.seconds().total_cmp(&b.seconds())).unwrap_or_default(), 1.0);
                }
                _ => total.compute = total.compute + self.cost(computation, id),
            }
        }
        total
    }
}
