//! The borders of manual regions, and the calls between them.

use hlo_ir::{Builder, Computation, Instruction, InstructionId, Op};

use super::fields::Importer;
use super::{is_call, source_of};
use crate::PassError;
use crate::sharding::annotation::Annotation;
use crate::sharding::form::{CONSTRAINT, ENTER, hands_on};
use crate::sharding::grid::{AtomSet, Atoms};

impl Importer<'_> {
    /// Yields the operand of `border`, if its global side's sharding explains its two shapes.
    pub fn check_border(&self, computation: &Computation, border: &Instruction) -> Result<InstructionId, PassError> {
        let arrays =
            |&operand: &InstructionId| Some((computation[operand].shape().as_array()?, border.shape().as_array()?));
        let Some((from, to)) = border.operands().first().filter(|_| border.operands().len() == 1).and_then(arrays)
        else {
            return Err(PassError::invalid(border, "the border of a manual region takes one array to one array"));
        };
        let enters = is_call(border, ENTER);
        let (global, local) = if enters { (from, to) } else { (to, from) };
        let annotation = self.read(if enters { &computation[border.operand(0)] } else { border })?.pop().flatten();
        let Some(annotation) = annotation else {
            return Err(PassError::invalid(border, "its global side has no sharding"));
        };
        let fits = |((&global, &local), atoms): ((&usize, &usize), &Atoms)| {
            (0..=atoms.len()).any(|length| local.saturating_mul(self.grids.count(&atoms[..length])) == global)
        };
        let alike = global.rank() == local.rank() && global.element_type() == local.element_type();
        if !alike || !global.dims().iter().zip(local.dims()).zip(&annotation.placement.dims).all(fits) {
            let cut = annotation.placement.describe(self.grids);
            return Err(PassError::invalid(border, format!("{global}, sharded as {cut}, has no blocks of {local}")));
        }
        Ok(border.operand(0))
    }

    /// The manual atoms of the region that `site` is the body of, which only the wrappers around it tell.
    pub fn region_of(&self, computation: &Computation, site: &Instruction) -> AtomSet {
        let sources = site.operands().iter().filter_map(|&it| source_of(computation, it, &[]));
        let elements = site.users().iter().filter(|&&it| matches!(computation[it].op(), Op::GetTupleElement { .. }));
        let users = elements.flat_map(|&it| computation[it].users()).chain(site.users()).copied();
        let wrappers = sources
            .filter(|&it| is_call(&computation[it], ENTER))
            .chain(users.filter(|&it| is_call(&computation[it], CONSTRAINT)));
        wrappers.fold(self.manual_of(site), |set, it| set | self.manual_of(&computation[it]))
    }

    /// Gives a border its annotation, and a constraint for its operand. The global side keeps clear of manual atoms.
    pub fn border(
        &mut self,
        b: &Builder<'_>,
        id: InstructionId,
        own: Option<Annotation>,
        ambient: AtomSet,
    ) -> Result<(), PassError> {
        let original = b.computation()[id].clone();
        let (mut operand, open) = (original.operand(0), || Annotation::open(original.dims().len()));
        let source = b.computation()[operand].clone();
        // A local side without a sharding is manual along every axis.
        let enters = is_call(&original, ENTER);
        let is_unsaid = if enters { own.is_none() } else { source.sharding().is_none() };
        let (mut own, mut before) =
            (own.unwrap_or_else(open), self.read(&source)?.pop().flatten().unwrap_or_else(open));
        (own.manual, before.manual) = (own.manual | ambient, before.manual | ambient);
        let (global, local) = if enters { (&mut before, &mut own) } else { (&mut own, &mut before) };
        if is_unsaid {
            local.manual = self.grids.siblings(global.placement.used() | global.manual);
        }
        global.barred |= local.manual & !global.placement.used() & !global.manual;
        if is_call(&source, CONSTRAINT) && source.users().len() == 1 && hands_on(&b.computation(), &source) {
            // It is imported next, and reads back as it is set here.
            b.computation_mut()[operand].set_sharding(self.sharding(before));
        } else {
            operand = self.constrain(b, operand, vec![Some(Annotation { group: None, ..before })], &original);
        }
        let mut computation = b.computation_mut();
        computation.set_operands(id, [operand]);
        computation[id].annotations_mut().backend_config.clear();
        computation[id].set_sharding(self.sharding(own));
        Ok(())
    }
}
