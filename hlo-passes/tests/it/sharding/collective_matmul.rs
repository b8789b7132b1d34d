//! Dots and their collectives as loops of permutes.

use hlo_analysis::Target;
use hlo_ir::Module;
use hlo_passes::{CompileOptions, Stage};

use super::{assert_same_results, collectives, compiled, parse};

/// A batched dot on a 2 x 4 mesh, whose axis `y` cuts one dimension of each of `lhs`, `rhs` and the result, or none.
fn dot([batch, m, k, n]: [usize; 4], cuts: [Option<usize>; 3]) -> Module {
    let [lhs, rhs, out] = cuts.map(|cut| {
        let tiles = [0, 1, 2].map(|at| if cut == Some(at) { "4" } else { "1" }).join(",");
        cut.map_or("{replicated}".into(), |_| format!("{{devices=[{tiles},2]0,4,2,6,1,5,3,7 last_tile_dim_replicate}}"))
    });
    parse(&format!(
        "HloModule m
         ENTRY main {{
           a = f32[{batch},{m},{k}] parameter(0), sharding={lhs}
           b = f32[{batch},{k},{n}] parameter(1), sharding={rhs}
           ROOT c = f32[{batch},{m},{n}] dot(a, b), lhs_batch_dims={{0}}, rhs_batch_dims={{0}},
             lhs_contracting_dims={{2}}, rhs_contracting_dims={{1}}, sharding={out}
         }}"
    ))
}

fn partitioned(global: &Module, target: &Target, collective_matmul: bool) -> Module {
    let mut options = CompileOptions::new(target.clone());
    options.collective_matmul = collective_matmul;
    compiled(global, Stage::Partitioned, &options).unwrap().0
}

/// A gathered free dimension on either side, a gathered contracted one, and a result scattered along each dimension.
const CUTS: [[Option<usize>; 3]; 6] = [
    [Some(1), Some(2), Some(2)],
    [Some(1), Some(2), Some(1)],
    [Some(1), Some(1), Some(1)],
    [Some(2), Some(1), Some(0)],
    [Some(2), Some(1), Some(1)],
    [Some(2), Some(1), Some(2)],
];

#[test]
fn each_kind_of_ring_keeps_the_result() {
    let mut target = Target::host();
    target.speeds.within_node.latency_seconds = 0.0;
    (target.speeds.launch_seconds, target.speeds.memory_bandwidth) = (0.0, f64::INFINITY);
    for cuts in CUTS {
        let global = dot(if cuts == CUTS[2] { [4, 64, 4, 8] } else { [4, 8, 64, 8] }, cuts);
        let module = partitioned(&global, &target, true);
        let found = collectives(&module);
        assert!(found.lines().count() == 1 && found.starts_with("collective-permute"), "{cuts:?}: {found}");
        assert_same_results(&global, &module);
    }
}

#[test]
fn only_large_dots_are_decomposed_and_only_on_request() {
    let has_ring =
        |sizes, cuts, asked| collectives(&partitioned(&dot(sizes, cuts), &Target::h100(), asked)).contains("permute");
    for cuts in [CUTS[0], CUTS[4]] {
        assert!(has_ring([1, 8192, 8192, 8192], cuts, true));
        assert!(!has_ring([1, 8192, 8192, 8192], cuts, false));
        assert!(!has_ring([1, 64, 64, 64], cuts, true));
    }
}
