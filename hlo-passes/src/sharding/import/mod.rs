//! Brings a module's shardings, in either spelling, into the one [form](super::form).
//!
//! ```text
//! y = f32[8,4] tanh(x), sharding={devices=[2,1]<=[2]}
//! ```
//! becomes
//! ```text
//! t = f32[8,4] tanh(x)
//! y = f32[8,4] custom-call(t), custom_call_target="Sharding", sharding={mesh['axis_0'=2], [{'axis_0'}, {}]}
//! ```

mod shardy;
mod signature;

use std::sync::Arc;

use hlo_analysis::{CallGraph, Shardy, leaf_sharding, partition_count};
use hlo_ir::{
    Builder, Computation, CustomCall, Instruction, InstructionId, Module, Op, Shape, Sharding, ShardingDomain,
    ShardingKind,
};
use rustc_hash::FxHashMap;

use super::annotation::Annotation;
use super::form::{BARRIER, CONSTRAINT, DIRECTION, ENTER, LEAVE, PRIORITIES, hands_on};
use super::grid::{AtomSet, Grids};
use crate::simplify::{Inlining, inline_calls, keeping_result_layout, remove_unused_computations};
use crate::{Changed, Context, PassError};

/// More than any machine has. Permutes list every device, so their number must be bounded.
const PARTITION_LIMIT: usize = 1 << 20;

pub(super) fn import(module: &mut Module, context: &Context) -> Result<Changed, PassError> {
    let shardy = Shardy::of(module);
    let shardy =
        shardy.map_err(|it| PassError::Invalid { instruction: module.name().into(), reason: it.to_string() })?;
    let (count, instructions) = (partition_count(module), || module.iter().flat_map(|(_, it)| it.iter()));
    let is_annotated = || instructions().any(|(_, it)| it.sharding().is_some() || is_border(it));
    if module.config().partitioned || count == 1 && shardy.is_none() && !is_annotated() {
        return Ok(Changed::No);
    }
    if count > PARTITION_LIMIT {
        let feature = format!("sharding over {count} partitions, more than {PARTITION_LIMIT},");
        return Err(PassError::Unsupported { instruction: module.name().into(), feature });
    }
    keeping_result_layout(module, |module| {
        module.ids().into_iter().for_each(|id| module[id].set_schedule(None));
        remove_unused_computations(module);
        if count > 1 {
            module.config_mut().partition_count = Some(count);
        }
        shardy.map(|shardy| shardy::translate(module, &shardy)).transpose()?;
        if module.iter().any(|(_, it)| it.iter().any(|(_, it)| is_border(it))) {
            // A computation may be called from inside a manual region and from outside it.
            inline_calls(module, Inlining::Nothing);
        } else if count > 1 {
            refuse_partition_ids(module)?;
        }
        module.ids().into_iter().for_each(|id| dissolve_domains(&mut module[id]));
        let mut is_imported = vec![false; module.id_bound()];
        if let Some(grids) = (count > 1).then(|| super::grids_of(module)).flatten() {
            let mut importer = Importer {
                grids: &grids,
                context,
                shardings: FxHashMap::default(),
                manual: vec![0; module.id_bound()],
            };
            for &id in CallGraph::new(module).sequential().iter().rev() {
                let is_entry = id == module.entry_id();
                module
                    .edit(id, |computation, module| importer.computation(computation, module, id.index(), is_entry))?;
                is_imported[id.index()] = true;
            }
        }
        module.ids().into_iter().filter(|id| !is_imported[id.index()]).try_for_each(|id| strip(&mut module[id]))
    })?;
    Ok(Changed::Yes)
}

/// In a module without manual regions all partitions compute one program together, so none has a number of its own.
fn refuse_partition_ids(module: &Module) -> Result<(), PassError> {
    let computations = module.iter().map(|(_, it)| it).filter(|it| !it.name().contains("manual_computation_body"));
    let is_id = |it: &&Instruction| {
        matches!(it.op(), Op::PartitionId) && it.sharding().is_none_or(|it| it.kind != ShardingKind::Manual)
    };
    let reason = "a partition's id has no meaning outside a manual region, unless the module is already partitioned";
    computations
        .flat_map(|it| it.iter().map(|(_, it)| it))
        .find(is_id)
        .map_or(Ok(()), |it| Err(PassError::invalid(it, reason)))
}

fn is_call(instruction: &Instruction, target: &str) -> bool {
    instruction.op().custom_call_target() == Some(target)
}

fn is_border(instruction: &Instruction) -> bool {
    is_call(instruction, ENTER) || is_call(instruction, LEAVE)
}

/// Whether `instruction` runs outside code or talks to the host, on one device alone.
fn single_device_call(instruction: &Instruction) -> bool {
    let is_external = match instruction.op() {
        Op::CustomCall(call) => !matches!(&*call.target, CONSTRAINT | ENTER | LEAVE | BARRIER),
        op => matches!(op, Op::Infeed { .. } | Op::Outfeed { .. } | Op::Send(_) | Op::Recv(_)),
    };
    is_external
        && instruction.sharding().is_some_and(|it| matches!(leaf_sharding(it, 0).kind, ShardingKind::Maximal(0..)))
}

fn annotation_call(target: &str, operand: InstructionId, shape: Shape) -> Instruction {
    Instruction::new(Op::CustomCall(Box::new(CustomCall::new(target))), shape, [operand])
}

/// Makes the present users of `id`, and the result if it is that, read what `add` makes of it.
fn interpose(computation: &mut Computation, id: InstructionId, add: impl FnOnce(&mut Computation) -> InstructionId) {
    let users = computation[id].users().to_vec();
    let new = add(computation);
    users.into_iter().rev().for_each(|user| computation.replace_use(user, id, new));
    if computation.root() == id {
        computation.set_root(new);
    }
}

/// The instruction whose value is the part of `id` at `index`, if only tuples lie between them.
fn source_of(computation: &Computation, mut id: InstructionId, index: &[usize]) -> Option<InstructionId> {
    let mut path: Vec<_> = index.iter().rev().copied().collect();
    loop {
        let instruction = &computation[id];
        id = match (instruction.op(), path.last()) {
            (&Op::GetTupleElement { index }, _) if !instruction.has_control_edges() => {
                (path.push(index), instruction.operand(0)).1
            }
            (Op::Tuple, Some(&index)) => (path.pop(), instruction.operand(index)).1,
            (_, None) => return Some(id),
            _ => return None,
        };
    }
}

/// Turns each sharding domain into a barrier, with a constraint on either side that has a sharding.
fn dissolve_domains(computation: &mut Computation) {
    for id in computation.ids() {
        let Op::Domain(domain) = computation[id].op() else { continue };
        let sides = [&domain.operand_side, &domain.user_side].map(|it| ShardingDomain::of(&**it).cloned());
        let [Some(before), Some(after)] = sides else { continue };
        let (original, mut value) = (computation[id].clone(), computation[id].operand(0));
        for (target, sharding) in [(CONSTRAINT, before.sharding), (BARRIER, None), (CONSTRAINT, after.sharding)] {
            let mut call = annotation_call(target, value, original.shape().clone()).derived_from(&original);
            call.set_sharding(sharding.filter(|it| it.kind != ShardingKind::Tuple(Vec::new())).map(Arc::new));
            if target == BARRIER {
                call.annotations_mut().frontend_attributes.insert(DIRECTION.into(), "0 : i32".into());
            }
            value = computation.add(call.named(original.name()));
        }
        computation.replace(id, value);
    }
}

/// Drops the annotations of a computation that is not partitioned: a reducer, say, or any where there is one device.
fn strip(computation: &mut Computation) -> Result<(), PassError> {
    for id in computation.ids() {
        computation[id].set_sharding(None);
        let instruction = &computation[id];
        if matches!(instruction.op().custom_call_target(), Some(CONSTRAINT | BARRIER | ENTER | LEAVE)) {
            match *instruction.operands() {
                [operand] if computation[operand].shape().is_compatible(instruction.shape()) => {
                    computation.replace(id, operand)
                }
                _ => {
                    return Err(PassError::invalid(
                        instruction,
                        "it changes its operand's shape, where nothing is partitioned",
                    ));
                }
            }
        }
    }
    Ok(())
}

struct Importer<'a> {
    grids: &'a Grids,
    context: &'a Context,
    shardings: FxHashMap<Annotation, Arc<Sharding>>,
    /// For each computation, the atoms that are manual all through it.
    manual: Vec<AtomSet>,
}

impl Importer<'_> {
    /// The annotation of each leaf of `instruction`.
    fn read(&self, instruction: &Instruction) -> Result<Vec<Option<Annotation>>, PassError> {
        let config = String::from_utf8_lossy(&instruction.annotations().backend_config);
        let listed =
            config.strip_prefix("unspecified_dims=[").into_iter().flat_map(|it| it.trim_end_matches(']').split(','));
        let open = listed.filter_map(|it| 1u64.checked_shl(it.trim().parse().ok()?)).fold(0, |open, it| open | it);
        let leaf = |(number, leaf): (usize, &Shape)| {
            let Some((sharding, array)) = instruction.sharding().zip(leaf.as_array()) else { return Ok(None) };
            let read = self.grids.read(leaf_sharding(sharding, number), array.rank());
            let mut annotation = read.map_err(|reason| PassError::invalid(instruction, reason))?;
            annotation.open |= open;
            annotation.group = annotation.group.or(sharding.group.filter(|_| !instruction.shape().is_tuple()));
            Ok(Some(annotation))
        };
        instruction.shape().leaves().enumerate().map(leaf).collect()
    }

    fn manual_of(&self, instruction: &Instruction) -> AtomSet {
        self.read(instruction).iter().flatten().flatten().fold(0, |set, it| set | it.manual)
    }

    fn sharding(&mut self, annotation: Annotation) -> Option<Arc<Sharding>> {
        Some(self.shardings.entry(annotation).or_insert_with_key(|it| Arc::new(it.to_sharding(self.grids))).clone())
    }

    /// `value` with a constraint on each leaf that has an annotation. They take the name and the place of `like`.
    fn constrain(
        &mut self,
        b: &Builder<'_>,
        value: InstructionId,
        leaves: Vec<Option<Annotation>>,
        like: &Instruction,
    ) -> InstructionId {
        let mut priorities = like.frontend_attribute(PRIORITIES).into_iter().flat_map(|it| it.split(';'));
        let mut leaves = leaves.into_iter();
        map_leaves(b, value, &mut |leaf| {
            let (priorities, Some(Some(annotation))) = (priorities.next(), leaves.next()) else { return leaf };
            let mut call = CustomCall::new(CONSTRAINT);
            // A member of a group counts even if nothing uses it.
            call.has_side_effect = annotation.group.is_some();
            let mut constraint = Instruction::new(Op::CustomCall(Box::new(call)), b.shape(leaf), [leaf]);
            if let Some(priorities) = priorities {
                constraint.annotations_mut().frontend_attributes.insert(PRIORITIES.into(), priorities.into());
            }
            // Only arguments are on a single device. Any other value is simply computed on all of them.
            constraint.set_sharding(self.sharding(Annotation { device: None, ..annotation }));
            b.insert(constraint.named(like.name()).derived_from(like))
        })
    }

    fn computation(
        &mut self,
        computation: &mut Computation,
        module: &mut Module,
        number: usize,
        is_entry: bool,
    ) -> Result<(), PassError> {
        let results = is_entry.then(|| self.take_results(computation)).transpose()?;
        let (order, ambient) = (computation.post_order(), self.manual[number]);
        let mut nearby = ambient;
        for instruction in order.iter().map(|&it| &computation[it]) {
            if is_border(instruction) {
                nearby |= self.manual_of(instruction)
                    | self.manual_of(&computation[self.check_border(computation, instruction)?]);
            } else if CallGraph::is_control_flow(instruction.op()) {
                let manual = ambient | self.region_of(computation, instruction);
                instruction.called().iter().for_each(|it| self.manual[it.index()] |= manual);
            }
        }
        // Users come first, so that a border still finds the annotation of its operand.
        for &id in order.iter().rev() {
            if !is_entry || !matches!(computation[id].op(), Op::Parameter { .. }) {
                self.instruction(computation, module, id, ambient, nearby)?;
            }
        }
        let config = module.config().clone();
        results.map_or(Ok(()), |results| self.signature(&Builder::new(computation, module), &config, results))
    }

    fn check_border(&self, computation: &Computation, border: &Instruction) -> Result<InstructionId, PassError> {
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
        let fits = |((&global, &local), atoms): ((&usize, &usize), &super::grid::Atoms)| {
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
    fn region_of(&self, computation: &Computation, site: &Instruction) -> AtomSet {
        let sources = site.operands().iter().filter_map(|&it| source_of(computation, it, &[]));
        let elements = site.users().iter().filter(|&&it| matches!(computation[it].op(), Op::GetTupleElement { .. }));
        let users = elements.flat_map(|&it| computation[it].users()).chain(site.users()).copied();
        let wrappers = sources
            .filter(|&it| is_call(&computation[it], ENTER))
            .chain(users.filter(|&it| is_call(&computation[it], CONSTRAINT)));
        wrappers.fold(self.manual_of(site), |set, it| set | self.manual_of(&computation[it]))
    }

    /// `ambient` atoms are manual here for certain, and `nearby` ones in some region of this computation.
    fn instruction(
        &mut self,
        computation: &mut Computation,
        module: &mut Module,
        id: InstructionId,
        ambient: AtomSet,
        nearby: AtomSet,
    ) -> Result<(), PassError> {
        let op = computation[id].op();
        let tells_devices_apart =
            matches!(op, Op::PartitionId) || op.as_collective().is_some_and(|it| it.channel_id.is_some());
        if computation[id].sharding().is_none() && !tells_devices_apart && !matches!(op, Op::CustomCall(_)) {
            return Ok(());
        }
        let original = computation[id].clone();
        let mut leaves = self.read(&original)?;
        leaves.iter_mut().flatten().for_each(|it| it.manual |= ambient);
        let manual = leaves.iter().flatten().fold(ambient, |set, it| set | it.manual);
        if single_device_call(&original) {
            return Ok(());
        }
        self.check_effects(computation, &original, &leaves, manual)?;
        computation[id].set_sharding(None);
        if is_border(&original) {
            self.border(&Builder::new(computation, module), id, leaves.pop().flatten(), ambient)?;
            return Ok(());
        }
        let marked = |shape: &Shape| {
            let manual = if manual == 0 { nearby } else { manual };
            let mark = |leaf: &Shape| {
                Some(Annotation { manual, ..Annotation::open(leaf.as_array()?.rank()) }).filter(|_| manual != 0)
            };
            shape.leaves().map(mark).collect::<Vec<_>>()
        };
        // Nothing else says that what these yield differs along the manual axes.
        if matches!(original.op(), Op::PartitionId) {
            leaves = marked(original.shape());
        } else if tells_devices_apart && manual | nearby != 0 {
            let b = Builder::new(computation, module);
            let operands: Vec<_> =
                original.operands().iter().map(|&it| self.constrain(&b, it, marked(&b.shape(it)), &original)).collect();
            computation.set_operands(id, operands);
        }
        let is_in_flight = matches!(
            original.op(),
            Op::AsyncStart { .. }
                | Op::AsyncUpdate
                | Op::CollectiveStart(_)
                | Op::CopyStart { .. }
                | Op::Send(_)
                | Op::Recv(_)
        );
        if is_call(&original, CONSTRAINT) {
            if !hands_on(computation, &original) {
                return Err(PassError::invalid(&original, "a constraint takes one operand of its own shape"));
            }
            let constrained =
                self.constrain(&Builder::new(computation, module), original.operand(0), leaves, &original);
            computation.replace(id, constrained);
        } else if leaves.iter().any(Option::is_some) && !is_in_flight {
            interpose(computation, id, |it| self.constrain(&Builder::new(it, module), id, leaves, &original));
        }
        Ok(())
    }

    /// Refuses side effects of which it is not clear how often they are to happen.
    fn check_effects(
        &self,
        computation: &Computation,
        instruction: &Instruction,
        leaves: &[Option<Annotation>],
        manual: AtomSet,
    ) -> Result<(), PassError> {
        let is_tiled = leaves.iter().flatten().any(|it| it.placement.used() != 0);
        let says_tiles =
            instruction.sharding().is_some_and(|it| matches!(leaf_sharding(it, 0).kind, ShardingKind::Tiled(_)));
        match instruction.op() {
            Op::Infeed { .. } | Op::Outfeed { .. } if manual == 0 && (is_tiled || says_tiles) => {
                Err(PassError::unsupported(instruction, "a queue that each device uses for its own tile"))
            }
            Op::CustomCall(call) if call.has_side_effect && manual == 0 && !is_tiled => {
                let partitioner = self.context.custom_calls.partitioner(&call.target);
                let has_rule = || instruction.frontend_attribute("xla.sdy.sharding_rule").is_some();
                let is_replicated = leaves.iter().flatten().any(|it| it.open == 0)
                    || instruction.sharding().is_some() && leaves.is_empty();
                let is_allowed =
                    partitioner.map_or_else(has_rule, |it| !is_replicated || it.can_replicate_side_effects());
                if is_allowed || is_border(instruction) || hands_on(computation, instruction) {
                    return Ok(());
                }
                let reason = format!(
                    "the call of `{}` has a side effect, so it needs a sharding that is not replicated",
                    call.target
                );
                Err(PassError::invalid(instruction, reason))
            }
            _ => Ok(()),
        }
    }

    /// Gives a border its annotation, and a constraint for its operand. The global side keeps clear of manual atoms.
    fn border(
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

/// `value` with each leaf replaced, from left to right.
fn map_leaves(
    b: &Builder<'_>,
    value: InstructionId,
    replace: &mut dyn FnMut(InstructionId) -> InstructionId,
) -> InstructionId {
    let Some(count) = b.shape(value).as_tuple().map(<[Shape]>::len) else { return replace(value) };
    let element = |index: usize| {
        let direct = matches!(b.computation()[value].op(), Op::Tuple) && !b.computation()[value].has_control_edges();
        let element = if direct { b.computation()[value].operand(index) } else { b.element(value, index) };
        map_leaves(b, element, replace)
    };
    b.tuple(&(0..count).map(element).collect::<Vec<_>>())
}
