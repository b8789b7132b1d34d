//! Random programs under random shardings have the results of the global program.
//!
//! `PROPERTY_SCALE=N` runs N times as many, and `PROPERTY_SEED=S` only that one.

use std::sync::Arc;

use hlo_analysis::CallGraph;
use hlo_analysis::testing::{Family, ProgramOptions, RandomProgram};
use hlo_ir::{
    AxisRef, DeviceList, Mesh, MeshAxis, Module, NamedDimension, NamedSharding, Op, Shape, Sharding, ShardingKind,
    SubgroupKind, Tiling,
};
use hlo_passes::{CompileOptions, Pipeline, Stage};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

use super::run_partitioned;

/// For each number of devices, some ways to arrange them.
const MESHES: &[&[&[usize]]] = &[
    &[&[2]],
    &[&[3], &[1, 3]],
    &[&[4], &[2, 2]],
    &[&[5]],
    &[&[2, 3], &[3, 2], &[6]],
    &[&[2, 4], &[4, 2], &[2, 2, 2], &[8]],
    &[&[2, 3, 2], &[3, 4]],
];

fn meshes(random: &mut Pcg64) -> Vec<Mesh> {
    let shapes = MESHES.choose(random).unwrap();
    let count = if random.random_bool(0.25) { 2 } else { 1 };
    let mesh = |_| {
        let axes = shapes.choose(random).unwrap().iter().zip(["x", "y", "z"]);
        let mut mesh =
            Mesh { axes: axes.map(|(&size, name)| MeshAxis { name: name.into(), size }).collect(), devices: None };
        if random.random_bool(0.3) {
            let mut ids: Vec<_> = (0..mesh.device_count()).collect();
            ids.shuffle(random);
            mesh.devices = Some(DeviceList::Explicit(ids));
        }
        mesh
    };
    (0..count).map(mesh).collect()
}

/// Any sharding of `leaf`, named or as a list of tiles.
fn sharding(random: &mut Pcg64, meshes: &[Mesh], leaf: &Shape, may_be_partial: bool) -> Sharding {
    let Some(array) = leaf.as_array() else { return ShardingKind::Replicated.into() };
    let mesh = meshes.choose(random).unwrap().clone();
    if random.random_bool(0.02) {
        return ShardingKind::Maximal(random.random_range(0..mesh.device_count() as i64)).into();
    }
    let mut axes = Vec::new();
    for (axis, &MeshAxis { size, .. }) in mesh.axes.iter().enumerate() {
        let parts = if size > 2 && size % 2 == 0 && random.random_bool(0.2) {
            vec![Some((1, 2)), Some((2, size / 2))]
        } else {
            vec![None]
        };
        axes.extend(parts.into_iter().map(|sub_axis| AxisRef { axis, sub_axis }));
    }
    axes.shuffle(random);
    let dimensions =
        (0..array.rank()).map(|_| NamedDimension { axes: Vec::new(), open: random.random_bool(0.2) }).collect();
    let (mut named, mut unused) = (NamedSharding { mesh, dimensions, ..NamedSharding::default() }, Vec::new());
    for axis in axes {
        match random.random_range(0..20) {
            0 if may_be_partial && matches!(array.element_type().bits(), 32 | 64) => named.unreduced_axes.push(axis),
            5.. if array.rank() > 0 => named.dimensions[random.random_range(0..array.rank())].axes.push(axis),
            _ => unused.push(axis),
        }
    }
    if random.random_bool(0.5) || !named.unreduced_axes.is_empty() {
        return ShardingKind::Named(Box::new(named)).into();
    }
    let lists: Vec<_> = named.dimensions.iter().map(|it| &it.axes).chain([&unused]).collect();
    let spans = |axes: &[AxisRef]| axes.iter().map(|&it| named.mesh.size_and_stride(it)).collect::<Vec<_>>();
    let order: Vec<_> = lists.iter().flat_map(|it| spans(it)).filter(|it| it.0 > 1).collect();
    let permutation: hlo_ir::Dims = order.iter().map(|own| order.iter().filter(|it| it.1 > own.1).count()).collect();
    let dims = (0..order.len()).map(|at| order[permutation.iter().position(|&it| it == at).unwrap()].0).collect();
    let mut devices = DeviceList::Iota { dims, permutation };
    if named.mesh.devices.is_some() {
        devices = DeviceList::Explicit(devices.iter().map(|it| named.mesh.device_at(it)).collect());
    }
    let tile_dims = lists.iter().map(|it| spans(it).iter().map(|span| span.0).product()).collect();
    ShardingKind::Tiled(Tiling { tile_dims, devices, subgroups: vec![SubgroupKind::Replicated] }).into()
}

fn annotated(module: &Module, random: &mut Pcg64) -> Module {
    let (mut module, meshes) = (module.clone(), meshes(random));
    module.config_mut().partition_count = Some(meshes[0].device_count());
    let density = *[0.0, 0.05, 0.3, 1.0].choose(random).unwrap();
    for &computation in CallGraph::new(&module).sequential() {
        let is_entry = computation == module.entry_id();
        for id in module[computation].ids() {
            let is_root = id == module[computation].root();
            let instruction = &mut module[computation][id];
            let is_outer = is_entry && (is_root || matches!(instruction.op(), Op::Parameter { .. }));
            if random.random_bool(if is_outer { 0.85 } else { density }) {
                let mut leaves: Vec<_> =
                    instruction.shape().leaves().map(|it| sharding(random, &meshes, it, true)).collect();
                let whole =
                    if instruction.shape().is_tuple() { ShardingKind::Tuple(leaves).into() } else { leaves.remove(0) };
                instruction.set_sharding(Some(Arc::new(whole)));
            }
        }
    }
    module
}

/// Whether `module` means something else once there are several partitions. Only those with replicas can.
fn speaks_of_partitions(module: &Module) -> bool {
    let mut ops = module.iter().flat_map(|(_, computation)| computation.iter().map(|(_, it)| it.op()));
    ops.any(|op| matches!(op, Op::PartitionId) || op.as_collective().is_some_and(|it| it.channel_id.is_some()))
}

/// Every other program skips simplification, which would spare the partitioner many odd cases.
fn check(count: u64, options: &ProgramOptions) {
    let number = |name| std::env::var(name).ok().map(|it| it.parse::<u64>().expect("it is a number"));
    let seeds = number("PROPERTY_SEED").map_or(0..count * number("PROPERTY_SCALE").unwrap_or(1), |it| it..it + 1);
    let mut compiling = CompileOptions::default();
    compiling.verify_each = true;
    let bare = Pipeline::from_names(["sharding-import", "sharding-propagation", "spmd-partitioning"]).unwrap();
    let pipelines = [bare, Pipeline::for_stage(Stage::Partitioned)];
    for seed in seeds {
        let program = RandomProgram::new(seed, options);
        if speaks_of_partitions(&program.module) {
            continue;
        }
        let global = annotated(&program.module, &mut Pcg64::seed_from_u64(seed));
        let mut module = global.clone();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            pipelines[seed as usize % 2].run(&mut module, &compiling).map_err(|it| it.to_string())?;
            program.check(&run_partitioned(&global, &module, &program.arguments)?)
        }));
        if let Err(error) = outcome.unwrap_or_else(|_| Err("a panic".into())) {
            panic!("seed {seed}: {error}\n{}", global.to_brief_text());
        }
    }
}

fn short(families: &[Family]) -> ProgramOptions {
    ProgramOptions { families: families.to_vec(), steps: 3, element_limit: 300, ..ProgramOptions::default() }
}

#[test]
fn programs_of_every_kind() {
    check(200, &ProgramOptions { element_limit: 200, ..ProgramOptions::default() });
}

#[test]
fn movement() {
    check(250, &short(&[Family::Movement]));
}

#[test]
fn indices_in_and_out_of_range() {
    check(200, &short(&[Family::Indexing]));
}

#[test]
fn products() {
    check(150, &short(&[Family::Dot, Family::Convolution]));
}

#[test]
fn reductions_windows_and_sorts() {
    check(150, &short(&[Family::Reduction, Family::Reduction, Family::Sort, Family::Rare]));
}

#[test]
fn several_replicas() {
    check(200, &ProgramOptions { steps: 4, ..ProgramOptions::on_devices(2, 1) });
}
