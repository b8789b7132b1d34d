//! Simplification and expansion keep results, and leave what they promise.

mod dynamic;
mod expansions;
mod files;
mod linear_algebra;
mod numerics;
mod properties;
mod scale;

use hlo_analysis::{Target, Tolerance, compare, evaluate};
use hlo_ir::{ArrayShape, ElementClass, Literal, Module, Op, Scalar, Shape};
use hlo_passes::{CompileOptions, Pipeline};

fn parse(text: &str) -> Module {
    hlo_ir::parse_module(text).unwrap_or_else(|error| panic!("{error}\n{text}"))
}

fn rewritten(module: &Module, passes: &str, target: Target) -> Module {
    let (mut module, mut options) = (module.clone(), CompileOptions::new(target));
    options.verify_each = true;
    let outcome = Pipeline::from_names(passes.split(',')).and_then(|it| it.run(&mut module, &options));
    outcome.unwrap_or_else(|error| panic!("{error}\n{}", module.to_text()));
    module
}

/// Floats between -2 and 2, integers from -2 to 9, and random bits for unsigned types.
fn arguments(module: &Module, seed: u64) -> Vec<Literal> {
    let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1;
    let mut bits = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        state ^ state >> 29
    };
    let mut array = |shape: &ArrayShape| {
        let sizes = (0..shape.rank())
            .map(|d| if shape.is_dynamic(d) { 1 + bits() as usize % shape.dims()[d] } else { shape.dims()[d] });
        let sizes: Vec<_> = sizes.collect();
        let value = Literal::from_fn(shape.clone(), |_| {
            let [real, imaginary] = [bits(), bits()].map(|it| (it >> 40) as f64 / f64::from(1 << 22) - 2.0);
            match shape.element_type().class() {
                ElementClass::Pred => Scalar::Pred(real > 0.0),
                ElementClass::Signed => Scalar::Signed((real * 3.0 + 6.0) as i64 - 2),
                ElementClass::Unsigned => Scalar::Unsigned(bits()),
                ElementClass::Float | ElementClass::Complex => {
                    Scalar::Complex(num_complex::Complex64::new(real, imaginary))
                }
            }
        });
        value.with_dynamic_sizes(&sizes).expect("the sizes are within the bounds")
    };
    let entry = module.entry();
    let argument = |&id: &_| {
        let shape: &Shape = entry[id].shape();
        let mut leaves = shape.leaves().map(|it| it.as_array().map_or_else(Literal::token, &mut array));
        Literal::from_leaves(shape, &mut leaves).expect("there is a value for each leaf")
    };
    entry.parameters().iter().map(argument).collect()
}

fn run(module: &Module, arguments: &[Literal]) -> Literal {
    evaluate(module, &[arguments.to_vec()]).unwrap_or_else(|error| panic!("{error}\n{}", module.to_text())).remove(0)
}

/// Floats may be off by `error` times the largest in their array.
#[track_caller]
fn assert_same_results(before: &Module, after: &Module, error: f64, seeds: u64) {
    for seed in 0..seeds {
        let arguments = arguments(before, seed);
        if let Some(mismatch) =
            compare(&run(after, &arguments), &run(before, &arguments), Tolerance::new(0.0, 0.0, error)).mismatch
        {
            panic!("seed {seed}: {mismatch}\n{}", before.to_text());
        }
    }
}

/// Holds `module` to the list in docs/passes.md.
#[track_caller]
fn assert_core(module: &Module) {
    for (_, instruction) in module.iter().flat_map(|(_, it)| it.iter()) {
        use Op::*;
        let is_core = match instruction.op() {
            Map | StochasticConvert => false,
            CustomCall(call) => matches!(&*call.target, "PadToStatic" | "SliceToDynamic"),
            Reduce { .. } | ReduceWindow { .. } | Scatter(_) | Sort { .. } => {
                let is_plain = |op: &Op| {
                    op.is_elementwise() || matches!(op, Parameter { .. } | Constant(_) | Tuple | BitcastConvert)
                };
                module[instruction.called()[0]].iter().all(|(_, it)| is_plain(it.op()))
            }
            BitcastConvert
            | Broadcast { .. }
            | Concatenate { .. }
            | Conditional
            | Constant(_)
            | Convolution(_)
            | Dot(_) => true,
            DynamicSlice { .. }
            | DynamicUpdateSlice
            | Fft { .. }
            | Gather(_)
            | GetTupleElement { .. }
            | Iota { .. } => true,
            OptBarrier
            | Pad { .. }
            | Parameter { .. }
            | Reshape { .. }
            | Reverse { .. }
            | RngGetAndUpdateState { .. } => true,
            Slice { .. } | TopK { .. } | Transpose { .. } | Tuple | While => true,
            op => op.is_elementwise(),
        };
        assert!(is_core, "`{}` is left in\n{}", instruction.name(), module.to_text());
    }
}

/// Expands `text` for a device without LAPACK, and checks the outcome.
#[track_caller]
fn check_expansion(text: &str, error: f64) -> Module {
    let module = parse(text);
    let expanded = rewritten(&module, "expand,simplify", Target::h100());
    assert_core(&expanded);
    assert_same_results(&module, &expanded, error, 2);
    expanded
}

fn count(module: &Module, opcode: &str) -> usize {
    module.iter().flat_map(|(_, it)| it.iter()).filter(|(_, it)| it.op().opcode().name() == opcode).count()
}
