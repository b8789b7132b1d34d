//! The arrays of the global program, and the placements in which the devices have each.
//!
//! A result stays where its op left it, even as partial sums, until a user asks for it somewhere else.

use hlo_ir::{BinaryOp, InstructionId, Op, Shape};
use smallvec::SmallVec;

use super::partitioner::Partitioner;
use crate::PassError;
use crate::sharding::plan::Plan;
use crate::sharding::strategy::PlacementId;
use crate::sharding::tree::Tree;

/// One leaf of a global value.
pub(super) struct Part {
    /// The global instruction that yields it.
    pub origin: InstructionId,
    pub shape: Shape,
    /// Where propagation wants it.
    pub planned: PlacementId,
    /// The instructions that hold a device's tile, each under its placement.
    pub versions: SmallVec<[(PlacementId, InstructionId); 2]>,
    /// What completes the versions that are partial.
    pub combiner: BinaryOp,
    /// Whether each user has its own tiles computed, so that they are never moved.
    pub floats: bool,
}

impl Partitioner<'_, '_> {
    /// A part that has no version yet.
    pub fn add_part(&mut self, origin: InstructionId, shape: &Shape, planned: PlacementId) -> usize {
        let versions = SmallVec::new();
        self.parts.push(Part {
            origin,
            shape: shape.clone(),
            planned,
            versions,
            combiner: BinaryOp::Add,
            floats: false,
        });
        self.parts.len() - 1
    }

    /// The parts of `id`, of which `value` holds the tiles under `placements`.
    pub fn define(
        &mut self,
        id: InstructionId,
        value: InstructionId,
        placements: &[PlacementId],
        planned: &[PlacementId],
    ) -> Tree {
        let (shape, mut leaves) = (self.global[id].shape(), Vec::new());
        self.take_apart(value, shape, &mut leaves);
        let mut entries = leaves.into_iter().zip(placements).zip(planned);
        Tree::new(shape, &mut |leaf| {
            let ((value, &placement), &planned) = entries.next().expect("there is a placement for each leaf");
            let part = self.add_part(id, leaf, planned);
            self.parts[part].versions.push((placement, value));
            part
        })
    }

    pub fn take_apart(&self, value: InstructionId, shape: &Shape, leaves: &mut Vec<InstructionId>) {
        let Some(elements) = shape.as_tuple() else { return leaves.push(value) };
        for (index, element) in elements.iter().enumerate() {
            let is_tuple = matches!(self.b.computation()[value].op(), Op::Tuple);
            let inner =
                if is_tuple { self.b.computation()[value].operand(index) } else { self.b.element(value, index) };
            self.take_apart(inner, element, leaves);
        }
    }

    /// A device's tile of `part` under `target`, made from whichever version is cheapest.
    pub fn fetch(&mut self, part: usize, target: PlacementId) -> Result<InstructionId, PassError> {
        let wanted = self.shared.strategist.placement(target);
        // Only sums may be left partial for others to finish.
        if self.parts[part].combiner != BinaryOp::Add && wanted.partial != 0 {
            let whole = self.shared.strategist.intern(wanted.with_partial(0));
            let value = self.fetch(part, whole)?;
            (self.parts[part].versions, self.parts[part].combiner) =
                (SmallVec::from_elem((whole, value), 1), BinaryOp::Add);
        }
        let find = |this: &Self| this.parts[part].versions.iter().find(|it| it.0 == target).map(|it| it.1);
        if self.parts[part].floats && find(self).is_none() {
            let origin = self.parts[part].origin;
            let outer = self.b.replace_origin(self.global[origin].metadata().cloned());
            let (value, placements, _) = self.by_rule(origin, &[target], self.manual[origin])?;
            self.b.replace_origin(outer);
            self.parts[part].versions.push((placements[0], value));
        }
        if let Some(known) = find(self) {
            return Ok(known);
        }
        let (held, grids, strategist) = (&self.parts[part], self.b.grids, &self.shared.strategist);
        let array = held.shape.as_array().expect("only arrays have several placements");
        let (width, to) = (array.element_type().size_bytes(), strategist.placement(target));
        let cost = |&(from, _): &(PlacementId, InstructionId)| {
            Plan::new(grids, array.dims(), width, strategist.placement(from), to).cost
        };
        let cheapest =
            held.versions.iter().rev().min_by(|a, b| cost(a).total_cmp(&cost(b))).expect("a part has a version");
        let (from, name, user) = (strategist.placement(cheapest.0), self.global[held.origin].name(), self.user);
        let purpose = if user == held.origin { String::new() } else { format!(" for `{}`", self.global[user].name()) };
        self.b.because(format!("takes `{name}` from {} to {}{purpose}", from.describe(grids), to.describe(grids)));
        let value = self.b.reshard(cheapest.1, array.dims(), from, to, held.combiner);
        self.parts[part].versions.push((target, value));
        Ok(value)
    }

    /// The value of `tree` with its leaves under `placements`.
    pub fn gather_up(
        &mut self,
        tree: &Tree,
        placements: &mut dyn Iterator<Item = PlacementId>,
    ) -> Result<InstructionId, PassError> {
        match tree {
            Tree::Leaf(part) => self.fetch(*part, placements.next().expect("there is a placement for each leaf")),
            Tree::Tuple(elements) => {
                let elements: Vec<_> =
                    elements.iter().map(|it| self.gather_up(it, placements)).collect::<Result<_, _>>()?;
                Ok(self.b.tuple(&elements))
            }
        }
    }

    /// Brings `part` to where propagation wants it, so that its users share that resharding rather than each make one.
    pub fn settle(&mut self, part: usize) -> Result<(), PassError> {
        let planned = self.parts[part].planned;
        if !self.parts[part].floats {
            self.fetch(part, planned)?;
            let strategist = &self.shared.strategist;
            self.parts[part].versions.retain(|it| it.0 == planned || strategist.placement(it.0).partial == 0);
        }
        Ok(())
    }

    /// The placement of `part`, if the devices have it only as partial sums.
    pub fn as_partial_sums(&self, part: usize) -> Option<PlacementId> {
        let part = &self.parts[part];
        let [(placement, _)] = part.versions[..] else { return None };
        (part.combiner == BinaryOp::Add && self.shared.strategist.placement(placement).partial != 0)
            .then_some(placement)
    }
}
