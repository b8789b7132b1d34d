//! Shapes of module on which a careless pass would overflow the stack or take exponential time.

use hlo_analysis::Target;
use hlo_ir::{Builder, ComputationId, ElementType, Module, Op, Shape};

use super::{count, rewritten};

const CALL: Op = Op::Call { is_composite: false };

/// `depth` levels of computations, each of which calls the one below `fan_out` times.
fn nested_calls(depth: usize, fan_out: usize) -> Module {
    let (mut module, shape) = (Module::empty("nested"), [Shape::scalar(ElementType::F32)]);
    let leaf = Builder::function(&mut module, "leaf", &shape, |b, x| b.mul(x[0], 3));
    let level = |below: ComputationId, _| {
        Builder::function(&mut module, "level", &shape, |b, x| {
            (0..fan_out).fold(x[0], |x, _| b.emit_calling(CALL, &[x], &[below]))
        })
    };
    let entry = (0..depth).fold(leaf, level);
    module.set_entry(entry);
    module
}

#[test]
fn a_deep_chain_of_calls_is_inlined() {
    let module = rewritten(&nested_calls(20_000, 1), "simplify", Target::host());
    assert_eq!((module.iter().count(), module.instruction_count()), (1, 3));
}

#[test]
fn calls_that_would_unfold_exponentially_stay() {
    let module = rewritten(&nested_calls(60, 2), "expand,simplify", Target::host());
    assert!(count(&module, "call") > 0 && module.instruction_count() < 1 << 18);
}

#[test]
fn a_long_chain_collapses_in_one_run() {
    let mut module = Module::empty("chain");
    let entry = Builder::function(&mut module, "main", &[Shape::array(ElementType::S32, [4, 6])], |b, x| {
        (0..10_000).fold(x[0], |x, _| b.reshape(b.reshape(b.add(x, 1), &[24]), &[4, 6]))
    });
    module.set_entry(entry);
    assert_eq!(rewritten(&module, "simplify", Target::host()).instruction_count(), 4);
}

#[test]
fn a_wide_tuple_gets_every_replacement() {
    let (mut module, shape) = (Module::empty("wide"), Shape::scalar(ElementType::S32));
    let same = Builder::function(&mut module, "same", std::slice::from_ref(&shape), |b, x| b.mul(x[0], 1));
    let entry = Builder::function(&mut module, "main", &vec![shape; 1000], |b, x| {
        let twice = |&x: &_| b.add(b.emit_calling(CALL, &[b.emit_calling(CALL, &[x], &[same])], &[same]), 0);
        let inner = b.elements(b.tuple(&x.iter().map(twice).collect::<Vec<_>>()));
        b.tuple(&inner.iter().map(|&it| b.emit_calling(CALL, &[it], &[same])).collect::<Vec<_>>())
    });
    module.set_entry(entry);
    let module = rewritten(&module, "simplify", Target::host());
    let entry = module.entry();
    assert_eq!((entry[entry.root()].operands(), entry.instruction_count()), (entry.parameters(), 1001));
}
