//! Where two versions of a program begin to compute different values.

use hlo_ir::{ArrayShape, Instruction, InstructionId, InstructionMap, Literal, Module, Op, Shape, Signature};

use crate::{Distribution, Evaluator, Tolerance, compare};

/// A module and the arguments that the evaluator takes for it.
pub type Version<'a> = (&'a Module, &'a [Vec<Literal>]);

/// The earliest instruction in the entry of `before` that leads to its result and that `after` gets wrong.
///
/// The versions need share no names, and only `after` need be partitioned. A value is right if any instruction of
/// `after` holds it, whole or in the tiles of its sharding. It is wrong if none does although one of a fitting shape
/// has its name or its metadata. The search goes from the root towards the parameters and stops at right values. It
/// does not look into loops, branches or calls. `None` if nothing is wrong, or if a version cannot be evaluated.
pub fn first_difference(before: Version, after: Version, tolerance: Tolerance, trips: u64) -> Option<InstructionId> {
    let (wanted, found) = (all_values(before, trips)?, all_values(after, trips)?);
    let (entry, other) = (before.0.entry(), after.0.entry());
    let (mut is_suspect, mut first) = (InstructionMap::new(entry, false), None);
    is_suspect[entry.root()] = true;
    for id in entry.post_order().into_iter().rev() {
        if !is_suspect[id] {
            continue;
        }
        let (mut has_counterpart, mut is_right) = (false, !wanted[id].is_empty());
        for (leaf, want) in wanted[id].iter().enumerate() {
            let holder = Holder::new(&entry[id], leaf, want, before.0, after.0);
            let fitting = other.iter().flat_map(|(id, it)| found[id].iter().map(move |values| (it, values)));
            let fitting: Vec<_> = fitting.filter(|(_, values)| holder.fits(values)).collect();
            has_counterpart |= fitting.iter().any(|(it, _)| stems_from(it, &entry[id]));
            is_right &= fitting.iter().any(|(_, values)| holder.is_held_by(values, tolerance));
        }
        if !is_right {
            let only_passes_on = matches!(entry[id].op(), Op::Tuple | Op::GetTupleElement { .. });
            first = if has_counterpart && !only_passes_on || id == entry.root() { Some(id) } else { first };
            entry[id].operands().iter().for_each(|&operand| is_suspect[operand] = true);
        }
    }
    first
}

fn stems_from(later: &Instruction, earlier: &Instruction) -> bool {
    let origin = |it: &Instruction| it.metadata().map(|it| (it.op_name.clone(), it.stack_frame_id, it.source_line));
    later.name() == earlier.name() || origin(earlier).is_some_and(|it| !it.0.is_empty() && Some(it) == origin(later))
}

/// For each instruction of the entry, each of its arrays on each device.
fn all_values((module, arguments): Version, trips: u64) -> Option<InstructionMap<Vec<Vec<Literal>>>> {
    let mut probe = module.clone();
    let entry = probe.entry_mut();
    let is_value = |it: &Instruction| match it.op() {
        Op::CollectiveStart(_) | Op::AsyncStart { .. } | Op::AsyncUpdate | Op::CopyStart { .. } => false,
        op => !matches!(op, Op::Send(_) | Op::Recv(_)),
    };
    let ids: Vec<_> = entry.iter().filter(|(_, it)| is_value(it)).map(|(id, _)| id).collect();
    let shape = Shape::tuple(ids.iter().map(|&id| entry[id].shape().clone()));
    let root = entry.add(Instruction::new(Op::Tuple, shape, ids.iter().copied()));
    entry.set_root(root);
    probe.ids().into_iter().for_each(|id| probe[id].set_schedule(None));
    forget_result(&mut probe);
    let results = Evaluator::new(&probe).with_iteration_limit(trips).run(arguments).ok()?;
    let mut values = InstructionMap::new(module.entry(), Vec::new());
    for (position, &id) in ids.iter().enumerate() {
        let leaves: Vec<_> = results.iter().map(|it| Some(it.as_tuple()?[position].leaves())).collect::<Option<_>>()?;
        values[id] = (0..leaves[0].len()).map(|leaf| leaves.iter().map(|it| it[leaf].clone()).collect()).collect();
    }
    Some(values)
}

/// Drops what the module's header says of its entry's result and layouts, for a caller that gives it another root.
pub fn forget_result(module: &mut Module) {
    let config = module.config_mut();
    (config.entry_layout, config.output_sharding) = (None, None);
    config.aliases.clear();
    config.donors.clear();
    config.propagate_to_output.clear();
}

/// Tells whether some devices' arrays are one wanted value.
struct Holder<'a> {
    want: &'a [Literal],
    /// The shape of a tile, and how to join tiles, where only the later version is partitioned.
    tiles: Option<(Shape, Distribution)>,
}

impl<'a> Holder<'a> {
    fn new(instruction: &Instruction, leaf: usize, want: &'a [Literal], before: &Module, after: &Module) -> Self {
        let tiles = || {
            let (whole, sharding) = (want[0].shape().as_array()?, crate::leaf_sharding(instruction.sharding()?, leaf));
            let counts = crate::sharding::Tiles::new(sharding, whole.rank(), after.partition_count()).ok()?.counts;
            let dims: Vec<_> = whole.dims().iter().zip(counts).map(|(size, count)| size.div_ceil(count)).collect();
            let signature = Signature { parameters: Vec::new(), result: whole.clone().into() };
            let distribution = Distribution::of_shardings(signature, &[], Some(sharding), after.partition_count());
            Some((ArrayShape::new(whole.element_type(), dims).into(), distribution.ok()?))
        };
        Self { want, tiles: (after.config().partitioned && !before.config().partitioned).then(tiles).flatten() }
    }

    fn fits(&self, values: &[Literal]) -> bool {
        let shape = values[0].shape();
        shape.is_compatible(self.want[0].shape()) || self.tiles.as_ref().is_some_and(|it| it.0.is_compatible(shape))
    }

    fn is_held_by(&self, values: &[Literal], tolerance: Tolerance) -> bool {
        let joined = self.tiles.as_ref().filter(|it| it.0.is_compatible(values[0].shape())).map(|it| it.1.join(values));
        let values = joined.as_deref().unwrap_or(values);
        let firsts = values.iter().step_by((values.len() / self.want.len()).max(1));
        firsts.zip(self.want).all(|(got, want)| compare(got, want, tolerance).mismatch.is_none())
    }
}
