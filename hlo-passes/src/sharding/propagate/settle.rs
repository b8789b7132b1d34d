//! Settles conflicts by what they cost.
//!
//! Spreading leaves each conflict wherever two shardings happened to meet. Here every op that communicates proposes
//! other placements for its arrays. A proposal floods on through the ops that it would upset, and the cheapest point
//! of the flood is kept, as in the Kernighan-Lin heuristic: so a resharding can travel a long way, to a small array or
//! to another resharding that cancels it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::graph::{Graph, Origin};
use crate::sharding::grid::{Atoms, set_of};
use crate::sharding::placement::Placement;
use crate::sharding::rule::Cuts;
use crate::sharding::strategy::{PlacementId, Site};

/// The most values that one flood changes.
const FLOOD_LIMIT: usize = 96;
const SWEEP_LIMIT: usize = 4;
/// The steps after which an op is skipped if another in the same position has had no success.
const THOROUGH_STEPS: usize = 40_000;
/// The further steps that each op of the module earns for the search.
const STEPS_PER_NODE: usize = 24;
/// Savings below this are rounding.
const LEAST_SAVING: f64 = 1e-3;

struct Search<'g, 'a> {
    graph: &'g mut Graph<'a>,
    /// The cost of each node under the present placements.
    costs: Vec<f64>,
    /// For each value, the last flood that reached it.
    reached: Vec<usize>,
    floods: usize,
    steps: usize,
}

impl Graph<'_> {
    pub fn settle(&mut self) {
        let (count, reached) = (self.nodes.len(), vec![0; self.values.len()]);
        let mut search = Search { graph: self, costs: Vec::new(), reached, floods: 0, steps: 0 };
        search.costs = (0..count).map(|node| search.cost(node)).collect();
        let (limit, mut failures) = (search.steps + 4 * THOROUGH_STEPS + STEPS_PER_NODE * count, FxHashMap::default());
        search.steps = 0;
        for _ in 0..SWEEP_LIMIT {
            let mut improved = false;
            for node in 0..count {
                let site = search.site(node);
                if search.steps > limit
                    || search.steps > THOROUGH_STEPS && failures.get(&site).is_some_and(|&it: &usize| it > 1)
                {
                    continue;
                }
                if search.graph.strategist.choose(site.clone()).traffic > 0.0 {
                    let succeeded = search.improve(node);
                    *failures.entry(site).or_default() += usize::from(!succeeded);
                    improved |= succeeded;
                }
            }
            if !improved {
                break;
            }
        }
    }
}

impl Search<'_, '_> {
    fn site(&self, node: usize) -> Site {
        let node = &self.graph.nodes[node];
        let values = || node.values.iter().map(|&it| &self.graph.values[it]);
        let known = (0..).zip(values()).filter(|(_, it)| !it.floats).map(|(array, it)| (array, it.placement)).collect();
        let manual = values().fold(0, |set, it| set | it.bounds.manual);
        Site { rule: node.rule, known, barred: self.graph.strategist.grids.excluded_by(manual) }
    }

    fn cost(&mut self, node: usize) -> f64 {
        self.steps += self.graph.nodes[node].values.len().div_ceil(4);
        let site = self.site(node);
        self.graph.strategist.choose(site).cost
    }

    /// Tries the placements that the op itself likes best, and then lets each of its arrays dictate to the others.
    fn improve(&mut self, node: usize) -> bool {
        let (site, values) = (self.site(node), self.graph.nodes[node].values.clone());
        if !self.graph.nodes[node].forward || !self.graph.nodes[node].backward || self.graph.nodes[node].is_helped {
            return false;
        }
        let strategy = self.graph.strategist.choose(site);
        let own = |(&value, &id): (&usize, &PlacementId)| (value, self.graph.strategist.placement(id).clone());
        let mut proposals: Vec<Vec<_>> = values.iter().zip(&strategy.placements).map(|it| vec![own(it)]).collect();
        proposals.extend(
            (0..values.len().min(4))
                .filter(|&it| !self.graph.values[values[it]].floats)
                .map(|anchor| self.following(node, anchor)),
        );
        let mut tried = Vec::new();
        proposals.into_iter().any(|proposal| {
            let changes: Vec<_> =
                proposal.into_iter().filter_map(|(value, offer)| self.change(value, &offer)).collect();
            let is_new = !changes.is_empty() && !tried.contains(&changes);
            tried.push(changes.clone());
            is_new && self.flood(node, changes)
        })
    }

    /// The nearest to `offer` that `value` may have, if that is not what it has.
    fn change(&mut self, value: usize, offer: &Placement) -> Option<(usize, PlacementId)> {
        let held = &self.graph.values[value];
        let is_helped = held
            .nodes
            .iter()
            .take(if held.helped.is_some() { 0 } else { 8 })
            .any(|&it| self.graph.nodes[it as usize].is_helped);
        if held.floats || held.bounds.open == 0 || held.helped.is_some() || is_helped {
            return None;
        }
        let (present, placement) = (held.placement, self.graph.conform(value, &held.bounds.placement, offer));
        Some((value, self.graph.strategist.intern(placement))).filter(|it| it.1 != present)
    }

    /// The placements in which the other arrays of `node` agree with its array `anchor`.
    fn following(&self, node: usize, anchor: usize) -> Vec<(usize, Placement)> {
        let (graph, node) = (&*self.graph, &self.graph.nodes[node]);
        let (rule, grids) = (graph.strategist.rule(node.rule), graph.strategist.grids);
        let mut fixed = SmallVec::<[Option<Atoms>; 6]>::from_elem(None, rule.factors.len());
        rule.project(grids, anchor, graph.placement(node.values[anchor]), |factor, _, atoms| {
            fixed[factor] = (!rule.factors[factor].blocked).then(|| atoms.into());
        });
        let taken = grids.excluded_by(fixed.iter().flatten().fold(0, |set, atoms| set | set_of(atoms)));
        let follow = |(array, &value): (usize, &usize)| {
            let mut placement = graph.placement(value).clone();
            placement.avoid(taken);
            let mut cuts = Cuts::from_elem(Atoms::new(), fixed.len());
            rule.project(grids, array, &placement, |factor, _, atoms| {
                cuts[factor] = fixed[factor].clone().unwrap_or_else(|| atoms.into())
            });
            for (at, factors) in rule.arrays[array].factors.iter().enumerate() {
                if factors.iter().any(|&it| fixed[it as usize].is_some()) {
                    placement.dims[at] = rule.compose(grids, &cuts, array, at).0;
                }
            }
            (value, placement)
        };
        let may_follow = |&(array, &value): &(usize, &usize)| {
            let crosses = if array < rule.result { node.backward } else { node.forward };
            crosses && value != node.values[anchor] && !graph.values[value].dims.is_empty()
        };
        node.values.iter().enumerate().filter(may_follow).map(follow).collect()
    }

    /// Makes the `changes` and those that they call for, and keeps as many as save the most. Says whether any do.
    fn flood(&mut self, start: usize, changes: Vec<(usize, PlacementId)>) -> bool {
        self.floods += 1;
        let mut pending = VecDeque::from(changes);
        let (mut old_placements, mut old_costs) = (Vec::new(), Vec::new());
        let (mut difference, mut best) = (0.0, (-LEAST_SAVING, 0, 0));
        while let Some((value, placement)) = pending.pop_front().filter(|_| old_placements.len() < FLOOD_LIMIT) {
            if std::mem::replace(&mut self.reached[value], self.floods) == self.floods {
                continue;
            }
            old_placements.push((value, std::mem::replace(&mut self.graph.values[value].placement, placement)));
            for node in self.graph.values[value].nodes.clone().into_iter().map(|it| it as usize) {
                let (old, new) = (self.costs[node], self.cost(node));
                old_costs.push((node, old));
                self.costs[node] = new;
                difference += new - old;
                if new > old && node != start {
                    let anchor = self.graph.nodes[node].values.iter().position(|&it| it == value).unwrap_or(0);
                    for (other, offer) in self.following(node, anchor) {
                        if self.reached[other] != self.floods {
                            pending.extend(self.change(other, &offer));
                        }
                    }
                }
            }
            if difference < best.0 - LEAST_SAVING * old_placements.len() as f64 {
                best = (difference, old_placements.len(), old_costs.len());
            }
        }
        old_costs.drain(best.2..).rev().for_each(|(node, cost)| self.costs[node] = cost);
        old_placements.drain(best.1..).for_each(|(value, placement)| self.graph.values[value].placement = placement);
        for &(value, old) in &old_placements {
            let changed = self.graph.placement(value).differences(self.graph.strategist.placement(old));
            let (place, value) = (self.graph.nodes[start].place, &mut self.graph.values[value]);
            // Where the value's own annotation has atoms, they still come first.
            let overruled = changed & !value.bounds.placement.differences(&Placement::replicated(value.dims.len()));
            value.origins.retain(|(_, decided)| (*decided == 0, *decided &= !overruled).0 || *decided != 0);
            value.credit(Origin::Cost(place), changed);
        }
        !old_placements.is_empty()
    }
}
