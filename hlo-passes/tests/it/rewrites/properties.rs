//! Each pass keeps the results of random programs.

use hlo_analysis::Target;
use hlo_analysis::testing::{Family, ProgramOptions, RandomProgram};

use super::{assert_core, rewritten};

fn programs(count: u64, options: ProgramOptions) -> impl Iterator<Item = RandomProgram> {
    let count = std::env::var("PROPERTY_SCALE").map_or(1, |it| it.parse().expect("the scale is a number")) * count;
    (0..count).map(move |seed| RandomProgram::new(seed, &options))
}

fn of_families(families: &[Family], steps: usize) -> ProgramOptions {
    ProgramOptions { families: families.to_vec(), steps, element_limit: 60, ..ProgramOptions::default() }
}

#[test]
fn each_part_of_simplify_keeps_results() {
    let passes = [
        "call-inliner",
        "flatten-call-graph",
        "computation-deduplicator",
        "dce",
        "tuple-simplifier",
        "algsimp",
        "constant_folding",
        "cse",
        "simplify-while-loops",
        "while-loop-constant-sinking",
        "while-loop-invariant-code-motion",
        "simplify-conditional",
    ];
    for program in programs(60, ProgramOptions { element_limit: 60, ..ProgramOptions::default() }) {
        for pass in passes {
            program.assert_same_results(&rewritten(&program.module, pass, Target::host()));
        }
    }
}

#[test]
fn simplify_keeps_the_results_of_movement_and_control_flow() {
    let movement =
        of_families(&[Family::Movement, Family::Movement, Family::Elementwise, Family::Dot, Family::Reduction], 30);
    let control = of_families(&[Family::Control, Family::Elementwise, Family::Indexing], 10);
    for program in
        programs(200, movement).chain(programs(150, control)).chain(programs(40, ProgramOptions::on_devices(2, 2)))
    {
        program.assert_same_results(&rewritten(&program.module, "simplify", Target::host()));
    }
}

#[test]
fn expansion_leaves_core_ops_and_keeps_results() {
    let rare = of_families(&[Family::Rare, Family::Rare, Family::Sort, Family::Reduction], 6);
    for program in programs(150, ProgramOptions::default()).chain(programs(150, rare)) {
        let module = rewritten(&program.module, "expand,simplify", Target::h100());
        assert_core(&module);
        program.assert_same_results(&module);
    }
}
