//! The cheapest way to cut one op, given where its operands lie and where its results are wanted.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::grid::{AtomSet, Atoms, Grids, members, set_of};
use super::placement::Placement;
use super::plan::{Plan, START_COST};
use super::rule::{Cuts, Kind, Rule};

/// What a product's operation costs, in bytes moved. It is far above any machine's ratio: a user who shards a product
/// wants its work divided, so only large savings in communication may undo that.
const FLOP_COST: f64 = 0.5;
/// What a byte that an op reads or writes costs. It keeps arrays cut where that needs no communication.
const BYTE_COST: f64 = 1.0 / 64.0;
/// The most ways that are tried for one op.
const CANDIDATE_LIMIT: usize = 400;

pub(crate) type PlacementId = u32;
pub(crate) type RuleId = u32;

/// One op among its neighbours.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Site {
    pub rule: RuleId,
    /// Arrays of the rule, ascending, each with a placement that it has or is wanted in. An operand may have several;
    /// an array without any is had in any placement for nothing.
    pub known: SmallVec<[(u32, PlacementId); 4]>,
    /// The atoms that no factor may take.
    pub barred: AtomSet,
}

/// How an op is cut.
pub(crate) struct Strategy {
    pub cuts: Cuts,
    /// Where each array of the rule then lies.
    pub placements: SmallVec<[PlacementId; 4]>,
    /// The bytes that a device receives for it.
    pub traffic: f64,
    /// The traffic and the work.
    pub cost: f64,
}

/// Numbers for rules and placements, and the strategies found so far. Models repeat their layers, so most are known.
pub(crate) struct Strategist<'a> {
    pub grids: &'a Grids,
    placements: IndexSet<Placement, FxBuildHasher>,
    rules: IndexSet<Rc<Rule>, FxBuildHasher>,
    strategies: FxHashMap<Site, Rc<Strategy>>,
}

impl<'a> Strategist<'a> {
    pub fn new(grids: &'a Grids) -> Self {
        Self { grids, placements: IndexSet::default(), rules: IndexSet::default(), strategies: FxHashMap::default() }
    }

    pub fn intern(&mut self, placement: Placement) -> PlacementId {
        self.placements.insert_full(placement).0 as PlacementId
    }

    pub fn placement(&self, id: PlacementId) -> &Placement {
        &self.placements[id as usize]
    }

    pub fn intern_rule(&mut self, rule: Rule) -> RuleId {
        self.rules.get_index_of(&rule).unwrap_or_else(|| self.rules.insert_full(Rc::new(rule)).0) as RuleId
    }

    pub fn rule(&self, id: RuleId) -> &Rc<Rule> {
        &self.rules[id as usize]
    }

    pub fn choose(&mut self, site: Site) -> Rc<Strategy> {
        if let Some(known) = self.strategies.get(&site) {
            return known.clone();
        }
        let (rule, grids) = (self.rule(site.rule).clone(), self.grids);
        let mut known = vec![Vec::new(); rule.arrays.len()];
        site.known.iter().for_each(|&(array, id)| known[array as usize].push(self.placement(id)));
        let options = options(grids, &rule, &known);
        let mut search = Search { grids, rule: &rule, known, moves: FxHashMap::default(), best: None };
        search.run(&options, site.barred);
        let Candidate { cuts, placements, traffic, cost } = search.best.expect("an op can always be left whole");
        let placements = placements.into_iter().map(|it| self.intern(it)).collect();
        self.strategies.entry(site).or_insert(Rc::new(Strategy { cuts, placements, traffic, cost })).clone()
    }
}

/// For each factor the lists of atoms that are worth trying, the longest first.
fn options(grids: &Grids, rule: &Rule, known: &[Vec<&Placement>]) -> Vec<Vec<Atoms>> {
    let mut options = vec![Vec::<Atoms>::new(); rule.factors.len()];
    let mut offer = |factor: usize, atoms: &[u8]| {
        if !options[factor].iter().any(|it| **it == *atoms) {
            options[factor].push(atoms.into());
        }
    };
    for (array, placement) in known.iter().enumerate().flat_map(|(array, all)| all.iter().map(move |it| (array, *it))) {
        let (mut stranded, mut parallel) = (placement.cutting(), SmallVec::<[(usize, Atoms); 4]>::new());
        rule.project(grids, array, placement, |factor, _, atoms| {
            let kind = rule.factors[factor].kind;
            if kind != Kind::Whole {
                offer(factor, atoms);
                stranded &= !set_of(atoms);
                parallel.extend((kind == Kind::Parallel).then(|| (factor, atoms.into())));
            }
        });
        if !rule.groups.is_empty() {
            rule.project_evenly(grids, array, placement, |factor, _, atoms| offer(factor, atoms));
        }
        // Atoms on a dimension that must be whole can go to another one, which costs far less than gathering.
        for (factor, mut atoms) in parallel.into_iter().filter(|_| stranded != 0 && array < rule.result) {
            for atom in members(stranded) {
                if rule.factors[factor].size.is_multiple_of(grids.count(&atoms) * grids.size(atom)) {
                    atoms.push(atom);
                }
            }
            offer(factor, &atoms);
        }
    }
    for (factor, options) in rule.factors.iter().zip(&mut options) {
        if options.is_empty() || factor.kind != Kind::Pinned && !options.contains(&Atoms::new()) {
            options.push(Atoms::new());
        }
        options.sort_by_key(|atoms| std::cmp::Reverse(grids.count(atoms)));
    }
    options
}

struct Candidate {
    cuts: Cuts,
    placements: Vec<Placement>,
    traffic: f64,
    cost: f64,
}

struct Search<'a> {
    grids: &'a Grids,
    rule: &'a Rule,
    known: Vec<Vec<&'a Placement>>,
    /// What it costs to have an array in a placement.
    moves: FxHashMap<(usize, Placement), f64>,
    best: Option<Candidate>,
}

impl Search<'_> {
    /// Tries the combinations of `options`. A list whose atoms are taken by an earlier factor is cut short.
    fn run(&mut self, options: &[Vec<Atoms>], barred: AtomSet) {
        let (mut pending, mut tried) = (vec![(Cuts::new(), 0)], 0);
        while let Some((cuts, used)) = pending.pop() {
            let Some(options) = options.get(cuts.len()) else {
                self.consider(cuts);
                tried += 1;
                // The first candidate cuts the most, so if it moves nothing it cannot be beaten.
                if tried == CANDIDATE_LIMIT || tried == 1 && self.best.as_ref().is_some_and(|it| it.traffic == 0.0) {
                    break;
                }
                continue;
            };
            let is_pinned = self.rule.factors[cuts.len()].kind == Kind::Pinned;
            let (taken, first) = (self.grids.excluded_by(used) | if is_pinned { 0 } else { barred }, pending.len());
            for option in options {
                let atoms: Atoms = option.iter().copied().take_while(|&atom| taken >> atom & 1 == 0).collect();
                if !pending[first..].iter().any(|(cuts, _)| cuts.last() == Some(&atoms)) {
                    pending.push((cuts.iter().cloned().chain([atoms.clone()]).collect(), used | set_of(&atoms)));
                }
            }
            pending[first..].reverse();
        }
        if self.best.is_none() {
            self.consider(Cuts::from_elem(Atoms::new(), options.len()));
        }
    }

    fn consider(&mut self, cuts: Cuts) {
        let (grids, rule) = (self.grids, self.rule);
        let placements = (0..rule.arrays.len()).map(|array| rule.placement(grids, &cuts, array));
        let Some(placements) = placements.collect::<Option<Vec<_>>>() else { return };
        let tile = |array: usize| placements[array].tile(grids, &rule.arrays[array].dims);
        let bytes =
            |array: usize| tile(array).iter().fold(rule.arrays[array].width as f64, |bytes, &it| bytes * it as f64);
        let mut traffic: f64 = placements.iter().enumerate().map(|(array, it)| self.moving(array, it)).sum();
        for read in rule.reads.iter().filter(|it| !cuts[it.factor].is_empty()) {
            let (rows, own) = (read.sliding.halo(grids.count(&cuts[read.factor])), tile(read.array)[read.dimension]);
            if !self.known[read.array].is_empty() || rows > own {
                traffic += bytes(read.array) * rows as f64 / own as f64 + START_COST * rows.div_ceil(own) as f64;
            }
        }
        for (group, count) in rule.groups.iter().map(|it| (it, grids.count(&cuts[it.factor]))) {
            let sliding = rule.regrouping(group, count);
            if sliding.size != sliding.places {
                traffic += START_COST + bytes(0) * (sliding.halo(count) * count) as f64 / sliding.size as f64;
            }
        }
        let mut flops = rule.flops as f64;
        for (factor, count) in rule.factors.iter().zip(cuts.iter().map(|it| grids.count(it))).filter(|it| it.1 > 1) {
            let share = factor.size.div_ceil(count) as f64;
            let results = || (rule.result..rule.arrays.len()).map(bytes).sum::<f64>() * (count - 1) as f64;
            flops *= share / factor.size.max(1) as f64;
            traffic += match factor.kind {
                Kind::Gathered => START_COST + results(),
                Kind::Scanned => START_COST + results() / share,
                _ => 0.0,
            };
        }
        let cost = traffic + FLOP_COST * flops + BYTE_COST * (0..placements.len()).map(bytes).sum::<f64>();
        if self.best.as_ref().is_none_or(|best| cost < best.cost) {
            self.best = Some(Candidate { cuts, placements, traffic, cost });
        }
    }

    fn moving(&mut self, array: usize, placement: &Placement) -> f64 {
        let (known, shape) = (&self.known[array], &self.rule.arrays[array]);
        if known.is_empty() || known.contains(&placement) {
            return 0.0;
        }
        let cost = |other: &&Placement| {
            let (source, target) = if array < self.rule.result { (*other, placement) } else { (placement, *other) };
            Plan::new(self.grids, &shape.dims, shape.width, source, target).cost
        };
        *self
            .moves
            .entry((array, placement.clone()))
            .or_insert_with(|| known.iter().map(cost).fold(f64::INFINITY, f64::min))
    }
}
