//! Sends and receives between devices that have no counterpart.

use std::collections::{BTreeMap, BTreeSet};

use hlo_ir::{Computation, ComputationId, Instruction, InstructionId, InstructionMap, Op};

use super::{Search, Severity};
use crate::Certainty;

const PAIRS: &str = "_xla_send_recv_source_target_pairs";

/// What values travel along, in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    Pair(usize, usize),
    /// For an op without pairs.
    Channel(Option<i64>),
}

type End<'a> = (ComputationId, InstructionId, &'a Instruction);

impl<'a> Search<'a> {
    pub(super) fn check_messages(&mut self) {
        let (mut routes, mut starts, mut dones) = (BTreeMap::<_, [Vec<End>; 2]>::new(), Vec::new(), BTreeSet::new());
        for end @ (.., instruction) in self.instructions() {
            match *instruction.op() {
                Op::Send(transfer) | Op::Recv(transfer) => {
                    let is_recv = matches!(instruction.op(), Op::Recv(_));
                    starts.push((instruction, is_recv, transfer));
                    for route in routes_of(instruction, transfer.channel_id).filter(|_| !transfer.is_host_transfer) {
                        routes.entry(route).or_default()[usize::from(is_recv)].push(end);
                    }
                }
                Op::SendDone(transfer) => drop(dones.insert((false, transfer.channel_id))),
                Op::RecvDone(transfer) => drop(dones.insert((true, transfer.channel_id))),
                _ => {}
            }
        }
        for (start, is_recv, transfer) in starts {
            if !dones.contains(&(is_recv, transfer.channel_id)) {
                let message =
                    format!("`{}` is never finished: its channel has no {}-done", start.name(), start.op().opcode());
                self.report(Severity::Error, start, message);
            }
        }
        // One op may have many pairs, and is reported for the first.
        let mut reported = BTreeSet::new();
        for (&route, [sends, recvs]) in &routes {
            let fault = self.imbalance(route, sends, recvs).or_else(|| self.circular_wait(sends, recvs));
            let fault = fault.or_else(|| other_channel(sends, recvs));
            if let Some((severity, end, message)) = fault.filter(|(_, end, _)| reported.insert((end.0, end.1))) {
                self.report(severity, end.2, message);
            }
        }
    }

    fn imbalance(&self, route: Route, sends: &[End<'a>], recvs: &[End<'a>]) -> Option<(Severity, End<'a>, String)> {
        let runs = |end: &End| self.runs[end.0.index()];
        let [sent, received] = [sends, recvs].map(|it| it.iter().map(|it| runs(it).count).fold(0, u64::saturating_add));
        let is_certain = sends.iter().chain(recvs).all(|it| runs(it).certainty == Certainty::Exact);
        let (end, verb) = if sent > received { (*sends.first()?, "sent") } else { (*recvs.first()?, "awaited") };
        let (name, along) = (
            end.2.name(),
            match route {
                Route::Pair(source, target) => format!("from {source} to {target}"),
                Route::Channel(channel) => format!("on channel {}", channel.unwrap_or(0)),
            },
        );
        let (severity, doubt) = if is_certain { (Severity::Error, "is") } else { (Severity::Warning, "may be") };
        let message = format!(
            "`{name}` {doubt} unmatched: more values are {verb} {along} ({sent} sends against {received} receives)"
        );
        (sent != received).then_some((severity, end, message))
    }

    /// Every sender first waits for a value of the same send.
    fn circular_wait(&self, sends: &[End<'a>], recvs: &[End<'a>]) -> Option<(Severity, End<'a>, String)> {
        let (&[send], &[recv]) = (sends, recvs) else { return None };
        let (computation, runs) = (&self.module[send.0], self.runs[send.0.index()]);
        let is_done = |&&user: &&InstructionId| matches!(computation[user].op(), Op::RecvDone(_));
        let done = *Some(recv).filter(|it| it.0 == send.0)?.2.users().iter().find(is_done)?;
        let ends = |route| if let Route::Pair(source, target) = route { (source, target) } else { (0, 0) };
        let (sources, targets): (BTreeSet<_>, BTreeSet<_>) = routes_of(send.2, None).map(ends).unzip();
        let severity = if runs.certainty == Certainty::Exact { Severity::Error } else { Severity::Warning };
        let message =
            format!("every device waits in `{}` before it reaches `{}`", computation[done].name(), send.2.name());
        (sources == targets && runs.count > 0 && depends_on(computation, send.1, done))
            .then_some((severity, send, message))
    }
}

/// Some runtimes match by pair and others by channel.
fn other_channel<'a>(sends: &[End<'a>], recvs: &[End<'a>]) -> Option<(Severity, End<'a>, String)> {
    let channel = |end: &End| if let Op::Send(it) | Op::Recv(it) = end.2.op() { it.channel_id } else { None };
    let received: BTreeSet<_> = recvs.iter().map(channel).collect();
    let send = *sends.iter().find(|it| !received.contains(&channel(it)))?;
    let message = format!("`{}` may be unmatched: no recv with its pairs has its channel", send.2.name());
    Some((Severity::Warning, send, message))
}

fn routes_of(instruction: &Instruction, channel: Option<i64>) -> impl Iterator<Item = Route> + use<> {
    let routes = instruction.frontend_attribute(PAIRS).map_or(vec![Route::Channel(channel)], |text| {
        let ids: Vec<usize> = text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect();
        ids.chunks_exact(2).map(|pair| Route::Pair(pair[0], pair[1])).collect()
    });
    routes.into_iter()
}

fn depends_on(computation: &Computation, later: InstructionId, earlier: InstructionId) -> bool {
    let (mut seen, mut pending) = (InstructionMap::new(computation, false), vec![later]);
    while let Some(id) = pending.pop() {
        if !std::mem::replace(&mut seen[id], true) {
            pending.extend(computation[id].operands().iter().chain(computation[id].control_predecessors()));
        }
    }
    seen[earlier]
}
