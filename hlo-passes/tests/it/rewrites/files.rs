//! The files of `tests/simplify`. The first line of each names the passes, and the expected text lies beside it.

use std::path::Path;

use expect_test::expect_file;
use hlo_analysis::Target;

use super::{assert_same_results, parse, rewritten};

#[test]
fn files_are_rewritten_as_expected_and_keep_their_results() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/simplify");
    let paths = std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path());
    let paths: Vec<_> = paths.filter(|it| it.extension().is_some_and(|it| it == "hlo")).collect();
    assert!(!paths.is_empty());
    for path in paths {
        let text = std::fs::read_to_string(&path).unwrap();
        let passes =
            text.lines().next().and_then(|it| it.strip_prefix("// passes: ")).expect("the first line names passes");
        let (before, is_runnable) = (parse(&text), !text.contains("// not run"));
        let after = rewritten(&before, passes, Target::host());
        expect_file![path.with_extension("expected")].assert_eq(&after.to_text());
        if is_runnable {
            assert_same_results(&before, &after, 1e-6, 3);
        }
    }
}
