//! Random programs whose every collective is split and moved, however small, against the evaluator.

use gpu_runtime::Executable;
use hlo_analysis::testing::{ProgramOptions, RandomProgram};
use hlo_ir::Op;
use hlo_passes::{CompileOptions, compile};

use crate::with_threads;

#[test]
fn several_collectives_in_flight_keep_their_results() {
    let mut most_in_flight = 0;
    for seed in 0..90 {
        let (replicas, partitions) = [(2, 1), (1, 3), (2, 2)][seed % 3];
        let shape = ProgramOptions { steps: 24, ..ProgramOptions::on_devices(replicas, partitions) };
        let (program, options) = (RandomProgram::new(seed as u64, &shape), with_threads(2));
        let (mut module, mut compile_options) = (program.module.clone(), CompileOptions::new(options.device.target()));
        compile_options.target.overlap_min_bytes = 0;
        compile(&mut module, &compile_options).unwrap_or_else(|error| panic!("seed {seed}: {error}"));

        let results = Executable::load(&module, &options).and_then(|it| it.run(&program.arguments));
        let outcome = results.map_err(|error| format!("seed {seed}: {error}")).and_then(|it| program.check(&it));
        outcome.unwrap_or_else(|problem| panic!("{}\n{problem}", module.to_brief_text()));

        let mut in_flight = 0;
        for &id in module.entry().schedule().unwrap() {
            match module.entry()[id].op() {
                Op::CollectiveStart(_) | Op::AsyncStart { .. } => in_flight += 1,
                Op::CollectiveDone(_) | Op::AsyncDone => in_flight -= 1,
                _ => {}
            }
            most_in_flight = most_in_flight.max(in_flight);
        }
    }
    assert!(most_in_flight >= 3);
}
