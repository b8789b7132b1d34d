//! Makes a kernel of one's own shardable, and runs it on four host devices.
//!
//! `cargo run -p xtask --example shardable_custom_call`

use anyhow::{Context, Result, ensure};
use gpu_runtime::{DeviceKind, Executable, LoadOptions};
use hlo_analysis::{Distribution, ShardingRule};
use hlo_ir::{Literal, Module};
use hlo_passes::{
    CompileOptions, CustomCallPartitioner, CustomCallShardingHelper, ShardedCall, collective_cause, compile,
};

const PROGRAM: &str = r#"
    ENTRY main {
      x = f32[8,3] parameter(0), sharding={devices=[4,1]<=[4]}
      ROOT sums = f32[8] custom-call(x), custom_call_target="row_sums"
    }"#;

/// All that the compiler must know: rows are independent, and each is needed whole.
struct RowSums;

impl CustomCallShardingHelper for RowSums {
    fn sharding_rule(&self, _: ShardedCall<'_>) -> Option<ShardingRule> {
        "([i, j])->([i])".parse().ok()
    }
}

impl CustomCallPartitioner for RowSums {}

/// Runs the program, and yields its global result and the causes of its collectives.
fn run(global: &Module, options: &CompileOptions) -> Result<(Vec<f32>, Vec<String>)> {
    let mut module = global.clone();
    compile(&mut module, options)?;
    let causes = module.entry().iter().filter_map(|(_, it)| collective_cause(it)).map(String::from).collect();

    // The kernel sees one device's tile, and knows nothing of sharding.
    let mut loading = LoadOptions::default();
    loading.custom_calls.register(DeviceKind::Host, "row_sums", |call| {
        let width = call.operand_shapes()[0].dims()[1];
        let sums: Vec<f32> = call.operand::<f32>(0)?.chunks(width).map(|row| row.iter().sum()).collect();
        call.result::<f32>(0)?.copy_from_slice(&sums);
        Ok(())
    });

    let x = Literal::from_slice([8, 3], &(0..24u8).map(f32::from).collect::<Vec<_>>()).context("24 values fit")?;
    let distribution = Distribution::new(global.entry_signature(), &module)?;
    let results = Executable::load(&module, &loading)?.run(&distribution.split(&[vec![x]])?)?;
    Ok((distribution.join(&results)[0].as_slice().context("the result is f32")?.to_vec(), causes))
}

fn main() -> Result<()> {
    let (global, mut options) = (hlo_ir::parse_module(PROGRAM)?, CompileOptions::default());
    let (expected, causes) = run(&global, &options)?;
    println!("unknown to the compiler: {expected:?}, with the collectives {causes:?}");

    options.custom_calls.register("row_sums", RowSums);
    let (sums, causes) = run(&global, &options)?;
    println!("with its rule:           {sums:?}, with the collectives {causes:?}");
    ensure!(sums == expected && causes.is_empty(), "the rule should only have saved communication");
    Ok(())
}

#[test]
fn the_example_runs() -> Result<()> {
    main()
}
