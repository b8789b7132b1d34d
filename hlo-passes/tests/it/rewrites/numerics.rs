//! Identities hold at zeros, infinities, NaNs and the ends of each type's range, and loops run as often as predicted.

use hlo_analysis::{Target, trip_count};
use hlo_ir::{
    ArrayShape, BinaryOp, Builder, Direction, ElementType, InstructionId, Literal, Module, Op, Scalar, Shape, UnaryOp,
};
use hlo_passes::{CompileOptions, Pipeline};

use super::{assert_same_results, count, parse, rewritten, run};
use ElementType::*;

const TYPES: [ElementType; 13] = [Pred, S4, S8, U8, S32, U32, S64, F8E4M3Fn, F8E5M2, F16, Bf16, F32, F64];

const EDGES: [f64; 16] = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    2.0,
    0.5,
    3.0,
    4.0,
    255.0,
    32768.0,
    1e-40,
    3e38,
    -3e38,
    f64::INFINITY,
    f64::NEG_INFINITY,
    f64::NAN,
];

/// Simplifies what `results` builds from a vector of edges, and wants every bit kept but those of a NaN.
fn assert_exact(ty: ElementType, results: impl FnOnce(&Builder<'_>, InstructionId) -> Vec<InstructionId>) {
    let (mut module, shape) = (Module::empty("edges"), ArrayShape::new(ty, [EDGES.len()]));
    let entry = Builder::function(&mut module, "main", &[shape.clone().into()], |b, x| b.tuple(&results(b, x[0])));
    module.set_entry(entry);
    let (simplified, edges) =
        (rewritten(&module, "simplify", Target::host()), [Literal::from_fn(shape, |it| EDGES[it])]);
    assert!(simplified.instruction_count() < module.instruction_count());
    let (got, want) = (run(&simplified, &edges), run(&module, &edges));
    for (number, (got, want)) in got.leaves().into_iter().zip(want.leaves()).enumerate() {
        let shown = |it: &Literal| format!("{:?}", (0..EDGES.len()).map(|at| it.get(at)).collect::<Vec<_>>());
        let entry = module.entry();
        assert_eq!(
            shown(got),
            shown(want),
            "{ty}, result {number}: {:?}",
            entry[entry[entry.root()].operand(number)].op()
        );
    }
}

#[test]
fn ops_with_special_numbers() {
    for ty in TYPES {
        assert_exact(ty, |b, x| {
            let ops = BinaryOp::ALL.iter().filter(|it| it.accepts(ty)).map(|&it| Op::Binary(it));
            let comparisons = Direction::ALL.iter().map(|&direction| Op::Compare { direction, comparison_type: None });
            let others = EDGES.map(|it| b.full_like(x, it));
            let negated = UnaryOp::Negate.accepts(ty).then(|| b.unary(UnaryOp::Negate, x));
            let mut results = Vec::new();
            for op in ops.chain(comparisons) {
                for other in others.into_iter().chain([x]).chain(negated) {
                    results.extend([[x, other], [other, x]].map(|it| b.emit(op.clone(), &it)));
                }
            }
            results
        });
    }
}

#[test]
fn chains_of_conversions() {
    for ty in TYPES {
        assert_exact(ty, |b, x| {
            TYPES.iter().flat_map(|&middle| TYPES.map(|last| b.convert(b.convert(x, middle), last))).collect()
        });
    }
}

#[test]
fn fast_math_allows_more() {
    let module = parse(
        "ENTRY main {
            x = f32[] parameter(0)  zero = f32[] constant(0)  three = f32[] constant(3)
            a = f32[] add(x, zero)  b = f32[] exponential(a)  c = f32[] log(b)  d = f32[] divide(c, three)
            e = f32[] multiply(d, three)  f = f32[] sqrt(b)  ROOT g = f32[] divide(e, f)
        }",
    );
    let (mut fast, mut options) = (module.clone(), CompileOptions::default());
    options.fast_math = true;
    Pipeline::from_names(["simplify"]).unwrap().run(&mut fast, &options).unwrap();
    assert_eq!(["add", "log", "divide", "multiply", "rsqrt"].map(|it| count(&fast, it)), [0, 0, 0, 1, 1]);
    assert_same_results(&module, &fast, 1e-6, 5);
    assert_eq!(rewritten(&module, "simplify", Target::host()).instruction_count(), module.instruction_count());
}

#[test]
fn a_known_trip_count_is_the_number_of_rounds() {
    let (values, mut known) = ([-8, -3, 0, 1, 2, 7], 0);
    for (&direction, start) in Direction::ALL.iter().flat_map(|it| values.map(|start| (it, start))) {
        for (limit, step) in values.into_iter().flat_map(|limit| [-2, -1, 0, 1, 3].map(|step| (limit, step))) {
            let mut module = Module::empty("loop");
            let entry = Builder::function(&mut module, "main", &[] as &[Shape], |b, _| {
                let first = [b.scalar(S4, start), b.scalar(S32, 0)];
                b.while_loop(
                    &first,
                    |b, it| b.compare(direction, it[0], limit),
                    |b, it| vec![b.add(it[0], step), b.add(it[1], 1)],
                )[1]
            });
            module.set_entry(entry);
            let site = module.entry().iter().find(|(_, it)| *it.op() == Op::While).unwrap().0;
            if let Some(rounds) = trip_count(&module, module.entry(), site) {
                let counted = hlo_analysis::Evaluator::new(&module).with_iteration_limit(20).run(&[vec![]]).unwrap();
                assert_eq!(
                    counted[0].get(0),
                    Scalar::Signed(rounds as i64),
                    "from {start} by {step} while {direction:?} {limit}"
                );
                known += 1;
            }
        }
    }
    assert!(known > 600, "only {known} counts were known");
}
