//! The time to read, write and verify a module: the file that `HLO_BENCH_FILE` names, or else a deep network.

#![allow(missing_docs)]

use std::fmt::Write;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hlo_ir::{parse_module, read, verify};
use hlo_proto::Message;

fn network(layer_count: usize) -> String {
    let mut text = String::from(
        "HloModule network, num_partitions=8
         add { a = f32[] parameter(0) b = f32[] parameter(1) ROOT sum = f32[] add(a, b) }
         ENTRY main { zero = f32[] constant(0) x.0 = f32[64,512] parameter(0)\n",
    );
    for (last, layer) in (0..layer_count).zip(1..) {
        let metadata = format!("metadata={{op_name=\"network/layer_{layer}\" source_file=\"net.py\" source_line=7}}");
        let written = writeln!(
            text,
            "w.{layer} = f32[512,512] parameter({layer}), sharding={{devices=[2,4]<=[4,2]T(1,0)}}
             y.{layer} = dot(x.{last}, w.{layer}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {metadata}
             e.{layer} = exponential(y.{layer}), {metadata}
             s.{layer} = reduce(e.{layer}, zero), dimensions={{1}}, to_apply=add, {metadata}
             b.{layer} = f32[64,512] broadcast(s.{layer}), dimensions={{0}}
             x.{layer} = divide(e.{layer}, b.{layer})"
        );
        written.expect("a string takes any text");
    }
    parse_module(&(text + "}")).expect("the network is well formed").to_text()
}

fn formats(criterion: &mut Criterion) {
    let text = match std::env::var_os("HLO_BENCH_FILE") {
        Some(path) => std::fs::read_to_string(path).expect("HLO_BENCH_FILE names HLO text"),
        None => network(5000),
    };
    let module = parse_module(&text).expect("the text is a module");
    let proto = module.to_proto().encode_to_vec();

    let mut group = criterion.benchmark_group("formats");
    group.throughput(Throughput::Elements(module.instruction_count() as u64)).sample_size(20);
    group.bench_function("parse", |it| it.iter(|| parse_module(&text)));
    group.bench_function("print", |it| it.iter(|| module.to_text()));
    group.bench_function("read proto", |it| it.iter(|| read(&proto)));
    group.bench_function("write proto", |it| it.iter(|| module.to_proto().encode_to_vec()));
    group.bench_function("verify", |it| it.iter(|| verify(&module)));
    group.bench_function("read and verify", |it| it.iter(|| read(text.as_bytes()).map(|it| verify(&it.module))));
    group.finish();
}

criterion_group!(benches, formats);
criterion_main!(benches);
