//! Host kernels and collectives, one to a module, and the overlap of a slow collective with compute.

#![allow(missing_docs)]

use std::time::Duration;

use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion, Throughput, criterion_group, criterion_main};
use gpu_runtime::{Executable, LoadOptions};
use hlo_ir::{Literal, parse_module};
use hlo_passes::{CompileOptions, compile};

/// Times a module with this entry computation on `replicas` devices.
fn time(
    group: &mut BenchmarkGroup<WallTime>,
    name: &str,
    replicas: usize,
    body: &str,
    options: (CompileOptions, LoadOptions),
) {
    let text = format!(
        "HloModule bench, replica_count={replicas}
         add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = f32[] add(a, b) }}
         less {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT r = pred[] compare(a, b), direction=LT }}
         ENTRY main {{ zero = f32[] constant(0)  {body} }}"
    );
    let mut module = parse_module(&text).expect("the module is well formed");
    let value = |position: usize| (position.wrapping_mul(2_654_435_761) >> 8 & 1023) as f64 / 1024.0;
    let shapes = module.entry().parameters().iter().map(|&id| module.entry()[id].array_shape().clone());
    let arguments = vec![shapes.map(|shape| Literal::from_fn(shape, value)).collect(); replicas];
    compile(&mut module, &options.0).expect("the module compiles");
    let executable = Executable::load(&module, &options.1).expect("the host runs it");
    let mut staged = executable.stage(&arguments).expect("the arguments fit");
    group.bench_function(name, |bencher| bencher.iter(|| staged.run().expect("the run succeeds")));
}

const MATMUL: &str = "lhs_contracting_dims={1}, rhs_contracting_dims={0}";

fn kernels(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("kernels");
    let x = "x = f32[1024,1024] parameter(0)";
    for (name, body) in [
        ("matmul", format!("{x}  y = dot(x, x), {MATMUL}")),
        ("few-rows", format!("{x}  v = f32[4,1024] parameter(1)  y = dot(v, x), {MATMUL}")),
        ("copy", format!("{x}  y = copy(x)")),
        ("tanh", format!("{x}  s = multiply(x, x)  t = tanh(s)  y = add(t, x)")),
        ("row-sums", format!("{x}  y = reduce(x, zero), dimensions={{1}}, to_apply=add")),
        ("column-sums", format!("{x}  y = reduce(x, zero), dimensions={{0}}, to_apply=add")),
        ("transpose", format!("{x}  y = transpose(x), dimensions={{1,0}}")),
        ("sort", format!("{x}  y = sort(x), dimensions={{1}}, to_apply=less")),
        (
            "convolution",
            "x = f32[8,32,32,64] parameter(0)  w = f32[3,3,64,64] parameter(1)
             y = convolution(x, w), window={size=3x3 pad=1_1x1_1}, dim_labels=b01f_01io->b01f"
                .into(),
        ),
    ] {
        time(&mut group, name, 1, &body, Default::default());
    }
}

fn collectives(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("collectives");
    for count in [256, 1 << 14, 1 << 20] {
        group.throughput(Throughput::Bytes(4 * count));
        for (name, op) in [
            ("all-reduce", format!("f32[{count}] all-reduce(x), to_apply=add")),
            ("all-gather", format!("f32[{}] all-gather(x), dimensions={{0}}", 4 * count)),
            ("reduce-scatter", format!("f32[{}] reduce-scatter(x), dimensions={{0}}, to_apply=add", count / 4)),
            ("all-to-all", format!("f32[{count}] all-to-all(x), dimensions={{0}}")),
        ] {
            time(
                &mut group,
                &format!("{name}/{count}"),
                4,
                &format!("x = f32[{count}] parameter(0)  y = {op}"),
                Default::default(),
            );
        }
    }
}

/// An all-reduce over a link with 3 ms of delay, and a product that does not need it.
fn overlap(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("overlap");
    let body = format!(
        "x = f32[512,512] parameter(0)  g = f32[512,512] parameter(1)
         sum = f32[512,512] all-reduce(g), to_apply=add  y = dot(x, x), {MATMUL}  z = add(y, sum)"
    );
    for (name, delay, overlap_min_bytes) in [("no-delay", 0, 0), ("synchronous", 3, usize::MAX), ("overlapped", 3, 0)] {
        let mut options = <(CompileOptions, LoadOptions)>::default();
        options.0.target.overlap_min_bytes = overlap_min_bytes;
        options.1.link_delay = Duration::from_millis(delay);
        time(&mut group, name, 2, &body, options);
    }
}

criterion_group!(benches, kernels, collectives, overlap);
criterion_main!(benches);
