//! Random programs, compiled and run, against the evaluator. `HLO_SEEDS=first..end` runs other seeds.

use std::ops::Range;

use gpu_runtime::{Executable, InstructionSet, LoadOptions};
use hlo_analysis::testing::{Family, ProgramOptions, RandomProgram};
use hlo_ir::ElementType;

use crate::{compiled, load, with_threads};

pub fn seeds(count: u64) -> Range<u64> {
    let chosen = std::env::var("HLO_SEEDS").ok().and_then(|it| {
        let (first, end) = it.split_once("..")?;
        Some(first.parse().ok()?..end.parse().ok()?)
    });
    chosen.unwrap_or(0..count)
}

/// Each seed takes its turn among the instruction sets and thread counts.
fn options_for(seed: u64) -> LoadOptions {
    let sets = [InstructionSet::Avx512, InstructionSet::Avx2, InstructionSet::Portable];
    let mut options = with_threads([1, 2, 7, 2][seed as usize % 4]);
    options.instruction_set = Some(sets[seed as usize % 3].min(InstructionSet::detect()));
    options
}

fn check(count: u64, shape: &ProgramOptions) {
    for seed in seeds(count) {
        let (program, options) = (RandomProgram::new(seed, shape), options_for(seed));
        let module = compiled(&program.module, &options);
        let results = Executable::load(&module, &options).and_then(|it| it.run(&program.arguments));
        if let Err(problem) = results.map_err(|error| format!("seed {seed}: {error}")).and_then(|it| program.check(&it))
        {
            panic!("{}\n{problem}", module.to_brief_text());
        }
    }
}

/// Arrays of many tiles.
pub fn large() -> ProgramOptions {
    use ElementType::{Bf16, F32, F64, Pred, S8, S32};
    ProgramOptions {
        element_limit: 40_000,
        steps: 6,
        zero_sizes: false,
        element_types: vec![F32, F32, F32, F32, S32, F64, Bf16, S8, Pred],
        ..Default::default()
    }
}

#[test]
fn small_programs_match_the_evaluator() {
    check(1000, &ProgramOptions::default());
}

#[test]
fn long_chains_match_the_evaluator() {
    let families = vec![Family::Elementwise, Family::Elementwise, Family::Inexact, Family::Movement, Family::Reduction];
    check(
        100,
        &ProgramOptions {
            steps: 120,
            families,
            element_limit: 200,
            element_types: vec![ElementType::F32],
            ..Default::default()
        },
    );
}

#[test]
fn large_arrays_match_the_evaluator() {
    check(150, &large());
}

#[test]
fn collectives_match_the_evaluator() {
    for (replicas, partitions) in [(2, 1), (1, 3), (2, 2), (3, 4)] {
        check(80, &ProgramOptions::on_devices(replicas, partitions));
    }
}

#[test]
fn results_have_the_same_bits_on_any_number_of_threads() {
    for seed in seeds(60) {
        let program = RandomProgram::new(seed, &ProgramOptions { element_limit: 300_000, ..large() });
        let [one, two, seven] =
            [1, 2, 7].map(|count| load(&program.module, &with_threads(count)).run(&program.arguments).unwrap());
        assert!(one == two && one == seven, "seed {seed}");
    }
}
