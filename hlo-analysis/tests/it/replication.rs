//! The replication analysis: files that state their own answers, and random programs held against the evaluator.

use std::path::Path;

use hlo_analysis::testing::{ProgramOptions, RandomProgram};
use hlo_analysis::{Axis, Replication, ReplicationAnalysis, ReplicationOptions, evaluate};
use hlo_ir::{Builder, ComputationId, Instruction, InstructionId, Module, Op, Shape, parse_module};

fn find(module: &Module, name: &str) -> (ComputationId, InstructionId) {
    let mut all = module.iter().flat_map(|(owner, it)| it.iter().map(move |(id, it)| (owner, id, it.name())));
    all.find(|it| it.2 == name).map(|it| (it.0, it.1)).unwrap_or_else(|| panic!("no instruction is called `{name}`"))
}

fn describe(replication: Replication) -> String {
    let digits = |class: &Vec<usize>| class.iter().map(usize::to_string).collect::<String>();
    match replication {
        Replication::Replicated => "R".into(),
        Replication::Unique => "U".into(),
        Replication::Partial(classes) => classes.iter().map(digits).collect::<Vec<_>>().join("|"),
    }
}

/// A line that ends in `//: A / B` says what its instruction's leaves are across replicas and across partitions:
/// `R`eplicated, `U`nique, or classes such as `01|23`. Loops called `even...` have equal trip counts.
#[test]
fn files_hold_their_answers() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/it/replication");
    let (mut checked, mut wrong) = (0, Vec::new());
    for path in std::fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()) {
        let text = std::fs::read_to_string(&path).unwrap();
        let module = parse_module(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        hlo_ir::verify(&module).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let name = |line: &str| line.trim().trim_start_matches("ROOT ").split(' ').next().unwrap().to_owned();
        for (column, axis) in [Axis::Replicas, Axis::Partitions].into_iter().enumerate() {
            let mut options = ReplicationOptions::new(axis);
            let even = text.lines().filter(|it| it.contains(" while(") && name(it).starts_with("even"));
            options.same_trip_count = even.map(|it| find(&module, &name(it))).collect();
            let analysis = ReplicationAnalysis::new(&module, &options).unwrap();
            for (line, answers) in text.lines().filter_map(|it| it.split_once("//:")) {
                let Some(want) = answers.split('/').nth(column).map(str::trim) else { continue };
                let (owner, id) = find(&module, &name(line));
                let leaves = module[owner][id].shape().leaf_indices().into_iter();
                let got: Vec<_> = leaves.map(|index| describe(analysis.replication(owner, id, &index))).collect();
                if got.join(" ") != want {
                    wrong.push(format!("{}: `{}` across {axis:?} is {got:?}, not {want}", path.display(), name(line)));
                }
                checked += 1;
            }
        }
    }
    assert!(wrong.is_empty() && checked > 100, "{checked} checked\n{}", wrong.join("\n"));
}

#[test]
fn values_that_are_said_to_agree_do() {
    let mut counts = [0; 3];
    for seed in 0..500 {
        let (replicas, partitions) = [(4, 1), (1, 4), (2, 2), (3, 2), (2, 4)][seed % 5];
        let options = ProgramOptions { steps: 20, ..ProgramOptions::on_devices(replicas, partitions) };
        let RandomProgram { mut module, arguments, .. } = RandomProgram::new(seed as u64, &options);
        let entry = module.entry_id();
        let is_array = |it: &Instruction| !it.shape().is_tuple() && !matches!(it.op(), Op::CollectiveStart(_));
        let arrays: Vec<_> = module.entry().iter().filter(|it| is_array(it.1)).map(|it| it.0).collect();
        module.edit(entry, |computation, module| {
            let root = Builder::new(computation, module).tuple(&arrays);
            computation.set_root(root);
        });
        let results = evaluate(&module, &arguments).unwrap();
        for (axis, size, lines) in [(Axis::Replicas, replicas, partitions), (Axis::Partitions, partitions, replicas)] {
            let analysis = ReplicationAnalysis::new(&module, &ReplicationOptions::new(axis)).unwrap();
            let device =
                |id, line| if axis == Axis::Replicas { id * partitions + line } else { line * partitions + id };
            for (position, &id) in arrays.iter().enumerate().filter(|_| size > 1) {
                let value = |device: usize| &results[device].as_tuple().unwrap()[position];
                let (kind, classes) = match analysis.replication(entry, id, &[]) {
                    Replication::Replicated => (0, vec![(0..size).collect()]),
                    Replication::Partial(classes) => (1, classes),
                    Replication::Unique => (2, Vec::new()),
                };
                counts[kind] += 1;
                for (pair, line) in
                    classes.iter().flat_map(|it| it.windows(2)).flat_map(|it| (0..lines).map(move |line| (it, line)))
                {
                    assert!(
                        value(device(pair[0], line)) == value(device(pair[1], line)),
                        "seed {seed}, value {position}"
                    );
                }
                if let Some(known) = analysis.known_integer(entry, id, seed % results.len()) {
                    assert_eq!(Some(known), value(seed % results.len()).get(0).as_integer(), "seed {seed}");
                }
            }
        }
    }
    assert!(counts.iter().all(|&count| count > 1000), "{counts:?}");
}

#[test]
fn queries_take_a_shape_index_and_groups() {
    let text = "HloModule m, replica_count=4 ENTRY main {
        x = f32[1] parameter(0)  c = f32[] constant(1)
        pairs = f32[2] all-gather(x), replica_groups={{0,1},{2,3}}, dimensions={0}
        inner = (f32[], f32[2]) tuple(c, pairs)  ROOT all = (f32[1], (f32[], f32[2])) tuple(x, inner) }";
    let module = parse_module(text).unwrap();
    let analysis = ReplicationAnalysis::new(&module, &ReplicationOptions::new(Axis::Replicas)).unwrap();
    let (entry, all) = find(&module, "all");
    let indices: [&[usize]; 5] = [&[], &[0], &[1], &[1, 0], &[7]];
    assert_eq!(indices.map(|it| describe(analysis.replication(entry, all, it))), ["U", "U", "01|23", "R", "U"]);
    let groups = [vec![vec![1, 0], vec![3, 2]], vec![vec![1, 2]], vec![], vec![vec![4, 5]]];
    assert_eq!(groups.map(|it| analysis.is_replicated_within(entry, all, &[1], &it)), [true, false, false, false]);
}

/// Each level calls the next twice, so following every call would take 2^depth steps.
#[test]
fn endless_nests_end_as_unique() {
    let (mut module, shape) = (Module::empty("m"), [Shape::scalar(hlo_ir::ElementType::F32)]);
    module.config_mut().replica_count = Some(2);
    let first = Builder::function(&mut module, "f", &shape, |b, x| b.add(x[0], 1));
    let call = |b: &Builder<'_>, x, callee| b.emit_calling(Op::Call { is_composite: false }, &[x], &[callee]);
    let last = (0..5000).fold(first, |callee, _| {
        Builder::function(&mut module, "f", &shape, |b, x| call(b, call(b, x[0], callee), callee))
    });
    let entry =
        Builder::function(&mut module, "main", &[], |b, _| call(b, b.scalar(hlo_ir::ElementType::F32, 1), last));
    module.set_entry(entry);
    let analysis = ReplicationAnalysis::new(&module, &ReplicationOptions::new(Axis::Replicas)).unwrap();
    assert_eq!(analysis.replication(entry, module.entry().root(), &[]), Replication::Unique);
}
