//! Every pass keeps the results of random programs on several devices.

use hlo_analysis::testing::{Family, ProgramOptions, RandomProgram};
use hlo_analysis::{CostModel, Target};
use hlo_passes::Changed;

use super::{named, run};

const SEEDS: u64 = 150;

fn programs() -> impl Iterator<Item = RandomProgram> {
    (0..SEEDS).zip([(4, 1), (1, 4), (2, 2), (3, 2), (2, 4)].into_iter().cycle()).map(
        |(seed, (replicas, partitions))| {
            let mut options = ProgramOptions::on_devices(replicas, partitions);
            options.families.extend([Family::Collective; 20]);
            options.element_types.truncate(if seed % 2 == 0 { 11 } else { usize::MAX });
            RandomProgram::new(seed, &options)
        },
    )
}

/// The last of `passes` must also have had something to do, or the test would show nothing.
fn assert_keeps_results(passes: &str) {
    let mut changed_count = 0;
    for program in programs() {
        let mut module = program.module.clone();
        let report = run(&named(passes), &mut module, Target::h100());
        let report = report.unwrap_or_else(|error| panic!("{passes}, seed {}: {error}", program.seed));
        if report.passes.last().is_some_and(|it| it.changed == Changed::Yes) {
            program.assert_same_results(&module);
            changed_count += 1;
        }
    }
    assert!(changed_count > 0, "{passes} changed nothing");
}

macro_rules! keeps_results {
    ($($test:ident $passes:literal,)*) => {$(
        #[test]
        fn $test() {
            assert_keeps_results($passes);
        }
    )*};
}

keeps_results! {
    localising "all-reduce-simp",
    merging "collective-cse",
    reassociating_all_reduces "all-reduce-reassociate",
    reassociating_reduce_scatters "reduce-scatter-reassociate",
    sinking "while-loop-all-reduce-code-motion",
    hoisting "while-loop-collective-hoisting",
    slicing_gathers "all-gather-dynamic-slice-simplifier",
    scattering "reduce-scatter-creator",
    combining_all_reduces "all-reduce-combiner",
    combining_all_gathers "all-gather-combiner",
    combining_reduce_scatters "reduce-scatter-combiner",
    optimising "simplify,optimize-collectives",
    splitting "async-collective-creator",
    joining "hlo-memory-scheduler,async-collective-creator,convert-async-collectives-to-sync",
    hiding "hlo-memory-scheduler,async-collective-creator,latency-hiding-scheduler",
    isolating "domain_isolator",
    removing_domains "domain_isolator,domain_verifier,domain_remover",
}

#[test]
fn hiding_latency_never_exposes_more_or_makes_buffers_overlap() {
    let target = Target::h100();
    for program in programs() {
        let mut module = program.module;
        let exposed = |module: &_| CostModel::new(module, &target.speeds).estimate().exposed_seconds;
        run(&named("expand,copy-insertion,hlo-memory-scheduler"), &mut module, target.clone()).unwrap();
        let before = exposed(&module);
        run(&named("async-collective-creator,latency-hiding-scheduler"), &mut module, target.clone()).unwrap();
        assert!(exposed(&module) <= before * 1.000_001, "seed {}", program.seed);
        crate::memory::tagged::check(&module);
    }
}
