//! Tests of the passes through their public API.

mod memory;
mod rewrites;
