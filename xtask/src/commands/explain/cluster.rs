//! A cluster, described by what sets it apart from a preset.

use std::num::NonZeroUsize;
use std::path::Path;

use anyhow::{Result, ensure};
use hlo_analysis::Target;
use serde::Deserialize;

use crate::input::read_bytes;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cluster {
    name: Option<String>,
    /// For operands of two bytes. Those for other widths keep their ratio to it.
    matmul_flops: Option<f64>,
    vector_flops: Option<f64>,
    memory_bandwidth: Option<f64>,
    memory_bytes: Option<f64>,
    launch_seconds: Option<f64>,
    devices_per_node: Option<NonZeroUsize>,
    node_bandwidth: Option<f64>,
    node_latency_seconds: Option<f64>,
    network_bandwidth: Option<f64>,
    network_latency_seconds: Option<f64>,
}

/// Gives `target` the figures in the file at `path`.
pub fn apply(path: &Path, target: &mut Target) -> Result<()> {
    let (cluster, speeds): (Cluster, _) = (serde_json::from_slice(&read_bytes(path)?)?, &mut target.speeds);
    let (mut matmul_flops, mut memory_bytes) = (speeds.matmul_flops[1], speeds.memory_bytes as f64);
    for (key, given, figure) in [
        ("matmul_flops", cluster.matmul_flops, &mut matmul_flops),
        ("vector_flops", cluster.vector_flops, &mut speeds.vector_flops),
        ("memory_bandwidth", cluster.memory_bandwidth, &mut speeds.memory_bandwidth),
        ("memory_bytes", cluster.memory_bytes, &mut memory_bytes),
        ("launch_seconds", cluster.launch_seconds, &mut speeds.launch_seconds),
        ("node_bandwidth", cluster.node_bandwidth, &mut speeds.within_node.bandwidth),
        ("node_latency_seconds", cluster.node_latency_seconds, &mut speeds.within_node.latency_seconds),
        ("network_bandwidth", cluster.network_bandwidth, &mut speeds.between_nodes.bandwidth),
        ("network_latency_seconds", cluster.network_latency_seconds, &mut speeds.between_nodes.latency_seconds),
    ] {
        *figure = given.unwrap_or(*figure);
        let least = if key.ends_with("seconds") { 0.0 } else { 1.0 };
        ensure!(*figure >= least, "`{key}` is {figure}, and must be at least {least}");
    }
    speeds.matmul_flops = speeds.matmul_flops.map(|it| it / speeds.matmul_flops[1] * matmul_flops);
    speeds.memory_bytes = memory_bytes as u64;
    speeds.devices_per_node = cluster.devices_per_node.map_or(speeds.devices_per_node, NonZeroUsize::get);
    target.name = cluster.name.unwrap_or_else(|| path.display().to_string());
    Ok(())
}
