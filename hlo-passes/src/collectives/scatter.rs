//! Collectives of which each device reads only one part.
//!
//! ```text
//! all = f32[8] all-reduce(x), replica_groups={{0,1}}, to_apply=add
//! own = f32[4] dynamic-slice(all, 4 * replica-id)    =>    own = f32[4] reduce-scatter(x), dimensions={0}, ...
//! ```
//!
//! The starts of the slice are worked out for each device, so it does not matter how the program computes them.

use hlo_ir::{ArrayShape, Builder, Collective, CollectiveKind, Computation, ComputationId, InstructionId, Module, Op};

use super::survey::{Candidate, Survey, only_user, rewrite_each};
use crate::{Changed, Context};

/// A `dynamic-slice` that takes one of several equal blocks along a dimension.
struct Cut {
    dimension: usize,
    block_count: usize,
    /// The block that each device takes.
    blocks: Vec<usize>,
}

impl Cut {
    /// The ways in which `slice` is one.
    fn all_of(survey: &Survey, owner: ComputationId, computation: &Computation, slice: InstructionId) -> Vec<Self> {
        let slice = &computation[slice];
        if !matches!(slice.op(), Op::DynamicSlice { .. }) || slice.has_control_edges() {
            return Vec::new();
        }
        let along = |(dimension, (&whole, &size)): (usize, (&usize, &usize))| {
            let block_count = whole.checked_div(size).filter(|&count| count > 1 && count * size == whole)?;
            let block = |device| {
                let start = survey.analysis.known_integer(owner, *slice.operands().get(1 + dimension)?, device)?;
                let start = start.clamp(0, (whole - size) as i128) as usize;
                start.is_multiple_of(size).then_some(start / size)
            };
            Some(Self { dimension, block_count, blocks: (0..survey.device_count()).map(block).collect::<Option<_>>()? })
        };
        computation[slice.operand(0)].dims().iter().zip(slice.dims()).enumerate().filter_map(along).collect()
    }

    /// The members of `group` that take each block, if every block has equally many.
    fn takers(&self, group: &[usize]) -> Option<Vec<Vec<usize>>> {
        let mut takers = vec![Vec::new(); Some(self.block_count).filter(|&count| count <= group.len())?];
        group.iter().for_each(|&device| takers[self.blocks[device]].push(device));
        takers.iter().all(|it| it.len() == takers[0].len()).then_some(takers)
    }
}

/// `reduce-scatter-creator`. Where several members take one block, each joins a reduce-scatter of its own, and an
/// all-reduce of the block among them follows.
pub(super) fn create(module: &mut Module, survey: &Survey, _: &Context) -> Changed {
    rewrite_each(module, survey, |b, owner, id, candidate| {
        if candidate.key.kind != CollectiveKind::AllReduce || b.shape(id).is_tuple() {
            return None;
        }
        let (converts, slice) = reader(&b.computation(), id)?;
        let usable = |cut: Cut| {
            let takers = candidate.groups.groups().iter().map(|group| cut.takers(group)).collect::<Option<Vec<_>>>()?;
            Some((cut, takers))
        };
        let cuts = Cut::all_of(survey, owner, &b.computation(), slice);
        let (cut, takers) = cuts.into_iter().filter_map(usable).max_by_key(|(cut, _)| cut.block_count)?;
        let block = reduce_scatter(b, survey, id, candidate, &cut, &takers);
        Some((slice, read_again(b, block, &converts, slice)))
    })
}

/// The only reader of `id`, and the conversions on the way to it.
fn reader(computation: &Computation, mut id: InstructionId) -> Option<(Vec<InstructionId>, InstructionId)> {
    let mut converts = Vec::new();
    loop {
        let user = only_user(computation, id).filter(|&user| computation[user].operand(0) == id)?;
        if !matches!(computation[user].op(), Op::Convert | Op::Copy) {
            return Some((converts, user));
        }
        converts.push(user);
        id = user;
    }
}

/// Does to one block what a [`reader`] did to the whole array. The slice's start along the cut is now clamped to 0.
fn read_again(
    b: &Builder<'_>,
    block: InstructionId,
    converts: &[InstructionId],
    slice: InstructionId,
) -> InstructionId {
    let block = converts.iter().fold(block, |block, &convert| b.convert(block, b.element_type(convert)));
    let starts = b.computation()[slice].operands()[1..].to_vec();
    if b.dims(block) == b.dims(slice) { block } else { b.dynamic_slice(block, &starts, &b.dims(slice)) }
}

fn reduce_scatter(
    b: &Builder<'_>,
    survey: &Survey,
    all_reduce: InstructionId,
    candidate: &Candidate,
    cut: &Cut,
    takers: &[Vec<Vec<usize>>],
) -> InstructionId {
    let (original, mut dims) = (b.computation()[all_reduce].clone(), b.dims(all_reduce));
    dims[cut.dimension] /= cut.block_count;
    let add = |collective: Collective, operand| {
        let mut new = original.clone_with_operands([operand]);
        new.set_op(Op::Collective(Box::new(collective)));
        new.set_name(new.op().opcode().name());
        new.set_shape(ArrayShape::new(original.element_type(), &dims));
        new.set_sharding(None);
        b.insert(new)
    };
    let one_of_each = |takers: &Vec<Vec<usize>>| {
        (0..takers[0].len()).map(|nth| takers.iter().map(|it| it[nth]).collect()).collect::<Vec<Vec<_>>>()
    };
    let groups: Vec<_> = takers.iter().flat_map(one_of_each).collect();
    let is_whole = groups.len() == takers.len();
    let mut scatter = match original.op().as_collective() {
        Some(spelling) if groups == candidate.groups.groups() => spelling.clone(),
        _ => survey.collective_among(CollectiveKind::ReduceScatter, groups),
    };
    (scatter.kind, scatter.dimension) = (CollectiveKind::ReduceScatter, Some(cut.dimension));
    let block = add(scatter, original.operand(0));
    if is_whole { block } else { add(survey.collective_among(CollectiveKind::AllReduce, takers.concat()), block) }
}

/// `all-gather-dynamic-slice-simplifier`: a device that takes its own part of a gather already has it.
pub(super) fn drop_gathers(module: &mut Module, survey: &Survey, _: &Context) -> Changed {
    rewrite_each(module, survey, |b, owner, id, candidate| {
        if candidate.key.kind != CollectiveKind::AllGather || b.shape(id).is_tuple() {
            return None;
        }
        let (converts, slice) = reader(&b.computation(), id)?;
        let is_own = |cut: &Cut| {
            (Some(cut.dimension), Some(cut.block_count)) == (candidate.key.dimension, candidate.group_size())
                && cut.blocks.iter().enumerate().all(|(device, &block)| block == candidate.rank(device))
        };
        let is_local = Cut::all_of(survey, owner, &b.computation(), slice).iter().any(is_own);
        let operand = b.computation()[id].operand(0);
        is_local.then(|| (slice, read_again(b, operand, &converts, slice)))
    })
}
