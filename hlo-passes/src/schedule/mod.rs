//! Passes that fix the order in which instructions run.

mod graph;
mod memory;

pub(crate) use memory::MemoryScheduler;
