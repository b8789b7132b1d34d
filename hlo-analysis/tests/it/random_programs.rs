//! The generator of random programs, on which the other property tests lean.

use std::collections::BTreeSet;

use hlo_analysis::evaluate;
use hlo_analysis::testing::{ProgramOptions, RandomProgram};
use hlo_ir::{BinaryOp, ElementType, Instruction, Module, Op, Shape};

const SEEDS: u64 = 300;

fn programs() -> impl Iterator<Item = RandomProgram> {
    let grids = [(1, 1), (1, 1), (4, 1), (1, 3), (2, 2), (3, 2)];
    (0..SEEDS).zip(grids.into_iter().cycle()).map(|(seed, grid)| match grid {
        (1, 1) => RandomProgram::new(seed, &ProgramOptions::default()),
        (replicas, partitions) => RandomProgram::new(seed, &ProgramOptions::on_devices(replicas, partitions)),
    })
}

#[test]
fn programs_are_valid_stay_finite_and_use_the_core_ops() {
    let mut opcodes = BTreeSet::new();
    for program in programs() {
        let seed = program.seed;
        let results = evaluate(&program.module, &program.arguments).unwrap_or_else(|it| panic!("seed {seed}: {it}"));
        for leaf in results.iter().flat_map(|it| it.leaves()) {
            let mut positions = 0..leaf.array_shape().element_count();
            assert!(positions.all(|it| leaf.get(it).to_complex().is_finite()), "seed {seed}");
        }
        opcodes.extend(program.module.iter().flat_map(|(_, it)| it.iter()).map(|(_, it)| it.op().opcode().name()));
    }
    let wanted = "all-gather all-reduce all-reduce-start all-to-all collective-broadcast collective-permute \
        ragged-all-to-all reduce-scatter call concatenate conditional convolution dot dynamic-slice \
        dynamic-update-slice fft gather pad reduce reduce-window scatter select-and-scatter sort topk while";
    assert_eq!(wanted.split_whitespace().filter(|it| !opcodes.contains(it)).collect::<Vec<_>>(), [""; 0]);
}

/// Computes all narrow floats in `f32`, as a fusion may. Only arguments, results and bit patterns stay narrow.
fn widen(module: &mut Module) {
    let wide = |shape: &Shape| {
        shape.map_arrays(&mut |it| match it.element_type() {
            ty if ty.is_float() && ty.bits() < 32 => it.clone().with_element_type(ElementType::F32),
            _ => it.clone(),
        })
    };
    let original = module.clone();
    for (id, before) in original.iter() {
        let (is_entry, after) = (id == original.entry_id(), &mut module[id]);
        for (id, instruction) in before.iter() {
            let is_argument = is_entry && matches!(instruction.op(), Op::Parameter { .. });
            if is_argument || matches!(instruction.op(), Op::Constant(_)) {
                let widened = after.add(Instruction::new(Op::Convert, wide(instruction.shape()), [id]));
                after.replace_all_uses(id, widened);
            } else if *instruction.op() == Op::BitcastConvert || is_entry && id == before.root() {
                for (position, &operand) in instruction.operands().iter().enumerate() {
                    let widened = after[id].operand(position);
                    let narrowed = after.add(Instruction::new(Op::Convert, before[operand].shape().clone(), [widened]));
                    after.set_operand(id, position, narrowed);
                }
            } else {
                after[id].set_shape(wide(instruction.shape()));
            }
        }
    }
}

#[test]
fn wider_arithmetic_passes_the_check() {
    for program in programs() {
        let mut module = program.module.clone();
        widen(&mut module);
        program.assert_same_results(&module);
    }
}

#[test]
fn wrong_arithmetic_mostly_fails_the_check() {
    let (mut changed, mut caught) = (0, 0);
    for program in programs() {
        let mut module = program.module.clone();
        let entry = module.entry_mut();
        let is_product = |it: &Instruction| *it.op() == Op::Binary(BinaryOp::Multiply);
        let products: Vec<_> = entry.iter().filter(|(_, it)| is_product(it)).map(|(id, _)| id).collect();
        products.iter().for_each(|&id| entry[id].set_op(Op::Binary(BinaryOp::Subtract)));
        changed += usize::from(!products.is_empty());
        caught += usize::from(program.check(&evaluate(&module, &program.arguments).unwrap_or_default()).is_err());
    }
    assert!(caught * 3 > changed * 2, "caught {caught} of {changed}");
}
