//! Reorders one computation against a simulated clock, so that its collectives run beside its kernels.
//!
//! The nodes are numbered in an order that fits in memory, and run in that order with two exceptions. A start runs
//! early, with the few cheap nodes that it needs, when waiting longer would leave its done late. And where the next
//! node would wait for a collective, later nodes that are ready run first.
//!
//! A node leaves the order only if running all the rest in order would still fit in memory, so the limit always holds.

use std::collections::BTreeSet;

use super::graph::{Graph, NodeId, Progress};
use super::profile::Profile;

/// How many starts, and how many ready nodes, are looked at in each step.
const LOOK_AHEAD: usize = 24;
/// The most nodes that run early for the sake of one start.
const CHAIN_LIMIT: usize = 16;
/// How far ahead a node may be taken from to fill a wait, if it leaves more memory in use than before.
const FILL_WINDOW: usize = 256;
/// Collectives are started as if they took this much longer than the model says.
const MARGIN: f64 = 1.25;

/// The time that a node takes on the device's processors, and what it has to do with the links.
pub(super) struct Step {
    pub seconds: f64,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Work,
    /// Takes the links for this time, once they are free.
    Start(f64),
    /// Waits for this start.
    Done(NodeId),
    /// Waits for the links, and then takes them for this time.
    Blocking(f64),
}

/// An order that takes less time than the graph's own, or else that one.
pub(super) fn overlapped(graph: &Graph, steps: &[Step], limit_bytes: i128) -> Vec<NodeId> {
    let (mut plain, mut needs) = (Clock::new(steps), Vec::with_capacity(steps.len()));
    let mut progress = Progress::new(graph);
    for node in 0..steps.len() {
        needs.push(progress.needed_bytes(node));
        progress.run(node, |_| ());
        plain.run(node);
    }
    let progress = Progress::new(graph);
    let mut planner = Planner {
        graph,
        steps,
        limit_bytes,
        ready: (0..steps.len()).filter(|&node| progress.is_ready(node)).collect(),
        progress,
        needs: Profile::new(&needs),
        clock: Clock::new(steps),
        starts: (0..steps.len()).filter(|&node| matches!(steps[node].role, Role::Start(_))).collect(),
        due: due_times(steps),
        first: 0,
        order: Vec::with_capacity(steps.len()),
    };
    while planner.first < steps.len() {
        planner.advance();
    }
    // Sums in another order differ in their last digits, which is no gain.
    if planner.clock.waited < plain.waited * (1.0 - 1e-6) { planner.order } else { (0..steps.len()).collect() }
}

/// For each start, the amount of work by which it must run, so that it and all later ones end before they are needed.
fn due_times(steps: &[Step]) -> Vec<f64> {
    let mut due = Vec::with_capacity(steps.len());
    steps.iter().fold(0.0, |worked, step| {
        due.push(worked);
        worked + step.seconds
    });
    let mut next = f64::INFINITY;
    for (due, step) in due.iter_mut().zip(steps).rev() {
        if let Role::Start(seconds) = step.role {
            next = next.min(*due) - MARGIN * seconds;
            *due = next;
        }
    }
    due
}

struct Clock<'a> {
    steps: &'a [Step],
    worked: f64,
    waited: f64,
    links_free: f64,
    ends: Vec<f64>,
}

impl<'a> Clock<'a> {
    fn new(steps: &'a [Step]) -> Self {
        Self { steps, worked: 0.0, waited: 0.0, links_free: 0.0, ends: vec![0.0; steps.len()] }
    }

    /// How long `node` would wait for what is in flight.
    fn wait(&self, node: NodeId) -> f64 {
        let until = match self.steps[node].role {
            Role::Work | Role::Start(_) => 0.0,
            Role::Done(start) => self.ends[start],
            Role::Blocking(_) => self.links_free,
        };
        (until - self.worked - self.waited).max(0.0)
    }

    fn run(&mut self, node: NodeId) {
        self.waited += self.wait(node);
        match self.steps[node].role {
            Role::Start(seconds) => {
                self.links_free = self.links_free.max(self.worked + self.waited) + seconds;
                self.ends[node] = self.links_free;
            }
            Role::Blocking(seconds) => self.waited += seconds,
            Role::Work | Role::Done(_) => {}
        }
        self.worked += self.steps[node].seconds;
    }
}

struct Planner<'a> {
    graph: &'a Graph,
    steps: &'a [Step],
    limit_bytes: i128,
    progress: Progress<'a>,
    /// For each node that has yet to run, at least the memory in use there if all the rest ran in order.
    needs: Profile,
    clock: Clock<'a>,
    ready: BTreeSet<NodeId>,
    /// The starts that have yet to run.
    starts: BTreeSet<NodeId>,
    due: Vec<f64>,
    /// The lowest node that has yet to run.
    first: NodeId,
    order: Vec<NodeId>,
}

impl Planner<'_> {
    fn advance(&mut self) {
        let next = if self.clock.wait(self.first) > 0.0 { self.filler().unwrap_or(self.first) } else { self.first };
        let passing = self.steps[next].seconds;
        if passing > 0.0 || self.clock.wait(next) > 0.0 {
            let due =
                self.starts.iter().take(LOOK_AHEAD).take_while(|&&it| self.due[it] <= self.clock.worked + passing);
            if let Some(chain) = due.filter_map(|&start| self.chain_to(start)).next() {
                return chain.into_iter().for_each(|node| self.run(node));
            }
        }
        self.run(next);
    }

    /// A node to run instead of waiting. A start is none: it would only take memory before it is due.
    fn filler(&self) -> Option<NodeId> {
        let is_useful = |&node: &NodeId| {
            let growth = self.progress.growth_bytes(node);
            (growth <= 0 || node < self.first + FILL_WINDOW)
                && matches!(self.steps[node].role, Role::Work | Role::Done(_))
                && self.clock.wait(node) == 0.0
                && self.fits(node, growth, self.progress.needed_bytes(node))
        };
        self.ready.iter().copied().take(4 * LOOK_AHEAD).find(is_useful)
    }

    /// `start` and the nodes that it still needs, in order, if those are little work and all can run now.
    fn chain_to(&self, start: NodeId) -> Option<Vec<NodeId>> {
        let Role::Start(mut seconds_left) = self.steps[start].role else {
            return None;
        };
        let (mut chain, mut next) = (vec![start], 0);
        while let Some(&node) = chain.get(next) {
            next += 1;
            for &before in self.graph.nodes[node].predecessors.iter().filter(|&&it| !self.progress.has_run(it)) {
                let is_local = matches!(self.steps[before].role, Role::Work | Role::Done(_));
                if !chain.contains(&before) {
                    seconds_left -= self.steps[before].seconds;
                    chain.push(before);
                }
                if !is_local || self.clock.wait(before) > 0.0 || seconds_left < 0.0 || chain.len() > CHAIN_LIMIT {
                    return None;
                }
            }
        }
        chain.sort_unstable();
        let nodes = || chain.iter().map(|&node| &self.graph.nodes[node]);
        let new_bytes = nodes().map(|it| it.new_bytes).sum();
        let needed_bytes = self.progress.live_bytes + new_bytes + nodes().map(|it| it.inner_bytes).max().unwrap_or(0);
        self.fits(start, new_bytes, needed_bytes).then_some(chain)
    }

    /// Whether there is room to run `node` now, and then for its `growth` until its turn would have come.
    fn fits(&self, node: NodeId, growth_bytes: i128, needed_bytes: i128) -> bool {
        needed_bytes.max(self.needs.max(self.first..node) + growth_bytes) <= self.limit_bytes
    }

    fn run(&mut self, node: NodeId) {
        if node != self.first {
            self.needs.add(self.first..node, self.progress.growth_bytes(node));
            self.needs.remove(node);
        }
        self.ready.remove(&node);
        self.starts.remove(&node);
        self.progress.run(node, |ready| self.ready.extend([ready]));
        self.clock.run(node);
        self.order.push(node);
        while self.first < self.steps.len() && self.progress.has_run(self.first) {
            self.first += 1;
        }
    }
}
