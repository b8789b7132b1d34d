//! Replaces the planned groups by fusion instructions.

use hlo_ir::{Computation, FusionKind, Instruction, InstructionId, InstructionMap, Module, Op, Shape};

use super::group::{Group, Space};
use super::planner::Plan;
use crate::Changed;

pub(super) fn apply(plan: Plan, computation: &mut Computation, module: &mut Module) -> Changed {
    let (mut is_fused, mut stays) = (InstructionMap::new(computation, false), InstructionMap::new(computation, false));
    let (mut inner, mut replacements) = (InstructionMap::new(computation, None), Vec::new());
    for group in plan.groups.iter().rev() {
        let mut members: Vec<_> = group.members.iter().map(|member| member.id).collect();
        members.sort_by_key(|&id| plan.places[id]);
        members.dedup();
        if let [only] = members[..] {
            stays[only] = true;
            continue;
        }
        members.iter().for_each(|&id| is_fused[id] = true);
        let fusion = add_fusion(group, &members, computation, module, &mut inner);
        let mut leaves = 0..;
        for &output in &group.outputs {
            let shape = computation[output].shape().clone();
            let mut element = |shape: &Shape| {
                let read = Instruction::new(
                    Op::GetTupleElement { index: leaves.next().unwrap_or(0) },
                    shape.clone(),
                    [fusion],
                );
                computation.add(read.derived_from(&computation[output]))
            };
            replacements.push((
                output,
                match shape.as_tuple() {
                    _ if group.outputs.len() == 1 => fusion,
                    None => element(&shape),
                    Some(shapes) => {
                        let elements: Vec<_> = shapes.iter().map(element).collect();
                        computation.add(Instruction::new(Op::Tuple, shape, elements))
                    }
                },
            ));
        }
    }
    for &id in &plan.bitcasts {
        computation[id].set_op(Op::Bitcast);
        stays[id] = true;
    }
    let changed = Changed::from(!replacements.is_empty() || !plan.bitcasts.is_empty());
    replacements.into_iter().for_each(|(old, new)| computation.replace_all_uses(old, new));
    let is_dead = |id: InstructionId| is_fused.get(id) == Some(&true) && !stays[id];
    let is_needed_constant = |&id: &InstructionId| {
        matches!(computation[id].op(), Op::Constant(_))
            && (id == computation.root() || !computation[id].users().iter().all(|&it| is_dead(it)))
    };
    let dead: Vec<_> = computation.ids().into_iter().filter(|id| is_dead(*id) && !is_needed_constant(id)).collect();
    computation.remove_all(&dead);
    changed
}

/// `inner` is empty before and after; meanwhile it has what stands for each op in the fused computation.
fn add_fusion(
    group: &Group,
    members: &[InstructionId],
    computation: &mut Computation,
    module: &mut Module,
    inner: &mut InstructionMap<Option<InstructionId>>,
) -> InstructionId {
    let (mut fused, mut operands) = (Computation::new("fused_computation"), Vec::new());
    for &id in members {
        for &operand in computation[id].operands() {
            inner[operand].get_or_insert_with(|| {
                operands.push(operand);
                fused.add_parameter("param", computation[operand].shape().clone())
            });
        }
        inner[id] =
            Some(fused.add(
                computation[id].clone_with_operands(computation[id].operands().iter().filter_map(|&it| inner[it])),
            ));
    }
    let outputs: Vec<_> = group.outputs.iter().filter_map(|&it| inner[it]).collect();
    let root = if let [only] = outputs[..] { only } else { add_flat_tuple(&mut fused, &outputs) };
    fused.set_root(root);
    members.iter().chain(&operands).for_each(|&id| inner[id] = None);

    let kind = match group.space {
        Space::Plain(_) => FusionKind::Loop,
        Space::Folded(_) | Space::Windowed => FusionKind::Input,
        Space::Library => FusionKind::Output,
    };
    let is_heavy = |id: &&InstructionId| {
        matches!(computation[**id].op(), Op::Dot(_) | Op::Convolution(_) | Op::Reduce { .. } | Op::ReduceWindow { .. })
    };
    let hero = &computation[*members.iter().find(is_heavy).unwrap_or(&group.outputs[0])];
    let fusion =
        Instruction::new(Op::Fusion { kind, aliasing: Box::default() }, fused.result_shape().clone(), operands);
    let fusion = fusion.derived_from(hero).named(format!("{}_fusion", hero.op().opcode().name().replace('-', "_")));
    computation.add(fusion.calling([module.add(fused)]))
}

/// A tuple of the arrays of `values`.
fn add_flat_tuple(fused: &mut Computation, values: &[InstructionId]) -> InstructionId {
    let mut leaves = Vec::new();
    for &value in values {
        match fused[value].shape().clone().as_tuple() {
            Some(shapes) => leaves.extend(shapes.iter().enumerate().map(|(index, shape)| {
                fused.add(Instruction::new(Op::GetTupleElement { index }, shape.clone(), [value]))
            })),
            None => leaves.push(value),
        }
    }
    let shape = Shape::tuple(leaves.iter().map(|&leaf| fused[leaf].shape().clone()));
    fused.add(Instruction::new(Op::Tuple, shape, leaves))
}
