//! A loop seen as a list of state elements, which can be dropped and added.

use hlo_ir::{Computation, ComputationId, Instruction, InstructionId, InstructionMap, Module, Op, Shape};
use rustc_hash::FxHashMap;

use super::super::tuple::{element_reads, renumber_reads};
use super::super::{Effects, is_pinned};
use super::{is_generated, regenerate};

/// A loop over a tuple that its body and condition only take apart. Edits take effect in [`Loop::finish`].
pub(super) struct Loop<'a> {
    pub outer: &'a mut Computation,
    pub module: &'a mut Module,
    site: InstructionId,
    pub body: ComputationId,
    condition: ComputationId,
    pub elements: Vec<Element>,
    /// Whether something reads the result other than element by element, so that its shape must stay.
    is_read_whole: bool,
}

pub(super) struct Element {
    /// The value before the loop.
    pub first: InstructionId,
    pub body_reads: Vec<InstructionId>,
    pub condition_reads: Vec<InstructionId>,
    pub result_reads: Vec<InstructionId>,
    /// Whether the body hands it on unchanged.
    pub is_invariant: bool,
    pub is_kept: bool,
}

impl<'a> Loop<'a> {
    pub fn new(outer: &'a mut Computation, module: &'a mut Module, site: InstructionId) -> Option<Self> {
        let &[body, condition] = outer[site].called() else { return None };
        let (operand, root) = (&outer[outer[site].operand(0)], &module[body][module[body].root()]);
        if [operand, root].iter().any(|it| !matches!(it.op(), Op::Tuple) || is_pinned(it)) || !root.users().is_empty() {
            return None;
        }
        let reads = |callee: &Computation| element_reads(callee, callee.parameters()[0]);
        let (body_reads, condition_reads) = (reads(&module[body])?, reads(&module[condition])?);
        let result_reads = element_reads(outer, site);
        let is_read_whole = result_reads.is_none();
        let mut result_reads = result_reads.unwrap_or_default().into_iter();
        let element = |(index, (body_reads, condition_reads)): (usize, (Vec<_>, _))| Element {
            first: operand.operand(index),
            is_invariant: body_reads.contains(&root.operand(index)),
            body_reads,
            condition_reads,
            result_reads: result_reads.next().unwrap_or_default(),
            is_kept: true,
        };
        let elements = body_reads.into_iter().zip(condition_reads).enumerate().map(element).collect();
        Some(Self { outer, module, site, body, condition, elements, is_read_whole })
    }

    /// The element's value after a round.
    fn next(&self, index: usize) -> InstructionId {
        let body = &self.module[self.body];
        body[body.root()].operand(index)
    }

    /// Makes the body and the condition compute for themselves each constant that the loop only carries.
    pub fn sink_constants(&mut self) -> bool {
        let mut changed = false;
        for element in self.elements.iter().filter(|it| it.is_invariant && is_generated(self.outer, it.first)) {
            for (callee, reads) in [(self.body, &element.body_reads), (self.condition, &element.condition_reads)] {
                let callee = &mut self.module[callee];
                for &read in reads {
                    let passes_on = |user: InstructionId| user == callee.root() && callee.result_shape().is_tuple();
                    let users: Vec<_> = callee[read].users().iter().copied().filter(|&it| !passes_on(it)).collect();
                    if !users.is_empty() {
                        let copy = regenerate(self.outer, element.first, callee);
                        users.into_iter().for_each(|user| callee.replace_use(user, read, copy));
                        changed = true;
                    }
                }
            }
        }
        changed
    }

    /// Of several invariant elements with one value, only the first is read.
    pub fn merge_equal_invariants(&mut self) -> bool {
        let mut earliest = FxHashMap::default();
        let mut changed = false;
        for index in 0..self.elements.len() {
            if !self.elements[index].is_invariant || self.is_read_whole {
                continue;
            }
            let twin = *earliest.entry(self.elements[index].first).or_insert(index);
            if twin != index {
                let [from, to] = self.elements.get_disjoint_mut([index, twin]).expect("the two differ");
                to.body_reads.append(&mut from.body_reads);
                to.condition_reads.append(&mut from.condition_reads);
                to.result_reads.append(&mut from.result_reads);
                from.is_kept = false;
                changed = true;
            }
        }
        changed
    }

    /// Drops the elements that reach neither the condition, a side effect nor a result that is used.
    pub fn drop_dead_elements(&mut self, effects: &Effects) -> bool {
        if self.is_read_whole {
            return false;
        }
        let (body, condition) = (&self.module[self.body], &self.module[self.condition]);
        let mut element_of = InstructionMap::new(body, None);
        let mut is_live = vec![false; self.elements.len()];
        let mut pending: Vec<_> = body.iter().map(|(id, _)| id).filter(|&id| effects.of(body, id)).collect();
        for (index, element) in self.elements.iter().enumerate() {
            element.body_reads.iter().for_each(|&it| element_of[it] = Some(index));
            let decides = |&it: &InstructionId| !condition[it].users().is_empty() || it == condition.root();
            // A token orders side effects, and whoever reads an invariant result can read the first value.
            is_live[index] = element.is_kept
                && (element.condition_reads.iter().any(decides)
                    || !element.is_invariant && !element.result_reads.is_empty()
                    || *self.outer[element.first].shape() == Shape::Token);
            pending.extend(is_live[index].then(|| self.next(index)));
        }
        let mut seen = InstructionMap::new(body, false);
        while let Some(id) = pending.pop() {
            if std::mem::replace(&mut seen[id], true) {
                continue;
            }
            pending.extend(body[id].operands());
            if let Some(index) = element_of[id].filter(|&it| !std::mem::replace(&mut is_live[it], true)) {
                pending.push(self.next(index));
            }
        }
        self.elements.iter_mut().zip(&is_live).for_each(|(element, &is_live)| element.is_kept = is_live);
        is_live.contains(&false)
    }

    /// Rebuilds the state from the elements that are kept.
    pub fn finish(self) {
        let Self { outer, module, site, body, condition, elements, is_read_whole } = self;
        let kept: Vec<_> = (0..elements.len()).filter(|&it| elements[it].is_kept).collect();
        let old_shape = outer[site].shape().clone();
        let old_shapes = old_shape.as_tuple().unwrap_or_default();
        let shape_of = |&index: &usize| old_shapes.get(index).unwrap_or(outer[elements[index].first].shape()).clone();
        let shape = Shape::tuple(kept.iter().map(shape_of));

        let root = module[body].root();
        let next: Vec<_> = kept.iter().map(|&index| module[body][root].operand(index)).collect();
        module[body].set_operands(root, next);
        module[body][root].set_shape(shape.clone());
        for callee in [body, condition] {
            let reads = elements
                .iter()
                .map(|it| (it.is_kept, if callee == body { &*it.body_reads } else { &*it.condition_reads }));
            let parameter = module[callee].parameters()[0];
            renumber_reads(&mut module[callee], parameter, &shape, reads);
        }

        let first = Instruction::new(Op::Tuple, shape.clone(), kept.iter().map(|&it| elements[it].first));
        let first = outer.add(first.derived_from(&outer[site]));
        outer.set_operand(site, 0, first);
        for element in elements.iter().filter(|it| !it.is_kept) {
            element.result_reads.iter().for_each(|&read| outer.replace_all_uses(read, element.first));
        }
        if is_read_whole && kept.len() > old_shapes.len() {
            // Elements were only added, at the end.
            let whole = outer.add(Instruction::new(Op::Tuple, old_shape.clone(), []));
            outer.replace_all_uses(site, whole);
            let read = |(index, shape): (usize, &Shape)| {
                Instruction::new(Op::GetTupleElement { index }, shape.clone(), [site])
            };
            let reads: Vec<_> = old_shapes.iter().enumerate().map(|it| outer.add(read(it))).collect();
            outer.set_operands(whole, reads);
        }
        renumber_reads(outer, site, &shape, elements.iter().map(|it| (it.is_kept, &*it.result_reads)));
    }
}
