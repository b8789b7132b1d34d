//! Random programs come back from text and from protos as they were.

use hlo_analysis::testing::{ProgramOptions, RandomProgram};
use hlo_ir::{Module, parse_module};
use hlo_proto::Message;

fn programs() -> impl Iterator<Item = RandomProgram> {
    let options = [ProgramOptions::default(), ProgramOptions::on_devices(2, 2)];
    (0..200).map(move |seed| RandomProgram::new(seed, &options[seed as usize % 2]))
}

/// The proto is written without the text's printer, so it is a second opinion on what the parser read.
#[test]
fn text_keeps_a_random_program() {
    for program in programs() {
        let [full, brief] = [program.module.to_text(), program.module.to_brief_text()].map(|text| {
            let mut read = parse_module(&text).unwrap_or_else(|error| panic!("seed {}: {error}", program.seed));
            // Text has no place for this.
            read.config_mut().partitioned = program.module.config().partitioned;
            read
        });
        assert_eq!(instructions(&full), instructions(&program.module), "seed {}", program.seed);
        program.assert_same_results(&full);
        program.assert_same_results(&brief);
    }
}

#[test]
fn a_proto_keeps_a_random_program() {
    for program in programs() {
        let mut read = hlo_ir::read(&program.module.to_proto().encode_to_vec()).unwrap().module;
        // A proto has no place for these.
        let (config, original) = (read.config_mut(), program.module.config());
        (config.replica_count, config.partition_count) = (original.replica_count, original.partition_count);
        config.partitioned = original.partitioned;
        program.assert_same_results(&read);
        assert_eq!(sorted_lines(&read), sorted_lines(&program.module), "seed {}", program.seed);
    }
}

/// Every instruction as a proto, by name and without the ids, which depend on the order of the computations.
fn instructions(module: &Module) -> Vec<(String, Vec<u8>)> {
    let all = module.to_proto().computations.into_iter().flat_map(|it| it.instructions);
    let mut all: Vec<_> = all
        .map(|mut it| {
            it.id = 0;
            it.operand_ids.iter_mut().chain(&mut it.control_predecessor_ids).for_each(|id| *id &= 0xffff_ffff);
            it.called_computation_ids.fill(0);
            (it.name.clone(), it.encode_to_vec())
        })
        .collect();
    all.sort();
    all
}

fn sorted_lines(module: &Module) -> Vec<String> {
    let mut lines: Vec<_> = module.to_text().lines().map(String::from).collect();
    lines.sort();
    lines
}
