//! Tests of the passes through their public API.

mod collectives;
mod memory;
mod rewrites;
mod sharding;
