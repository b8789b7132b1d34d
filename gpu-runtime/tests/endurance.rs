//! Many devices and many runs. This is a program of its own because it measures the whole process.

#![cfg(target_os = "linux")]

use gpu_runtime::{Executable, LoadOptions};
use hlo_analysis::{Arrangement, Distribution, Tolerance, compare, evaluate};
use hlo_ir::{Literal, parse_module};
use hlo_passes::{CompileOptions, compile};

/// A step of gradient descent on a linear model, with the batch and the weights spread over `rows` x `columns` devices.
fn training_step(rows: usize, columns: usize) -> (Executable, Vec<Vec<Literal>>) {
    let (count, batch, width) = (rows * columns, 2 * rows, 2 * columns);
    let mut module = parse_module(&format!(
        "ENTRY step {{
           w = f32[{batch},{width}] parameter(0), sharding={{devices=[{rows},{columns}]<=[{count}]}}
           x = f32[{batch},{batch}] parameter(1), sharding={{devices=[{rows},1,{columns}]<=[{count}] last_tile_dim_replicate}}
           y = dot(x, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
           error = tanh(y)
           gradient = dot(x, error), lhs_contracting_dims={{0}}, rhs_contracting_dims={{0}}
           ROOT next = subtract(w, gradient), sharding={{devices=[{rows},{columns}]<=[{count}]}}
         }}"
    ))
    .unwrap();
    let (global, arguments) = (module.entry_signature(), [Arrangement::new(&module).seeded_arguments(0).unwrap()]);
    let wanted = evaluate(&module, &arguments).unwrap();
    compile(&mut module, &CompileOptions::default()).unwrap();
    let distribution = Distribution::new(global, &module).unwrap();
    let (executable, shards) =
        (Executable::load(&module, &LoadOptions::default()).unwrap(), distribution.split(&arguments).unwrap());
    assert_eq!(executable.device_count(), count);
    let found = distribution.join(&executable.run(&shards).unwrap());
    assert!(compare(&found[0], &wanted[0], Tolerance::new(1e-6, 1e-5, 0.0)).mismatch.is_none());
    (executable, shards)
}

/// The resident KiB, the threads and the open files of this process.
fn resources() -> [usize; 3] {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name: &str| {
        status.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    [field("RssAnon:"), field("Threads:"), std::fs::read_dir("/proc/self/fd").unwrap().count()]
}

#[test]
fn many_devices_run_and_many_runs_leak_nothing() {
    training_step(32, 16);

    let (executable, arguments) = training_step(2, 2);
    let run = |count: usize| (0..count).for_each(|_| drop(executable.run(&arguments).unwrap()));
    run(500);
    let before = resources();
    run(10_000);
    let after = resources();
    // Thirteen bytes lost in each run would show.
    assert!(after[0] <= before[0] + 128 && after[1..] == before[1..], "{before:?} became {after:?}");
}
