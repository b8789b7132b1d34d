//! The files of `tests/collectives`. The first line of each names the passes, and the expected text lies beside it.

use std::path::Path;

use expect_test::expect_file;
use hlo_analysis::{Target, evaluate};
use hlo_ir::{Literal, Module, Shape};

use super::{named, parse, run};

/// Small whole numbers, which differ between devices unless the parameter says that they don't.
fn arguments(module: &Module) -> Vec<Vec<Literal>> {
    let entry = module.entry();
    let argument = |device: usize, number: usize| {
        let parameter = &entry[entry.parameters()[number]];
        let salt = if parameter.annotations().parameter_replication.is_some() { 0 } else { device };
        let array = |shape: &Shape| {
            Literal::from_fn(shape.as_array().unwrap().clone(), |at| (at * at + 3 * salt + 5 * number + at * salt) % 7)
        };
        Literal::from_leaves(parameter.shape(), &mut parameter.shape().leaves().map(array)).unwrap()
    };
    let device_count = if module.config().partitioned { module.device_count() } else { module.replica_count() };
    (0..device_count).map(|device| (0..entry.parameters().len()).map(|it| argument(device, it)).collect()).collect()
}

#[test]
fn files_are_rewritten_as_expected_and_keep_their_results() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/collectives");
    let paths = std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let paths: Vec<_> = paths.filter(|it| it.extension().is_some_and(|it| it == "hlo")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        let passes = text.lines().next().and_then(|it| it.strip_prefix("// passes: ")).expect("a line names passes");
        let mut before = parse(&text);
        before.config_mut().partitioned = text.contains("\n// partitioned\n");
        let mut after = before.clone();
        let outcome = run(&named(passes), &mut after, Target::host());
        let got = outcome.as_ref().map_or_else(|error| format!("error: {error}\n"), |_| after.to_brief_text());
        expect_file![path.with_extension("expected")].assert_eq(&got);
        if outcome.is_ok() {
            let results =
                |module| evaluate(module, &arguments(&before)).unwrap_or_else(|it| panic!("{}: {it}", path.display()));
            assert_eq!(results(&after), results(&before), "{}", path.display());
        }
    }
}
