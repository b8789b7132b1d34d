//! Passes that fix the order in which instructions run.

mod graph;
mod latency;
mod memory;
mod overlap;
mod profile;
mod rematerialize;

pub use latency::LatencyHidingScheduler;
pub(crate) use memory::MemoryScheduler;
pub(crate) use rematerialize::Rematerialization;
