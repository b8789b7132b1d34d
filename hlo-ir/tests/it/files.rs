//! File tests. Beside each `.hlo` file stands what its modules print as, or the errors that they cause.

use std::collections::BTreeSet;

use expect_test::expect_file;
use hlo_ir::{Module, Opcode, parse_module, read, verify};
use hlo_proto::Message;

use crate::{cases, hlo_files};

fn valid_modules() -> impl Iterator<Item = (std::path::PathBuf, Vec<Module>)> {
    hlo_files("valid").into_iter().map(|(path, text)| {
        let parse = |case| parse_module(case).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let modules = cases(&text).map(parse).collect();
        (path, modules)
    })
}

#[test]
fn valid_modules_verify_and_print() {
    for (path, modules) in valid_modules() {
        for module in &modules {
            verify(module).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        }
        let printed: Vec<_> = modules.iter().map(Module::to_text).collect();
        expect_file![path.with_extension("txt")].assert_eq(&printed.join("// ---\n"));
    }
}

#[test]
fn valid_modules_come_back_from_text_and_from_protos() {
    for module in valid_modules().flat_map(|(_, modules)| modules) {
        let (text, brief, proto) = (module.to_text(), module.to_brief_text(), module.to_proto().encode_to_vec());
        assert_eq!(parse_module(&text).unwrap().to_text(), text);
        assert_eq!(parse_module(&brief).unwrap().to_brief_text(), brief);
        // The header has counts of devices, which a proto lacks.
        let from_proto = read(&proto).unwrap().module;
        assert_eq!(from_proto.to_text().split_once('\n').unwrap().1, text.split_once('\n').unwrap().1);
        assert_eq!(from_proto.to_proto().encode_to_vec(), proto);
    }
}

#[test]
fn valid_modules_have_every_opcode() {
    let mut missing: BTreeSet<_> = Opcode::ALL.iter().map(|it| it.name()).collect();
    for module in valid_modules().flat_map(|(_, modules)| modules) {
        for (_, instruction) in module.iter().flat_map(|(_, computation)| computation.iter()) {
            missing.remove(instruction.op().opcode().name());
        }
    }
    assert_eq!(missing, BTreeSet::new());
}

#[test]
fn errors_name_the_place_and_the_cause() {
    for (path, text) in hlo_files("errors") {
        let diagnose = |case: &str| match read(case.as_bytes()) {
            Err(error) => error.in_file("case.hlo").to_string(),
            Ok(file) => verify(&file.module).expect_err(case).in_file("case.hlo", case.as_bytes()).to_string(),
        };
        let errors: Vec<_> = cases(&text).map(|case| diagnose(case) + "\n").collect();
        expect_file![path.with_extension("txt")].assert_eq(&errors.join("\n"));
    }
}
